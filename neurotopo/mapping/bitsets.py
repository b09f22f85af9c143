"""Sets of points as rows of 64-bit words: bit j of a row stands for point j."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.resources import map_ranges


def empty_sets(n_sets: int, n_points: int) -> np.ndarray:
    return np.zeros((n_sets, (n_points + 63) // 64), np.uint64)


def contains(sets: np.ndarray, owners: np.ndarray, members: np.ndarray) -> np.ndarray:
    return ((sets[owners, members >> 6] >> (members & 63).astype(np.uint64)) & 1).astype(bool)


def transposed(sets: np.ndarray, n_points: int) -> np.ndarray:
    """For each point, the set of the sets that hold it."""
    result = empty_sets(n_points, len(sets))
    # A multiple of 64, so that no two threads write the same word.
    map_ranges(lambda start, stop: _transpose(sets, result, start, stop), len(sets), step=512)
    return result


@kernel(inline="always")
def bit_of(point: int) -> np.uint64:
    """The point's bit within its word, which is word `point >> 6`."""
    return np.uint64(1) << np.uint64(point & 63)


@kernel()
def add_members(sets: np.ndarray, owners: np.ndarray, members: np.ndarray) -> None:
    for k in range(len(owners)):
        sets[owners[k], members[k] >> 6] |= bit_of(members[k])


@kernel()
def list_members(bits: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """The members of one set, ascending, as a view of `buffer`."""
    count = 0
    for w in range(len(bits)):
        word = bits[w]
        while word:
            buffer[count] = w * 64 + np.int64(trailing_zeros(word))  # type: ignore[call-arg]
            count += 1
            word &= word - np.uint64(1)
    return buffer[:count]


@kernel()
def _transpose(sets: np.ndarray, result: np.ndarray, start: int, stop: int) -> None:
    buffer = np.empty(len(result), np.int64)
    for owner in range(start, stop):
        for member in list_members(sets[owner], buffer):
            result[member, owner >> 6] |= bit_of(owner)
