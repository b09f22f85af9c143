"""Handing tasks to dask. They exchange stores, so a future only says that its store is written."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distributed import Client, Future, KilledWorker, as_completed

from neurotopo.study.engine.resources import GPU, IDLE_BYTES, MEMORY, Resources
from neurotopo.study.engine.tasks import Task
from neurotopo.study.engine.worker import DEATHS, Call, TaskError

_PAUSE = 0.05


@dataclass(frozen=True)
class Outcome:
    task: Task
    seconds: float = 0.0
    error: str = ""
    details: str = ""
    is_skipped: bool = False


def memory_of(task: Task) -> float:
    return task.cost.memory + IDLE_BYTES


def execute(
    tasks: list[Task], client: Client, out: Path, watch: Callable[[], None] | None = None
) -> Iterator[Outcome | None]:
    """Yield each outcome as it comes, and None while waiting. Inputs come first in `tasks`.

    `watch` is called meanwhile, and raises if there is no point in waiting.
    """
    for tally in out.glob(f"results/.locks/*{DEATHS}"):
        tally.unlink()
    try:
        client.register_plugin(Resources(client.scheduler_info()["id"]))
    except ImportError as lack:
        raise ModuleNotFoundError(f"A worker lacks neurotopo: {lack}") from None
    while not (offers := _offers(client)):
        _wait(client, watch)
        yield None
    largest, has_gpu = max(own[MEMORY] for own in offers), any(own.get(GPU) for own in offers)
    futures: dict[Task, Future] = {}
    refused: dict[Task, Task] = {}  # for the sake of which task
    run, titles = uuid.uuid4().hex, {task.key: task.title for task in tasks}
    for rank, task in enumerate(tasks):
        if causes := [refused[each] for each in task.needs() if each in refused]:
            refused[task] = causes[0]
            yield _skipped(task, causes[0].title)
        elif memory_of(task) > largest:  # for which dask would wait for ever
            refused[task] = task
            yield Outcome(
                task,
                error=f"it needs about {memory_of(task) / 1e9:.1f} GB of memory, but no worker can "
                f"give more than {largest / 1e9:.1f} GB",
            )
        else:
            on_gpu = task.uses_gpu and has_gpu
            futures[task] = client.submit(
                Call.of(task, out, has_gpu=on_gpu),
                *(futures[each] for each in task.needs() if each in futures),
                key=f"{task.key}-{run}",
                priority=-rank,
                resources={MEMORY: memory_of(task)} | ({GPU: 1} if on_gpu else {}),
            )
    task_of = {future.key: task for task, future in futures.items()}
    pending = as_completed(futures.values(), loop=client.loop)
    while not pending.is_empty():
        if not pending.has_ready():
            _wait(client, watch)
            yield None
            continue
        future = next(pending)
        if future.cancelled():
            raise ConnectionError("The scheduler has dropped the study. Run it again to carry on.")
        error = future.exception() if future.status == "error" else None
        if isinstance(error, KilledWorker):  # a task that keeps killing workers fails by itself
            future.retry()
            pending.add(future)
        else:
            yield _outcome(task_of[future.key], future, error, titles)


def _offers(client: Client) -> list[dict[str, float]]:
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"].values()
    return [worker["resources"] for worker in workers if MEMORY in worker["resources"]]


def _wait(client: Client, watch: Callable[[], None] | None) -> None:
    if client.status != "running":
        raise ConnectionError("The scheduler has gone. Run again to carry on from here.")
    if watch:
        watch()
    time.sleep(_PAUSE)


def _outcome(task: Task, future: Future, error: BaseException | None, titles: dict) -> Outcome:
    if error is None:
        with suppress(TimeoutError):  # if its worker has just died; the store is there all the same
            return Outcome(task, future.result(timeout=1))
        return Outcome(task, float("nan"))
    if not isinstance(error, TaskError):
        return Outcome(task, error=f"{type(error).__name__}: {error}")
    if error.key != task.key:
        return _skipped(task, titles[error.key])
    return Outcome(task, error=error.summary, details=error.details)


def _skipped(task: Task, cause: str) -> Outcome:
    return Outcome(task, error=f"skipped, as it needs: {cause}", is_skipped=True)
