"""A cluster of batch jobs. dask-jobqueue would wait for ever for jobs that never come."""

import shlex
import shutil
import subprocess
import time
import uuid
from pathlib import Path
from typing import Any

import dask
from distributed import SchedulerPlugin
from distributed.deploy.spec import ProcessInterface

from neurotopo.runtime.extras import require_extra
from neurotopo.study.engine.resources import LOOPBACK
from neurotopo.study.settings import Cluster, blaming

_CLASSES = {"htcondor": "HTCondorCluster", "moab": "MoabCluster"}
_SECONDS_BETWEEN_LOOKS, _LOOKS_BETWEEN_QUESTIONS = 1, 15


def queue_class(queue: Cluster) -> Any:
    require_extra("cluster", "dask_jobqueue", purpose="Running on a job queue")
    import dask_jobqueue

    if missing := {"cores", "memory"} - set(queue.options):
        raise ValueError(f"cluster.options: {' and '.join(sorted(missing))} must be given")
    if queue.options.get("processes", 1) != 1:
        raise ValueError("cluster.options.processes: must be 1; a worker runs a task on each core")
    return getattr(dask_jobqueue, _CLASSES.get(queue.kind, f"{queue.kind.upper()}Cluster"))


class Queue(SchedulerPlugin):
    def __init__(self, queue: Cluster, out: Path) -> None:
        options: dict[str, Any] = {
            # Whoever reaches a scheduler can run code on its workers, and this faces the network.
            "security": True,
            "shared_temp_directory": str(out),
            "log_directory": str(out / "logs"),
            **queue.options,
            "processes": 1,  # a big task can have the whole job's memory, and lost jobs are seen
        }
        given = options.get("scheduler_options", {})
        options["scheduler_options"] = {"dashboard_address": f"{LOOPBACK}:0"} | given
        self.logs, self.is_slurm = options["log_directory"], queue.kind == "slurm"
        self.last_look, self.n_looks = time.monotonic(), 0
        kind = queue_class(queue)
        with blaming("cluster.options"):
            self.cluster = kind(job_cls=_watched(kind.job_cls, out / "results/.locks"), **options)
        self.cluster.scheduler.add_plugin(self, name="neurotopo-queue")
        # Adapting, unlike scaling, replaces the jobs that reach their time limit.
        self.cluster.adapt(minimum_jobs=queue.jobs, maximum_jobs=queue.jobs)

    def add_worker(self, scheduler: Any, worker: str) -> None:
        if job := self.cluster.workers.get(scheduler.workers[worker].name):
            job.has_connected = True

    def watch(self) -> None:
        """Raise once every job has been refused, or has ended without ever connecting."""
        if time.monotonic() < self.last_look + _SECONDS_BETWEEN_LOOKS:
            return
        self.last_look, self.n_looks = time.monotonic(), self.n_looks + 1
        jobs = list(self.cluster.workers.values())
        if not jobs or self.cluster.scheduler.workers or any(job.has_connected for job in jobs):
            return
        if all(job.refusal for job in jobs):
            raise OSError(f"The queue refused the job: {jobs[0].refusal}")
        accepted = [job for job in jobs if not job.refusal]
        if all(job.end_mark.exists() for job in accepted) or self._has_forgotten(accepted):
            raise OSError(
                f"Job {accepted[0].job_id} ended before its worker connected. Its log is in "
                f"{self.logs}."
            )

    def _has_forgotten(self, jobs: list[Any]) -> bool:
        """A job that is cancelled, or killed outright, leaves no mark."""
        if (
            not self.is_slurm
            or self.n_looks % _LOOKS_BETWEEN_QUESTIONS
            or not shutil.which("squeue")
        ):
            return False
        query = ["squeue", "--noheader", "--jobs", ",".join(job.job_id for job in jobs)]
        answer = subprocess.run(query, capture_output=True, text=True)
        return "Invalid job id" in answer.stderr or not (answer.returncode or answer.stdout.strip())


def _watched(kind: Any, marks: Path) -> type:
    class Job(kind):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            self.refusal, self.has_connected = "", False
            self.end_mark = marks / f"job-{uuid.uuid4().hex}"
            mark = f"touch {shlex.quote(str(self.end_mark))}"
            prologue = options.get("job_script_prologue") or dask.config.get(
                f"jobqueue.{kind.config_name}.job-script-prologue"
            )
            options["job_script_prologue"] = [f"trap {shlex.quote(mark)} EXIT", *(prologue or [])]
            super().__init__(*arguments, **options)

        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, OSError, ValueError) as error:
                self.refusal = str(error).rpartition("stderr:\n")[2].strip() or str(error)
                await ProcessInterface.start(self)

        async def close(self) -> None:
            await super().close()
            await ProcessInterface.close(self)  # which dask checks of any job still referred to

    return Job
