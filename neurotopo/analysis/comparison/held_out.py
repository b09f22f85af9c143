"""Held-out predictions of voxels, and each image's part in their score. NumPy in, NumPy out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import fft

from neurotopo.analysis.encoding.components import principal_components
from neurotopo.analysis.encoding.folds import Split
from neurotopo.analysis.encoding.layer_fit import fit_layer
from neurotopo.mapping.costs.budget import Budget, Needs
from neurotopo.mapping.solver.solve import solve
from neurotopo.mapping.solver.transport import transport
from neurotopo.schema.standardize import standardize_rows

_PAIRS_PER_STEP = 1024


class Scored(NamedTuple):
    score: float
    influences: np.ndarray  # (image,) how far the score falls without each, as in the jackknife
    shifted: np.ndarray  # (lag,) the score beyond chance, with the predictions shifted in a circle


def for_shifting(split: Split) -> Split:
    """With its test images in the order in which they are shifted: in time, or by stimulus."""
    own = split.dependence
    order = own.order if own.is_serial else np.argsort(own.stimulus, kind="stable")
    return replace(split, test=order[np.isin(order, split.test)])


def at_each_lag(predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of the rows' products."""
    spectrum = weights @ (fft.rfft(predicted) * fft.rfft(actual).conj())
    return fft.irfft(spectrum, actual.shape[1])


@dataclass(frozen=True)
class Predictor:
    """Arrays are (point, image), on all the sorted images, and every point varies in training."""

    method: str
    split: Split
    n_components: int | None
    budget: Budget
    progress: bool

    def scores(self, units: np.ndarray, brains: Sequence[np.ndarray]) -> Iterator[Scored]:
        """Each brain's mean held-out r."""
        if self.method == "encoding":
            predictions = ridge_predictions(units, brains, self.split, self.n_components)
            for brain, predicted in zip(brains, predictions, strict=True):
                voxels = np.arange(len(brain))
                yield mean_correlation(
                    predicted, self._tested(brain), voxels, voxels, np.ones(len(brain))
                )
            return
        train, tested = np.sort(self.split.train), self._tested(units)
        source = standardize_rows(units, np.arange(len(units)), train)
        for brain in brains:
            pairs = self._pairs(source, standardize_rows(brain, np.arange(len(brain)), train))
            yield mean_correlation(tested, self._tested(brain), *pairs)

    def _tested(self, values: np.ndarray) -> np.ndarray:
        return self.split.dependence.without_nuisance(values[:, self.split.test], self.split.test)

    def _pairs(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
        needs = Needs(len(source), len(target), source.shape[1], is_soft=self.method != "assign")
        costs = self.budget.engine(needs).costs(source, target, self.progress)
        if needs.is_soft:
            rows, columns, weights, _ = transport(costs, progress=self.progress)
        else:
            columns = solve(costs, progress=self.progress).column_of
            rows, weights = np.arange(len(columns)), np.ones(len(columns))
        return (
            (columns, rows, weights) if costs.shape[0] == len(target) else (rows, columns, weights)
        )


def ridge_predictions(
    units: np.ndarray, targets: Sequence[np.ndarray], split: Split, n_components: int | None
) -> list[np.ndarray]:
    """What `encode` predicts for the test images. The targets share one decomposition."""
    components = principal_components(units, units, np.sort(split.train), n_components)
    joined = np.vstack(targets) if len(targets) > 1 else targets[0]
    everything = np.arange(joined.shape[1]), np.arange(len(joined))
    fit = fit_layer(components, joined, *everything, split, None, keep="predictions", advance=bool)
    return np.split(fit["predictions"].T, np.cumsum([len(each) for each in targets])[:-1])


def mean_correlation(
    predicted: np.ndarray,
    actual: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> Scored:
    """A constant prediction counts as 0, or a network would gain from units that seldom respond."""
    n, images = actual.shape[1], np.arange(actual.shape[1])
    first, second = (standardize_rows(v, np.arange(len(v)), images) for v in (predicted, actual))
    weights = weights * np.isfinite(second[:, 0])[targets]
    if not weights.any():
        return Scored(np.nan, np.zeros(n), np.zeros(n))
    weights, total, without = (weights / weights.sum()).astype(np.float32), 0.0, np.zeros(n)
    shifted = np.zeros(n)
    first, second = (np.nan_to_num(rows, copy=False) for rows in (first, second))
    for start in range(0, len(weights), _PAIRS_PER_STEP):
        some = slice(start, start + _PAIRS_PER_STEP)
        x, y, k = first[sources[some]], second[targets[some]], np.float32(n / (n - 1))
        r = (products := x * y).sum(axis=1, keepdims=True)
        left = ((1 - k * x * x) * (1 - k * y * y)).clip(1e-4)
        total += float(weights[some] @ r[:, 0])
        without += weights[some] @ ((r - k * products) / np.sqrt(left)).clip(-1, 1)
        shifted += at_each_lag(x, y, weights[some])
    return Scored(total, without.mean() - without, shifted)
