"""Prices for the solver to start from under a prior. They save time, and never change the optimum.

Prices only rise. A column that starts too cheap takes a few more bids, but one that starts too dear
makes every other follow it up, and every row read its costs again. So estimates err low.
"""

from functools import partial

import numpy as np

from neurotopo.mapping.bitsets import PIECE, n_words
from neurotopo.mapping.costs.entries import FORCED, SHARED, Allowed, Entries, read_likely
from neurotopo.mapping.costs.seam import Costs
from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.threads import map_ranges

_LEAST_COST = -1.0  # costs are −r
_FORCED_GAIN = 1.0  # in r: how much better than its own candidates a row's forced partner may be
_UNWANTED_SHARE, _UNWANTED_DISCOUNT = 0.01, 0.2
_MOST_SPARE = 0.05  # of the columns; with more left over, most prices end near zero
_ROWS_PER_STEP = 2048


def with_starting_prices(
    allowed: Allowed, is_confined: np.ndarray, is_contested: np.ndarray, costs: Costs
) -> Allowed:
    """A contested column costs about a penalty, and a confined row pays that much in any case."""
    n_rows, n_columns = costs.shape
    are_few = bool(is_contested.mean() < 0.5)
    surcharge = allowed.penalty - _FORCED_GAIN * are_few
    prices = surcharge * is_contested
    if n_columns - n_rows <= _MOST_SPARE * n_columns:
        ranges = allowed.ranges.copy()
        ranges[:, [SHARED, FORCED] if are_few else [SHARED]] = 0  # too wide to tell anything
        prices += _appeal(costs.under(allowed._replace(ranges=ranges)), is_confined, is_contested)
    beyond = _LEAST_COST + allowed.penalty + surcharge * is_confined
    return allowed._replace(prices=prices, beyond=beyond)


def _appeal(costs: Costs, is_confined: np.ndarray, is_contested: np.ndarray) -> np.ndarray:
    """Each column's best r with a row that is likely to take it, shifted to start from zero."""
    (n_rows, n_columns), penalty = costs.shape, costs.allowed.penalty
    find = partial(_least_costs, costs.entries, penalty * is_confined, n_columns)
    least = np.min(map_ranges(find, n_rows, step=_ROWS_PER_STEP), axis=0)[:n_columns]
    appeal = -(least + penalty * is_contested).clip(max=1)
    unwanted = np.quantile(appeal, _UNWANTED_SHARE)
    appeal = np.where(appeal < unwanted, appeal - _UNWANTED_DISCOUNT, appeal)
    return appeal - appeal.min()


@kernel()
def _least_costs(
    entries: Entries, paid: np.ndarray, n_columns: int, start: int, stop: int
) -> np.ndarray:
    """For each column, less what each row has `paid` in any case."""
    width = n_words(n_columns)
    least = np.full(width * PIECE, np.inf)
    words, costs = np.empty(3 * width, np.uint32), np.empty(3 * width * PIECE)
    for row in range(start, stop):
        for piece in range(read_likely(entries, row, n_columns, words, costs)):
            first, at = np.uint64(words[piece] * PIECE), np.uint64(piece * PIECE)
            for k in range(np.uint64(PIECE)):
                least[first + k] = min(least[first + k], costs[at + k] - paid[row])
    return least
