"""Spearman's correlation of RDMs, and how it moves with the images. NumPy in, NumPy out."""

from typing import NamedTuple, Self

import numpy as np

from neurotopo.analysis.similarity.comparison import mean_ranks
from neurotopo.runtime.kernels import kernel


class Ranked(NamedTuple):
    scores: np.ndarray  # (pair,) mean ranks, with mean 0 and SD 1
    places: np.ndarray  # (pair,) among the distinct values
    spread: float  # the ranks' SD, as a share of their number

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        ranks, places = mean_ranks(values)
        return cls(ranks / (spread := float(ranks.std()) or np.nan), places, spread)


class PairWeights:
    """A pair is drawn as often as the product of its images' counts."""

    def __init__(self, counts: np.ndarray, is_counted: np.ndarray) -> None:
        self.counts, self.is_counted = counts, is_counted
        self.totals = self._sums(np.ones(np.count_nonzero(is_counted)))

    def correlate(self, first: Ranked, second: Ranked) -> tuple[float, np.ndarray]:
        """The correlation, and its move in each bootstrap, to first order in the pairs' weights."""
        r = float(first.scores @ second.scores / len(first.scores))
        influences = _influences(first, second, r) + _influences(second, first, r)
        return r, self._sums(influences - influences.mean()) / self.totals.clip(1)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        matrix = np.zeros(self.is_counted.shape, np.float32)
        matrix[self.is_counted] = values
        return np.einsum("bi,bi->b", self.counts @ matrix, self.counts)


@kernel(error_model="numpy")
def _influences(own: Ranked, other: Ranked, r: float) -> np.ndarray:
    """Half of a pair's direct part, and all that it does by raising the `own` ranks above it."""
    n = len(own.scores)
    above = np.zeros(n + 1)
    for k in range(n):
        above[own.places[k]] += other.scores[k] - r * own.scores[k]
    for place in range(n - 1, -1, -1):
        above[place] += above[place + 1]
    found = np.empty(n)
    for k in range(n):
        raised = (above[own.places[k]] + above[own.places[k] + 1]) / (2 * n * own.spread)
        found[k] = own.scores[k] * (other.scores[k] - r * own.scores[k]) / 2 + raised
    return found
