"""Recomputed costs whose blocks are tasks on a dask cluster."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from distributed import Client, as_completed, default_client, get_worker

from neurotopo.mapping.costs.recomputed import Recomputed, Screened, screen_block

_PRODUCTS_WORTH_A_TASK = 2**31
_TASKS_PER_THREAD = 2  # so that a worker never waits for the next


def current_client() -> Client | None:
    """None within a task, whose own tasks might wait for ever for its thread."""
    try:
        get_worker()
    except ValueError:
        try:
            return default_client()
        except ValueError:
            pass
    return None


class OnCluster(Recomputed):
    """Each worker gets its own copy of the sides: dask would drop shared ones between scans."""

    def __init__(
        self, rows: np.ndarray, columns: np.ndarray, block_rows: int, client: Client
    ) -> None:
        super().__init__(rows, columns, block_rows)
        self.client = client
        # Enough for two workers to share, and to outweigh the round trip.
        self.least_batch = min(2 * _PRODUCTS_WORTH_A_TASK // columns.size + 1, len(rows) // 256)
        self.least_batch = max(self.least_batch, Recomputed.least_batch)
        self._sides: dict[str, Any] = {}

    def reordered(self, rows: np.ndarray, columns: np.ndarray, *, in_place: bool) -> Self:
        self._sides.clear()
        other = super().reordered(rows, columns, in_place=in_place)
        other._sides = {}
        return other

    def screen(self, rows: np.ndarray, prices: np.ndarray) -> Iterator[tuple[np.ndarray, Screened]]:
        """Small batches, and the blocks of a worker that is lost, are done here."""
        n_tasks = len(rows) * self.columns.size // _PRODUCTS_WORTH_A_TASK
        if not (n_tasks and (threads := self.client.nthreads())):
            yield from self.screen_here(rows, prices)
            return
        slots = [worker for worker, count in threads.items() for _ in range(count)]
        step = min(self.step, -(-len(rows) // min(n_tasks, len(slots))))
        blocks, running, finished = self.blocks(rows, step), {}, as_completed()

        def start_next(worker: str) -> None:
            if blocks:
                sides, part = self._sides_on(worker), blocks.pop()
                options = {"workers": worker, "allow_other_workers": True, "pure": False}
                task = self.client.submit(_screen_rows, *sides, part, prices, **options)
                running[task] = worker, part
                finished.add(task)

        for worker in slots * _TASKS_PER_THREAD:
            start_next(worker)
        for task in finished:
            worker, part = running.pop(task)
            if task.status == "finished":
                screened = task.result()
                start_next(worker)
                yield part, screened
            else:
                blocks.append(part)
        for part in blocks:
            yield from self.screen_here(part, prices)

    def _sides_on(self, worker: str) -> list:
        if worker not in self._sides:
            sides = [self.rows, self.columns]
            self._sides[worker] = self.client.scatter(sides, workers=[worker], hash=False)
        return self._sides[worker]


def _screen_rows(
    rows: np.ndarray, columns: np.ndarray, part: np.ndarray, prices: np.ndarray
) -> Screened:
    return screen_block(rows[part] @ columns.T, np.array(prices))
