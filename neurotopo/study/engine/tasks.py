"""A unit of work, whose result is one store named after everything that went into it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from neurotopo.store.digests import digest

VERSION = version("neurotopo")
MAX_TASKS = 100_000

# For estimates of time, on one core of the machine in docs/performance.md.
PRODUCTS_PER_SECOND = 2.8e10  # multiply-adds in a single-precision matrix product
BYTES_PER_SECOND = 4e8

Job = Callable[..., Any]
Tags = Mapping[str, Any]
AnyJob = TypeVar("AnyJob", bound=Job)


def job(*, revision: int) -> Callable[[AnyJob], AnyJob]:
    """Raise the revision whenever the job, or a call that it makes, would give another result."""

    def marked(function: AnyJob) -> AnyJob:
        vars(function)["revision"] = revision
        return function

    return marked


class Cost(NamedTuple):
    memory: float = 0.0  # peak bytes, beyond those of an idle worker
    seconds: float = 0.0  # on one core
    disk: float = 0.0


@dataclass(eq=False, slots=True)
class Task:
    """`job` gets the parameters and the opened inputs by name, and returns what to store.

    One that has the parameter `out` is also told its store's path, and may write that itself. One
    that has `device` is told which to use.
    """

    job: Job
    title: str
    parameters: Mapping[str, Any]
    inputs: Mapping[str, "Task | list[Task]"] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    # If it reads files outside the study's folder: their contents' digest, and its parameters
    # without their paths. This names the result, in place of the parameters and the inputs.
    identity: Any = None
    shape: tuple[int, int] = (0, 0)  # of responses: points and images
    uses_gpu: bool = False
    is_view: bool = False  # cheap and lazy, so whoever needs it runs it, and nothing is stored
    key: str = field(init=False)

    def __post_init__(self) -> None:
        identity = self.identity or [self.parameters, map_inputs(lambda t: t.key, self.inputs)]
        content = json.dumps([vars(self.job)["revision"], identity], sort_keys=True)
        self.key = f"{self.job.__name__}-{digest([content])[:16]}"

    def needs(self) -> list["Task"]:
        """The tasks whose stores it reads."""
        lists = (each if isinstance(each, list) else [each] for each in self.inputs.values())
        direct = [task for each in lists for task in each]
        return [found for task in direct for found in (task.needs() if task.is_view else [task])]

    def store(self, out: Path) -> Path:
        return out / "results" / f"{self.key}.zarr"


def map_inputs(function: Callable[[Any], Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: list(map(function, each)) if isinstance(each, list) else function(each)
        for name, each in inputs.items()
    }


class Result(NamedTuple):
    """A task's place in the report. Renaming a network changes tags, and never a key."""

    tags: Tags
    task: Task


@dataclass
class Plan:
    tasks: dict[str, Task] = field(default_factory=dict)  # by key, inputs first
    results: list[Result] = field(default_factory=list)
    is_simulated: bool = False
    is_on_cortex: bool = False
    regions: list[str] = field(default_factory=list)  # in the data's order
    stand_ins: dict[str, str] = field(default_factory=dict)  # what a dry run assumed, by study key
    part: str = "data"  # of the study, to which new tasks belong
    parts: dict[Task, str] = field(default_factory=dict)

    def add(self, task: Task, tags: Tags | None = None, *, part: str | None = None) -> Task:
        """The report can find the tasks that have `tags`."""
        if task.is_view:
            return task
        task = self.tasks.setdefault(task.key, task)
        self.parts.setdefault(task, part or self.part)
        if tags is not None:
            self.results.append(Result(tags, task))
        if len(self.tasks) > MAX_TASKS:
            raise ValueError(
                f"A study can have {MAX_TASKS:,} tasks, and this has more. Lower null_replicates "
                "or n_splits, or divide the networks among several studies."
            )
        return task

    def of_job(self, job: Job) -> list[Result]:
        return [result for result in self.results if result.task.job is job]

    def missing(self, is_done: Callable[[Task], bool]) -> list[Task]:
        """Inputs first. A task that only leads to finished ones is not missed."""
        wanted, found = {result.task for result in self.results}, []
        for task in reversed(self.tasks.values()):
            if task in wanted and not is_done(task):
                found.append(task)
                wanted.update(task.needs())
        return found[::-1]
