"""Running a study file: plan, do what is missing, report."""

import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.resources import n_threads
from neurotopo.store import StoreError
from neurotopo.store.atomic import lock_or_refuse
from neurotopo.store.seal import check_complete
from neurotopo.study.engine.clusters import connected, queue_class
from neurotopo.study.engine.scheduling import Outcome, execute
from neurotopo.study.engine.tasks import Plan, Task
from neurotopo.study.engine.worker import discarding_damage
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
        missing = [task for task in plan.tasks.values() if not _is_done(task, out, repair=True)]
        failed = _compute(missing, settings, out, workers, scheduler, progress) if missing else []
        n_skipped = sum(outcome.is_skipped for outcome in failed)
        failures = [(o.task.title, o.error) for o in failed if not o.is_skipped]
        with discarding_damage(out / "results"):
            failures += write_report(settings, plan, out, failures, progress=progress)
    n_computed, n_reused = len(missing) - len(failed), len(plan.tasks) - len(missing)
    return StudyRun(out / "index.html", n_computed, n_reused, n_skipped, failures)


def plan_study(study: Study) -> Plan:
    """Whatever can be found wrong before the work is found here."""
    responses = Responses(study)
    for options in study.chosen().values():
        options.plan(responses)
    return responses.plan


def _is_done(task: Task, out: Path, *, repair: bool = False) -> bool:
    with suppress(StoreError, FileNotFoundError):
        if check_complete(task.store(out)):
            return True
    if repair:
        shutil.rmtree(task.store(out), ignore_errors=True)  # damaged, as by a scratch disk's purge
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
    n_workers = min(workers or n_threads(), len(tasks))
    with (
        connected(out, scheduler=scheduler, queue=study.cluster, n_workers=n_workers) as client,
        progress_bar("Running", len(tasks), unit="task", show=show) as bar,
        (out / "tasks.log").open("a", encoding="utf-8", buffering=1) as log,
    ):
        if show and not client.nthreads():
            print("Waiting for workers.", file=sys.stderr)
        for outcome in execute(tasks, client, out):
            import_module("matplotlib.pyplot")  # slow, so do it while waiting
            bar.update(outcome is not None)
            if outcome is not None:
                status = outcome.error or f"{outcome.seconds:.2f} s"
                log.write(f"{outcome.task.key}\t{outcome.task.title}\t{status}\n{outcome.details}")
                if outcome.error:
                    failed.append(outcome)
    return failed


def dry_run(study: PathLike, out: PathLike | None) -> str:
    """Every task with its memory and rough time. Nothing is computed or written to `out`."""
    settings = read_study(study)
    if settings.cluster:
        queue_class(settings.cluster)
    plan = plan_study(settings)
    done = {t for t in plan.tasks.values() if out is not None and _is_done(t, local_path(out))}
    lines = [f"{'':<6}{'memory':>9}{'time':>10}  task"]
    for task in plan.tasks.values():
        memory, seconds, _ = task.cost
        state = "done" if task in done else "to do"
        lines.append(
            f"{state:<6}{max(memory / 1e9, 0.1):>6.1f} GB{_duration(seconds):>10}  {task.title}"
        )
    costs = [task.cost for task in plan.tasks.values() if task not in done]
    lines.append(
        f"\n{len(costs):,} of {len(plan.tasks):,} tasks to do: roughly "
        f"{_duration(sum(cost.seconds for cost in costs))} of one core, "
        f"{sum(cost.disk for cost in costs) / 1e9:,.1f} GB of disk, and at most "
        f"{max((cost.memory for cost in costs), default=0) / 1e9:.1f} GB of memory for one task."
    )
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.1f} s"
