"""NumPy and MATLAB files. Nothing is ever unpickled."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from neurotopo.datasets.files.parsing import reading
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")


def read_array(path: PathLike, variable: str | None = None) -> np.ndarray:
    """An array of numbers or text, in native byte order, with its axes as its writer saw them.

    `variable` is needed where an .npz or .mat file holds several.
    """
    path = local_path(path)
    suffix = path.suffix.lower()
    if suffix not in ARRAY_SUFFIXES:
        raise ValueError(f"{path} must end in {examples(ARRAY_SUFFIXES)}.")
    if suffix == ".npy":
        with reading(path):
            values = np.load(path, allow_pickle=False)
    else:
        names = variable_names(path)
        name = _choose(names, variable, path)
        with reading(path):
            values = _read_variable(path, name)
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biufUS":
        raise ValueError(
            f"{variable or 'The variable'} in {path} is a struct, cell or sparse array. "
            "Save it as a plain array of numbers."
        )
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def variable_names(path: Path) -> list[str]:
    with reading(path), path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            return list(np.load(file, allow_pickle=False).files)
        if not h5py.is_hdf5(path):
            return [name for name, *_ in scipy.io.whosmat(file)]
        with h5py.File(path) as contents:
            return [name for name in contents if not name.startswith("#")]


def _read_variable(path: Path, name: str) -> object:
    if path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]
    if not h5py.is_hdf5(path):
        return scipy.io.loadmat(path, variable_names=[name])[name]
    with h5py.File(path) as contents:
        # MATLAB's version 7.3 is HDF5, with the axes reversed.
        return contents[name][()].T if isinstance(contents[name], h5py.Dataset) else None


def _choose(names: Iterable[str], variable: str | None, path: Path) -> str:
    names = list(names)
    if variable is None and len(names) == 1:
        return names[0]
    if variable not in names:
        problem = f"has no {variable!r}" if variable else "needs a choice"
        raise ValueError(f"{path} {problem}: give variable= as one of {examples(names, 20)}.")
    return str(variable)
