import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import settings

import neurotopo as nt

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# `make test-lowest` installs no extra.
_NEED_TORCH = ["neurotopo/models", "neurotopo/mapping/costs/device.py", "tests/models"]
collect_ignore = [] if find_spec("torch") else _NEED_TORCH


def skipping_without_extras():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if error.name in ("torch", "timm", "cortex") and not os.environ.get("CI"):
            pytest.skip(f"This needs the extra that has {error.name}.")
        raise


pytest_runtest_setup = pytest_runtest_call = pytest.hookimpl(wrapper=True)(skipping_without_extras)


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory, doctest_namespace):
    """No test reads or writes the settings and caches of whoever runs it."""
    doctest_namespace.update(np=np, nt=nt, xr=xr)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEUROTOPO_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("NEUROTOPO_FSAVERAGE", "NEUROTOPO_CATALOG", "NSD_ROOT"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    default = Path(__file__).parent.parent / "shared" / "data"
    folder = Path(os.environ.get("NEUROTOPO_TEST_DATA", default))
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"No real test data in {folder}; set NEUROTOPO_TEST_DATA.")
    return folder
