"""Two categories' statistics under many resamplings of the images. NumPy in, NumPy out.

A sum over the pairs of a set of images is the quadratic form wᵀRw, where w counts how often each
image is in the set and R has a zero diagonal. Many sets at once are therefore one matrix product.
Matrices hold the first category's images, then the second's.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from neurotopo.analysis.nulls.p_values import permutation_p

EFFECTS = ("d", "separation")
MIN_BOOTSTRAP_IMAGES = 4  # three give so few distinct samples that intervals are far too narrow
_SETS_PER_STEP = 1000
_SMALLEST_BLOCK = 200
_ROUNDING = 1e-9


class PairSums(NamedTuple):
    """Over distinct pairs of images: their number, and the sums of r and of r²."""

    n_pairs: np.ndarray | float
    total: np.ndarray
    squares: np.ndarray


class Resamples(NamedTuple):
    """Each is (effect, rdm, ...), with the effects of EFFECTS; NaN where there is no spread."""

    observed: np.ndarray
    permuted: np.ndarray
    bootstrapped: np.ndarray


def resample(
    distances: np.ndarray,
    n_first: int,
    n_permutations: int,
    n_bootstraps: int,
    seed: int,
    advance: Callable[[int], object],
) -> Resamples:
    """The effects in (rdm, image, image) distances. Every RDM gets the same resamplings."""
    n_images = distances.shape[1]
    is_first = np.arange(n_images) < n_first
    label_rng, image_rng = np.random.default_rng(seed).spawn(2)
    labellings = label_rng.permuted(np.broadcast_to(is_first, (n_permutations, n_images)), axis=1)
    counts = np.hstack(
        [
            image_rng.multinomial(size, np.full(size, 1 / size), n_bootstraps)
            for size in (n_first, n_images - n_first)
        ]
    )
    observed = np.empty((len(EFFECTS), len(distances)))
    permuted = np.empty((*observed.shape, n_permutations))
    bootstrapped = np.empty((*observed.shape, n_bootstraps))
    for position, matrix in enumerate(distances):
        r = _standardized_similarity(matrix)
        squared = r * r
        observed[:, position] = relabelled_effects(r, squared, is_first[None])[:, 0]
        for step in _steps(n_permutations, advance):
            permuted[:, position, step] = relabelled_effects(r, squared, labellings[step])
        for step in _steps(n_bootstraps, advance):
            bootstrapped[:, position, step] = reweighted_effects(r, squared, counts[step], n_first)
    return Resamples(observed, permuted, bootstrapped)


def relabelled_effects(r: np.ndarray, squared: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """(effect, labelling), for (labelling, image) masks that all select equally many images."""
    members = is_first.astype(np.float64)
    n_first = members[0].sum()
    n_second = len(r) - n_first
    first, second, between = [], [], []
    for matrix in (r, squared):
        row_sums = matrix.sum(axis=1)
        inside = _pair_sums(matrix, members)
        across = members @ row_sums - 2 * inside
        first.append(inside)
        between.append(across)
        second.append(row_sums.sum() / 2 - inside - across)
    return _effects(
        PairSums(n_first * (n_first - 1) / 2, *first),
        PairSums(n_second * (n_second - 1) / 2, *second),
        between[0] / (n_first * n_second),
    )


def reweighted_effects(
    r: np.ndarray, squared: np.ndarray, counts: np.ndarray, n_first: int
) -> np.ndarray:
    """(effect, sample), given how often each (sample, image) was drawn. No image pairs itself."""
    first, second = slice(n_first), slice(n_first, None)
    weights = counts.astype(np.float64)

    def within(part: slice) -> PairSums:
        own = weights[:, part]
        n_pairs = (own.sum(axis=1) ** 2 - np.vecdot(own, own)) / 2
        return PairSums(n_pairs, *(_pair_sums(m[part, part], own) for m in (r, squared)))

    across = np.vecdot(weights[:, first] @ r[first, second], weights[:, second])
    return _effects(within(first), within(second), across / (n_first * (len(r) - n_first)))


def corrected_p_values(observed: np.ndarray, permuted: np.ndarray) -> np.ndarray:
    """`permutation_p` against the largest of the (rdm, permutation) statistics.

    Each RDM's are first scaled to a root mean square of 1, or the noisiest would hide the others.
    The scale takes in the observed value like any other, which keeps the test exact.
    """
    together = np.column_stack([observed, permuted])
    scale = np.sqrt(np.nanmean(together**2, axis=1, keepdims=True))
    together /= np.maximum(scale, np.sqrt(_ROUNDING))
    corrected = permutation_p(together[:, 0], np.fmax.reduce(together[:, 1:]))
    return np.maximum(corrected, permutation_p(observed, permuted))


def percentile_interval(
    samples: np.ndarray, confidence: float, sizes: tuple[int, int]
) -> np.ndarray:
    """(bound, ...) over the last axis, leaving out samples in which the statistic is undefined."""
    if not samples.shape[-1]:
        return np.full((2, *samples.shape[:-1]), np.nan)
    tail = stats.norm.cdf(_reference(sizes).ppf((1 - confidence) / 2))
    return np.nanquantile(samples, [tail, 1 - tail], axis=-1)


def bootstrap_p_values(samples: np.ndarray, sizes: tuple[int, int]) -> np.ndarray:
    """One-sided, against a true value of 0 or less; the counterpart of `percentile_interval`."""
    share = permutation_p(np.zeros(samples.shape[:-1]), -samples)
    return _reference(sizes).cdf(stats.norm.ppf(share))


def _reference(sizes: tuple[int, int]) -> Any:
    """Plain percentiles are too narrow for few images, as the normal distribution is beside this.

    It is Welch's t, widened for the bootstrap's dividing by n rather than by n − 1.
    """
    n = np.array(sizes, np.float64)
    freedom = (1 / n).sum() ** 2 / (1 / (n**2 * (n - 1))).sum()
    return stats.t(freedom, scale=np.sqrt((1 / (n - 1)).sum() / (1 / n).sum()))


def _steps(count: int, advance: Callable[[int], object]) -> Iterator[slice]:
    for start in range(0, count, _SETS_PER_STEP):
        stop = min(start + _SETS_PER_STEP, count)
        yield slice(start, stop)
        advance(stop - start)


def _standardized_similarity(distances: np.ndarray) -> np.ndarray:
    """The effects ignore offset and scale, and sums of squares are most accurate without them."""
    n_pairs = distances.size - len(distances)
    r = distances.sum() / n_pairs - distances
    np.fill_diagonal(r, 0)
    spread = np.sqrt(np.vdot(r, r) / n_pairs)
    return r / spread if spread > _ROUNDING * np.abs(distances).max() else np.zeros_like(r)


def _pair_sums(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """wᵀRw / 2 for each row of weights. R is symmetric, so one triangle's blocks are enough."""
    if len(matrix) <= _SMALLEST_BLOCK:
        return np.vecdot(weights @ matrix, weights) / 2
    halves = top, bottom = slice(len(matrix) // 2), slice(len(matrix) // 2, None)
    across = np.vecdot(weights[:, top] @ matrix[top, bottom], weights[:, bottom])
    return across + sum(_pair_sums(matrix[half, half], weights[:, half]) for half in halves)


def _effects(first: PairSums, second: PairSums, mean_between: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        mean_first, mean_second = first.total / first.n_pairs, second.total / second.n_pairs
        scatter = first.squares - first.total * mean_first
        scatter += second.squares - second.total * mean_second
        variance = scatter / (first.n_pairs + second.n_pairs - 2)
        pooled_sd = np.sqrt(np.where(variance > _ROUNDING, variance, np.nan))
    differences = [mean_first - mean_second, (mean_first + mean_second) / 2 - mean_between]
    return np.stack(differences) / pooled_sd
