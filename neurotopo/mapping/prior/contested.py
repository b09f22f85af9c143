"""Which columns must cost a whole penalty more, because too many rows are confined to them.

An auction would find that out through a long price war. A largest matching of the allowed pairs
tells at once: they are the columns that its unmatched rows can reach (König's theorem).
"""

import numpy as np

from neurotopo.mapping.bitsets import bit_of, contains, list_members
from neurotopo.mapping.solver.matching import FREE
from neurotopo.runtime.kernels import kernel

_ROWS_PER_CALL = 256


def contested_columns(
    allowed: np.ndarray, n_columns: int, previous: np.ndarray | None
) -> np.ndarray:
    """Return (column,) booleans. The search starts from the allowed pairs of `previous`."""
    column_of, row_of = np.full(len(allowed), FREE), np.full(n_columns, FREE)
    if previous is not None:
        kept = np.flatnonzero(contains(allowed, np.arange(len(allowed)), previous))
        column_of[kept], row_of[previous[kept]] = previous[kept], kept
    free = np.packbits(np.pad(row_of == FREE, (0, -n_columns % 64)), bitorder="little")
    contested = np.zeros_like(free)
    unmatched = np.flatnonzero(column_of == FREE)
    for start in range(0, len(unmatched), _ROWS_PER_CALL):
        roots = unmatched[start : start + _ROWS_PER_CALL]
        _match(allowed, roots, column_of, row_of, free.view(np.uint64), contested.view(np.uint64))
    return np.unpackbits(contested, count=n_columns, bitorder="little").astype(bool)


@kernel()
def _match(
    allowed: np.ndarray,
    roots: np.ndarray,
    column_of: np.ndarray,
    row_of: np.ndarray,
    free: np.ndarray,
    contested: np.ndarray,
) -> None:
    """Match each root by breadth-first search. All that a failed search has seen is contested."""
    n_words = len(free)
    seen, new = np.empty(n_words, np.uint64), np.empty(n_words, np.uint64)
    queue, via = np.empty(len(column_of), np.int64), np.empty(len(row_of), np.int64)
    buffer = np.empty(len(row_of), np.int64)
    for root in roots:
        for w in range(n_words):
            seen[w] = contested[w]
        queue[0], head, tail, end = root, 0, 1, FREE
        while head < tail:
            row = queue[head]
            head += 1
            options = allowed[row]
            any_free = any_new = np.uint64(0)
            for w in range(n_words):
                new[w] = options[w] & ~seen[w]
                seen[w] |= new[w]
                any_new |= new[w]
                any_free |= new[w] & free[w]
            if any_free:
                for w in range(n_words):
                    new[w] &= free[w]
                ends = list_members(new, buffer)
                end = ends[root % len(ends)]
                via[end] = row
                free[end >> 6] ^= bit_of(end)
                break
            if any_new:
                for column in list_members(new, buffer):
                    via[column], queue[tail] = row, row_of[column]
                    tail += 1
        if end == FREE:
            for w in range(n_words):
                contested[w] = seen[w]
        while end != FREE:
            row = via[end]
            row_of[end], column_of[row], end = row, end, column_of[row]
