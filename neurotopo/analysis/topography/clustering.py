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


def histogram_entropy(maps: Sequence[np.ndarray], n_bins: int) -> Callable[[np.ndarray], float]:
    """A function from point indices to the entropy of their histogram."""
    cells = []
    for number, points in enumerate(maps):
        bins = [
            np.searchsorted(edges[1:-1], along, side="right")
            for edges, along in zip(_grid_lines(points, n_bins + 1), points.T, strict=True)
        ]
        cells.append(np.ravel_multi_index(bins, (n_bins,) * len(bins)) * len(maps) + number)
    cell_of = np.unique(np.concatenate(cells), return_inverse=True)[1]
    return lambda members: float(entr(np.bincount(cell_of[members]) / len(members)).sum())


def neighbour_count(maps: Sequence[np.ndarray], radius: float) -> Callable[[np.ndarray], float]:
    """A function from point indices to their ordered pairs within `radius` times the extent."""
    points = np.concatenate([points / extent(points) for points in maps])
    map_of = np.repeat(np.arange(len(maps)), [len(points) for points in maps])

    def count(members: np.ndarray) -> float:
        trees = (KDTree(points[members[map_of[members] == k]]) for k in np.unique(map_of[members]))
        # On a lattice many pairs lie at exactly the radius, where rounding must not decide.
        return float(sum(t.count_neighbors(t, radius * (1 + 1e-9)) - t.n for t in trees))

    return count


def mean_over_shuffles(
    measure: Callable[[np.ndarray], float],
    eligible: Sequence[np.ndarray],
    sizes: np.ndarray,
    n_shuffles: int,
    seed: int,
) -> np.ndarray:
    """For each row of sizes, the mean measure of that many points drawn from each of `eligible`."""
    rng, total = np.random.default_rng(seed), np.zeros(len(sizes))
    for _ in range(n_shuffles):
        orders = [rng.permutation(own) for own in eligible]
        for number, counts in enumerate(sizes):
            drawn = np.concatenate([order[:n] for order, n in zip(orders, counts, strict=True)])
            total[number] += measure(drawn) if len(drawn) else np.nan
    return total / n_shuffles


def _grid_lines(points: np.ndarray, count: int) -> list[np.ndarray]:
    return [np.linspace(along.min(), along.max(), count) for along in points.T]
