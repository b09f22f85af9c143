"""Running a study file: plan, do what is missing, report."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.threads import n_threads
from neurotopo.store import StoreError
from neurotopo.store.atomic import lock_or_refuse
from neurotopo.store.seal import check_complete
from neurotopo.study.engine.clusters import connected, n_that_fit
from neurotopo.study.engine.queues import queue_class
from neurotopo.study.engine.scheduling import Outcome, execute, memory_of
from neurotopo.study.engine.tasks import Plan, Task
from neurotopo.study.engine.worker import discarding_damage, remove
from neurotopo.study.file import Study, read_study
from neurotopo.study.report.page import write_report
from neurotopo.study.responses import Responses


@dataclass(frozen=True)
class StudyRun:
    report: Path
    n_computed: int
    n_reused: int
    n_skipped: int
    failures: list[tuple[str, str]]  # what failed, and why


def run_study(
    study: PathLike,
    out: PathLike,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> StudyRun:
    """Run a study file into the folder `out`, doing only what is missing or has changed.

    It runs on the dask scheduler at the address `scheduler`; else on `workers` local processes;
    else on the file's `cluster`; else on one process for each core. A task that fails stops only
    those that need it, and is listed in the result's `failures`. In a script, call this under
    `if __name__ == "__main__":`.
    """
    if workers is not None and (workers < 1 or scheduler is not None):
        raise ValueError("Give either a scheduler, or a number of workers of at least 1.")
    settings, out = read_study(study), local_path(out).resolve()
    if workers or scheduler:
        settings.cluster = None
    if settings.cluster:
        queue_class(settings.cluster)
    if out.exists() and not (out / "results/.locks").is_dir():
        ours = ("index.html", "results", "tables", "figures", "viewers")
        if taken := [name for name in ours if (out / name).exists()]:
            raise FileExistsError(
                f"{out / taken[0]} exists, and is not a study's. Choose another folder."
            )
    plan = plan_study(settings)
    (out / "results/.locks").mkdir(parents=True, exist_ok=True)
    with lock_or_refuse(out / "results/.locks/run", f"Another run is using {out}"):
        missing = plan.missing(lambda task: is_done(task, out, repair=True))
        failed = _compute(missing, settings, out, workers, scheduler, progress) if missing else []
        n_skipped = sum(outcome.is_skipped for outcome in failed)
        failures = [(o.task.title, o.error) for o in failed if not o.is_skipped]
        with discarding_damage(out / "results"):
            failures += write_report(settings, plan, out, failures, progress=progress)
    n_computed, n_reused = len(missing) - len(failed), len(plan.tasks) - len(missing)
    return StudyRun(out / "index.html", n_computed, n_reused, n_skipped, failures)


def plan_study(study: Study, *, may_assume: bool = False) -> Plan:
    """Whatever can be found wrong before the work is found here.

    With `may_assume`, inputs that are not there yet get stand-ins, and the plan is for costing.
    """
    responses = Responses(study, may_assume=may_assume)
    for name, options in study.chosen().items():
        responses.plan.part = name
        options.plan(responses)
    return responses.plan


def is_done(task: Task, out: Path, *, repair: bool = False) -> bool:
    with suppress(StoreError, FileNotFoundError):
        if check_complete(task.store(out)):
            return True
    if repair:
        remove(task.store(out))  # damaged, as by a scratch disk's purge
    return False


def _compute(
    tasks: list[Task],
    study: Study,
    out: Path,
    workers: int | None,
    scheduler: str | None,
    show: bool,
) -> list[Outcome]:
    failed = []
    n_workers = n_that_fit(min(workers or n_threads(), len(tasks)), max(map(memory_of, tasks)))
    with (
        connected(out, scheduler=scheduler, queue=study.cluster, n_workers=n_workers) as (
            client,
            watch,
        ),
        progress_bar("Running", len(tasks), unit="task", show=show) as bar,
        (out / "tasks.log").open("a", encoding="utf-8", buffering=1) as log,
    ):
        if show and not client.nthreads():
            print("Waiting for workers.", file=sys.stderr)
        for outcome in execute(tasks, client, out, watch):
            bar.update(outcome is not None)
            if outcome is not None:
                status = outcome.error or f"{outcome.seconds:.2f} s"
                log.write(f"{outcome.task.key}\t{outcome.task.title}\t{status}\n{outcome.details}")
                if outcome.error:
                    failed.append(outcome)
    return failed
