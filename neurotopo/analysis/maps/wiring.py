"""The length of the fibres that would join two layers' most active units."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from neurotopo.analysis.maps.places import Places, one_sheet, places_of
from neurotopo.schema.options import examples, require_count, require_fraction, require_positive
from neurotopo.schema.responses import image_order, mark_simulated, same_images, single_subject

_RADIUS, _MAX_FIBRES, _N_WINDOWS = 10.0, 99, 20
_SIDES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


def wiring_length(
    earlier: xr.DataArray,
    later: xr.DataArray | None = None,
    *,
    top: float = 0.01,
    radius: float | None = None,
    window: float | None = None,
    n_images: int = 50,
    seed: int = 0,
) -> xr.DataArray:
    """The mean length in mm of the fibres between two sheets' active units (Margalit et al. 2024).

    For each picture, the earlier sheet's most active units are bundled by k-means into the fewest
    fibres that pass near them, and the later sheet's into as many. The sheets are laid side by
    side, the bundles are paired at the least total distance, and the four sides are averaged.

    Every fibre crosses a sheet's width, so this is nearly that width times the number of fibres,
    which is the coordinate `n_fibres`. Weights play no part.

    Parameters
    ----------
    earlier, later
        Two layers' responses to the same pictures; or one array of both, as `null_maps` needs, in
        which the earlier layer comes first. The order matters.
    top
        The share of units that count as active.
    radius
        The largest root-mean-square distance from a unit to its fibre, in mm. By default 10, and
        smaller in proportion on a sheet that is less than 70 mm wide.
    window
        Measure within 20 random squares of this side, in mm, and not on the whole sheet.
    n_images
        The pictures used, drawn from `seed`.

    Examples
    --------
    >>> ordered, scrambled = nt.simulate("model"), nt.simulate("model", topographic=False)
    >>> bool(nt.wiring_length(ordered, ordered) < nt.wiring_length(scrambled, scrambled))
    True
    """
    require_fraction("top", top)
    require_count("n_images", n_images)
    layers = _two_layers(earlier) if later is None else (earlier, later)
    layers = [single_subject(each) for each in layers]
    rng = np.random.default_rng(seed)
    images = same_images(1, earlier=layers[0], later=layers[1])
    images = images[np.sort(rng.permutation(len(images))[:n_images])]
    sheets = [_sheet(each, images) for each in layers]
    first = sheets[0][1]
    radius = first.shrunk(_RADIUS) if radius is None else radius
    for name, length in {
        "radius": radius,
        "window": first.side if window is None else window,
    }.items():
        require_positive(name, length)
    width = min(window or np.inf, first.side)
    corners = rng.random((_N_WINDOWS, 2)) * (first.side - width) if window else [None]
    found = []
    for corner in corners:
        active = [_active(*sheet, top, corner, width) for sheet in sheets]
        pairs = zip(*active, strict=True)
        found += [_fibres(a, b, radius, width, rng) for a, b in pairs if len(a) and len(b)]
    length, n_fibres = np.mean(found, axis=0) if found else (np.nan, np.nan)
    coords = {"n_fibres": n_fibres, "reason": "" if found else "no unit is more active than others"}
    attrs: dict = {"top": top, "radius": radius, "n_images": len(images)}
    for role, own in zip(("earlier", "later"), layers, strict=True):
        attrs[role] = str(np.ravel(own.coords.get("layer", ""))[0])
    return mark_simulated(xr.DataArray(length, coords, name="wiring_length", attrs=attrs), *layers)


def _two_layers(responses: xr.DataArray) -> list[xr.DataArray]:
    responses = single_subject(responses, "earlier")
    names = np.broadcast_to(responses.coords.get("layer", ""), len(responses))
    if len(layers := pd.unique(names)) != 2:
        raise ValueError(
            f"Give two layers' responses, apart or in one array, but this has {examples(layers)}."
        )
    return [responses[_as_slice(np.flatnonzero(names == name))] for name in layers]


def _as_slice(indices: np.ndarray) -> np.ndarray | slice:
    """A slice copies nothing."""
    return slice(indices[0], indices[-1] + 1) if np.ptp(indices) == len(indices) - 1 else indices


def _sheet(responses: xr.DataArray, images: pd.Index) -> tuple[np.ndarray, Places]:
    """(image, point) values in the order of the places."""
    responses, dim = one_sheet(responses, "responses")
    responses = responses.isel(image=image_order(responses, images))
    values = responses.values
    places = places_of(responses, dim, np.isfinite(values.sum(axis=1)), flat=True)
    return values.T[:, places.chosen], places


def _active(
    values: np.ndarray, places: Places, top: float, corner: np.ndarray | None, width: float
) -> list[np.ndarray]:
    """For each image, the active units' positions from the corner of their sheet."""
    points = places.plane - places.plane.min(axis=0)
    if corner is not None:
        is_inside = ((points >= corner) & (points < corner + width)).all(axis=1)
        points, values = points[is_inside], values[:, is_inside]
    if len(points) < 2:
        return [points[:0]] * len(values)
    rank = len(points) - 1 - int(np.clip(round(top * len(points)), 1, len(points) - 1))
    return [points[row > np.partition(row, rank)[rank]] for row in values]


def _fibres(
    earlier: np.ndarray, later: np.ndarray, radius: float, width: float, rng: np.random.Generator
) -> tuple[float, int]:
    from neurotopo.analysis.maps.fibres import k_means

    for count in range(1, min(_MAX_FIBRES, len(earlier), len(later)) + 1):
        starts, spread = k_means(earlier, count, rng)
        if spread <= radius:
            break
    ends = k_means(later, count, rng)[0]
    costs = [cdist(starts, ends + width * side) for side in _SIDES]
    return float(np.mean([cost[linear_sum_assignment(cost)].sum() for cost in costs])), count
