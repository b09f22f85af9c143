"""Costs as the kernels read them: one entry, a span of a row, or a row's likely pieces."""

from typing import NamedTuple

import numpy as np

from neurotopo.mapping.bitsets import PIECE, has_bit, lowest_member
from neurotopo.runtime.kernels import kernel

SPAN = 15 * PIECE  # small enough for L1, and no power of two (aliasing)
OWN, SHARED, FORCED = range(3)
_NO_MATRIX = np.empty((0, 0), np.float32)


class Allowed(NamedTuple):
    """A prior: a pair costs `penalty` more, unless its column is in the row's OWN or SHARED set.

    With the FORCED set these are the row's *likely* columns, and the solver seldom reads others.
    From `prices` on, no other column's cost plus price is below the row's `beyond`.
    """

    ranges: np.ndarray  # (row, set, 2) each set's first piece, and the one after its last
    words: np.ndarray  # (piece,)
    masks: np.ndarray  # (piece,)
    beyond: np.ndarray  # (row,)
    prices: np.ndarray  # (column,)
    penalty: float


NO_PRIOR = Allowed(
    np.empty((0, 3, 2), np.int64),
    np.empty(0, np.uint32),
    np.empty(0, np.uint64),
    np.empty(0),
    np.empty(0),
    0.0,
)


class Entries(NamedTuple):
    """A cost is `sign * values[i, j]`, or without values `sign * rows[i] @ columns[j]`."""

    values: np.ndarray  # (row, column) float32 or float64, C order
    rows: np.ndarray  # (row, image) standardised
    columns: np.ndarray  # (column, image)
    sign: float
    allowed: Allowed


def as_entries(
    values: np.ndarray = _NO_MATRIX,
    rows: np.ndarray = _NO_MATRIX,
    columns: np.ndarray = _NO_MATRIX,
    *,
    sign: float = -1.0,
    allowed: Allowed = NO_PRIOR,
) -> Entries:
    # Always read-only, or numba would compile every kernel again for read-only input.
    views = [array.view() for array in (values, rows, columns)]
    for view in views:
        view.flags.writeable = False
    return Entries(views[0], views[1], views[2], sign, allowed)


@kernel(inner=True, fastmath={"reassoc", "contract"})
def _product(rows: np.ndarray, columns: np.ndarray, row: int, column: int) -> np.float32:
    total = np.float32(0)
    for k in range(rows.shape[1]):
        total += rows[np.uint64(row), k] * columns[np.uint64(column), k]
    return min(max(total, np.float32(-1)), np.float32(1))


@kernel(inline="always")
def value_at(entries: Entries, row: int, column: int | np.integer) -> float:
    if len(entries.values):
        return entries.values[row, column]
    return _product(entries.rows, entries.columns, row, np.int64(column))


@kernel(inner=True)
def is_allowed(allowed: Allowed, row: int, column: int) -> bool:
    for kind in (OWN, SHARED):
        for piece in range(allowed.ranges[row, kind, 0], allowed.ranges[row, kind, 1]):
            if allowed.words[piece] == column >> 6 and has_bit(allowed.masks[piece], column & 63):
                return True
    return False


@kernel(inner=True)
def cost_at(entries: Entries, row: int, column: int) -> float:
    cost = entries.sign * np.float64(value_at(entries, row, column))
    if entries.allowed.penalty and not is_allowed(entries.allowed, row, column):
        cost += entries.allowed.penalty
    return cost


@kernel()
def values_at(entries: Entries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    values = np.empty(len(rows), np.float32)
    for k in range(len(rows)):
        values[k] = value_at(entries, rows[k], columns[k])
    return values


@kernel()
def are_allowed(allowed: Allowed, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    found = np.empty(len(rows), np.bool_)
    for k in range(len(rows)):
        found[k] = is_allowed(allowed, rows[k], columns[k])
    return found


@kernel(inner=True)
def are_twins(lines: np.ndarray, row: int, other: int) -> bool:
    """Whether both are rows, and equal in these values or responses."""
    if min(row, other) < 0:
        return False
    for start in range(0, lines.shape[1], PIECE):
        first, second = lines[row, start : start + PIECE], lines[other, start : start + PIECE]
        is_different = False
        for k in range(len(first)):
            is_different |= first[k] != second[k]
        if is_different:
            return False
    return True


@kernel()
def fill_costs(
    entries: Entries, rows: np.ndarray, listed: np.ndarray, length: np.ndarray, out: np.ndarray
) -> None:
    """The costs of these rows' listed columns, where no values are held."""
    _, responses, columns, sign, allowed = entries
    for row in rows:
        for k in range(length[row]):
            out[row, k] = sign * np.float64(_product(responses, columns, row, listed[row, k]))
        if allowed.penalty:
            for k in range(length[row]):
                out[row, k] += allowed.penalty * (not is_allowed(allowed, row, listed[row, k]))


@kernel(inner=True)
def read_span(entries: Entries, row: int, start: int, count: int, out: np.ndarray) -> None:
    """Write the costs from column `start` on, as if a prior allowed none of them."""
    sign, penalty = entries.sign, entries.allowed.penalty
    if len(entries.values):
        values = entries.values[row, start : start + count]
        for k in range(len(values)):
            out[k] = sign * np.float64(values[k]) + penalty
    else:
        for k in range(count):
            out[k] = sign * _product(entries.rows, entries.columns, row, start + k) + penalty


@kernel(inner=True)
def read_likely(
    entries: Entries, row: int, n_columns: int, words: np.ndarray, out: np.ndarray
) -> int:
    """Write each likely piece's word and PIECE costs, infinite between its members. Count them."""
    values, rows, columns, sign, (ranges, piece_words, masks, _, _, penalty) = entries
    count, at_row = 0, np.uint64(row)
    for kind in range(3):
        extra = penalty if kind == FORCED else 0.0
        for piece in range(ranges[row, kind, 0], ranges[row, kind, 1]):
            word, mask = piece_words[piece], masks[piece]
            first, to = np.uint64(word * PIECE), np.uint64(count * PIECE)
            words[count] = word
            count += 1
            if len(values) and first + PIECE <= n_columns:
                for k in range(np.uint64(PIECE)):
                    cost = sign * np.float64(values[at_row, first + k]) + extra
                    out[to + k] = cost if has_bit(mask, k) else np.inf
                continue
            out[to : to + np.uint64(PIECE)] = np.inf
            while mask:
                column = np.int64(lowest_member(word, mask))
                # Not `value_at`, whose reference counts would take longer than the product.
                value = values[row, column] if len(values) else _product(rows, columns, row, column)
                out[to + np.uint64(column) - first] = sign * np.float64(value) + extra
                mask &= mask - np.uint64(1)
    return count
