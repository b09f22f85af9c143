"""Each row's cheapest columns, so that the solver rarely reads a whole row.

A column's *value* to a row is its cost plus its price. Every column outside a row's shortlist has
a value of at least the row's `bound`. Prices only rise, so a bound stays true as it ages.
"""

from typing import NamedTuple

import numpy as np

from neurotopo.mapping.bitsets import PIECE, lowest_member, n_words
from neurotopo.mapping.costs.entries import SPAN, Entries, read_likely
from neurotopo.runtime.kernels import kernel

SHALLOW, DEEP = 96, 384  # capacities, for rows that are cheap and dear to read again
_THRESHOLD_RANK = 36  # of PIECE folds' minima; about 52 columns lie below it
_DEEP_STRIDE = 5  # a threshold from one value in five has about 260 below it


class Shortlists(NamedTuple):
    columns: np.ndarray  # (row, capacity) uint32
    costs: np.ndarray  # (row, capacity) float64
    length: np.ndarray  # (row,)
    bound: np.ndarray  # (row,)


class Scratch(NamedTuple):
    span: np.ndarray
    minima: np.ndarray
    folds: np.ndarray
    groups: np.ndarray
    piece_words: np.ndarray
    piece_costs: np.ndarray
    piece_values: np.ndarray
    columns: np.ndarray
    costs: np.ndarray
    values: np.ndarray


def empty_shortlists(n_rows: int, capacity: int) -> Shortlists:
    return Shortlists(
        np.empty((n_rows, capacity), np.uint32),
        np.empty((n_rows, capacity), np.float64),
        np.zeros(n_rows, np.int64),
        np.full(n_rows, -np.inf),
    )


def sample_of_values(lists: Shortlists, prices: np.ndarray) -> np.ndarray:
    """(row, capacity) for a few hundred rows, with NaN beyond each list's end."""
    sample = slice(None, None, 1 + len(lists.length) // 256)
    in_use = np.arange(lists.columns.shape[1]) < lists.length[sample, None]
    columns = np.where(in_use, lists.columns[sample], 0)
    return np.where(in_use, lists.costs[sample], np.nan) + prices[columns]


def new_scratch(n_columns: int) -> Scratch:
    n_pieces = 3 * n_words(n_columns)  # a row's three sets may overlap
    return Scratch(
        np.empty(SPAN),
        np.empty(SPAN),
        np.empty(PIECE),
        np.empty(SPAN, np.int64),
        np.empty(n_pieces, np.uint32),
        np.empty(n_pieces * PIECE),
        np.empty(n_pieces * PIECE),
        np.empty(n_pieces * PIECE, np.uint32),
        np.empty(n_pieces * PIECE),
        np.empty(n_pieces * PIECE),
    )


@kernel()
def scan_work(n_columns: int) -> int:
    """The time to read a whole row, in units of the time to read a shortlist."""
    return 8 + n_columns // 512


@kernel(inline="always")
def least_value(lists: Shortlists, prices: np.ndarray, row: int) -> float:
    least = np.inf
    for k in range(lists.length[row]):
        least = min(least, lists.costs[row, k] + prices[lists.columns[row, k]])
    return least


@kernel()
def least_values(lists: Shortlists, prices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    least = np.empty(len(rows))
    for k in range(len(rows)):
        least[k] = least_value(lists, prices, rows[k])
    return least


@kernel()
def rescan_rows(
    entries: Entries, prices: np.ndarray, lists: Shortlists, scratch: Scratch, rows: np.ndarray
) -> int:
    """Rebuild these rows' shortlists. Return the first row holding NaN or -inf, else -1."""
    for row in rows:
        if not rescan(entries, prices, lists, scratch, row):
            return row
    return -1


@kernel(inner=True)
def rescan(
    entries: Entries, prices: np.ndarray, lists: Shortlists, scratch: Scratch, row: int
) -> bool:
    """Rebuild a shortlist at current prices. Return whether the row is free of NaN and -inf.

    Without a prior, the row's values must be held.
    """
    capacity = lists.columns.shape[1]
    stride = _DEEP_STRIDE if capacity == DEEP else 1
    is_valid = True
    if entries.allowed.penalty:
        count, bound = _gather_likely(entries, prices, scratch, row, stride)
    else:
        values = entries.values[row]
        is_valid = _fetch(values, entries.sign)
        count, bound = _gather_all(values, entries.sign, prices, scratch, row, stride)
    if count > capacity:
        count, lower = _keep_cheapest(scratch, count, capacity, row)
        bound = min(bound, lower)
    for k in range(count):
        lists.columns[row, k], lists.costs[row, k] = scratch.columns[k], scratch.costs[k]
    lists.length[row], lists.bound[row] = count, bound
    return is_valid


@kernel(inner=True)
def _gather_likely(
    entries: Entries, prices: np.ndarray, scratch: Scratch, row: int, stride: int
) -> tuple[int, float]:
    """Put into `scratch` the likely columns up to a bound. Return their number and that bound."""
    _, _, folds, _, words, piece_costs, piece_values, columns, costs, values = scratch
    n_pieces = read_likely(entries, row, len(prices), words, piece_costs)
    for piece in range(n_pieces):
        first, at = np.uint64(words[piece] * PIECE), np.uint64(piece * PIECE)
        if first + PIECE <= len(prices):
            for k in range(np.uint64(PIECE)):
                piece_values[at + k] = piece_costs[at + k] + prices[first + k]
        else:
            for k in range(np.uint64(PIECE)):
                piece_values[at + k] = (
                    piece_costs[at + k] + prices[min(first + k, np.uint64(len(prices) - 1))]
                )
    threshold = min(_threshold(piece_values, n_pieces * PIECE, stride, folds), 1e300)
    count = 0
    for piece in range(n_pieces):
        at, mask = np.uint64(piece * PIECE), np.uint64(0)
        for k in range(np.uint64(PIECE)):
            mask |= np.uint64(piece_values[at + k] <= threshold) << k
        while mask:
            k, to = lowest_member(0, mask), np.uint64(count)
            columns[to] = lowest_member(words[piece], mask)
            costs[to], values[to] = piece_costs[at + k], piece_values[at + k]
            count += 1
            mask &= mask - np.uint64(1)
    return count, min(threshold, entries.allowed.beyond[row])


@kernel(inner=True)
def _fetch(row_values: np.ndarray, sign: float) -> bool:
    """Bring a row into cache, and return whether it is free of NaN and of costs of -inf.

    This light loop runs at memory speed. With it first, a scan takes half as long as without.
    """
    is_invalid = False
    for k in range(len(row_values)):
        is_invalid |= not np.float32(sign) * row_values[k] > np.float32(-np.inf)
    return not is_invalid


@kernel(inner=True)
def _gather_all(
    row_values: np.ndarray, sign: float, prices: np.ndarray, scratch: Scratch, row: int, stride: int
) -> tuple[int, float]:
    """Put into `scratch` the columns below a bound. Return their number and that bound."""
    _, minima, folds, groups, _, _, _, columns, costs, values = scratch
    n_columns = len(prices)
    # Group g is the columns g, g + SPAN, and so on. Its minimum is elementwise, so it vectorises;
    # and neighbouring columns, which are alike in a brain, fall into different groups.
    minima[:] = np.inf
    for start in range(0, n_columns, SPAN):
        span, span_prices = row_values[start : start + SPAN], prices[start : start + SPAN]
        for k in range(len(span)):
            minima[k] = min(sign * np.float64(span[k]) + span_prices[k], minima[k])
    bound = _threshold(minima, len(minima), stride, folds)
    count = n_groups = 0
    for group in range(SPAN):
        groups[np.uint64(n_groups)] = group
        n_groups += minima[group] < bound
    for start in range(0, n_columns, SPAN):
        for k in range(n_groups):
            # Unsigned indices spare numba its check for negative ones.
            column = np.uint64(start + groups[k])
            if column < n_columns:
                columns[np.uint64(count)] = column
                count += sign * np.float64(row_values[column]) + prices[column] < bound

    if count < _THRESHOLD_RANK and bound < np.inf:
        first = _start_of_ties(row, n_columns)
        for step in range(SPAN):
            group = (first + step) % SPAN
            if minima[group] <= bound and count < _THRESHOLD_RANK:
                for tied in range(group, n_columns, SPAN):
                    is_tied = sign * np.float64(row_values[tied]) + prices[tied] == bound
                    if count < SHALLOW and is_tied:
                        columns[count] = tied
                        count += 1
    for k in range(count):
        costs[k] = sign * np.float64(row_values[columns[k]])
        values[k] = costs[k] + prices[columns[k]]
    return count, bound


@kernel(inline="always")
def _start_of_ties(row: int, count: int) -> int:
    """Ties with the bound fill a short list. Identical rows must not all take the same few."""
    return (row * 2654435761) % count


@kernel(inner=True)
def _keep_cheapest(scratch: Scratch, count: int, capacity: int, row: int) -> tuple[int, float]:
    """Halve the gathered columns until they fit. Return their number and the new bound."""
    columns, costs, values = scratch.columns, scratch.costs, scratch.values
    bound = np.inf
    while count > capacity:
        bound = _middle(values[:count])
        n_below = n_tied = 0
        for k in range(count):
            n_below += values[k] < bound
            n_tied += values[k] == bound
        kept, turn = 0, _start_of_ties(row, n_tied)
        for k in range(count):
            is_kept = values[k] < bound
            if values[k] == bound:
                is_kept = turn < _THRESHOLD_RANK - n_below
                turn = turn + 1 if turn + 1 < n_tied else 0
            columns[kept], costs[kept], values[kept] = columns[k], costs[k], values[k]
            kept += is_kept
        count = kept
    return count, bound


@kernel(inner=True)
def _threshold(values: np.ndarray, count: int, stride: int, folds: np.ndarray) -> float:
    """A value above a few dozen of every `stride`-th, found by counting, which does not branch."""
    folds[:] = np.inf
    if stride == 1:
        for start in range(0, count, PIECE):
            for k in range(np.uint64(PIECE)):
                value = values[np.uint64(start) + k]
                folds[k] = value if value < folds[k] else folds[k]
    else:
        for step in range(count // stride):
            folds[step % PIECE] = min(folds[step % PIECE], values[step * stride])
    threshold = -np.inf
    for candidate in folds:
        n_below = 0
        for k in range(PIECE):
            n_below += folds[k] < candidate
        threshold = max(threshold, candidate if n_below <= _THRESHOLD_RANK else -np.inf)
    return threshold


@kernel(inner=True)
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
