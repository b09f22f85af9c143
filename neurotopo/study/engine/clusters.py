"""The dask cluster that a study runs on."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster

from neurotopo.runtime.resources import available_memory
from neurotopo.study.engine.queues import Queue
from neurotopo.study.engine.resources import LOOPBACK, MEMORY, USABLE
from neurotopo.study.engine.worker import restored_environment
from neurotopo.study.settings import Cluster

# dask's profiler and its eager return of memory to the system slow the solver's many small calls.
_UNHINDERED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.scheduler.work-stealing-interval": "100ms",
}


@contextmanager
def connected(
    out: Path, *, scheduler: str | None, queue: Cluster | None, n_workers: int
) -> Iterator[tuple[Client, Callable[[], None] | None]]:
    """An existing scheduler, else a job queue, else local processes; and a check on its health."""
    with ExitStack() as stack:
        # Starting a worker sets this process's thread limits too.
        stack.enter_context(restored_environment())
        cluster: Any = scheduler
        watch = None
        if scheduler is None and queue:
            jobs = Queue(queue, out)
            cluster, watch = stack.enter_context(jobs.cluster), jobs.watch
        elif scheduler is None:
            with _deaf_to_interrupts():
                cluster = stack.enter_context(local_cluster(n_workers))
        yield stack.enter_context(Client(cluster, set_as_default=False)), watch


def n_that_fit(wanted: int, largest: float) -> int:
    """Local workers share the memory equally, and each must have enough for the largest task."""
    return int(min(wanted, max(1, USABLE * available_memory() // (1.05 * largest))))


def local_cluster(n_workers: int) -> LocalCluster:
    with dask.config.set(_UNHINDERED):
        return LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=0,  # a task may use what the others leave, rather than be killed
            resources={MEMORY: USABLE * available_memory() / n_workers},
            preload="neurotopo.study.engine.preload",
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,  # failures are reported with their task's name instead
        )


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Ctrl-C reaches every process. Those begun here never hear it, and so print nothing."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # whose own start would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
