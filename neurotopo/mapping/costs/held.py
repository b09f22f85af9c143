"""Costs from a matrix in memory, any row of which a kernel can read at once."""

import numpy as np

from neurotopo.mapping.costs.entries import Entries, as_entries
from neurotopo.mapping.costs.seam import Costs, permuted, scan_on_threads
from neurotopo.mapping.costs.shortlists import SHALLOW, Shortlists


class Held(Costs):
    capacity = SHALLOW

    def __init__(self, values: np.ndarray, *, maximize: bool) -> None:
        self.values, self.maximize = values, maximize
        self.shape = values.shape[0], values.shape[1]

    @property
    def entries(self) -> Entries:
        return as_entries(self.values, sign=-1.0 if self.maximize else 1.0, allowed=self.allowed)

    def scan(
        self, rows: np.ndarray, prices: np.ndarray, lists: Shortlists, progress: bool = False
    ) -> None:
        scan_on_threads(self.entries, rows, prices, lists)

    def sums(self) -> np.ndarray:
        return np.concatenate([self.values.sum(axis, np.float64) for axis in (0, 1)])

    def reordered(self, rows: np.ndarray, columns: np.ndarray, *, in_place: bool) -> "Held":
        return Held(permuted(self.values, rows, columns, in_place), maximize=self.maximize)
