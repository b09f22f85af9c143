"""How clustered a subset of points is. NumPy in, NumPy out.

A map is a (point, axis) array. Functions that take several, such as hemispheres, scale each to its
own extent, and number the points through all of them.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.special import entr

_SIGMAS_OF_REACH = 3
Measure = Callable[[np.ndarray, np.ndarray], float]  # of some points' indices and weights


def extent(points: np.ndarray) -> float:
    """The longest side of the bounding box."""
    return float(np.ptp(points, axis=0).max())


def smoothed(points: np.ndarray, values: np.ndarray, sigma: float, n_pixels: int) -> np.ndarray:
    """Gaussian-weighted means of (layer, point) values on a grid: (layer, pixel, pixel, ...).

    The Gaussian is a product over the axes, so no pixel × point matrix is needed.
    """
    weights = [
        np.exp(-0.5 * ((line[:, None] - along) / sigma) ** 2)
        for line, along in zip(_grid_lines(points, n_pixels), points.T, strict=True)
    ]

    def weighted_sum(layer: np.ndarray, axes: list[np.ndarray]) -> np.ndarray:
        if len(axes) == 1:
            return axes[0] @ layer
        if len(axes) == 2:
            return (axes[0] * layer) @ axes[1].T
        return np.stack([weighted_sum(layer * row, axes[1:]) for row in axes[0]])

    total = weighted_sum(np.ones(len(points)), weights)
    total[total < 1e-290] = np.nan  # so far from every point that the weights underflow
    return np.stack([weighted_sum(layer, weights) / total for layer in values])


def covered_pixels(points: np.ndarray, sigma: float, n_pixels: int) -> np.ndarray:
    """The pixels that lie on an irregular map: near a point, given the blur and the spacing."""
    tree = KDTree(points)
    spacing = np.median(tree.query(points, k=[min(len(points), 5)])[0])
    pixels = np.stack(np.meshgrid(*_grid_lines(points, n_pixels), indexing="ij"), axis=-1)
    reach = max(_SIGMAS_OF_REACH * sigma, spacing)
    return np.isfinite(tree.query(pixels, distance_upper_bound=reach)[0])


def count_patches(is_set: np.ndarray, min_pixels: float) -> int:
    """Connected patches of at least this size. Pixels that touch at a corner are connected."""
    patches, _ = ndimage.label(is_set, np.ones((3,) * is_set.ndim))
    return int(np.count_nonzero(np.bincount(patches.ravel())[1:] >= min_pixels - 1e-9))


def histogram_entropy(maps: Sequence[np.ndarray], n_bins: int) -> Measure:
    """The entropy of the points' histogram."""
    cells = []
    for number, points in enumerate(maps):
        bins = [
            np.searchsorted(edges[1:-1], along, side="right")
            for edges, along in zip(_grid_lines(points, n_bins + 1), points.T, strict=True)
        ]
        cells.append(np.ravel_multi_index(bins, (n_bins,) * len(bins)) * len(maps) + number)
    cell_of = np.unique(np.concatenate(cells), return_inverse=True)[1]
    return lambda some, weights: float(
        entr(np.bincount(cell_of[some], weights) / weights.sum()).sum()
    )


def neighbour_count(maps: Sequence[np.ndarray], radius: float) -> Measure:
    """The points' ordered pairs within `radius` times the extent."""
    points = np.concatenate([points / extent(points) for points in maps])
    map_of = np.repeat(np.arange(len(maps)), [len(points) for points in maps])

    def count(members: np.ndarray, weights: np.ndarray) -> float:
        total, unequal = 0.0, (weights != 1).any()
        for own in (map_of[members] == k for k in np.unique(map_of[members])):
            tree = KDTree(points[members[own]])
            # On a lattice many pairs lie at exactly the radius, where rounding must not decide.
            total += tree.count_neighbors(
                tree, radius * (1 + 1e-9), weights=weights[own] if unequal else None
            )
        return total - weights @ weights

    return count


def mean_over_shuffles(
    measure: Measure,
    eligible: Sequence[np.ndarray],
    weights: Sequence[Sequence[np.ndarray]],
    n_shuffles: int,
    seed: int,
) -> np.ndarray:
    """For each row of (row, map) weights, the mean measure with them on random eligible points."""
    rng, total = np.random.default_rng(seed), np.zeros(len(weights))
    for _ in range(n_shuffles):
        orders = [rng.permutation(own) for own in eligible]
        for number, row in enumerate(weights):
            drawn = np.concatenate(
                [order[: len(own)] for order, own in zip(orders, row, strict=True)]
            )
            total[number] += measure(drawn, np.concatenate(row)) if len(drawn) else np.nan
    return total / n_shuffles


def _grid_lines(points: np.ndarray, count: int) -> list[np.ndarray]:
    return [np.linspace(along.min(), along.max(), count) for along in points.T]
