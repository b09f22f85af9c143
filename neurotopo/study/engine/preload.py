"""What each local worker runs as it starts."""

from importlib import import_module

from neurotopo.runtime.extras import lasting_imports


def dask_setup(worker: object) -> None:
    with lasting_imports():
        import_module("neurotopo.study.analyses")
