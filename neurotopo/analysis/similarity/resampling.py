"""Two categories' statistics under many resamplings of the images. NumPy in, NumPy out.

A sum over the pairs of a set of images is the quadratic form wᵀRw, where w counts how often each
image is in the set and R has a zero diagonal. Many sets at once are therefore one matrix product.
Matrices hold the first category's images, then the second's.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy

from neurotopo.analysis.nulls.p_values import largest_statistic_p, permutation_p
from neurotopo.schema.independence.scrambles import (
    PairDesign,
    are_pure,
    bootstrap_counts,
    permuted_labels,
)

EFFECTS = ("d", "separation")
MIN_BOOTSTRAP_IMAGES = 4  # three give so few distinct samples that intervals are far too narrow
_CAUTION = 1.6  # the shrinkage is worked out for no effect, and must also serve where there is one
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
    reference: np.ndarray  # what `permuted` is compared with: `observed`, or its value in a window
    permuted: np.ndarray
    bootstrapped: np.ndarray


def resample(
    distances: np.ndarray,
    design: PairDesign,
    n_permutations: int,
    n_bootstraps: int,
    seed: int,
    advance: Callable[[int], object],
) -> Resamples:
    """The effects in (rdm, image, image) distances. Every RDM gets the same resamplings.

    The distances are of the design's chosen images; or, for a window to slide over, of all.
    """
    is_first, counted, n_first = design.is_first, design.counted, int(design.is_first.sum())
    label_rng, image_rng = np.random.default_rng(seed).spawn(2)
    if design.strata is None:
        inside, windows = design.slid(n_permutations, label_rng)
        n_permutations = len(windows) - 1
    else:
        labellings = permuted_labels(is_first, design.strata, n_permutations, label_rng)
    counts = bootstrap_counts(is_first, design.blocks, n_bootstraps, image_rng)
    observed, reference = np.empty((2, len(EFFECTS), len(distances)))
    permuted = np.empty((*observed.shape, n_permutations))
    bootstrapped = np.empty((*observed.shape, n_bootstraps))
    for k, matrix in enumerate(distances):
        own = matrix if design.strata is not None else matrix[np.ix_(design.chosen, design.chosen)]
        r, squared = _standardized_similarity(own, counted)
        observed[:, k] = reference[:, k] = relabelled_effects(r, squared, is_first[None], counted)[
            :, 0
        ]
        if design.strata is None:
            kept = None if counted is None else counted[np.ix_(inside, inside)]
            parts = (_standardized_similarity(matrix[np.ix_(w, w)], kept) for w in windows)
            slid = np.hstack(
                [relabelled_effects(*part, is_first[None, inside], kept) for part in parts]
            )
            reference[:, k], permuted[:, k] = slid[:, 0], slid[:, 1:]
        else:
            for step in _steps(n_permutations, advance):
                permuted[:, k, step] = relabelled_effects(r, squared, labellings[step], counted)
        for step in _steps(n_bootstraps, advance):
            bootstrapped[:, k, step] = reweighted_effects(
                r, squared, counts[step], n_first, counted
            )
        if n_bootstraps > 1 and are_pure(is_first, design.blocks) and np.isfinite(observed[0, k]):
            deviations = bootstrapped[:, k] - observed[:, k, None]
            shrinkage = _shrinkage(r, design, np.nanvar(deviations, axis=1))
            bootstrapped[:, k] = observed[:, k, None] + deviations * shrinkage[:, None]
    return Resamples(observed, reference, permuted, bootstrapped)


def _shrinkage(r: np.ndarray, design: PairDesign, variances: np.ndarray) -> np.ndarray:
    """For each effect, the true spread over the bootstrap's, which overstates it in two ways.

    It counts what is particular to each pair three times over. And it lets images' mean
    correlations vary, although centring the responses across images has made them all alike.
    """
    is_first, counted = design.is_first, design.counted
    counted = 1 - np.eye(len(r)) if counted is None else counted
    residual = r.copy()
    for rows, columns in itertools.product((is_first, ~is_first), repeat=2):
        cell = np.ix_(rows, columns)
        residual[cell] -= counted[cell] * r[cell].sum() / max(counted[cell].sum(), 1)
    within = counted * (is_first[:, None] == is_first)
    pooled = np.vdot(within, residual**2) / within.sum()
    if design.blocks.max() + 1 < len(r):
        members = np.eye(design.blocks.max() + 1)[design.blocks]
        residual = members.T @ residual @ members / (members.T @ counted @ members).clip(1)
        np.fill_diagonal(residual, 0)
    n, sizes = len(residual), np.array(design.n_blocks)
    row = residual.sum(axis=1) / (n - 2)
    by_image, inverse = row.var(ddof=1), (1 / sizes).sum()
    by_pair = max(np.vdot(residual, residual) - 2 * (n - 2) * row @ row, 0) / (n * (n - 3))
    true = 4 * by_image * inverse + 2 * by_pair * np.ptp(1 / sizes) ** 2
    drawn = 4 * (by_image - by_pair / n) * inverse + 6 * by_pair * (1 / sizes**2).sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        of_separation = max(1 - by_pair * inverse**2 / 2 / pooled / variances[1], 1 / 2)
        # Even if every image's mean is fixed, d follows separation where the sizes differ.
        followed = (2 * np.ptp(1 / sizes) / inverse) ** 2 * variances[1] * of_separation
        least = (np.sqrt(_CAUTION * 4 * by_image * inverse / pooled) + np.sqrt(followed)) ** 2
        of_d = max(_CAUTION * true / drawn, least / variances[0])
    return np.sqrt(np.fmin([of_d, of_separation], 1))


def relabelled_effects(
    r: np.ndarray, squared: np.ndarray, is_first: np.ndarray, counted: np.ndarray | None = None
) -> np.ndarray:
    """(effect, labelling), for (labelling, image) masks. `counted` marks the pairs that count."""
    members = is_first.astype(np.float64)

    def sums(matrix: np.ndarray) -> list[np.ndarray]:
        row_sums, inside = matrix.sum(axis=1), _pair_sums(matrix, members)
        across = members @ row_sums - 2 * inside
        return [inside, row_sums.sum() / 2 - inside - across, across]

    n = members.sum(axis=1)
    n_pairs = _n_pairs(n, len(r) - n, n, len(r) - n) if counted is None else sums(counted)
    return _effects(*map(PairSums, n_pairs, sums(r), sums(squared)))


def reweighted_effects(
    r: np.ndarray,
    squared: np.ndarray,
    counts: np.ndarray,
    n_first: int,
    counted: np.ndarray | None = None,
) -> np.ndarray:
    """(effect, sample), given how often each (sample, image) was drawn. No image pairs itself."""
    parts = first, second = slice(n_first), slice(n_first, None)
    weights = [counts[:, part].astype(np.float64) for part in parts]

    def sums(matrix: np.ndarray) -> list[np.ndarray]:
        within = [_pair_sums(matrix[p, p], w) for p, w in zip(parts, weights, strict=True)]
        return [*within, np.vecdot(weights[0] @ matrix[first, second], weights[1])]

    totals = [w.sum(axis=1) for w in weights] + [np.vecdot(w, w) for w in weights]
    n_pairs = _n_pairs(*totals) if counted is None else sums(counted)
    return _effects(*map(PairSums, n_pairs, sums(r), sums(squared)))


def _n_pairs(first: Any, second: Any, first_squares: Any, second_squares: Any) -> list[np.ndarray]:
    """Within each category and between them, from the sums of the weights and of their squares."""
    return [(first**2 - first_squares) / 2, (second**2 - second_squares) / 2, first * second]


def corrected_p_values(observed: np.ndarray, permuted: np.ndarray) -> np.ndarray:
    """`permutation_p` against the largest of the (rdm, permutation) statistics.

    Each RDM's are first scaled to a root mean square of 1, or the noisiest would hide the others.
    The scale takes in the observed value like any other, which keeps the test exact.
    """
    together = np.column_stack([observed, permuted])
    n_known = np.isfinite(together).sum(axis=1, keepdims=True)
    scale = np.sqrt(np.nansum(together**2, axis=1, keepdims=True) / n_known.clip(1))
    together /= np.maximum(scale, np.sqrt(_ROUNDING))
    corrected = largest_statistic_p(together[:, 0], together[:, 1:])
    return np.maximum(corrected, permutation_p(observed, permuted))


def percentile_interval(
    samples: np.ndarray, confidence: float, sizes: tuple[int, int]
) -> np.ndarray:
    """(bound, ...) over the last axis, leaving out samples in which the statistic is undefined."""
    if not samples.shape[-1]:
        return np.full((2, *samples.shape[:-1]), np.nan)
    tail = scipy.stats.norm.cdf(_reference(sizes).ppf((1 - confidence) / 2))
    return np.nanquantile(samples, [tail, 1 - tail], axis=-1)


def bootstrap_p_values(samples: np.ndarray, sizes: tuple[int, int]) -> np.ndarray:
    """One-sided, against a true value of 0 or less; the counterpart of `percentile_interval`."""
    share = permutation_p(np.zeros(samples.shape[:-1]), -samples)
    return _reference(sizes).cdf(scipy.stats.norm.ppf(share))


def _reference(sizes: tuple[int, int]) -> Any:
    """Plain percentiles are too narrow for few images, as the normal distribution is beside this.

    It is Welch's t, widened for the bootstrap's dividing by n rather than by n − 1.
    """
    n = np.maximum(sizes, 2.0)
    freedom = (1 / n).sum() ** 2 / (1 / (n**2 * (n - 1))).sum()
    return scipy.stats.t(freedom, scale=np.sqrt((1 / (n - 1)).sum() / (1 / n).sum()))


def _steps(count: int, advance: Callable[[int], object]) -> Iterator[slice]:
    for start in range(0, count, _SETS_PER_STEP):
        stop = min(start + _SETS_PER_STEP, count)
        yield slice(start, stop)
        advance(stop - start)


def _standardized_similarity(
    distances: np.ndarray, counted: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """r and r². The effects ignore offset and scale, and sums are most accurate without them."""
    counted = 1 - np.eye(len(distances)) if counted is None else counted
    n_pairs = max(counted.sum(), 1)
    r = (np.vdot(distances, counted) / n_pairs - distances) * counted
    spread = np.sqrt(np.vdot(r, r) / n_pairs)
    r = r / spread if spread > _ROUNDING * np.abs(distances).max() else np.zeros_like(r)
    return r, r * r


def _pair_sums(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """wᵀRw / 2 for each row of weights. R is symmetric, so one triangle's blocks are enough."""
    if len(matrix) <= _SMALLEST_BLOCK:
        return np.vecdot(weights @ matrix, weights) / 2
    halves = top, bottom = slice(len(matrix) // 2), slice(len(matrix) // 2, None)
    across = np.vecdot(weights[:, top] @ matrix[top, bottom], weights[:, bottom])
    return across + sum(_pair_sums(matrix[half, half], weights[:, half]) for half in halves)


def _effects(first: PairSums, second: PairSums, between: PairSums) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        mean_first, mean_second = first.total / first.n_pairs, second.total / second.n_pairs
        mean_between = between.total / between.n_pairs
        scatter = first.squares - first.total * mean_first
        scatter += second.squares - second.total * mean_second
        variance = scatter / (first.n_pairs + second.n_pairs - 2)
        pooled_sd = np.sqrt(np.where(variance > _ROUNDING, variance, np.nan))
    differences = [mean_first - mean_second, (mean_first + mean_second) / 2 - mean_between]
    return np.stack(differences) / pooled_sd
