"""What a study would cost. Nothing is computed, and nothing is written to its folder."""

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.threads import n_threads
from neurotopo.study.engine.clusters import n_that_fit
from neurotopo.study.engine.queues import queue_class
from neurotopo.study.engine.scheduling import memory_of
from neurotopo.study.engine.tasks import Cost, Plan, Task
from neurotopo.study.file import Study, read_study
from neurotopo.study.run import is_done, plan_study

_EACH_TASK = Cost(seconds=0.08, disk=5e3)  # sending it, and reading and writing its stores
_STARTING_SECONDS = 6.0
_EACH_ANALYSIS = Cost(seconds=4.0, disk=1.5e6)  # its part of the report
_EACH_RESULT_SECONDS, _VIEWER_BYTES = 0.015, 6e6


def dry_run(
    study: PathLike, out: PathLike | None, *, workers: int | None = None, tasks: bool = False
) -> str:
    settings = read_study(study, must_exist=False)
    if settings.cluster:
        queue_class(settings.cluster)
    plan = plan_study(settings, may_assume=True)
    missing = plan.missing(lambda task: out is not None and is_done(task, local_path(out)))
    lines = _task_lines(plan, set(missing)) if tasks else []
    lines.append(f"{'':<16}{'tasks to do':>18}{'one core':>10}{'disk':>10}{'memory':>10}")
    for part in (*dict.fromkeys(plan.parts.values()), "all"):
        own = [task for task in missing if part in (plan.parts[task], "all")]
        n_all = sum(part in (each, "all") for each in plan.parts.values())
        memory, seconds, disk = _total(own)
        counted = f"{len(own):,} of {n_all:,}"
        lines.append(
            f"{part:<16}{counted:>18}{_duration(seconds):>10}{_size(disk):>10}{_size(memory):>10}"
        )
    lines.append(
        _summary(settings, plan, missing, workers) if missing else "\nNothing is left to do."
    )
    if plan.stand_ins:
        lines.append("\nThese are not there yet, so the study cannot run, and its cost assumes:")
        lines += [f"  {key}: {assumed}" for key, assumed in plan.stand_ins.items()]
    return "\n".join(lines)


def _total(tasks: list[Task]) -> Cost:
    return Cost(
        max(map(memory_of, tasks), default=0),
        sum(task.cost.seconds + _EACH_TASK.seconds for task in tasks),
        sum(task.cost.disk + _EACH_TASK.disk for task in tasks),
    )


def _summary(study: Study, plan: Plan, missing: list[Task], workers: int | None) -> str:
    memory, seconds, disk = _total(missing)
    n_cores = n_that_fit(workers or n_threads(), memory)
    if study.cluster and not workers:
        n_cores = study.cluster.jobs * int(study.cluster.options["cores"])
    seconds = max(seconds / n_cores, *(task.cost.seconds for task in missing)) + _STARTING_SECONDS
    seconds += (
        len(study.chosen()) * _EACH_ANALYSIS.seconds + len(plan.results) * _EACH_RESULT_SECONDS
    )
    disk += len(study.chosen()) * _EACH_ANALYSIS.disk + _VIEWER_BYTES * plan.is_on_cortex
    return (
        f"\nWith its report, roughly {_duration(seconds)} on {n_cores:,} core{'s' * (n_cores > 1)}"
        f" and {_size(disk)} of disk. The memory is the most that one task needs."
    )


def _task_lines(plan: Plan, missing: set[Task]) -> list[str]:
    rows = (
        f"{'to do' if task in missing else 'done':<6}{_size(memory_of(task)):>9}"
        f"{_duration(_total([task]).seconds):>10}  {task.title}"
        for task in plan.tasks.values()
    )
    return [f"{'':<6}{'memory':>9}{'time':>10}  task", *rows, ""]


def _duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.1f} s"


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e8 else f"{n_bytes / 1e6:.1f} MB"
