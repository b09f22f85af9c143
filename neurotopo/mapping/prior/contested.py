"""From candidate sets to the pairs that an optimum can use.

A column is *contested* if more rows are confined to it and its like than can have them, so that it
must cost a whole penalty more. An auction would find that out through a long price war. A largest
matching of the allowed pairs tells at once: they are the columns that its unmatched rows can reach
(König's theorem). Only a confined row is ever forced, and only onto an uncontested column.
"""

import numpy as np

from neurotopo.mapping.bitsets import (
    Sets,
    bit_of,
    joined,
    lowest_member,
    packed,
    sparse_sets,
    transposed,
)
from neurotopo.mapping.costs.entries import FORCED, OWN, SHARED, Allowed, are_allowed
from neurotopo.mapping.solver.matching import FREE
from neurotopo.runtime.kernels import kernel

PENALTY = 1000.0
_ROWS_PER_CALL = 256


def allowed_pairs(
    candidates: Sets, is_free: np.ndarray, n_sources: int, previous: np.ndarray
) -> tuple[Allowed, np.ndarray, np.ndarray]:
    """The prior, still without prices, and which rows are confined and which columns contested.

    Rows are the smaller side. `candidates` holds each target's sources, and a target that `is_free`
    may take any. `previous` is each row's last column, which saves time and changes no result.
    """
    n_rows, n_columns = sorted([len(is_free), n_sources])
    if len(is_free) <= n_sources:
        own, shared, is_sharing = candidates, np.ones(n_columns, bool), is_free
    else:
        own, shared, is_sharing = transposed(candidates, n_sources), is_free, np.ones(n_rows, bool)
    # Room is left for the forced set, which is not known yet.
    sets = joined(
        [own, *map(sparse_sets, [packed(shared[None]), packed(np.ones((1, n_columns), bool))])]
    )
    ranges = np.zeros((n_rows, 3, 2), np.int64)
    ranges[:, OWN] = np.c_[sets.starts[:n_rows], sets.starts[1 : n_rows + 1]]
    ranges[is_sharing, SHARED] = sets.starts[n_rows : n_rows + 2]
    allowed = Allowed(ranges, sets.words, sets.masks, np.empty(0), np.empty(0), PENALTY)

    is_confined, is_contested = _contest(allowed, n_columns, previous)
    forced, first = sparse_sets(packed(~is_contested[None])), sets.starts[-2]
    last = first + len(forced.words)
    sets.words[first:last], sets.masks[first:last] = forced.words, forced.masks
    ranges[is_confined, FORCED] = first, last
    return allowed, is_confined, is_contested


def _contest(
    allowed: Allowed, n_columns: int, previous: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are confined, and which columns contested."""
    rows = np.arange(len(previous))
    column_of, row_of = np.full(len(rows), FREE), np.full(n_columns, FREE)
    kept = rows[are_allowed(allowed, rows, previous)]
    column_of[kept], row_of[previous[kept]] = previous[kept], kept
    (free,) = packed(row_of[None] == FREE)
    contested = np.zeros_like(free)
    unmatched = rows[column_of == FREE]
    for start in range(0, len(unmatched), _ROWS_PER_CALL):
        _match(
            allowed, unmatched[start : start + _ROWS_PER_CALL], column_of, row_of, free, contested
        )
    is_contested = np.unpackbits(contested.view(np.uint8), count=n_columns, bitorder="little") == 1
    return (column_of == FREE) | is_contested[column_of], is_contested


@kernel()
def _match(
    allowed: Allowed,
    roots: np.ndarray,
    column_of: np.ndarray,
    row_of: np.ndarray,
    free: np.ndarray,
    contested: np.ndarray,
) -> None:
    """Match each root by depth-first search. All that a failed search has seen is contested.

    Breadth first would try a row's many neighbours, whose candidates are nearly its own.
    """
    ranges, words, masks = allowed.ranges, allowed.words, allowed.masks
    seen, via = np.empty(len(free), np.uint64), np.empty(len(row_of), np.int64)
    # A stack of the pieces that hold columns still to be tried, each with the row that saw it.
    untried = np.empty(len(row_of), np.uint64)
    its_word, its_row = np.empty_like(via), np.empty_like(via)
    for root in roots:
        for word in range(len(seen)):
            seen[word] = contested[word]
        row, height, end = root, 0, FREE
        while True:
            for kind in (OWN, SHARED):
                for piece in range(ranges[row, kind, 0], ranges[row, kind, 1]):
                    word = words[piece]
                    new = masks[piece] & ~seen[word]
                    if new:
                        seen[word] |= new
                        untried[height], its_word[height], its_row[height] = new, word, row
                        height += 1
                        if new & free[word]:
                            end = np.int64(lowest_member(word, new & free[word]))  # type: ignore[assignment]
                            via[end] = row
            if end != FREE or not height:
                break
            top = height - 1
            column = lowest_member(its_word[top], untried[top])
            via[column], row = its_row[top], row_of[column]
            untried[top] &= untried[top] - np.uint64(1)
            if not untried[top]:
                height = top
        if end == FREE:
            for word in range(len(seen)):
                contested[word] = seen[word]
        else:
            free[end >> 6] ^= bit_of(end)
        while end != FREE:
            row = via[end]
            row_of[end], column_of[row], end = row, end, column_of[row]
