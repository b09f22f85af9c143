"""The smoothness prior's candidate sets."""

from functools import reduce

import numpy as np

from neurotopo.geometry import Space
from neurotopo.mapping.bitsets import add_members, empty_sets, list_members
from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.resources import map_ranges

UNMATCHED = -1
# Three points all lie at exactly √2, so rounding must not decide what is "below" the cutoff.
_ROUNDING = 1e-9


def neighbourhoods(space: Space, radius: float) -> np.ndarray:
    """For each point, the set of points closer than `radius`, itself included."""
    sets = empty_sets(len(space), len(space))
    for owners, members in space.close_pairs(radius):
        add_members(sets, owners, members)
    return sets


def candidate_sets(
    source_of: np.ndarray,
    target_neighbours: np.ndarray,
    source_neighbours: np.ndarray,
    source_layout: np.ndarray,
    cutoff: float,
    source_layer: np.ndarray | None = None,
) -> np.ndarray:
    """For each target, the sources that it may take without penalty.

    `source_of` is (target,), a source index or UNMATCHED; `source_layout` is (source, 2 or 3).
    Positions in different layers have nothing in common, so each layer gets a Gaussian of its own.
    """
    sets = empty_sets(len(source_of), len(source_layout))
    layout = np.zeros((len(source_layout), 3))
    layout[:, : source_layout.shape[1]] = source_layout
    limit = float(cutoff) ** 2 * (1 - _ROUNDING)
    layer = np.zeros(len(layout), int) if source_layer is None else source_layer
    layers = empty_sets(layer.max() + 1, len(layout))
    add_members(layers, layer, np.arange(len(layout)))

    def fill(start: int, stop: int) -> None:
        _pool(sets, source_of, target_neighbours, source_neighbours, start, stop)
        pools = sets[start:stop]
        parts = [pools & members for members in layers]
        for part in parts:
            _trim(part, layout, source_layout.shape[1] == 3, limit)
        is_empty = ~pools.any(axis=1, keepdims=True)
        pools[:] = np.where(is_empty, np.bitwise_or.reduce(layers), reduce(np.bitwise_or, parts))

    map_ranges(fill, len(source_of), step=512)
    return sets


@kernel()
def _pool(
    sets: np.ndarray,
    source_of: np.ndarray,
    target_neighbours: np.ndarray,
    source_neighbours: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Unite the source neighbourhoods of the partners of each target's neighbours."""
    buffer = np.empty(len(source_of), np.int64)
    for target in range(start, stop):
        pooled = sets[target]
        for neighbour in list_members(target_neighbours[target], buffer):
            if neighbour != target and source_of[neighbour] != UNMATCHED:
                around_partner = source_neighbours[source_of[neighbour]]
                for w in range(len(pooled)):
                    pooled[w] |= around_partner[w]


@kernel()
def _trim(sets: np.ndarray, layout: np.ndarray, has_depth: bool, limit: float) -> None:
    """Keep each set's members whose squared Mahalanobis distance is below `limit`."""
    buffer = np.empty(len(layout), np.int64)
    for bits in sets:
        members = list_members(bits, buffer)
        if len(members) == 0:
            continue
        # Moments about a member stay accurate however far the set lies from the origin.
        x0, y0, z0 = layout[members[0]]
        mx = my = mz = xx = xy = xz = yy = yz = zz = 0.0
        for point in members:
            x, y, z = layout[point, 0] - x0, layout[point, 1] - y0, layout[point, 2] - z0
            mx, my, mz = mx + x, my + y, mz + z
            xx, xy, xz = xx + x * x, xy + x * y, xz + x * z
            yy, yz, zz = yy + y * y, yz + y * z, zz + z * z
        n = len(members)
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
        for point in members:
            x = layout[point, 0] - x0 - mx
            y = layout[point, 1] - y0 - my - y_on_x * x
            z = layout[point, 2] - z0 - mz - z_on_x * x - z_on_y * y
            is_outside = x * x * x_weight + y * y * y_weight + z * z * z_weight >= limit
            bits[point >> 6] ^= np.uint64(is_outside) << np.uint64(point & 63)
