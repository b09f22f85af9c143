"""The memory and cores that this process may use."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psutil
from dask.system import CPU_COUNT

Result = TypeVar("Result")

WORTH_CHECKING = 2**27


def available_memory() -> int:
    """Bytes that can still be allocated, within any container or batch-job limit."""
    from distributed.system import memory_limit

    within_limit = memory_limit() - psutil.Process().memory_info().rss
    return max(0, min(psutil.virtual_memory().available, within_limit))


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


def n_threads() -> int:
    """Follows OMP_NUM_THREADS, as BLAS does; dask sets that on its workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(CPU_COUNT, int(limit))) if limit.isdigit() else CPU_COUNT


def map_ranges(function: Callable[[int, int], Result], count: int, *, step: int) -> list[Result]:
    """Call `function(start, stop)` over `range(count)` on threads. Ctrl-C drops what is pending."""
    starts = range(0, count, step)
    stops = [min(start + step, count) for start in starts]
    if len(starts) < 2 or n_threads() == 1:
        return list(map(function, starts, stops))
    with ThreadPoolExecutor(n_threads()) as pool:
        return list(pool.map(function, starts, stops))
