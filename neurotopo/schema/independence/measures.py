"""How a sample of responses depends on time and on runs. NumPy in, NumPy out.

Images in random order must almost never look dependent, however few or alike the points are. So
each figure counts only if it is far beyond what the same responses would give in a random order.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc

from neurotopo.schema.standardize import standardize

MIN_FRAMES = 24  # fewer are a handful of conditions, whose order says nothing about time
MIN_Z = 4.0
_MAX_P = 1e-5
_NEGLIGIBLE = 0.05  # a correlation between frames


class Series(NamedTuple):
    strength: float  # about the correlation of neighbouring frames; 0 if there is no sign of any
    reach: int  # the lag by which it has faded
    drifts: bool  # whether a linear trend is larger than that dependence explains


def without_nuisance(values: np.ndarray, cells: np.ndarray, time: np.ndarray | None) -> np.ndarray:
    """(point, image) values less each cell's mean and, given `time`, its linear trend."""
    result = values.astype(np.result_type(values, np.float32))
    for cell in np.unique(cells):
        columns = np.flatnonzero(cells == cell)
        part = values[:, columns].astype(np.float64)
        part -= part[:, :1].copy()  # makes a constant row exactly zero
        part -= part.mean(axis=1, keepdims=True)
        if time is not None and np.ptp(time[columns]):
            ramp = time[columns] - time[columns].mean()
            part -= np.outer(part @ ramp / (ramp @ ramp), ramp)
        result[:, columns] = part
    return result


def has_offsets(values: np.ndarray, run: np.ndarray) -> bool:
    """Whether runs' means differ more than chance has it; or less, as after z-scoring each run."""
    n_runs = len(np.unique(run))
    if not 1 < n_runs < len(run) or not len(rows := _unit_rows(values)):
        return False
    share = 1 - np.sum(without_nuisance(rows, run, None) ** 2) / len(rows)
    degrees, statistic = _chi_square(rows, share, n_runs - 1, len(run) - 1)
    return bool(min(chdtr(degrees, statistic), chdtrc(degrees, statistic)) < _MAX_P)


def measure_series(
    values: np.ndarray, time: np.ndarray, run: np.ndarray, stimulus: np.ndarray, max_reach: int
) -> Series:
    """The images must be in time order, run by run. Repeats of a stimulus are alike in any case."""
    n_images, n_runs = len(run), len(np.unique(run))
    rows = _unit_rows(without_nuisance(values, run, None))
    if n_images < max(MIN_FRAMES, 3 * n_runs) or not len(rows):
        return Series(0.0, 1, False)
    first, n_pairs = _at_lag(rows, 1, run, stimulus)
    diagonal = np.mean(rows**2, axis=0)
    spread = n_images * np.sqrt(max(_overlap(rows) - diagonal @ diagonal, 1e-12) / n_images**2)
    strength = abs(first) if abs(first) * np.sqrt(n_pairs) > MIN_Z * spread else 0.0

    steady = without_nuisance(rows, run, time)
    share, expected = 1 - np.sum(steady**2) / len(rows), n_runs / (n_images - n_runs)
    n_free = (n_images - n_runs) * len(np.unique(stimulus * n_runs + run)) / n_images
    has_trend = chdtrc(*_chi_square(rows, share, n_runs, n_free)) < _MAX_P
    if has_trend:
        strength = max(strength, np.sqrt(max(share - expected, 0)))
    if not strength:
        return Series(0.0, 1, False)
    steady, span = _unit_rows(steady), 1.0
    for reach in range(1, max_reach + 1):
        r = _at_lag(steady, reach, run, stimulus)[0] if len(steady) else 0.0
        if r * (np.sign(first) if reach == 1 else 1) < _NEGLIGIBLE:
            return Series(strength, reach, bool(has_trend and share > 2 * span * expected))
        span += 2 * max(r, 0)
    return Series(strength, max_reach, True)


def measure_pairs(
    similarity: Iterable[np.ndarray],
    category: np.ndarray,
    time: np.ndarray,
    run: np.ndarray,
    max_reach: int,
) -> Series:
    """As `measure_series`, from (rdm, image, image) similarities of images of two categories.

    It matters only if the categories come in some order too. What they explain does not count.
    """
    is_next = (run[1:] == run[:-1]) & (np.diff(time) <= 2)
    share = (np.bincount(run, category) / np.bincount(run).clip(1))[run[1:]][is_next]
    chance = share**2 + (1 - share) ** 2
    excess = np.sum((category[1:] == category[:-1])[is_next] - chance)
    if len(run) < MIN_FRAMES or excess**2 <= 2.5**2 * np.sum((2 * share * (1 - share)) ** 2):
        return Series(0.0, 1, False)
    is_pair = (run[:, None] == run) & ~np.eye(len(run), dtype=bool)
    kind, found = (category[:, None] * 1 + category)[is_pair], [Series(0.0, 1, False)]
    for matrix in similarity:
        residual = np.zeros(matrix.shape)
        means = np.bincount(kind, matrix[is_pair]) / np.bincount(kind).clip(1)
        residual[is_pair] = matrix[is_pair] - means[kind]
        first, spread = residual.diagonal(1)[is_next].mean(), residual[is_pair].std()
        if abs(first) > spread * max(MIN_Z / np.sqrt(is_next.sum()), 0.25):
            lags = range(2, max_reach + 1)
            faded = (
                lag for lag in lags if residual.diagonal(lag).mean() < _NEGLIGIBLE * abs(first)
            )
            reach = next(faded, None)
            found.append(Series(abs(first) / spread, reach or max_reach, reach is None))
    return max(found, key=lambda series: (series.strength > 0, series.reach))


def _unit_rows(values: np.ndarray) -> np.ndarray:
    rows = standardize(values, np.arange(values.shape[1]))
    return rows[np.isfinite(rows[:, 0])].astype(np.float64)


def _overlap(rows: np.ndarray) -> float:
    """The mean squared correlation of two points: one over the number of independent ones."""
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return float(np.vdot(gram, gram)) / len(rows) ** 2


def _chi_square(rows: np.ndarray, share: float, n_terms: int, n_free: float) -> tuple[float, float]:
    """The degrees of freedom and the statistic, for the share of variance that terms explain."""
    n_points = 1 / _overlap(rows)
    return n_terms * n_points, max(share, 0) * n_free * n_points


def _at_lag(rows: np.ndarray, lag: int, run: np.ndarray, stimulus: np.ndarray) -> tuple[float, int]:
    """The mean correlation of frames this far apart, and how many different pairs there are."""
    is_pair = (run[lag:] == run[:-lag]) & (stimulus[lag:] != stimulus[:-lag])
    if not is_pair.any():
        return 0.0, 0
    products = np.einsum("ij,ij->j", rows[:, lag:], rows[:, :-lag])[is_pair]
    # Centring a run of m frames gives any two of them a correlation of -1 / (m - 1).
    bias = np.mean(1 / (np.bincount(run)[run[lag:][is_pair]] - 1))
    # An order that is shown again gives the same pairs again, which is no further evidence.
    n_pairs = len(np.unique((stimulus[lag:] * (stimulus.max() + 1) + stimulus[:-lag])[is_pair]))
    return float(products.mean() * len(run) / len(rows) + bias), n_pairs
