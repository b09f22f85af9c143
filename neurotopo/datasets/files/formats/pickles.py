"""Pickled dicts in .npy files, read without running anything that they name.

Not even NumPy's own constructors are called, since a pickle can make those forge pointers.
"""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np

from neurotopo.datasets.files.parsing import UnsupportedError


class _Record:
    """Stands in for an object, and keeps what it would have been built from."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record): ...


class _Scalar(_Record): ...


class _Buffer(_Record): ...


def _encode(text: str, _: str) -> bytes:
    return text.encode("latin-1")


_STAND_INS = {
    "numpy.ndarray": _Record,
    "numpy.dtype": _Record,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _Scalar,
    "numpy.core.numeric._frombuffer": _Buffer,
    "_codecs.encode": _encode,
    "collections.OrderedDict": OrderedDict,
}
# Plain data that may lie beside the arrays, and that nothing here needs.
_UNUSED = re.compile(
    r"(builtins|__builtin__)\.(range|slice|set|frozenset|complex|bytes|bytearray)"
    r"|scipy\.sparse\.\w+\.\w+_(matrix|array)|pathlib(\._local)?\.\w*Path"
)


class _Unpickler(pickle.Unpickler):
    path: Path

    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if full in _STAND_INS or _UNUSED.fullmatch(full):
            return _STAND_INS.get(full, _Record)
        raise UnsupportedError(
            f"{self.path.name} is a pickle that refers to {full!r}. Loading that could run code, "
            "so only arrays and plain data are admitted. Save the arrays with np.savez."
        )


def read_dict(file: IO[bytes], path: Path) -> dict[str, Any]:
    """`file` stands after its .npy header. Entries become arrays through `as_array`."""
    unpickler = _Unpickler(file)
    unpickler.path = path
    content = unpickler.load()
    items = content.state[-1] if isinstance(content, _Array) else []
    if len(items) != 1 or not isinstance(items[0], dict) or not items[0]:
        raise UnsupportedError(
            f"{path.name} holds Python objects, not an array of numbers or a dict of arrays. Save "
            "it with np.save(path, array, allow_pickle=False)."
        )
    return {str(key): value for key, value in items[0].items()}


def as_array(entry: Any) -> np.ndarray | None:
    """None for anything but numbers and text."""
    if isinstance(entry, _Array):
        *_, shape, dtype, is_fortran, data = entry.state
        order = "F" if is_fortran else "C"
    elif isinstance(entry, _Buffer):
        data, dtype, shape, order = entry.arguments[:4]
    elif isinstance(entry, _Scalar):
        (dtype, data), shape, order = entry.arguments, (), "C"
    elif isinstance(entry, list | tuple):
        # No deeper: lists that hold each other many times over would fill the memory.
        items = [as_array(each) for each in entry if isinstance(each, int | float | _Scalar)]
        return np.array(items) if len(items) == len(entry) else None
    else:
        return np.array(entry) if isinstance(entry, int | float | str) else None
    code = dtype.state[1] + dtype.arguments[0]
    if not re.fullmatch(r"[<>|=][biufUS]\d+", code):
        return None
    return np.frombuffer(data, code).reshape(shape, order=order)  # type: ignore[call-overload]
