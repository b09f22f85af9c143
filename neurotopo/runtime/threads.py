"""Work on this process's threads."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TypeVar

from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")


_libraries = cache(ThreadpoolController)  # finding them takes milliseconds


def one_blas_thread() -> AbstractContextManager:
    """Has no effect off the main thread: a limit may be the process's, so only one may set it."""
    return _limited() if _is_main() else nullcontext()


def _limited() -> AbstractContextManager:
    return _libraries().limit(limits=1, user_api="blas")


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def n_threads() -> int:
    """Follows OMP_NUM_THREADS, as BLAS does; dask sets that on its workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(CPU_COUNT, int(limit))) if limit.isdigit() else CPU_COUNT


def map_ranges(function: Callable[[int, int], Result], count: int, *, step: int) -> list[Result]:
    """Call `function(start, stop)` over `range(count)` on threads. Ctrl-C drops what is pending.

    Matrix products keep to their own thread, unless that would leave most cores idle.
    """
    starts = range(0, count, step)
    stops = [min(start + step, count) for start in starts]
    if len(starts) < 2 or n_threads() == 1:
        return list(map(function, starts, stops))
    is_limited = _is_main() and 4 * len(starts) > n_threads()
    with (
        _limited() if is_limited else nullcontext(),
        # Some builds of BLAS have a limit for each thread instead.
        ThreadPoolExecutor(n_threads(), initializer=_limited if is_limited else None) as pool,
    ):
        return list(pool.map(function, starts, stops))
