"""Does a region or layer represent two categories of images differently?"""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy
import xarray as xr

from neurotopo.analysis.nulls.p_values import permutation_p
from neurotopo.analysis.similarity.categories import (
    TwoCategories,
    checked_settings,
    two_categories,
)
from neurotopo.analysis.similarity.resampling import (
    corrected_p_values,
    percentile_interval,
)
from neurotopo.schema.independence.scrambles import PairDesign
from neurotopo.schema.labels import Labels
from neurotopo.schema.rdms import stack_of

_PAIR_KINDS = ("first", "second", "between")


def category_contrast(
    rdm: xr.DataArray,
    labels: Labels,
    *,
    categories: Sequence[Any] | None = None,
    n_permutations: int = 10_000,
    n_bootstraps: int = 2_000,
    confidence: float = 0.95,
    seed: int = 0,
    distributions: bool = False,
    paper_tests: bool = False,
    progress: bool = True,
) -> xr.Dataset:
    """Compare the correlations (1 − `rdm`) within one category with those within another.

    Parameters
    ----------
    rdm
        One RDM or a stack. Each gets its own result; for the group, pass `rdm.mean("subject")`.
    labels
        Each image's category: a DataArray on `image`, a Series indexed by image, or the name of a
        coordinate of `rdm`. Images with no label or another category are left out, and counted.
    categories
        The first and second category. By default the only two, in sorted order.
    n_permutations, n_bootstraps
        How often to permute the images' labels, for p, and to resample each category's images, for
        the intervals. These are NaN with `n_bootstraps=0`, or a category of only three images.
        With the coordinate `run`, or in a time series, pairs of one run or close in time do not
        count, and runs or stretches are resampled. The attribute `assumed` says which applied.
    distributions
        Add `r`, the correlation of every pair of images of one category, on the dimension `pair`.
    paper_tests
        Add the Mann–Whitney and Shapiro–Wilk figures of Gopnarayan et al. (2022) as `paper_*`.
        They treat pairs as independent, which they are not, so their p-values are not valid.

    Returns
    -------
    A Dataset on the dimensions that the RDMs are stacked on.

    d, d_low, d_high
        Cohen's d with its interval: `mean_first` − `mean_second`, over their pooled SD.
    p, p_uncorrected
        Two-sided. `p` is corrected over all the RDMs given, by the maximum statistic.
    separation, separation_low, separation_high, p_separation, p_separation_uncorrected
        Within against between: the mean of `mean_first` and `mean_second`, less `mean_between`,
        over the same SD. Its test is one-sided.
    mean_first, mean_second, mean_between, sd_first, sd_second, sd_between
        Of the correlations within each category, and between the two.

    Examples
    --------
    >>> rdms = nt.rdm(nt.simulate(n_subjects=1, n_images=40).squeeze(), by="roi")
    >>> labels = xr.DataArray(["natural"] * 25 + ["manmade"] * 15, {"image": range(40)})
    >>> contrast = nt.category_contrast(rdms, labels, categories=("natural", "manmade"))
    >>> contrast.p.dims, bool((contrast.p > 0.05).all())  # these labels mean nothing
    (('roi',), True)
    """
    counts = {"n_permutations": n_permutations, "n_bootstraps": n_bootstraps}
    settings = checked_settings(**counts, confidence=confidence, seed=seed, min_bootstraps=0)
    chosen = two_categories(rdm, labels, categories)
    stack, (distances, design, effects) = stack_of(rdm), chosen.resampled(rdm, settings, progress)

    low, high = percentile_interval(effects.bootstrapped, confidence, design.n_blocks)
    d, separation = effects.observed
    sizes = np.abs(effects.reference[0]), np.abs(effects.permuted[0])
    separations = effects.reference[1], effects.permuted[1]
    columns: dict[str, Any] = {
        "d": d,
        "d_low": low[0],
        "d_high": high[0],
        "p": corrected_p_values(*sizes),
        "p_uncorrected": permutation_p(*sizes),
        "separation": separation,
        "separation_low": low[1],
        "separation_high": high[1],
        "p_separation": corrected_p_values(*separations),
        "p_separation_uncorrected": permutation_p(*separations),
    }
    places = _pairs(design)
    rows = [_summary(matrix, places, paper_tests) for matrix in distances]
    columns |= {name: [row[name] for row in rows] for name in rows[0]}
    result = chosen.labelled(columns, stack, settings)
    return (
        result.assign(r=_distributions(distances, stack, chosen, places))
        if distributions
        else result
    )


def _pairs(design: PairDesign) -> list[tuple[np.ndarray, ...]]:
    """The rows and columns of the distinct pairs that count, for each of _PAIR_KINDS."""
    first, second = design.is_first, ~design.is_first
    counted = np.triu(
        np.ones((len(first),) * 2, bool) if design.counted is None else design.counted > 0, 1
    )
    return [
        np.nonzero(counted & a[:, None] & b)
        for a, b in ((first, first), (second, second), (first, second))
    ]


def _summary(distances: np.ndarray, places: list, paper_tests: bool) -> dict[str, float]:
    pairs = {kind: 1 - distances[own] for kind, own in zip(_PAIR_KINDS, places, strict=True)}
    row = {f"mean_{kind}": r.mean() for kind, r in pairs.items()}
    row |= {f"sd_{kind}": r.std(ddof=1) for kind, r in pairs.items()}
    if paper_tests:
        row["paper_mann_whitney_u"], row["paper_mann_whitney_p"] = scipy.stats.mannwhitneyu(
            pairs["first"], pairs["second"]
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*N > 5000")  # these p-values are invalid anyway
            for kind in ("first", "second"):
                w, p = scipy.stats.shapiro(pairs[kind])
                row |= {f"paper_shapiro_w_{kind}": w, f"paper_shapiro_p_{kind}": p}
    return row


def _distributions(
    distances: np.ndarray, stack: xr.DataArray, chosen: TwoCategories, places: list
) -> xr.DataArray:
    rows, columns = np.hstack(places[:2])
    r = 1 - distances[:, rows, columns]
    images = np.array(chosen.images.tolist())
    coords: dict[Hashable, Any] = {
        "pair_category": ("pair", np.repeat(chosen.names, [len(own[0]) for own in places[:2]])),
        "pair_image": ("pair", images[rows]),
        "pair_other_image": ("pair", images[columns]),
    }
    return xr.DataArray(r.reshape(*stack.shape, -1), coords, (*stack.dims, "pair"))
