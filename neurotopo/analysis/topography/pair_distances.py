"""Distances among all pairs of points in two spaces at once, without holding them."""

import numpy as np

from neurotopo.geometry import SPHERE_RADIUS, Space
from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.threads import map_ranges


def binned_distances(
    binned: Space, summed: Space, edges: np.ndarray, owners: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bin the pairs by distance in one space; give each bin's count and total in the other.

    `edges` are those between the bins. A pair counts as the product of its weights. Pairs of one
    owner, and those that span sheets in either space, are skipped.
    """
    if binned.is_sphere:
        edges = 2 * SPHERE_RADIUS * np.sin(edges / (2 * SPHERE_RADIUS))
    # On a lattice many pairs lie on an edge. They belong to the upper bin, whatever the rounding.
    squared_edges = edges**2 * (1 - 1e-12)
    radius = SPHERE_RADIUS if summed.is_sphere else 0.0
    totals = np.zeros((2, len(edges) + 1))
    sheets = np.stack([binned.sheet, summed.sheet], axis=1)
    for both in np.unique(sheets, axis=0):
        members = (sheets == both).all(axis=1)
        points = binned.points[members], summed.points[members], owners[members], weights[members]
        totals += _totals(*points, squared_edges, radius)
    return totals[0], totals[1]


def _totals(
    binned: np.ndarray,
    summed: np.ndarray,
    owners: np.ndarray,
    weights: np.ndarray,
    edges: np.ndarray,
    radius: float,
) -> np.ndarray:
    axes = np.zeros((2, 3, len(binned)))
    axes[0, : binned.shape[1]], axes[1, : summed.shape[1]] = binned.T, summed.T

    def of_rows(start: int, stop: int) -> np.ndarray:
        return _accumulate(axes[0], axes[1], owners, weights, edges, radius, start, stop)

    return np.sum(map_ranges(of_rows, len(binned), step=256), axis=0)


@kernel(fastmath={"reassoc"})
def _accumulate(
    binned: np.ndarray,
    summed: np.ndarray,
    owners: np.ndarray,
    weights: np.ndarray,
    edges: np.ndarray,
    radius: float,
    start: int,
    stop: int,
) -> np.ndarray:
    """Each step is a loop of its own over one row, so that it vectorises."""
    totals = np.zeros((2, len(edges) + 1))
    bounds = np.concatenate((np.zeros(1), edges, np.full(1, np.inf)))
    squared, distance, weight = np.empty(stop), np.empty(stop), np.empty(stop)
    for i in range(start, stop):
        _squared_distances(binned, i, squared)
        _squared_distances(summed, i, distance)
        for j in range(i):
            distance[j] = np.sqrt(distance[j])
        if radius:
            for j in range(i):
                distance[j] = 2 * radius * np.arcsin(min(distance[j] / (2 * radius), 1.0))
        for j in range(i):
            weight[j] = weights[i] * weights[j] * (owners[j] != owners[i])
        for index in range(len(edges) + 1):
            low, high, count, total = bounds[index], bounds[index + 1], 0.0, 0.0
            for j in range(i):
                inside = weight[j] if (squared[j] >= low) & (squared[j] < high) else 0.0
                count += inside
                total += inside * distance[j]
            totals[0, index] += count
            totals[1, index] += total
    return totals


@kernel()
def _squared_distances(axes: np.ndarray, i: int, out: np.ndarray) -> None:
    """From point `i` to those before it."""
    x, y, z = axes[0], axes[1], axes[2]
    x0, y0, z0 = x[i], y[i], z[i]
    for j in range(i):
        out[j] = (x[j] - x0) ** 2 + (y[j] - y0) ** 2 + (z[j] - z0) ** 2
