"""Bundling points into fibres, by k-means. NumPy in, NumPy out."""

import numpy as np

from neurotopo.runtime.kernels import kernel

_N_STARTS, _MAX_STEPS = 10, 50


@kernel(fastmath=True)
def k_means(points: np.ndarray, k: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The best (k, 2) centres of ten starts, and the root-mean-square distance to them."""
    best, least = np.empty((k, 2)), 1e300
    squared, owner = np.empty(len(points)), np.empty(len(points), np.intp)
    for _ in range(_N_STARTS):
        centres = np.empty((k, 2))
        squared[:] = 1e100
        for number in range(k):  # each is drawn by its squared distance from the earlier ones
            total = np.cumsum(squared)
            drawn = min(np.searchsorted(total, rng.random() * total[-1]), len(points) - 1)
            centres[number] = points[drawn]
            _claim(points, centres, number, squared, owner)
        cost = 1e300
        for _ in range(_MAX_STEPS):
            sums = np.zeros((k, 3))
            for point in range(len(points)):
                sums[owner[point], 0] += points[point, 0]
                sums[owner[point], 1] += points[point, 1]
                sums[owner[point], 2] += 1
            squared[:] = 1e100
            for number in range(k):
                for axis in range(2 if sums[number, 2] else 0):
                    centres[number, axis] = sums[number, axis] / sums[number, 2]
                _claim(points, centres, number, squared, owner)
            before, cost = cost, squared.mean()
            if cost >= before * (1 - 1e-4):
                break
        if cost < least:
            best, least = centres, cost
    return best, np.sqrt(least)


@kernel(fastmath=True)
def _claim(
    points: np.ndarray, centres: np.ndarray, number: int, squared: np.ndarray, owner: np.ndarray
) -> None:
    """Give this centre the points that are nearer to it than to their own."""
    x, y = centres[number, 0], centres[number, 1]
    for point in range(len(points)):
        distance = (points[point, 0] - x) ** 2 + (points[point, 1] - y) ** 2
        owner[point] = number if distance < squared[point] else owner[point]
        squared[point] = min(distance, squared[point])
