"""Distances between labelled points: great circles on the sphere, else Euclidean."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import cdist

SPHERE_RADIUS = 100.0
SPHERE_AXES = ("sphere_x", "sphere_y", "sphere_z")
SHEET_NAMES = ("network", "layer", "hemi")
_PAIRS_PER_BATCH, _CLOSE_PAIRS_PER_BATCH = 2**24, 2**19


@dataclass(frozen=True)
class Space:
    """Points among which distances are measured. There is none from one sheet to another."""

    points: np.ndarray  # (point, axis) float64, NaN where unknown
    sheet: np.ndarray  # (point,) integer codes: each hemisphere, and each layer, is its own
    is_sphere: bool

    def __len__(self) -> int:
        return len(self.points)

    def take(self, indices: np.ndarray) -> "Space":
        return Space(self.points[indices], self.sheet[indices], self.is_sphere)

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Elementwise distances between two lists of point indices."""
        chords = np.linalg.norm(self.points[first] - self.points[second], axis=-1)
        return np.where(self.sheet[first] == self.sheet[second], self.arc(chords), np.nan)

    def arc(self, chords: np.ndarray) -> np.ndarray:
        """Distances, given straight-line ones."""
        if not self.is_sphere:
            return chords
        return 2 * SPHERE_RADIUS * np.arcsin(np.minimum(chords / (2 * SPHERE_RADIUS), 1))

    def close_pairs(self, radius: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of ordered index pairs closer than `radius`, each point with itself included."""
        most_points = int(_CLOSE_PAIRS_PER_BATCH / self.mean_neighbours(radius))
        for members in self._sheets():
            tree = KDTree(self.points[members])
            step = max(1, min(_PAIRS_PER_BATCH // len(members), most_points))
            for start in range(0, len(members), step):
                batch = members[start : start + step]
                found = KDTree(self.points[batch]).sparse_distance_matrix(
                    tree, self.chord(radius) * (1 + 1e-9), output_type="ndarray"
                )
                found = found[self.arc(found["v"]) < radius]
                yield batch[found["i"]], members[found["j"]]

    def mean_neighbours(self, radius: float) -> float:
        """About how many points lie within `radius` of one, from a sample."""
        total = 0.0
        for members in self._sheets():
            points = self.points[members]
            sample = points[:: 1 + len(points) // 256]
            counts = KDTree(points).query_ball_point(sample, self.chord(radius), return_length=True)
            total += counts.mean() * len(members)
        return total / len(self)

    def chord(self, distance: float) -> float:
        """The straight-line distance that belongs to this one."""
        if not self.is_sphere:
            return distance
        return 2 * SPHERE_RADIUS * np.sin(min(distance / (2 * SPHERE_RADIUS), np.pi / 2))

    def distance_to_neighbour(self, rank: int) -> np.ndarray:
        """Each point's distance to its `rank`-th nearest other, or to the farthest if fewer."""
        distances = np.full(len(self), np.inf)
        for members in self._sheets():
            if len(members) > 1:
                points = self.points[members]
                chords, _ = KDTree(points).query(points, k=[min(rank + 1, len(members))])
                distances[members] = self.arc(chords[:, 0])
        return distances

    def diameter(self) -> float:
        """The largest distance between two points."""
        longest = [self._longest_chord(self.points[members]) for members in self._sheets()]
        return float(self.arc(np.array(max(longest, default=0.0))))

    def _longest_chord(self, points: np.ndarray) -> float:
        if self.is_sphere:
            _, nearest_to_antipode = KDTree(points).query(-points)
            return float(np.linalg.norm(points - points[nearest_to_antipode], axis=1).max())
        if len(points) > 1000:
            # Joggling lets the hull accept points that lie on one line or plane.
            points = points[ConvexHull(points, qhull_options="QJ").vertices]
        return max(
            cdist(points[start : start + 1000], points).max()
            for start in range(0, len(points), 1000)
        )

    def _sheets(self) -> list[np.ndarray]:
        is_placed = np.isfinite(self.points).all(axis=1)
        return [
            np.flatnonzero(is_placed & (self.sheet == code))
            for code in np.unique(self.sheet[is_placed])
        ]


def layout_of(points: xr.DataArray | xr.Dataset) -> np.ndarray | None:
    """`x`, `y` (and `z`) as a (point, axis) array, or None if there are none."""
    if "x" not in points.coords or "y" not in points.coords:
        return None
    return _stack(points, [axis for axis in "xyz" if axis in points.coords])


def space_of(points: xr.DataArray | xr.Dataset) -> Space | None:
    """The space that these points' coordinates describe, or None if they have no positions."""
    is_sphere = all(axis in points.coords for axis in SPHERE_AXES)
    positions = _stack(points, list(SPHERE_AXES)) if is_sphere else layout_of(points)
    if positions is None:
        return None
    if is_sphere:
        lengths = np.linalg.norm(positions, axis=1, keepdims=True)
        positions = positions * SPHERE_RADIUS / np.where(lengths > 0, lengths, np.nan)
    return Space(positions, sheets_of(points), is_sphere)


def sheets_of(
    points: xr.DataArray | xr.Dataset, names: tuple[str, ...] = SHEET_NAMES
) -> np.ndarray:
    """A code for each point, which differs wherever any of these coordinates does."""
    dim = "unit" if "unit" in points.dims else "voxel"
    code = np.zeros(points.sizes.get(dim, 1), int)
    for name in names:
        if name in points.coords and points[name].dims == (dim,):
            own, distinct = pd.factorize(points[name].values, sort=True, use_na_sentinel=False)
            code = code * len(distinct) + own
    return np.unique(code, return_inverse=True)[1] if code.any() else code


def _stack(points: xr.DataArray | xr.Dataset, axes: list[str]) -> np.ndarray:
    coords = points.coords.variables
    columns = np.broadcast_arrays(*(coords[axis].values.astype(np.float64) for axis in axes))
    stacked = np.stack(columns, axis=-1)
    if "absent" in coords and coords["absent"].shape == stacked.shape[:-1]:
        # Another subject's points are no part of this map.
        stacked[coords["absent"].values] = np.nan
    return stacked
