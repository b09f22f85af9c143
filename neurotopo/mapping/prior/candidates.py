"""The smoothness prior's candidate sets."""

import numpy as np

from neurotopo.mapping.bitsets import (
    PIECE,
    Sets,
    has_bit,
    joined,
    lowest_member,
    n_words,
    packed,
    sparse_sets,
)
from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.threads import map_ranges

UNMATCHED = -1
# Three points all lie at exactly √2, so rounding must not decide what is "below" the cutoff.
_ROUNDING = 1e-9
_TARGETS_PER_STEP = 512


def candidate_sets(
    source_of: np.ndarray,
    target_neighbours: Sets,
    source_neighbours: Sets,
    source_layout: np.ndarray,
    cutoff: float,
    source_layer: np.ndarray,
) -> tuple[Sets, np.ndarray]:
    """The sources that each target may take without penalty, and which targets may take any.

    `source_of` is (target,), a source index or UNMATCHED; `source_layout` is (source, 2 or 3).
    Positions in different layers have nothing in common, so each layer gets a Gaussian of its own.
    """
    width = n_words(len(source_layout))
    axes = np.zeros((3, width * PIECE))
    axes[: source_layout.shape[1], : len(source_layout)] = source_layout.T
    limit = float(cutoff) ** 2 * (1 - _ROUNDING)
    layers = packed(np.unique(source_layer)[:, None] == source_layer)
    is_free = np.empty(len(source_of), bool)

    def find(start: int, stop: int) -> Sets:
        pools = np.zeros((stop - start, width), np.uint64)
        _pool(pools, source_of, target_neighbours, source_neighbours, start)
        sets = sparse_sets(pools)
        is_free[start:stop] = np.diff(sets.starts) == 0
        for layer in layers:
            _trim(sets, layer, axes, source_layout.shape[1] == 3, limit)
        is_kept = sets.masks != 0
        starts = np.r_[0, is_kept.cumsum()][sets.starts]
        return Sets(starts, sets.words[is_kept], sets.masks[is_kept])

    return joined(map_ranges(find, len(source_of), step=_TARGETS_PER_STEP)), is_free


@kernel()
def _pool(
    pools: np.ndarray,
    source_of: np.ndarray,
    target_neighbours: Sets,
    source_neighbours: Sets,
    first: int,
) -> None:
    """Unite the source neighbourhoods of the partners of each target's neighbours."""
    starts, words, masks = source_neighbours
    for k in range(len(pools)):
        target = first + k
        for near in range(target_neighbours.starts[target], target_neighbours.starts[target + 1]):
            mask = target_neighbours.masks[near]
            while mask:
                neighbour = lowest_member(target_neighbours.words[near], mask)
                mask &= mask - np.uint64(1)
                partner = source_of[neighbour]
                if neighbour != target and partner != UNMATCHED:
                    for piece in range(np.uint64(starts[partner]), np.uint64(starts[partner + 1])):
                        pools[k, words[piece]] |= masks[piece]


@kernel(fastmath={"reassoc", "nsz", "contract"})
def _moments(
    sets: Sets, owner: int, layer: np.ndarray, axes: np.ndarray, origin: np.uint64, has_depth: bool
) -> tuple[float, ...]:
    """The count, sums and sums of products of the members' offsets from the point `origin`."""
    x0, y0, z0 = axes[0, origin], axes[1, origin], axes[2, origin]
    n = mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
    for piece in range(sets.starts[owner], sets.starts[owner + 1]):
        mask, first = (
            sets.masks[piece] & layer[sets.words[piece]],
            np.uint64(sets.words[piece] * PIECE),
        )
        for k in range(np.uint64(PIECE)):
            weight = 1.0 if has_bit(mask, k) else 0.0
            x = (axes[0, first + k] - x0) * weight
            y = (axes[1, first + k] - y0) * weight
            n, mx, my = n + weight, mx + x, my + y
            xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
            if has_depth:
                z = (axes[2, first + k] - z0) * weight
                mz, xz, yz, zz = mz + z, xz + x * z, yz + y * z, zz + z * z
    return n, mx, my, mz, xx, xy, xz, yy, yz, zz


@kernel()
def _trim(sets: Sets, layer: np.ndarray, axes: np.ndarray, has_depth: bool, limit: float) -> None:
    """Keep each set's members in `layer` whose squared Mahalanobis distance is below `limit`."""
    starts, words, masks = sets
    for owner in range(len(starts) - 1):
        piece = starts[owner]
        while piece < starts[owner + 1] and not masks[piece] & layer[words[piece]]:
            piece += 1
        if piece == starts[owner + 1]:
            continue
        # Moments about a member stay accurate however far the set lies from the origin.
        origin = lowest_member(words[piece], masks[piece] & layer[words[piece]])
        x0, y0, z0 = axes[0, origin], axes[1, origin], axes[2, origin]
        n, mx, my, mz, xx, xy, xz, yy, yz, zz = _moments(
            sets, owner, layer, axes, origin, has_depth
        )
        mx, my, mz = mx / n, my / n, mz / n
        xx, xy, xz = xx / n - mx * mx, xy / n - mx * my, xz / n - mx * mz
        yy, yz, zz = yy / n - my * my, yz / n - my * mz, zz / n - mz * mz

        # Regress each axis on the earlier ones. No variance left means a degenerate Gaussian.
        negligible = _ROUNDING * (xx + yy + zz)
        if xx <= negligible:
            continue
        y_on_x, z_on_x = xy / xx, xz / xx
        y_variance = yy - y_on_x * xy
        if y_variance <= negligible:
            continue
        z_on_y = (yz - z_on_x * xy) / y_variance
        z_variance = zz - z_on_x * xz - z_on_y * z_on_y * y_variance if has_depth else np.inf
        if z_variance <= negligible:
            continue
        x_weight, y_weight, z_weight = 1 / xx, 1 / y_variance, 1 / z_variance
        for piece in range(starts[owner], starts[owner + 1]):
            first, outside = np.uint64(words[piece] * PIECE), np.uint64(0)
            for k in range(np.uint64(PIECE)):
                x = axes[0, first + k] - x0 - mx
                y = axes[1, first + k] - y0 - my - y_on_x * x
                distance = x * x * x_weight + y * y * y_weight
                if has_depth:
                    z = axes[2, first + k] - z0 - mz - z_on_x * x - z_on_y * y
                    distance += z * z * z_weight
                outside |= np.uint64(distance >= limit) << k
            masks[piece] &= ~(outside & layer[words[piece]])
