"""The solver's only access to costs: one entry, or a span of one row."""

from typing import NamedTuple

import numpy as np

from neurotopo.runtime.kernels import kernel

SPAN = 960  # whole 64-bit words of the mask, small enough for L1, and no power of two (aliasing)


class Costs(NamedTuple):
    """The cost of (i, j) is `sign * values[i, j]`, plus `penalty` unless the pair is allowed."""

    values: np.ndarray  # (row, column) float32 or float64, C order, no more rows than columns
    sign: float
    allowed: np.ndarray  # (row, word) uint64, bit j for column j; no rows when all are allowed
    penalty: float


def as_costs(
    values: np.ndarray,
    *,
    maximize: bool = False,
    allowed: np.ndarray | None = None,
    penalty: float = 0.0,
) -> Costs:
    # Always read-only, or numba would compile every kernel again for read-only input.
    view = values.view()
    view.flags.writeable = False
    if allowed is None:
        allowed = np.empty((0, 0), np.uint64)
    return Costs(view, -1.0 if maximize else 1.0, allowed, float(penalty))


@kernel(inline="always")
def cost_at(costs: Costs, row: int, column: int | np.integer) -> float:
    cost = costs.sign * np.float64(costs.values[row, column])
    if len(costs.allowed):
        bit = np.uint64(column)
        is_allowed = (costs.allowed[row, bit >> np.uint64(6)] >> (bit & np.uint64(63))) & np.uint64(
            1
        )
        cost += 0.0 if is_allowed else costs.penalty
    return cost


@kernel()
def read_span(costs: Costs, row: int, start: int, out: np.ndarray) -> int:
    """Write up to SPAN costs from column `start`, a multiple of SPAN, and return how many."""
    values = costs.values[row, start : start + SPAN]
    sign, penalty = costs.sign, costs.penalty
    for k in range(len(values)):
        out[k] = sign * np.float64(values[k])
    if len(costs.allowed):
        for w in range((len(values) + 63) >> 6):
            word = costs.allowed[row, (start >> 6) + w]
            part = out[w * 64 : w * 64 + 64]
            for k in range(len(part)):
                part[k] += 0.0 if (word >> np.uint64(k)) & np.uint64(1) else penalty
    return len(values)


@kernel()
def fetch_row(costs: Costs, row: int) -> bool:
    """Bring a row into cache, and return whether it is free of NaN and of costs of -inf.

    This light loop runs at memory speed. With it first, a scan takes half as long as without.
    """
    values = costs.values[row]
    sign = np.float32(costs.sign)
    is_invalid = False
    for k in range(len(values)):
        is_invalid |= not sign * values[k] > np.float32(-np.inf)
    return not is_invalid


@kernel()
def group_minima(
    costs: Costs, row: int, prices: np.ndarray, span: np.ndarray, minima: np.ndarray
) -> None:
    """Set `minima[g]` to the least cost plus price among the columns g, g + SPAN, g + 2 SPAN, ...

    Such minima are elementwise, so they vectorise; and neighbouring columns, which are alike in a
    brain, fall into different groups.
    """
    minima[:] = np.inf
    sign = costs.sign
    for start in range(0, len(prices), SPAN):
        span_prices = prices[start : start + SPAN]
        if len(costs.allowed):
            for k in range(read_span(costs, row, start, span)):
                minima[k] = min(span[k] + span_prices[k], minima[k])
        else:
            values = costs.values[row, start : start + SPAN]
            for k in range(len(values)):
                minima[k] = min(sign * np.float64(values[k]) + span_prices[k], minima[k])
