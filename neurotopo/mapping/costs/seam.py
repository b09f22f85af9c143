"""All that the solver and the prior ask of costs, wherever those come from."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Self

import numpy as np

from neurotopo.mapping.costs.entries import NO_PRIOR, Allowed, Entries, as_entries, values_at
from neurotopo.mapping.costs.shortlists import Shortlists, new_scratch, rescan_rows
from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.threads import map_ranges, n_threads


class InvalidCostError(ValueError):
    def __init__(self, row: int) -> None:
        super().__init__(f"row {row} of the costs holds NaN or an infinitely good entry")
        self.row = row


class Costs(ABC):
    """Single entries, for kernels, and the shortlists of many rows at once."""

    shape: tuple[int, int]  # an assignment needs no more rows than columns
    capacity: int  # of a shortlist
    rounding = 0.0  # by which a bound is lowered to be safe
    least_batch = 1  # rows to scan
    allowed = NO_PRIOR

    @property
    @abstractmethod
    def entries(self) -> Entries: ...

    @abstractmethod
    def scan(
        self, rows: np.ndarray, prices: np.ndarray, lists: Shortlists, progress: bool = False
    ) -> None:
        """Rebuild these rows' shortlists."""

    @abstractmethod
    def sums(self) -> np.ndarray:
        """Each column's sum of values, then each row's."""

    @abstractmethod
    def reordered(self, rows: np.ndarray, columns: np.ndarray, *, in_place: bool) -> "Costs":
        """With both sides permuted. `in_place` saves memory, and leaves these costs unusable."""

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return values_at(self.entries, rows, columns)

    def under(self, allowed: Allowed) -> Self:
        other = copy(self)
        other.allowed = allowed
        return other


def scan_on_threads(
    entries: Entries, rows: np.ndarray, prices: np.ndarray, lists: Shortlists
) -> None:
    def scan(start: int, stop: int) -> int:
        return rescan_rows(entries, prices, lists, new_scratch(len(prices)), rows[start:stop])

    step = 1 + 2**23 // len(prices)
    if entries.allowed.penalty:
        step = 2048 if len(entries.values) else 128
    step = min(step, max(1 + step // 32, -(-len(rows) // n_threads())))
    for row in map_ranges(scan, len(rows), step=step):
        if row >= 0:
            raise InvalidCostError(row)


def permuted(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, in_place: bool
) -> np.ndarray:
    """`values[rows][:, columns]`"""
    out = values if in_place else np.empty_like(values)
    _permute(as_entries(values).values, rows, columns.astype(np.uint32), out)
    return out


@kernel()
def _permute(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """A cycle of rows at a time, so that `out` may be `values`."""
    is_done = np.zeros(len(rows), np.bool_)
    first, taken = np.empty(len(columns), out.dtype), np.empty(len(columns), out.dtype)
    for start in range(len(rows)):
        if not is_done[start]:
            for k in range(len(columns)):
                first[k] = values[start, k]
        row = start
        while not is_done[row]:
            is_done[row], given = True, values[rows[row]]
            if rows[row] == start:
                taken, first = first, taken
            else:
                for k in range(len(columns)):  # in order, which memory serves far faster
                    taken[k] = given[k]
            to = out[row]
            for k in range(len(columns)):
                to[k] = taken[columns[k]]
            row = rows[row]
