"""Each row's cheapest columns, so that the solver rarely reads a whole row.

A column's *value* to a row is its cost plus its price. Every column outside a row's shortlist has
a value of at least the row's `bound`. Prices only rise, so a bound stays true as it ages.
"""

from typing import NamedTuple

import numpy as np

from neurotopo.mapping.costs.entries import SPAN, Costs, cost_at, fetch_row, group_minima
from neurotopo.runtime.kernels import kernel

CAPACITY = 96
_N_FOLDS = 64
_THRESHOLD_RANK = 36  # of the folds' minima; about 52 columns lie below it


class Shortlists(NamedTuple):
    columns: np.ndarray  # (row, CAPACITY) uint32
    costs: np.ndarray  # (row, CAPACITY) float64
    length: np.ndarray  # (row,)
    bound: np.ndarray  # (row,)


class Scratch(NamedTuple):
    span: np.ndarray
    minima: np.ndarray
    folds: np.ndarray
    groups: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def empty_shortlists(n_rows: int) -> Shortlists:
    return Shortlists(
        np.empty((n_rows, CAPACITY), np.uint32),
        np.empty((n_rows, CAPACITY), np.float64),
        np.zeros(n_rows, np.int64),
        np.full(n_rows, -np.inf),
    )


def new_scratch(n_columns: int) -> Scratch:
    return Scratch(
        np.empty(SPAN),
        np.empty(SPAN),
        np.empty(_N_FOLDS),
        np.empty(SPAN, np.int64),
        np.empty(n_columns, np.uint32),
        np.empty(n_columns),
    )


@kernel()
def scan_work(n_columns: int) -> int:
    """The time to read a whole row, in units of the time to read a shortlist."""
    return 8 + n_columns // 512


@kernel()
def rescan_rows(
    costs: Costs, prices: np.ndarray, lists: Shortlists, scratch: Scratch, rows: np.ndarray
) -> int:
    """Rebuild these rows' shortlists. Return the first row holding NaN or -inf, else -1."""
    for row in rows:
        if not rescan(costs, prices, lists, scratch, row):
            return row
    return -1


@kernel()
def rescan(costs: Costs, prices: np.ndarray, lists: Shortlists, scratch: Scratch, row: int) -> bool:
    """Rebuild a shortlist at current prices. Return whether the row is free of NaN and -inf."""
    n_columns, minima = len(prices), scratch.minima
    is_valid = fetch_row(costs, row)
    group_minima(costs, row, prices, scratch.span, minima)
    bound = _threshold(minima, scratch.folds)
    columns, values = scratch.columns, scratch.values
    count = 0
    groups, n_groups = scratch.groups, 0
    for group in range(SPAN):
        groups[np.uint64(n_groups)] = group
        n_groups += minima[group] < bound
    for start in range(0, n_columns, SPAN):
        for k in range(n_groups):
            # Unsigned indices spare numba its check for negative ones.
            column = np.uint64(start + groups[k])
            if column < n_columns:
                value = cost_at(costs, row, column) + prices[column]
                columns[np.uint64(count)], values[np.uint64(count)] = column, value
                count += value < bound
    while count > CAPACITY:
        bound = _middle(values[:count])
        kept = 0
        for k in range(count):
            columns[kept], values[kept] = columns[k], values[k]
            kept += values[k] < bound
        count = kept

    # Columns tied with the bound fill a short list. Rows start at different places, so that
    # identical rows do not all compete for the same few columns.
    if count < _THRESHOLD_RANK and bound < np.inf:
        first = (row * 2654435761) % n_columns
        for step in range(SPAN):
            group = (first + step) % SPAN
            if minima[group] <= bound and count < _THRESHOLD_RANK:
                for tied in range(group, n_columns, SPAN):
                    if count < CAPACITY and cost_at(costs, row, tied) + prices[tied] == bound:
                        columns[count] = tied
                        count += 1

    for k in range(count):
        lists.columns[row, k] = columns[k]
        lists.costs[row, k] = cost_at(costs, row, np.int64(columns[k]))
    lists.length[row] = count
    lists.bound[row] = bound
    return is_valid


@kernel()
def _threshold(minima: np.ndarray, folds: np.ndarray) -> float:
    """A value with a few dozen columns below it, found by counting, which does not branch."""
    folds[:] = np.inf
    for start in range(0, SPAN, _N_FOLDS):
        part = minima[start : start + _N_FOLDS]
        for k in range(len(part)):
            folds[k] = part[k] if part[k] < folds[k] else folds[k]
    threshold = -np.inf
    for candidate in folds:
        n_below = 0
        for k in range(len(folds)):
            n_below += folds[k] < candidate
        threshold = max(threshold, candidate if n_below <= _THRESHOLD_RANK else -np.inf)
    return threshold


@kernel()
def _middle(values: np.ndarray) -> float:
    """The median of nine evenly spaced entries."""
    sample = values[:: len(values) // 9][:9]
    middle = -np.inf
    for candidate in sample:
        n_below = 0
        for other in sample:
            n_below += other < candidate
        if n_below <= 4:
            middle = max(middle, candidate)
    return middle
