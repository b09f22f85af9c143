"""A unit of work, whose result is one store named after everything that went into it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from neurotopo.store.digests import digest

VERSION = version("neurotopo")


# For estimates of time, on one core of the machine in docs/performance.md.
PRODUCTS_PER_SECOND = 2.8e10  # multiply-adds in a single-precision matrix product
BYTES_PER_SECOND = 4e8

Job = Callable[..., Any]
Tags = Mapping[str, Any]


class Cost(NamedTuple):
    memory: float = 0.0  # peak bytes, beyond those of an idle worker
    seconds: float = 0.1  # on one core
    disk: float = 0.0


@dataclass(eq=False, slots=True)
class Task:
    """`job` gets the parameters and the opened inputs by name, and returns what to store.

    One that has the parameter `out` is also told its store's path, and may write that itself.
    """

    job: Job
    title: str
    parameters: Mapping[str, Any]
    inputs: Mapping[str, "Task | list[Task]"] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    outside: str = ""  # a fingerprint of the files that it reads outside the study's folder
    shape: tuple[int, int] = (0, 0)  # of responses: points and images
    uses_gpu: bool = False
    key: str = field(init=False)

    def __post_init__(self) -> None:
        inputs = map_inputs(lambda task: task.key, self.inputs)
        content = json.dumps([VERSION, self.parameters, inputs, self.outside], sort_keys=True)
        self.key = f"{self.job.__name__}-{digest([content])[:16]}"

    def needs(self) -> set["Task"]:
        lists = (each if isinstance(each, list) else [each] for each in self.inputs.values())
        return set().union(*lists)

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

    def add(self, task: Task, tags: Tags | None = None) -> Task:
        """The report can find the tasks that have `tags`."""
        task = self.tasks.setdefault(task.key, task)
        if tags is not None:
            self.results.append(Result(tags, task))
        return task

    def of_job(self, job: Job) -> list[Result]:
        return [result for result in self.results if result.task.job is job]
