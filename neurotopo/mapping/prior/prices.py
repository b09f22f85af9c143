"""Prices for the solver to start from under a prior. They save time, and never change the optimum.

Prices only rise. A column that starts too cheap takes a few more bids, but one that starts too dear
makes every other follow it up, and every row read its costs again. So estimates err low.
"""

import numpy as np

from neurotopo.mapping.bitsets import PIECE, n_words
from neurotopo.mapping.costs.entries import FORCED, SHARED, Allowed, Entries, read_likely
from neurotopo.mapping.costs.seam import Costs
from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.resources import map_ranges

_FORCED_GAIN = 1.0  # in r: how much better than its own candidates a row's forced partner may be
_UNWANTED_SHARE, _UNWANTED_DISCOUNT = 0.01, 0.2
_MOST_SPARE = 0.05  # of the columns; with more left over, most prices end near zero
_ROWS_PER_STEP = 2048


def with_starting_prices(allowed: Allowed, costs: Costs) -> Allowed:
    """`allowed` has the price of a penalty on its contested columns, and no other."""
    n_rows, n_columns = costs.shape
    is_contested = allowed.prices > 0
    are_few = bool(is_contested.mean() < 0.5)
    discount = _FORCED_GAIN * are_few
    prices = allowed.prices - discount * is_contested
    if n_columns - n_rows <= _MOST_SPARE * n_columns:
        prices += _appeal(allowed, costs, [SHARED, FORCED] if are_few else [SHARED])
    is_confined = allowed.beyond > allowed.penalty
    return allowed._replace(prices=prices, beyond=allowed.beyond - discount * is_confined)


def _appeal(allowed: Allowed, costs: Costs, too_wide: list[int]) -> np.ndarray:
    """Each column's best r with a row that is likely to take it, shifted to start from zero."""
    ranges = allowed.ranges.copy()
    ranges[:, too_wide] = 0
    entries = costs.under(allowed._replace(ranges=ranges)).entries
    n_rows, n_columns = costs.shape
    parts = map_ranges(lambda a, b: _least_costs(entries, a, b), n_rows, step=_ROWS_PER_STEP)
    appeal = -(np.min(parts, axis=0)[:n_columns] + allowed.prices).clip(max=1)
    unwanted = np.quantile(appeal, _UNWANTED_SHARE)
    appeal = np.where(appeal < unwanted, appeal - _UNWANTED_DISCOUNT, appeal)
    return appeal - appeal.min()


@kernel()
def _least_costs(entries: Entries, start: int, stop: int) -> np.ndarray:
    """For each column. A confined row pays a penalty in any case, so that does not count."""
    allowed = entries.allowed
    width = n_words(len(allowed.prices))
    least = np.full(width * PIECE, np.inf)
    words, costs = np.empty(3 * width, np.uint32), np.empty(3 * width * PIECE)
    for row in range(start, stop):
        paid = allowed.penalty * (allowed.beyond[row] > allowed.penalty)
        for piece in range(read_likely(entries, row, len(allowed.prices), words, costs)):
            first, at = np.uint64(words[piece] * PIECE), np.uint64(piece * PIECE)
            for k in range(np.uint64(PIECE)):
                least[first + k] = min(least[first + k], costs[at + k] - paid)
    return least
