"""The memory that this process may use."""

import math
import runpy
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

WORTH_CHECKING = 2**27


def available_memory() -> int:
    """Bytes that can still be allocated, within any container or batch-job limit."""
    within_limit = _limit_finder()() - psutil.Process().memory_info().rss
    return max(0, min(psutil.virtual_memory().available, within_limit))


@cache
def _limit_finder() -> Callable[[], int]:
    """dask's, from its file: importing the package around it takes a third of a second."""
    package: Any = find_spec("distributed")
    return runpy.run_path(str(Path(package.origin).with_name("system.py")))["memory_limit"]


def require_memory(n_bytes: float, *, task: str, way_out: str, budget: float = math.inf) -> None:
    """Refuse a task up front, rather than have the system kill the process midway."""
    if n_bytes > WORTH_CHECKING and n_bytes > (available := min(budget, available_memory())):
        limit = "allowed" if available == budget else "available"
        raise MemoryError(
            f"{task} needs about {_in_gigabytes(n_bytes)} of memory, "
            f"but {_in_gigabytes(available)} is {limit}. {way_out}"
        )


def _in_gigabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e9:.2g} GB"
