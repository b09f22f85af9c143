"""Sparse sets of points: each is a list of pieces, and a piece is a mask over 64 points.

Points are numbered so that neighbours mostly share a piece, which keeps a set's pieces few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable

from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.threads import map_ranges

PIECE = 64
BYTES_PER_PIECE = 12
_WORDS_PER_STEP = 16


class Sets(NamedTuple):
    starts: np.ndarray  # (1 + set,) int64: each set's first piece
    words: np.ndarray  # (piece,) uint32: it covers the points from PIECE × word on
    masks: np.ndarray  # (piece,) uint64


@register_jitable
def n_words(n_points: int) -> int:
    return -(-n_points // PIECE)


def packed(is_member: np.ndarray) -> np.ndarray:
    """(set, word) masks from (set, point) booleans."""
    padded = np.pad(is_member, ((0, 0), (0, -is_member.shape[1] % PIECE)))
    return np.packbits(padded, axis=1, bitorder="little").view(np.uint64)


def sparse_sets(masks: np.ndarray) -> Sets:
    """From (set, word) masks."""
    kept = np.flatnonzero(masks.ravel() != 0)
    starts = np.searchsorted(kept, masks.shape[1] * np.arange(len(masks) + 1))
    return Sets(starts, (kept % masks.shape[1]).astype(np.uint32), masks.ravel()[kept])


def joined(parts: Sequence[Sets]) -> Sets:
    sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
    words, masks = (np.concatenate([part[field] for part in parts]) for field in (1, 2))
    return Sets(sizes.cumsum(), words, masks)


def transposed(sets: Sets, n_points: int) -> Sets:
    """For each point, the set of the sets that hold it."""

    def holders(start: int, _: int) -> Sets:
        return sparse_sets(_holders(sets, start, _WORDS_PER_STEP, n_points))

    parts = map_ranges(holders, len(sets.starts) - 1, step=_WORDS_PER_STEP * PIECE)
    starts, points, masks = joined(parts)
    by_point = scipy.sparse.csr_array((masks, points, starts), (len(starts) - 1, n_points)).tocsc()
    return Sets(by_point.indptr.astype(np.int64), by_point.indices.astype(np.uint32), by_point.data)


@kernel(inline="always")
def bit_of(point: int) -> np.uint64:
    """The point's bit within its word, which is word `point >> 6`."""
    return np.uint64(1) << np.uint64(point & 63)


@kernel(inline="always")
def has_bit(mask: np.uint64, bit: int) -> bool:
    return (mask >> np.uint64(bit)) & np.uint64(1) != 0


@kernel(inline="always")
def lowest_member(word: int, mask: np.uint64) -> np.uint64:
    """`mask &= mask - 1` then moves on to the next. Unsigned indices are the faster in numba."""
    return np.uint64(word) * np.uint64(PIECE) + np.uint64(trailing_zeros(mask))  # type: ignore[call-arg]


@kernel()
def add_members(masks: np.ndarray, owners: np.ndarray, members: np.ndarray) -> None:
    for k in range(len(owners)):
        masks[owners[k], members[k] >> 6] |= bit_of(members[k])


@kernel()
def _holders(sets: Sets, first: int, count: int, n_points: int) -> np.ndarray:
    """(word, point) masks over `count` words of sets, from the set `first` on."""
    holders = np.zeros((count, n_points), np.uint64)
    for owner in range(first, min(first + count * PIECE, len(sets.starts) - 1)):
        word, bit = np.uint64((owner - first) >> 6), bit_of(owner)
        for piece in range(sets.starts[owner], sets.starts[owner + 1]):
            mask = sets.masks[piece]
            while mask:
                holders[word, lowest_member(sets.words[piece], mask)] |= bit
                mask &= mask - np.uint64(1)
    return holders
