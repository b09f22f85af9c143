"""Optional dependencies, and the cost of importing large ones."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


def require_extra(extra: str, module: str, *, purpose: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"{purpose} needs the '{extra}' extra, but {module} is not installed. "
            f'In a clone of neurotopo, run: pip install ".[{extra}]"'
            f' (or with its URL: pip install "neurotopo[{extra}] @ git+URL")',
            name=module,
        )


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector off what a process of our own imports, which lasts until it ends.

    That spares a fifth of a command's start.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
