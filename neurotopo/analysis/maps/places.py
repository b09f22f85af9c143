"""Where a map's points lie. A null moves only values, so this is worked out once for all of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from neurotopo.analysis.maps.raster import Raster
from neurotopo.fsaverage import with_geometry
from neurotopo.geometry import SHEET_NAMES, SPHERE_AXES, Space, layout_of, space_of
from neurotopo.runtime.memo import remembered
from neurotopo.runtime.threads import n_threads
from neurotopo.schema.options import examples
from neurotopo.schema.placing import require_other_pictures
from neurotopo.schema.responses import POINT_DIMS

AXES = ("x", "y", "z", *SPHERE_AXES)
MIN_POINTS = 10
VTC_SIDE = 70.0  # mm; the published lengths are for a sheet of this width
_SPACING_RANK = 8


@dataclass(eq=False)
class Places:
    """The points that have a value and a position, sorted by position."""

    chosen: np.ndarray  # their numbers in the map
    space: Space
    layout: np.ndarray | None  # (point, axis): on the flat map, without any axis that is constant
    sheet_side: float  # with the points that have no value, so that a mask changes no default
    _made: dict[Any, Any] = field(default_factory=dict)

    def once(self, make: Callable[..., Any], *options: Any) -> Any:
        """`make(self, *options)`, kept for the next map on these points."""
        if (make, options) not in self._made:
            self._made[make, options] = make(self, *options)
        return self._made[make, options]

    @property
    def plane(self) -> np.ndarray:
        if self.layout is None or self.layout.shape[1] != 2:
            raise ValueError(
                "This needs points on a sheet or a flat map, but these lie in a volume or on a "
                "line. Project a volume onto a surface first, or select one slice."
            )
        return self.layout

    @cached_property
    def side(self) -> float:
        """The longest side of the bounding box."""
        return float(np.ptp(self.space.points, axis=0).max())

    @cached_property
    def spacing(self) -> float:
        """The side of the square that a point typically has to itself."""
        points = self.space.points
        distances, _ = self._tree.query(points[:: 1 + len(points) // 1024], [_SPACING_RANK + 1])
        return float(np.median(distances) * np.sqrt(np.pi / _SPACING_RANK))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.space.points, balanced_tree=False, compact_nodes=False)

    def shrunk(self, length: float, published_side: float = VTC_SIDE) -> float:
        """A published length, in proportion on a map that is smaller than the published one."""
        return length * min(1.0, self.sheet_side / published_side)

    def raster(self, pixel: float) -> Raster:
        return Raster(self.plane, pixel, self.spacing)

    def neighbours(self, count: int) -> csr_array:
        """Gives the mean of each point's `count` nearest others."""
        n_points, count = len(self.chosen), min(count, len(self.chosen) - 1)
        nearest = self._tree.query(self.space.points, count + 1, workers=n_threads())[1]
        # Where points coincide, a point's own number need not come first.
        is_own = nearest == np.arange(n_points)[:, None]
        is_own[:, -1] |= ~is_own.any(axis=1)
        starts = np.arange(n_points + 1, dtype=np.int32) * count
        weights = np.full(n_points * count, 1 / count)
        return csr_array((weights, nearest[~is_own].astype(np.int32), starts), (n_points,) * 2)


def one_sheet(data: xr.DataArray, name: str) -> tuple[xr.DataArray, str]:
    """The checked array with its positions, and its dimension of points."""
    dim = require_one_sheet(data, name)
    return with_geometry(data), dim


def require_one_sheet(data: xr.DataArray, name: str) -> str:
    if not isinstance(data, xr.DataArray):
        raise TypeError(
            f"{name} must be a DataArray, but is a {type(data).__name__}. Choose one variable of a "
            "Dataset, as in tuning.preference, or wrap an array with its 'x' and 'y' on 'unit'."
        )
    dims = [dim for dim in POINT_DIMS if dim in data.dims]
    if len(dims) != 1:
        raise ValueError(f"{name} must be on 'voxel' or on 'unit', but is on {data.dims}.")
    if problem := _several_sheets(**_coordinates(data, SHEET_NAMES, dims[0])):
        key, found = problem
        raise ValueError(
            f"{name} spans several sheets, as its {key} is {examples(found)}. Measure one at a "
            f"time, as in {name}.sel({dims[0]}={name}.{key} == {examples(found[:1])})."
        )
    return dims[0]


@remembered
def _several_sheets(**coords: np.ndarray) -> tuple[str, list] | None:
    for name, values in coords.items():
        if (values != values[:1]).any() and len(found := {*values.astype(str)} - {"", "nan"}) > 1:
            return name, sorted(found)
    return None


def places_of(data: xr.DataArray, dim: str, has_value: np.ndarray, *, flat: bool = False) -> Places:
    """With `flat`, distances are those on the flat map, and points cut from it are left out."""
    require_other_pictures(data)
    coords = _coordinates(data, (*("xyz" if flat else AXES), "absent"), dim)
    return _places(has_value=has_value, **coords)


@remembered
def _places(has_value: np.ndarray, **coords: np.ndarray) -> Places:
    points = xr.Dataset(coords={name: ("unit", values) for name, values in coords.items()})
    space, layout = require_space(points), layout_of(points)
    chosen = np.flatnonzero(has_value & np.isfinite(space.points).all(axis=1))
    if len(chosen) < MIN_POINTS:
        raise ValueError(
            f"A map needs {MIN_POINTS} points with a value and a position, but has {len(chosen)}."
        )
    side = width_of(space.points)
    chosen = chosen[np.lexsort(space.points[chosen].T)]
    require_apart(space := space.take(chosen))
    if layout is not None:
        layout = layout[chosen][:, np.ptp(layout[chosen], axis=0) != 0]
    return Places(chosen, space, layout, side)


def width_of(points: np.ndarray) -> float:
    """The longest side of the bounding box, unless a few stray points make that far longer."""
    ends = np.nanpercentile(points, [0, 1, 99, 100], axis=0)
    whole, most = (ends[3] - ends[0]).max(), (ends[2] - ends[1]).max()
    return float(whole if whole < 1.5 * most else most)


def require_space(points: xr.DataArray | xr.Dataset) -> Space:
    if (space := space_of(points)) is None or not np.isfinite(space.points).all(axis=-1).any():
        raise ValueError(
            "This needs positions, but these points have no 'x' and 'y'. Give an ordinary network "
            "a sheet with nt.place_units, or assign the coordinates yourself."
        )
    return space


def require_apart(space: Space) -> None:
    """Copies of one feature in one place would make any map look smooth."""
    in_order = space.points[np.lexsort(space.points.T)]
    n_places = 1 + np.count_nonzero(np.diff(in_order, axis=0).any(axis=1))
    if n_places < 0.9 * len(space):
        raise ValueError(
            f"These {len(space):,} points lie in only {n_places:,} places. If only channels have "
            "places, as after TopoLoss, measure nt.pool_channels(responses)."
        )


def _coordinates(data: xr.DataArray, names: tuple[str, ...], dim: str) -> dict[str, np.ndarray]:
    coords = data.coords.variables
    return {n: coords[n].values for n in names if n in coords and coords[n].dims == (dim,)}


@dataclass(frozen=True)
class Maps:
    """A checked map, or several on the same points, such as one for each category."""

    data: xr.DataArray  # the points are its last dimension
    dim: str

    @classmethod
    def of(cls, values: xr.DataArray, name: str = "values") -> "Maps":
        values, dim = one_sheet(values, name)
        if "image" in values.dims:
            raise ValueError(
                f"{name} must be a map, with one value for each {dim}, but has the dimension "
                "'image'. Make one with nt.orientation_tuning or nt.selectivity."
            )
        return cls(values if values.dims[-1] == dim else values.transpose(..., dim), dim)

    def rows(self) -> np.ndarray:
        values = self.data.values
        return _as_numbers(values).reshape(-1, values.shape[-1])

    def each(self, *, flat: bool = False) -> Iterator[tuple[np.ndarray, Places]]:
        """Each map's values, in the order of its places."""
        for row in self.rows():
            places = places_of(self.data, self.dim, np.isfinite(row), flat=flat)
            yield row.take(places.chosen), places

    @property
    def further(self) -> dict[Any, int]:
        return {dim: size for dim, size in self.data.sizes.items() if dim != self.dim}

    def shaped(self, values: Any, *last: str) -> xr.Variable:
        """One entry for each map, as an array on the further dimensions."""
        values = np.asarray(values)
        shape = (*self.further.values(), *values.shape[1:])
        return xr.Variable((*self.further, *last), values.reshape(shape))

    @property
    def coords(self) -> dict[Any, xr.Variable]:
        """Those that are not of the points."""
        coords = self.data.coords.variables.items()
        return {name: coord for name, coord in coords if self.dim not in coord.dims}


def _as_numbers(values: np.ndarray) -> np.ndarray:
    """Two names, such as those of the preferred colours, count as 0 and 1."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    numbers, is_left = np.full(values.shape, np.nan), values != ""
    for number in range(2):
        is_same = is_left & (values == values.flat[is_left.argmax()])
        numbers[is_same], is_left = number, is_left & ~is_same
    if is_left.any():
        raise ValueError(
            f"A map must hold numbers, or two names, but holds {examples(np.unique(values))}. "
            "Compare it with one of them, as in values == 'faces'."
        )
    return numbers
