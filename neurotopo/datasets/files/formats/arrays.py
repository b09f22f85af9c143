"""NumPy, MATLAB and HDF5 files of named arrays."""

import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from neurotopo.datasets.files.formats import pickles
from neurotopo.datasets.files.formats.stored import Stored, spans_of
from neurotopo.datasets.files.parsing import UnsupportedError, reading
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.options import examples

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".hdf5", ".h5")
_UNNAMED = ""
_MATLAB_BYTES = {"single": 4, "int16": 2, "uint16": 2, "int8": 1, "uint8": 1, "logical": 1}


@dataclass(frozen=True)
class _OnDisk:
    """An array that can be read in pieces, with its axes as its writer saw them."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_reversed: bool  # in the file
    blocks: Callable[[list[slice]], Iterator[np.ndarray]]
    stride: int = 1
    reads_anew: bool = False


class Variables:
    """A file's arrays, each of which is opened when it is asked for."""

    def __init__(self, path: PathLike) -> None:
        self.path = path = local_path(path)
        if (suffix := path.suffix.lower()) not in ARRAY_SUFFIXES:
            raise ValueError(f"{path} must end in {examples(ARRAY_SUFFIXES)}.")
        with reading(path):
            if suffix in (".npy", ".npz"):
                self.openers = _in_npy(path) if suffix == ".npy" else _in_npz(path)
            else:
                is_old = suffix == ".mat" and not h5py.is_hdf5(path)
                self.openers = _in_old_mat(path) if is_old else _in_hdf5(path)

    @property
    def names(self) -> list[str]:
        return [name for name in self.openers if name != _UNNAMED]

    def read(self, variable: str | None = None) -> np.ndarray:
        """An array of numbers or text, in native byte order."""
        values = self._open(variable)
        if isinstance(values, _OnDisk):
            _require_room(self.path, math.prod(values.shape) * values.dtype.itemsize)
            with reading(self.path):
                (block,) = values.blocks([...])  # type: ignore[list-item]
            values = np.require(block.T if values.is_reversed else block, requirements=["E", "O"])
        return np.require(values, values.dtype.newbyteorder("="), "W")

    def stored(self, variable: str | None, *, frames_first: bool) -> Stored:
        values = self._open(variable)
        if values.dtype.kind not in "biuf" or len(values.shape) < 2 or not math.prod(values.shape):
            raise UnsupportedError(
                f"{self.path.name} must hold a 2-D array of numbers, or a 4-D one, but has "
                f"{values.dtype} of shape {values.shape}."
            )
        if isinstance(values, np.ndarray):
            return Stored.of_array(self.path, values.T if frames_first else values)
        axes = values.shape[::-1] if values.is_reversed else values.shape
        by_frame, dtype = values.is_reversed != frames_first, values.dtype.newbyteorder("=")
        reader = values.blocks, True, values.stride, values.reads_anew
        return Stored(self.path, axes, by_frame, dtype, *reader)

    def _open(self, variable: str | None) -> np.ndarray | _OnDisk:
        if variable is None and len(self.openers) == 1:
            (variable,) = self.openers
        if _UNNAMED in self.openers and variable:
            raise ValueError(f"{self.path.name} holds one array without a name. Drop variable=.")
        if variable not in self.openers:
            problem = f"has no {variable!r}" if variable else "needs a choice"
            raise ValueError(
                f"{self.path} {problem}: give variable= as one of {examples(self.names, 20)}."
            )
        with reading(self.path):
            values = self.openers[str(variable)]()
        if not isinstance(values, np.ndarray | _OnDisk) or values.dtype.kind not in "biufUS":
            raise UnsupportedError(
                f"{variable or 'The variable'} in {self.path} is a struct, cell, complex or sparse "
                "array. Save it as a plain array of numbers."
            )
        return values


def read_array(path: PathLike, variable: str | None = None) -> np.ndarray:
    """`variable` is needed where a file holds several."""
    return Variables(path).read(variable)


def _require_room(path: Path, n_bytes: float) -> None:
    way_out = "Split it, or save the array alone as .npy or HDF5, which can be read lazily."
    require_memory(n_bytes, task=f"Reading {path.name}", way_out=way_out)


def _npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    formats = np.lib.format
    return (formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0)(
        file
    )


def _in_npy(path: Path) -> dict[str, Callable]:
    with path.open("rb") as file:
        shape, is_fortran, dtype = _npy_header(file)
        if dtype.hasobject:
            _require_room(path, 2 * path.stat().st_size)
            entries = pickles.read_dict(file, path)
            return {name: partial(pickles.as_array, entry) for name, entry in entries.items()}
    np.load(path, mmap_mode="r")  # which checks its length
    found = _OnDisk(shape, dtype, is_fortran, partial(_npy_blocks, path, is_fortran))
    return {_UNNAMED: lambda: found}


def _npy_blocks(path: Path, is_fortran: bool, spans: list[slice]) -> Iterator[np.ndarray]:
    values = np.load(path, mmap_mode="r")
    return spans_of(values.T if is_fortran else values, spans)


def _in_npz(path: Path) -> dict[str, Callable]:
    def load(member: zipfile.ZipInfo) -> np.ndarray | None:
        _require_room(path, member.file_size)
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            if _npy_header(file)[2].hasobject:
                return None
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        return {m.filename.removesuffix(".npy"): partial(load, m) for m in archive.infolist()}


def _in_old_mat(path: Path) -> dict[str, Callable]:
    def load(name: str, shape: tuple[int, ...], kind: str) -> Any:
        _require_room(path, 2 * math.prod(shape) * _MATLAB_BYTES.get(kind, 8) * (kind != "sparse"))
        return scipy.io.loadmat(path, variable_names=[name])[name]

    with path.open("rb") as file:
        return {facts[0]: partial(load, *facts) for facts in scipy.io.whosmat(file)}


def _in_hdf5(path: Path) -> dict[str, Callable]:
    def load(name: str) -> _OnDisk | None:
        with h5py.File(path) as contents:
            found = contents[name]
            if not isinstance(found, h5py.Dataset) or found.shape is None:
                return None
            # MATLAB's version 7.3 is HDF5, with the axes reversed.
            is_matlab = path.suffix.lower() == ".mat" or "MATLAB_class" in found.attrs
            shape, stride = found.shape[:: -1 if is_matlab else 1], (found.chunks or (1,))[0]
            blocks = partial(_hdf5_blocks, path, name)
            return _OnDisk(shape, found.dtype, is_matlab, blocks, stride, reads_anew=True)

    def names_in(group: h5py.Group, depth: int) -> Iterator[str]:
        for name in group:
            if not name.startswith("#"):
                if isinstance(group.get(name), h5py.Group) and depth:
                    yield from (f"{name}/{each}" for each in names_in(group[name], depth - 1))
                else:
                    yield name

    with h5py.File(path) as contents:
        names = names_in(contents, 0 if path.suffix.lower() == ".mat" else 4)
        return {name: partial(load, name) for name in names}


def _hdf5_blocks(path: Path, name: str, spans: list[slice]) -> Iterator[np.ndarray]:
    with h5py.File(path) as contents:
        yield from spans_of(contents[name], spans)
