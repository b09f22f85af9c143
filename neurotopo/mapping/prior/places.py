"""The positions and radii that the prior works with, and what it refuses."""

import math
from numbers import Real
from typing import TypeAlias

import numpy as np
import xarray as xr

from neurotopo.fsaverage import with_geometry
from neurotopo.geometry import Space, layout_of, space_of
from neurotopo.schema.mappings import Side

Points: TypeAlias = xr.DataArray | xr.Dataset

BRAIN_RADIUS = 5.0
SHEET_RADIUS_PER_DIAMETER = 5 / 237
_SUGGESTED_NEIGHBOURS = 8


def check_radius(points: Points, radius: float | None, name: str) -> None:
    """Refuse beforehand a radius, or the default one, that `assign_smooth` would refuse."""
    if (space := space_of(with_geometry(points))) is not None:  # type: ignore[type-var]
        placed = space.take(np.flatnonzero(np.isfinite(space.points).all(axis=1)))
        require_neighbours(placed, radius_for(radius, points, placed, "target"), name)


def positions_of(responses: Points, side: Side) -> tuple[Space, np.ndarray, np.ndarray]:
    """The space, the layout, and which points have a place in both."""
    space, layout = space_of(responses), layout_of(responses)
    if layout is None and space is not None and side == "target":
        layout = space.points
    if space is None or layout is None:
        raise ValueError(
            f"The smoothness prior needs positions, but the {side} has no coordinates 'x' and 'y' "
            f"on '{next(iter(responses.dims))}'. Add them with .assign_coords(), or use nt.assign."
        )
    is_placed = np.isfinite(np.hstack([space.points, layout])).all(axis=1)
    n_points = len(is_placed) - int(np.sum(responses.coords.get("absent", 0)))
    if is_placed.sum() < max(1, n_points / 2):
        raise ValueError(
            f"The smoothness prior needs positions, but only {is_placed.sum():,} of the {side}'s "
            f"{n_points:,} points have one. Select those, or use nt.assign."
        )
    return space, layout, is_placed


def radius_for(given: float | None, responses: Points, space: Space, side: Side) -> float:
    if given is not None:
        if not (isinstance(given, Real) and 0 < given < np.inf):
            raise ValueError(f"{side}_radius must be a positive number of mm, but got {given!r}.")
        return float(given)
    if "voxel" in responses.dims:
        return BRAIN_RADIUS
    if not (diameter := space.diameter()):
        raise ValueError(f"The {side}'s units all have one position, so the prior cannot apply.")
    return SHEET_RADIUS_PER_DIAMETER * diameter


def require_neighbours(space: Space, radius: float, name: str) -> None:
    n_alone = np.count_nonzero(space.distance_to_neighbour(1) >= radius)
    if n_alone <= len(space) / 2:
        return
    enough = 1.01 * float(np.median(space.distance_to_neighbour(_SUGGESTED_NEIGHBOURS)))
    way_out = "There are too few for the prior; use nt.assign."
    if np.isfinite(enough):
        digit = 10.0 ** (math.floor(math.log10(enough)) - 1)
        way_out = f"Try {name}={math.ceil(enough / digit) * digit:.6g}."
    raise ValueError(
        f"With {name}={radius:.3g}, {n_alone:,} of the {len(space):,} points have no "
        f"neighbour. {way_out}"
    )
