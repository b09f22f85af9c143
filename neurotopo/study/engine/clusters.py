"""The dask cluster that a study runs on."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster

from neurotopo.runtime.extras import require_extra
from neurotopo.study.engine.worker import restored_environment
from neurotopo.study.settings import Cluster, blaming

_LOOPBACK = "127.0.0.1"
# dask's profiler and its eager return of memory to the system slow the solver's many small calls.
_UNHINDERED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
_CLASSES = {"htcondor": "HTCondorCluster", "moab": "MoabCluster"}


@contextmanager
def connected(
    out: Path, *, scheduler: str | None, queue: Cluster | None, n_workers: int
) -> Iterator[Client]:
    """An existing scheduler, else a job queue, else processes on this machine."""
    with ExitStack() as stack:
        # Starting a worker sets this process's thread limits too.
        stack.enter_context(restored_environment())
        cluster: Any = scheduler
        if scheduler is None:
            cluster = stack.enter_context(
                _queued(queue, out) if queue else local_cluster(n_workers)
            )
        yield stack.enter_context(Client(cluster, set_as_default=False))


def local_cluster(n_workers: int) -> LocalCluster:
    with dask.config.set(_UNHINDERED):
        return LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=0,  # they share the machine's memory, which scheduling.py hands out
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            silence_logs=logging.CRITICAL,  # failures are reported with their task's name instead
        )


def queue_class(queue: Cluster) -> Any:
    require_extra("cluster", "dask_jobqueue", purpose="Running on a job queue")
    import dask_jobqueue

    if missing := {"cores", "memory"} - set(queue.options):
        raise ValueError(f"cluster.options: {' and '.join(sorted(missing))} must be given")
    if queue.options.get("processes", 1) != 1:
        raise ValueError("cluster.options.processes: must be 1; a worker runs a task on each core")
    return getattr(dask_jobqueue, _CLASSES.get(queue.kind, f"{queue.kind.upper()}Cluster"))


def _queued(queue: Cluster, out: Path) -> Any:
    options: dict[str, Any] = {
        # Whoever reaches a scheduler can run code on its workers, and this one faces the network.
        "security": True,
        "shared_temp_directory": str(out),
        "log_directory": str(out / "logs"),
        **queue.options,
        "processes": 1,  # one big task can have the whole job's memory, and lost jobs are noticed
    }
    options["scheduler_options"] = {"dashboard_address": f"{_LOOPBACK}:0"} | options.get(
        "scheduler_options", {}
    )
    with blaming("cluster.options"):
        cluster = queue_class(queue)(**options)
    # Adapting, unlike scaling, replaces the jobs that reach their time limit.
    cluster.adapt(minimum_jobs=queue.jobs, maximum_jobs=queue.jobs)
    return cluster
