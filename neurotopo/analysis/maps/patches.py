"""Patches of selective points, and how far two kinds of them share their ground."""

import itertools
from dataclasses import dataclass
from numbers import Real

import numpy as np
import scipy
import xarray as xr
from scipy import ndimage

from neurotopo.analysis.maps.places import VTC_SIDE, Maps, Places, places_of
from neurotopo.analysis.maps.raster import Raster
from neurotopo.schema.labels import find_labels
from neurotopo.schema.options import examples, require_given, require_positive

# Margalit et al. (2024), on a sheet of 70 mm.
_SIGMA, _MIN_AREA, _MIN_POINTS, _TILE, _MIN_IN_TILE = 2.4, 100.0, 10, 7.0, 6
_FALSE_PATCHES = 0.01  # about the chance that a salt-and-pepper map is given one
_PIXELS_PER_BLUR = 4
_AS_BY_CHANCE = "an area reaches the threshold, but does not stand out from the rest of the map"


def find_patches(
    values: xr.DataArray,
    *,
    threshold: float,
    sigma: float | None = None,
    min_area: float | None = None,
) -> xr.Dataset:
    """The connected areas of a map in which most points reach a threshold.

    "Most" is by Gaussian weights. A patch must also have ten points, and at its core more that
    reach the threshold than shuffling would put anywhere, so a salt-and-pepper map has none.

    Parameters
    ----------
    values
        A map on a sheet or a flat map, or one for each `category`, as from `selectivity`.
    threshold
        Counts depend on it, so use the same for every network and brain that you compare.
    sigma, min_area
        The Gaussian's SD in mm, and the smallest patch in mm². By default they are 2.4 and 100, and
        smaller in proportion on a map that is less than 70 mm wide.

    Returns
    -------
    A Dataset on `patch`, the largest first, with `area` in mm², the centre's `x` and `y`, and
    `n_points`. `n_patches` and `total_area` sum it up. Given categories, these two are on
    `category`, and each patch has its `patch_category`. `reason` says if an area was rejected, as
    a whole map is if it has been cut to the points that reach the threshold.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).uniform(0, 70, (2, 20_000))
    >>> disc = 5.0 * (np.hypot(x - 30, y - 40) < 10)
    >>> t = xr.DataArray(disc, {"x": ("unit", x), "y": ("unit", y)}, "unit")
    >>> nt.find_patches(t, threshold=2).area.values.round(-2)
    array([300.])
    """
    maps = Maps.of(values)
    found = patches_of(maps, threshold, sigma, min_area)
    columns = np.concatenate([each.table for each in found]).T
    result = {name: ("patch", own) for name, own in zip(("area", "x", "y"), columns, strict=False)}
    result["n_points"] = ("patch", columns[3].astype(int))
    counts = [len(each.table) for each in found]
    for dim in maps.further:
        result[f"patch_{dim}"] = ("patch", maps.data[dim].values.repeat(counts))
    totals = {"n_patches": counts, "total_area": [each.table[:, 0].sum() for each in found]}
    attrs = {"threshold": threshold, "sigma": found[0].sigma, "min_area": found[0].min_area}
    summary = {name: maps.shaped(own) for name, own in totals.items()}
    reasons = {"reason": maps.shaped([each.reason for each in found])}
    return xr.Dataset(result | summary, maps.coords | reasons, attrs | {"summary": list(totals)})


@dataclass(frozen=True)
class Patches:
    raster: Raster
    is_inside: np.ndarray  # on the raster
    table: np.ndarray  # a row for each: area, x, y and the number of points
    sigma: float
    min_area: float
    reason: str


def patches_of(
    maps: Maps, threshold: float, sigma: float | None, min_area: float | None
) -> list[Patches]:
    _require_threshold(threshold)
    require_given(require_positive, sigma=sigma, min_area=min_area)
    if len(maps.further) > 1:
        raise ValueError(f"values may have one dimension besides the points: {maps.data.dims}.")
    found = []
    for values, places in maps.each(flat=True):
        own_sigma = sigma or max(places.shrunk(_SIGMA), places.spacing / 2)
        least = min_area or _MIN_AREA * (places.shrunk(VTC_SIDE) / VTC_SIDE) ** 2
        found.append(_patches(values >= threshold, places, own_sigma, least))
    return found


def _patches(is_selective: np.ndarray, places: Places, sigma: float, min_area: float) -> Patches:
    raster = places.once(Places.raster, sigma / _PIXELS_PER_BLUR)
    groups, _ = ndimage.label(raster.mean(is_selective, sigma) > 0.5, np.ones((3, 3)))
    n_pixels = np.bincount(groups.ravel())
    n_points = np.bincount(groups.take(raster.pixel_of), minlength=len(n_pixels))
    # Blurring rounds any outline off by this much, whatever its shape.
    areas = np.minimum(n_pixels + np.pi * (sigma / raster.pixel) ** 2, raster.covered.sum())
    areas *= raster.pixel**2
    large = np.flatnonzero((areas >= min_area) & (n_points >= _MIN_POINTS))
    kept = [
        number
        for number in large[np.argsort(-areas[large], kind="stable")]
        if number and _beats_chance(groups == number, is_selective, raster)
    ]
    centres = [raster.positions(np.argwhere(groups == number).mean(axis=0)) for number in kept]
    table = np.column_stack([areas[kept], np.reshape(centres, (-1, 2)), n_points[kept]])
    reason = _AS_BY_CHANCE if len(kept) < np.count_nonzero(large) else ""
    return Patches(raster, np.isin(groups, kept), table, sigma, min_area, reason)


def _beats_chance(is_inside: np.ndarray, is_selective: np.ndarray, raster: Raster) -> bool:
    """Tests the largest disc in it. A free outline can be drawn round any lucky points, but the
    discs are few enough to allow for them all."""
    if not (is_outside := raster.covered & ~is_inside).any():
        return False
    depth = ndimage.distance_transform_edt(~is_outside) * is_inside
    centre = np.unravel_index(depth.argmax(), depth.shape)
    x, y = np.ogrid[: depth.shape[0], : depth.shape[1]]
    in_disc = (np.hypot(x - centre[0], y - centre[1]) < depth.max()).take(raster.pixel_of)
    n_all, n_found = len(is_selective), np.count_nonzero(is_selective & in_disc)
    p = scipy.stats.hypergeom.sf(n_found - 1, n_all, is_selective.sum(), in_disc.sum())
    return bool(p * n_all < _FALSE_PATCHES)


def patch_overlap(
    first: xr.DataArray,
    second: xr.DataArray | None = None,
    *,
    threshold: float,
    tile: float | None = None,
) -> xr.DataArray:
    """Whether two selectivities lie in the same places: 1 if so, 0.5 if unrelated, 0 if opposed.

    The map is cut into square tiles, of which those with six points or more count. The score is
    (1 + ρ) / 2, where ρ is Spearman's correlation, over the tiles, between the two shares of
    points that reach the threshold.

    Parameters
    ----------
    first, second
        Two maps on the same points. Or `first` alone with a map for each `category`, which gives
        every pair, on `category` and `other_category`, with NaN for each with itself.
    threshold
        As for `find_patches`.
    tile
        In mm. By default 7, and smaller in proportion on a map that is less than 70 mm wide; but
        large enough to hold about a dozen points.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).uniform(0, 70, (2, 5000))
    >>> t = xr.DataArray(x / 10, {"x": ("unit", x), "y": ("unit", y)}, "unit")
    >>> float(nt.patch_overlap(t, 7 - t, threshold=3.5).round(1))
    0.0
    """
    _require_threshold(threshold)
    require_given(require_positive, tile=tile)
    maps = Maps.of(first, "first")
    if len(maps.further) != (second is None):
        raise ValueError(
            "Give two single maps, or one array with a map for each category, but first is on "
            f"{first.dims}."
        )
    rows = (
        maps.rows() if second is None else np.vstack([maps.rows(), _on_same_points(maps, second)])
    )
    places = places_of(maps.data, maps.dim, np.isfinite(rows).all(axis=0), flat=True)
    tile = tile or max(places.shrunk(_TILE), np.sqrt(2 * _MIN_IN_TILE) * places.spacing)
    raster = places.once(Places.raster, tile)
    counts = raster.sums()
    is_kept = counts >= _MIN_IN_TILE
    shares = [
        raster.sums(row[places.chosen] >= threshold)[is_kept] / counts[is_kept] for row in rows
    ]
    ranks, scores = scipy.stats.rankdata(shares, axis=1), np.full((len(rows), len(rows)), np.nan)
    for a, b in itertools.combinations(range(len(rows)), 2):
        if is_kept.sum() > 2 and np.ptp(ranks[a]) and np.ptp(ranks[b]):
            scores[a, b] = scores[b, a] = (1 + np.corrcoef(ranks[a], ranks[b])[0, 1]) / 2
    attrs = {"threshold": threshold, "tile": float(tile), "n_tiles": int(is_kept.sum())}
    if second is not None:
        why = "too few tiles, or a share that is the same in all" * bool(np.isnan(scores[0, 1]))
        coords = {name: own for name, own in maps.coords.items() if name == "simulated"}
        return xr.DataArray(scores[0, 1], coords | {"reason": why}, name="overlap", attrs=attrs)
    (dim,) = maps.further
    both = maps.coords | {f"other_{dim}": maps.data[dim].values}
    return xr.DataArray(scores, both, (dim, f"other_{dim}"), name="overlap", attrs=attrs)


def _on_same_points(first: Maps, second: xr.DataArray) -> np.ndarray:
    other = Maps.of(second, "second")
    if other.further or other.dim != first.dim:
        raise ValueError(f"second must be one map on {first.dim!r}, but is on {second.dims}.")
    order = find_labels(
        first.data[first.dim].values,
        other.data[other.dim].values,
        lambda absent: f"second lacks {len(absent):,} points of first, such as {examples(absent)}.",
    )
    for axis in set("xy") & set(first.data.coords) & set(other.data.coords):
        if not np.allclose(first.data[axis], other.data[axis].values[order], equal_nan=True):
            raise ValueError(
                "first and second must be on the same points, but their places differ."
            )
    return other.rows()[:, order]


def _require_threshold(threshold: float) -> None:
    if not (isinstance(threshold, Real) and np.isfinite(threshold)):
        raise ValueError(f"threshold must be one number, such as 2, but got {threshold!r}.")
