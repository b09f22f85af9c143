"""Work on this process's threads."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import TypeVar

from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")


class SharedSetting:
    """A setting of the whole process, which holds from the first thread in to the last one out."""

    def __init__(self, setting: Callable[[], AbstractContextManager]) -> None:
        self.setting, self.undo = setting, ExitStack()
        self.lock, self.n_inside = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.n_inside:
                self.undo.enter_context(self.setting())
            self.n_inside += 1
        try:
            yield
        finally:
            with self.lock:
                self.n_inside -= 1
                if not self.n_inside:
                    self.undo.close()


_libraries = cache(ThreadpoolController)  # finding them takes milliseconds
one_blas_thread = SharedSetting(lambda: _libraries().limit(limits=1, user_api="blas"))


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
    products = one_blas_thread() if 4 * len(starts) > n_threads() else nullcontext()
    with products, ThreadPoolExecutor(n_threads()) as pool:
        return list(pool.map(function, starts, stops))
