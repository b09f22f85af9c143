"""How alike nearby points are, in a map or in their responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.analysis.maps.pinwheels import on_circle, require_angles
from neurotopo.analysis.maps.places import (
    MIN_POINTS,
    VTC_SIDE,
    Maps,
    Places,
    one_sheet,
    require_apart,
    require_space,
)
from neurotopo.geometry import SHEET_NAMES
from neurotopo.runtime.memo import remembered
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.options import require_count, require_given, require_positive
from neurotopo.schema.placing import require_other_pictures
from neurotopo.schema.responses import MIN_IMAGES, mark_simulated, single_subject
from neurotopo.schema.standardize import correlation_block, standardize

# The farthest distance of Margalit et al. (2024), and the side of their sheet, in mm.
_REACHES = {"V1": (3.3, 36.75), "VTC": (60.0, VTC_SIDE)}
_CONSTANT = "the map is constant"


def difference_by_distance(
    values: xr.DataArray,
    *,
    max_distance: float | None = None,
    n_bins: int = 9,
    period: float | None = None,
    seed: int = 0,
) -> xr.DataArray:
    """The mean absolute difference between two points' values, against their distance.

    Parameters
    ----------
    values
        A map, or several on further dimensions. A bin with more than 20,000 pairs is sampled.
    max_distance
        In mm. By default 3.3 for the maps of `orientation_tuning` and for angles, and 60 for
        others. These shrink in proportion on a map narrower than 36.75 and 70 mm.
    period
        For angles, such as 180 for orientations in degrees. `orientation_tuning`'s preference
        carries its own.

    Returns
    -------
    Means on `distance`, the centres of equal bins, with the coordinates `n_pairs` and `chance`,
    which is the mean for pairs at any distance.

    Examples
    --------
    >>> model = nt.simulate("model")
    >>> curve = nt.difference_by_distance(model.isel(image=0))
    >>> bool(curve[0] < curve.chance)
    True
    """
    maps = Maps.of(values)
    curves = _Curves.of(maps, max_distance, n_bins, period, seed)
    coords = maps.coords | {
        "distance": _centres(curves.edges),
        "n_pairs": maps.shaped(curves.counts, "distance"),
        "chance": maps.shaped(curves.chance),
    }
    name = "angle" if _period_of(maps, period) in (180, 360) else "difference"
    return xr.DataArray(maps.shaped(curves.means, "distance"), coords, name=name)


def map_smoothness(
    values: xr.DataArray,
    *,
    max_distance: float | None = None,
    n_bins: int = 9,
    period: float | None = None,
    seed: int = 0,
) -> xr.DataArray:
    """1 − the difference between near points over that between any two: 0 is salt and pepper.

    Near points are those of the first bin of `difference_by_distance`, whose options these are. A
    constant map has NaN. The coordinate `paper_smoothness` divides by the largest bin instead, as
    Margalit et al. (2024) do, which noise alone lifts above 0.

    Examples
    --------
    >>> model = nt.simulate("model")
    >>> float(nt.map_smoothness(model.x).round(1))
    0.9
    """
    maps = Maps.of(values)
    curves = _Curves.of(maps, max_distance, n_bins, period, seed)
    nearest = curves.means[np.arange(len(curves.means)), (curves.counts > 0).argmax(axis=1)]
    largest = np.fmax.reduce(curves.means, axis=1)
    scores = [1 - nearest / np.where(far > 0, far, np.nan) for far in (curves.chance, largest)]
    reason = np.select([curves.chance == 0, np.isnan(nearest)], [_CONSTANT, "no pair so near"], "")
    coords = {"paper_smoothness": maps.shaped(scores[1]), "reason": maps.shaped(reason)}
    attrs = {"max_distance": float(curves.edges[-1]), "n_bins": n_bins}
    return xr.DataArray(
        maps.shaped(scores[0]), maps.coords | coords, name="smoothness", attrs=attrs
    )


@dataclass(frozen=True)
class _Curves:
    edges: np.ndarray
    means: np.ndarray  # (map, bin)
    counts: np.ndarray
    chance: np.ndarray

    @classmethod
    def of(
        cls, maps: Maps, max_distance: float | None, n_bins: int, period: float | None, seed: int
    ) -> "_Curves":
        from neurotopo.analysis.maps.pairs import summed_differences

        require_count("n_bins", n_bins, minimum=2)
        period, each = _period_of(maps, period), list(maps.each())
        if max_distance is None:
            scale = maps.data.attrs.get("scale", "V1" if period else "VTC")
            places = each[0][1]
            # The first bin must reach a point's neighbours.
            max_distance = max(places.shrunk(*_REACHES[scale]), 1.25 * n_bins * places.spacing)
        require_positive("max_distance", max_distance)
        sums, counts = [], []
        for values, places in each:
            pairs, bins, n_pairs = places.once(_pairs, max_distance, n_bins, seed)
            if period:
                require_angles(values, period)
                values = values - period * np.floor(values / period)
            sums.append(summed_differences(values, pairs, bins, n_bins + 1, period or np.inf))
            counts.append(n_pairs)
        count = np.array(counts)
        means = sums / np.where(count > 0, count, np.nan)
        edges = np.linspace(0, max_distance, n_bins + 1)
        return cls(edges, means[:, :-1], count[:, :-1], means[:, -1])


def _pairs(places: Places, max_distance: float, n_bins: int, seed: int) -> tuple[np.ndarray, ...]:
    from neurotopo.analysis.maps.pairs import sampled_pairs

    pairs, bins = sampled_pairs(places.space, np.linspace(0, max_distance, n_bins + 1), seed)
    return pairs, bins, np.bincount(bins, minlength=n_bins + 1)


def morans_i(
    values: xr.DataArray, *, n_neighbors: int = 8, period: float | None = None
) -> xr.DataArray:
    """Moran's I: how well a point's value is told by the mean of its nearest neighbours'.

    It is near 1 for a smooth map, and −1 / (points − 1) by chance. It looks only as far as the
    neighbours, so compare maps of equal density. `values` and `period` are as for
    `difference_by_distance`; angles count as points on a circle.

    Examples
    --------
    >>> float(nt.morans_i(nt.simulate("model").x).round(2))
    1.0
    """
    require_count("n_neighbors", n_neighbors)
    maps = Maps.of(values)
    period, found = _period_of(maps, period), []
    for own, places in maps.each():
        parts: Any = own[:, None]
        if period:
            require_angles(own, period)
            parts = on_circle(own, period).view(np.float64).reshape(-1, 2)
        around, columns = places.once(Places.neighbours, n_neighbors), parts.T - parts[0, :, None]
        columns = [column - column.mean() for column in columns]
        total = sum(np.einsum("i,i", column, column) for column in columns)
        shared = sum(np.einsum("i,i", column, around @ column) for column in columns)
        found.append(shared / total if total > 1e-12 * len(own) * bool(period) else np.nan)
    coords = maps.coords | {"reason": maps.shaped(np.where(np.isnan(found), _CONSTANT, ""))}
    attrs = {"n_neighbors": n_neighbors}
    return xr.DataArray(maps.shaped(found), coords, name="morans_i", attrs=attrs)


def correlation_by_distance(
    responses: xr.DataArray,
    *,
    max_distance: float | None = None,
    n_bins: int = 20,
    n_points: int = 2_000,
    seed: int = 0,
) -> xr.DataArray:
    """The mean correlation of two points' responses, against their distance.

    Units that look at the same part of the picture correlate in any convolutional network, so
    judge the curve by `null_maps`, which keeps that.

    Parameters
    ----------
    max_distance
        In mm; by default half the map's width.
    n_points
        All pairs among a sample of this many points count. Points that do not vary are left out.

    Returns
    -------
    Means on `distance`, the centres of equal bins, with the coordinate `n_pairs`.

    Examples
    --------
    >>> curve = nt.correlation_by_distance(nt.simulate("model"))
    >>> bool(curve[0] > 0.1 > curve[-1])
    True
    """
    from neurotopo.analysis.maps.pairs import summed_by_distance

    require_count("n_bins", n_bins)
    require_count("n_points", n_points, minimum=MIN_POINTS)
    responses, dim = one_sheet(single_subject(responses), "responses")
    require_other_pictures(responses)
    if responses.sizes["image"] < MIN_IMAGES:
        raise ValueError(f"Too few images: a correlation needs at least {MIN_IMAGES}.")
    space = require_space(responses.drop_vars(SHEET_NAMES, errors="ignore"))
    axes = np.ascontiguousarray(space.points.T)
    by_label = np.argsort(responses[dim].values, kind="stable")
    placed = by_label[np.isfinite(axes.sum(axis=0))[by_label]]
    sample, matrix = _sampled_correlations(responses.data, placed, n_points, seed)
    require_apart(space.take(sample))
    if max_distance is None:
        max_distance = float((np.fmax.reduce(axes, 1) - np.fmin.reduce(axes, 1)).max() / 2)
    require_positive("max_distance", max_distance)
    edges, padded = np.linspace(0, max_distance, n_bins + 1), np.zeros((3, len(sample)))
    padded[: len(axes)] = axes[:, sample]
    counts, sums = summed_by_distance(padded, matrix, np.array([space.chord(e) for e in edges]))
    coords = {"distance": _centres(edges), "n_pairs": ("distance", counts.astype(np.int64))}
    curve = xr.DataArray(sums / np.where(counts > 0, counts, np.nan), coords, "distance", "r")
    return mark_simulated(curve.assign_attrs(n_points=len(sample)), responses)


def _sampled_correlations(
    values: Any, placed: np.ndarray, n_points: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sample depends on the labels and not on the positions, so a null finds it again."""
    n_drawn = min(n_points, len(placed))
    require_memory(
        8 * n_drawn * (n_drawn + 2 * values.shape[1]),
        task=f"Correlating {n_drawn:,} points",
        way_out="Lower n_points.",
    )
    while True:
        drawn = placed[np.sort(np.random.default_rng(seed).choice(len(placed), n_drawn, False))]
        # A network's responses lie image by image, and are gathered fastest that way.
        is_by_image = isinstance(values, np.ndarray) and values.flags.f_contiguous
        columns = values.T.take(drawn, axis=1) if is_by_image else np.asarray(values[drawn]).T
        is_usable, matrix = _correlations(columns=columns)
        if len(matrix) >= n_points / 2 or n_drawn == len(placed):
            break
        n_drawn = min(len(placed), n_drawn * n_points // max(len(matrix), n_points // 8))
    if len(matrix) < MIN_POINTS:
        raise ValueError(
            f"Only {len(matrix)} points vary and have a position, too few for a curve."
        )
    return drawn[is_usable], matrix


@remembered
def _correlations(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    patterns = standardize(columns.T, np.arange(len(columns)))
    patterns = patterns[is_usable := np.isfinite(patterns[:, 0])]
    return is_usable, correlation_block(patterns, patterns)


def _period_of(maps: Maps, period: float | None) -> float | None:
    period = maps.data.attrs.get("period") if period is None else period
    require_given(require_positive, period=period)
    return period and float(period)


def _centres(edges: np.ndarray) -> np.ndarray:
    return ((edges[1:] + edges[:-1]) / 2).round(9)
