"""Remembering what a function made of some arrays."""

from collections import deque
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
_N_KEPT = 4


def remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    """Like `lru_cache`, for keyword arguments that are arrays. They are known by their contents."""
    recent: deque[tuple[dict[str, np.ndarray], Result]] = deque(maxlen=_N_KEPT)

    @wraps(function)
    def recall(**arrays: np.ndarray) -> Result:
        for kept, result in recent.copy():
            if kept.keys() == arrays.keys() and all(_same(kept[n], arrays[n]) for n in kept):
                return result
        result = function(**arrays)
        recent.appendleft(({name: frozen(array) for name, array in arrays.items()}, result))
        return result

    return recall


def frozen(array: np.ndarray) -> np.ndarray:
    """An array that cannot change, so that `remembered` knows it without comparing."""
    if array.flags.writeable or array.base is not None:
        array = array.copy()
        array.flags.writeable = False
    return array


def _same(kept: Any, given: Any) -> bool:
    if kept is given:
        return True
    is_alike = (kept.shape, kept.dtype) == (given.shape, given.dtype)
    return is_alike and kept.tobytes() == given.tobytes()
