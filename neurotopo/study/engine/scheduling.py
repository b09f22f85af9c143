"""Handing tasks to workers that have the memory for them.

Tasks exchange stores, never values, and only those that can start are submitted. That keeps the
client small, and works on any scheduler: dask's own resources must be declared when workers start.
"""

import heapq
import threading
import time
import traceback
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distributed import Client, Future

from neurotopo.store import is_store
from neurotopo.study.engine.tasks import VERSION, Task, map_inputs
from neurotopo.study.engine.worker import describe_host, run_task

_MAX_ATTEMPTS = 4
_IDLE_BYTES = 3e8  # a worker with the libraries loaded
_USABLE = 0.9  # dask kills a worker at 95% of its limit


@dataclass(frozen=True)
class Outcome:
    task: Task
    seconds: float = 0.0
    error: str = ""
    details: str = ""
    is_skipped: bool = False


@dataclass(frozen=True)
class _Worker:
    n_threads: int
    pool: str  # whose memory it draws on: its own, or without a limit its host's
    host: str
    has_gpu: bool


def execute(tasks: list[Task], client: Client, out: Path) -> Iterator[Outcome | None]:
    """Yield each outcome as it comes, and None while waiting. Inputs come first in `tasks`."""
    return _Dispatcher(tasks, client, out).run()


class _Dispatcher:
    def __init__(self, tasks: list[Task], client: Client, out: Path) -> None:
        self.tasks, self.client, self.out = tasks, client, out
        self.rank = {task: rank for rank, task in enumerate(tasks)}
        self.dependants: dict[Task, list[Task]] = defaultdict(list)
        self.n_awaited: dict[Task, int] = {}
        for task in tasks:
            awaited = task.needs() & self.rank.keys()
            self.n_awaited[task] = len(awaited)
            for needed in awaited:
                self.dependants[needed].append(task)
        self.ready = [self.rank[task] for task, count in self.n_awaited.items() if not count]
        self.running: dict[Future, tuple[Task, str]] = {}
        self.workers: dict[str, _Worker] = {}
        self.capacity: dict[str, float] = {}
        self.attempts: Counter[Task] = Counter()
        self.started: dict[Task, float] = {}
        self.has_news = threading.Event()

    def run(self) -> Iterator[Outcome | None]:
        while self.ready or self.running:
            self._survey()
            yield from self._collect()
            yield from self._submit()
            yield None
            if self.ready or self.running:
                # Workers come and go without notice, so look again before long.
                self.has_news.wait(timeout=1 if self.running else 0.2)
                self.has_news.clear()

    def _survey(self) -> None:
        if self.client.status != "running":
            raise ConnectionError("The scheduler has gone. Run again to carry on from here.")
        present = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
        self.workers = {address: w for address, w in self.workers.items() if address in present}
        for address in present.keys() - self.workers.keys():
            found = present[address]
            reply = self.client.run(describe_host, workers=[address], on_error="return")[address]
            if isinstance(reply, ImportError):
                raise ModuleNotFoundError(f"The worker at {address} lacks neurotopo: {reply}")
            if not isinstance(reply, Exception):
                pool = address if found["memory_limit"] else found["host"]
                self.capacity.setdefault(pool, _USABLE * (found["memory_limit"] or reply[0]))
                self.workers[address] = _Worker(found["nthreads"], pool, found["host"], reply[1])

    def _collect(self) -> Iterator[Outcome]:
        for future, (task, address) in list(self.running.items()):
            if not future.done() and address in self.workers:
                continue
            del self.running[future]
            error = future.exception() if future.status == "error" else None
            if is_store(task.store(self.out)):
                # The future's own result is never fetched: that hangs if its worker has just died.
                yield Outcome(task, time.monotonic() - self.started.pop(task))
                for dependant in self.dependants.pop(task, []):
                    self.n_awaited[dependant] -= 1
                    if not self.n_awaited[dependant]:
                        heapq.heappush(self.ready, self.rank[dependant])
            elif error is not None and address in self.workers:
                details = "".join(
                    traceback.format_exception(type(error), error, future.traceback())
                )
                yield from self._fail(task, f"{type(error).__name__}: {error}", details)
            elif self.attempts[task] < _MAX_ATTEMPTS:
                heapq.heappush(self.ready, self.rank[task])
            else:
                yield from self._fail(
                    task, f"its worker died {_MAX_ATTEMPTS} times; it may need more memory"
                )
            future.cancel()

    def _submit(self) -> Iterator[Outcome]:
        waiting = []
        while self.ready and len(self.running) < sum(w.n_threads for w in self.workers.values()):
            task = self.tasks[heapq.heappop(self.ready)]
            largest = max(self.capacity[worker.pool] for worker in self.workers.values())
            if (needed := task.cost.memory + _IDLE_BYTES) > largest:
                yield from self._fail(
                    task,
                    f"it needs about {needed / 1e9:.1f} GB of memory, but no worker can give more "
                    f"than {largest / 1e9:.1f} GB",
                )
            elif address := self._place(task):
                inputs = map_inputs(lambda needed: needed.store(self.out), task.inputs)
                future = self.client.submit(
                    # Bound here, so that dask does not search the parameters for tasks and keys.
                    partial(
                        run_task, task.job, task.parameters, inputs, task.store(self.out), VERSION
                    ),
                    key=f"{task.job.__name__}-{uuid.uuid4().hex}",
                    workers=[address],
                )
                future.add_done_callback(lambda _: self.has_news.set())
                self.running[future] = task, address
                self.attempts[task] += 1
                self.started[task] = time.monotonic()
            else:
                waiting.append(self.rank[task])
        for rank in waiting:
            heapq.heappush(self.ready, rank)

    def _place(self, task: Task) -> str | None:
        n_tasks: Counter[str] = Counter()
        committed: dict[str, float] = defaultdict(float)
        gpu_in_use = set()
        for other, address in self.running.values():
            if worker := self.workers.get(address):
                n_tasks[address] += 1
                committed[worker.pool] += other.cost.memory + _IDLE_BYTES
                if other.uses_gpu and worker.has_gpu:
                    gpu_in_use.add(worker.host)
        able = [
            address
            for address, worker in self.workers.items()
            if n_tasks[address] < worker.n_threads
            and committed[worker.pool] + task.cost.memory + _IDLE_BYTES
            <= self.capacity[worker.pool]
            and not (task.uses_gpu and worker.host in gpu_in_use)
        ]
        return min(able, key=n_tasks.__getitem__, default=None)

    def _fail(
        self, task: Task, error: str, details: str = "", *, is_skipped: bool = False
    ) -> Iterator[Outcome]:
        yield Outcome(task, error=error, details=details, is_skipped=is_skipped)
        for dependant in self.dependants.pop(task, []):
            if self.n_awaited[dependant] > 0:
                self.n_awaited[dependant] = -1  # never ready
                why = f"skipped, as it needs: {task.title}"
                yield from self._fail(dependant, why, is_skipped=True)
