"""Pairs of points by their distance, without a point × point matrix. NumPy in, NumPy out."""

import numpy as np
from scipy.spatial import KDTree

from neurotopo.geometry import Space
from neurotopo.runtime.kernels import kernel

_PAIRS_PER_BIN = 20_000
_PROBES = 128


def sampled_pairs(space: Space, edges: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """(2, pair) indices and each pair's bin: all of a bin's pairs, or an even sample of them.

    The last bin lies beyond the `edges`, and holds pairs at any distance.
    """
    rng, n_points = np.random.default_rng(seed), len(space)
    probes = KDTree(space.points[rng.permutation(n_points)[:_PROBES]])
    chords = np.array([space.chord(edge) for edge in edges])
    within = probes.count_neighbors(KDTree(space.points, balanced_tree=False), chords) / probes.n
    found = []
    for low, high, n_partners in zip(edges, edges[1:], np.diff(within), strict=False):
        pairs = _within(space, high, n_points * n_partners / 2, rng)
        # On a lattice many pairs lie on an edge. They belong to the upper bin, however rounded.
        distances = space.distances(*pairs) * (1 + 1e-9)
        found.append(pairs[:, (distances >= low) & (distances < high)])
    found.append(_within(space, 2 * space.diameter(), n_points**2 / 2, rng))
    bins = np.repeat(np.arange(len(found)), [each.shape[1] for each in found])
    return np.hstack(found).astype(np.int32), bins.astype(np.int32)


def _within(space: Space, radius: float, n_wanted: float, rng: np.random.Generator) -> np.ndarray:
    """Pairs inside random groups, which are so small that few of the `n_wanted` pairs remain."""
    share = min(1.0, _PAIRS_PER_BIN / max(n_wanted, 1))
    used = min(1.0, max(np.sqrt(share), _PAIRS_PER_BIN / 4 / len(space)))
    chosen = rng.permutation(len(space))[: round(used * len(space))]
    groups, reach = np.arange(len(chosen)) % max(1, round(used**2 / share)), space.chord(radius)
    apart = np.column_stack([space.points[chosen], 2 * reach * groups])
    return chosen[KDTree(apart, balanced_tree=False).query_pairs(reach, output_type="ndarray").T]


@kernel()
def summed_differences(
    values: np.ndarray, pairs: np.ndarray, bins: np.ndarray, n_bins: int, period: float
) -> np.ndarray:
    """Absolute differences, the short way round a circle. The values must span one period."""
    sums = np.zeros(n_bins)
    for pair in range(len(bins)):
        difference = abs(values[pairs[0, pair]] - values[pairs[1, pair]])
        sums[bins[pair]] += min(difference, period - difference)
    return sums


@kernel(fastmath=True)
def summed_by_distance(axes: np.ndarray, matrix: np.ndarray, chords: np.ndarray) -> np.ndarray:
    """The count and the sum of a symmetric matrix's entries, by bins of (3, point) positions."""
    totals, squares = np.zeros((2, len(chords))), chords[1:] ** 2 * (1 - 1e-9)
    x, y, z = axes[0], axes[1], axes[2]
    squared, index = np.empty(len(x)), np.empty(len(x), np.uint64)
    for i in range(len(x)):  # each step is a loop of its own, so that it vectorises
        x0, y0, z0 = x[i], y[i], z[i]
        for j in range(i):
            squared[j], index[j] = (x[j] - x0) ** 2 + (y[j] - y0) ** 2 + (z[j] - z0) ** 2, 0
        for edge in squares:
            for j in range(i):
                index[j] += np.uint64(squared[j] >= edge)
        for j in range(i):
            totals[0, index[j]] += 1
            totals[1, index[j]] += matrix[i, j]
    return totals[:, :-1]
