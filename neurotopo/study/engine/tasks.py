"""A unit of work, whose result is one store named after everything that went into it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

VERSION = version("neurotopo")


class Cost(NamedTuple):
    memory: float = 0.0  # peak bytes, beyond those of an idle worker
    seconds: float = 0.1  # on one core
    disk: float = 0.0


@dataclass(eq=False, slots=True)
class Task:
    job: str  # a function in jobs.py
    title: str
    parameters: Mapping[str, Any]
    inputs: Mapping[str, "Task"] = field(default_factory=dict)
    cost: Cost = field(default_factory=Cost)
    outside: str = ""  # a fingerprint of the files that it reads outside the study's folder
    shape: tuple[int, int] = (0, 0)  # of responses: points and images
    key: str = field(init=False)

    def __post_init__(self) -> None:
        inputs = {name: task.key for name, task in self.inputs.items()}
        content = json.dumps([VERSION, self.parameters, inputs, self.outside], sort_keys=True)
        self.key = f"{self.job}-{hashlib.sha256(content.encode()).hexdigest()[:16]}"

    def store(self, out: Path) -> Path:
        return out / "results" / f"{self.key}.zarr"


class Result(NamedTuple):
    """A task's place in the report. Renaming a network changes tags, and never a key."""

    kind: str
    tags: Mapping[str, Any]
    task: Task


@dataclass
class Plan:
    tasks: dict[str, Task] = field(default_factory=dict)  # by key, inputs first
    results: list[Result] = field(default_factory=list)
    is_simulated: bool = False

    def add(
        self, task: Task, kind: str | None = None, tags: Mapping[str, Any] | None = None
    ) -> Task:
        task = self.tasks.setdefault(task.key, task)
        if kind is not None:
            self.results.append(Result(kind, tags or {}, task))
        return task

    def of_kind(self, kind: str) -> list[Result]:
        return [result for result in self.results if result.kind == kind]
