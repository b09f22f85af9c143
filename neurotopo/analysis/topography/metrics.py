"""The topography of a mapping: how the regions of one side lie on the map of the other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.analysis.topography import clustering
from neurotopo.fsaverage import with_geometry
from neurotopo.geometry import Space, layout_of, space_of
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.labels import region_order
from neurotopo.schema.mappings import (
    SIDES,
    Side,
    check_mapping,
    layout_side,
    other_side,
    pair_indices,
    regions_of,
    side_of,
    took_part,
)
from neurotopo.schema.options import require_choice, require_count, require_fraction, require_given
from neurotopo.schema.responses import mark_simulated
from neurotopo.schema.weights import shares, weights_of


def count_clusters(
    mapping: xr.Dataset,
    *,
    layout: Side | None = None,
    sigma: float = 0.01,
    threshold: float = 0.5,
    min_area: float = 0.05,
    n_pixels: int = 100,
    unmatched: str = "keep",
) -> xr.DataArray:
    """For each region, the number of large patches that its partners form.

    The region's indicator is smoothed onto a grid and thresholded. A sheet is its whole bounding
    box; cortex is only the pixels near a voxel. Hemispheres and layers are counted apart.

    Parameters
    ----------
    layout
        The side that gives the positions; the other gives the regions. By default the side with
        units, else the target.
    sigma
        The Gaussian's width, as a fraction of the map's longest side: 0.1 mm on the paper's sheet.
    threshold, min_area
        A patch is above `threshold`, and covers at least the fraction `min_area` of the map.
    unmatched
        "keep" counts points without a partner as belonging to no region; "drop" ignores them.

    Returns
    -------
    Counts on `roi`, with the coordinates `n_points` and, for any NaN, its `reason`.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> nt.count_clusters(nt.assign(brain, model), sigma=0.03, unmatched="drop").values
    array([1., 1., 1.])
    """
    for name, fraction in dict(sigma=sigma, threshold=threshold, min_area=min_area).items():
        require_fraction(name, fraction)
    require_count("n_pixels", n_pixels, minimum=2)
    regions = _RegionMap.of(mapping, layout, unmatched)
    counts = np.zeros(len(regions.names))
    for number, points in enumerate(regions.maps):
        require_memory(
            8 * (2 * len(counts) + 8) * n_pixels ** points.shape[1] + 40 * n_pixels * len(points),
            task=f"Smoothing {len(counts):,} regions with n_pixels={n_pixels:,}",
            way_out="Use fewer pixels.",
        )
        here = regions.map_of == number
        width = sigma * clustering.extent(points)
        means = clustering.smoothed(
            points,
            np.array([*regions.share[:, here], regions.is_counted[here]], float),
            width,
            n_pixels,
        )
        on_map = np.ones(means.shape[1:], bool)
        if not regions.is_sheet:
            on_map = clustering.covered_pixels(points, width, n_pixels)
        for index, mean in enumerate(means[:-1]):
            # Where two regions weigh exactly the same, rounding must not pick one.
            is_set = on_map & (mean > (threshold + 1e-9) * means[-1])
            counts[index] += clustering.count_patches(is_set, min_area * on_map.sum())
    parameters = dict(sigma=sigma, threshold=threshold, min_area=min_area, n_pixels=n_pixels)
    return regions.labelled(counts, "n_clusters", parameters)


def spatial_entropy(
    mapping: xr.Dataset,
    *,
    layout: Side | None = None,
    n_bins: int = 10,
    n_shuffles: int = 100,
    seed: int = 0,
    unmatched: str = "keep",
) -> xr.DataArray:
    """For each region, the entropy of its partners' positions over that of random positions.

    1 is random, and lower is clustered. The histogram has `n_bins` bins a side over the whole map.
    The denominator is the mean of `n_shuffles` draws of equally many points of each sheet: from all
    that could have been matched, or with `unmatched="drop"` from those that were. A smooth
    mapping is below 1 even for noise; see `null_mappings`. The rest is as for `count_clusters`.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> bool((nt.spatial_entropy(nt.assign(brain, model)) < 0.9).all())
    True
    """
    require_count("n_bins", n_bins, minimum=2)
    require_count("n_shuffles", n_shuffles)
    require_count("seed", seed, minimum=0)
    regions = _RegionMap.of(mapping, layout, unmatched)
    entropy = clustering.histogram_entropy(regions.maps, n_bins)
    observed = [entropy(some, own) if len(some) else np.nan for some, own in regions.members]
    shuffled = clustering.mean_over_shuffles(
        entropy, regions.eligible, regions.weights, n_shuffles, seed
    )
    parameters = dict(n_bins=n_bins, n_shuffles=n_shuffles, seed=seed)
    return regions.labelled(_ratio(observed, shuffled), "entropy", parameters)


def ripley_k(
    mapping: xr.Dataset,
    *,
    layout: Side | None = None,
    radius: float = 0.1,
    n_shuffles: int | None = None,
    seed: int = 0,
    unmatched: str = "keep",
) -> xr.DataArray:
    """For each region, the close pairs among its partners over those among random positions.

    1 is random, and higher is clustered. `radius` is a fraction of the map's longest side; there
    is no edge correction. By default the denominator is the exact mean over all possible shuffles;
    `n_shuffles` draws that many instead. The rest is as for `spatial_entropy`.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> bool((nt.ripley_k(nt.assign(brain, model)) > 1.5).all())
    True
    """
    require_fraction("radius", radius)
    require_count("seed", seed, minimum=0)
    require_given(require_count, n_shuffles=n_shuffles)
    regions = _RegionMap.of(mapping, layout, unmatched)
    count = clustering.neighbour_count(regions.maps, radius)
    if n_shuffles is None:
        density = [
            count(own, np.ones(len(own))) / max(len(own) * (len(own) - 1), 1)
            for own in regions.eligible
        ]
        shuffled = (
            np.array([[w.sum() ** 2 - w @ w for w in row] for row in regions.weights]) @ density
        )
    else:
        shuffled = clustering.mean_over_shuffles(
            count, regions.eligible, regions.weights, n_shuffles, seed
        )
    ratio = _ratio([count(*members) for members in regions.members], shuffled)
    return regions.labelled(
        ratio, "ripley_k", dict(radius=radius, n_shuffles=n_shuffles, seed=seed)
    )


def smoothness_curve(mapping: xr.Dataset, *, n_bins: int = 10) -> xr.DataArray:
    """The mean distance between two targets' sources, against the distance between the targets.

    Every two matched targets count, unless they or their sources lie in different hemispheres or
    layers.
    Distances are great circles on fsaverage, and fractions of the largest on their own side.

    Returns
    -------
    Means on `target_distance`, the centres of equal bins, with the coordinates `n_pairs` and
    `reason`. `chance`, the mean over all bins, is the level of an arbitrary pairing.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2)
    >>> curve = nt.smoothness_curve(nt.assign(study.sel(subject=1), study.sel(subject=2)))
    >>> bool(curve[0] < curve.chance < curve[-1])
    True
    """
    from neurotopo.analysis.topography.pair_distances import binned_distances

    check_mapping(mapping)
    require_count("n_bins", n_bins)
    (sources, source_span), (targets, target_span) = (_paired_space(mapping, s) for s in SIDES)
    placed = np.flatnonzero(np.isfinite(np.hstack([sources.points, targets.points])).all(axis=1))
    edges = np.linspace(0, 1, n_bins + 1)
    owners, weights = pair_indices(mapping, "target"), weights_of(mapping)
    owners, weights = owners[placed], (weights / np.bincount(owners, weights)[owners])[placed]
    counts, sums = binned_distances(
        targets.take(placed), sources.take(placed), edges[1:-1] * target_span, owners, weights
    )
    coords = {
        "target_distance": ((edges[1:] + edges[:-1]) / 2).round(12),
        "n_pairs": ("target_distance", counts.round().astype(np.int64)),
        "reason": ("target_distance", np.where(counts > 0, "", "no pair at this distance")),
        "chance": _ratio(sums.sum() / source_span, counts.sum()),
    }
    curve = xr.DataArray(
        _ratio(sums / source_span, counts),
        coords,
        "target_distance",
        name="source_distance",
        attrs={"source_diameter": source_span, "target_diameter": target_span},
    )
    return mark_simulated(curve, mapping)


@dataclass(frozen=True)
class _RegionMap:
    """The placed points of the layout side, each with its partners' regions."""

    mapping: xr.Dataset
    names: list[str]
    maps: list[np.ndarray]  # one to a hemisphere or layer
    map_of: np.ndarray
    share: np.ndarray  # (region, point): of the point's weight
    is_counted: np.ndarray
    eligible: list[np.ndarray]  # for each map, the points that a shuffle may choose
    is_sheet: bool
    attrs: dict[str, Any]

    @classmethod
    def of(cls, mapping: xr.Dataset, layout: Side | None, unmatched: str) -> "_RegionMap":
        side = layout_side(mapping, layout)
        require_choice("unmatched", unmatched, ("keep", "drop"))
        points = with_geometry(side_of(mapping, side))
        positions, space = layout_of(points), space_of(points)
        if positions is None or space is None or not np.isfinite(positions).all(axis=-1).any():
            raise _no_positions(side, points)
        partner_regions = regions_of(mapping, other_side(side))
        if not (names := region_order(partner_regions)):
            raise ValueError(f"The {other_side(side)}'s 'roi' is empty everywhere. Name regions.")
        paired = pair_indices(mapping, side)
        region = partner_regions[pair_indices(mapping, other_side(side))]
        matrix = shares(
            paired, np.arange(len(paired)), weights_of(mapping), len(positions), len(paired)
        )
        share = (matrix @ (region[:, None] == names)).T
        is_counted = np.isin(np.arange(len(positions)), paired) | (unmatched == "keep")

        # Ordered by place, so that the shuffles depend on neither the labels nor their order.
        order = np.lexsort([*positions.T, space.sheet])
        order = order[np.isfinite(positions[order]).all(axis=1)]
        map_of = np.unique(space.sheet[order], return_inverse=True)[1]
        has_range = np.ptp(positions[order], axis=0) > 0
        maps = [positions[order[map_of == k]][:, has_range] for k in range(map_of[-1] + 1)]
        if not all(np.ptp(part, axis=0).any() for part in maps):
            raise ValueError(
                f"The {side}, or a hemisphere or layer of it, has just one position: no map."
            )
        may_be_drawn = (is_counted & took_part(mapping, side))[order]
        return cls(
            mapping,
            names,
            maps,
            map_of,
            share[:, order],
            is_counted[order],
            [np.flatnonzero(may_be_drawn & (map_of == k)) for k in range(len(maps))],
            is_sheet="unit" in points.dims,
            attrs={"layout": side, "unmatched": unmatched},
        )

    @property
    def members(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(np.flatnonzero(own), own[own > 0]) for own in self.share]

    @property
    def weights(self) -> list[list[np.ndarray]]:
        """By region and map. A shuffle keeps them there, as a region may just prefer one layer."""
        return [
            [own[self.map_of[some] == k] for k in range(len(self.maps))]
            for some, own in self.members
        ]

    def labelled(self, values: np.ndarray, name: str, parameters: dict[str, Any]) -> xr.DataArray:
        n_points = np.count_nonzero(self.share, axis=1)
        is_empty = n_points == 0
        reason = np.select(
            [is_empty, np.isnan(values)], ["no partner on the map", "too few partners"], ""
        )
        coords = {"roi": self.names, "n_points": ("roi", n_points), "reason": ("roi", reason)}
        values = np.where(is_empty, np.nan, values)
        result = xr.DataArray(values, coords, "roi", name=name, attrs=self.attrs | parameters)
        return mark_simulated(result, self.mapping)


def _paired_space(mapping: xr.Dataset, side: Side) -> tuple[Space, float]:
    """Each pair's place on one side, and that whole side's diameter."""
    points = with_geometry(side_of(mapping, side))
    space = space_of(points)
    if space is None or space.points.ndim < 2 or not (diameter := space.diameter()):
        raise _no_positions(side, points)
    return space.take(pair_indices(mapping, side)), diameter


def _no_positions(side: Side, points: xr.Dataset) -> ValueError:
    return ValueError(
        f"Topography needs positions, but the {side}'s {next(iter(points.dims))}s have none. An "
        "ordinary network has no topography to measure; if these do lie somewhere, give them the "
        "coordinates 'x' and 'y' before mapping."
    )


def _ratio(numerator: Any, denominator: np.ndarray) -> np.ndarray:
    return np.asarray(numerator) / np.where(denominator > 0, denominator, np.nan)
