"""Opening a finished store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.store.format import (
    ARRAY_NAME,
    FORMAT_VERSION,
    KEY,
    StoreError,
    chunk_inventory,
    read_seal,
)


def load(path: PathLike) -> Any:
    """Open the DataArray or Dataset that `save` wrote.

    Numbers with two or more dimensions stay on disk, as dask arrays. Coordinates and
    one-dimensional results are read at once, so that they can be used to select and group.
    """
    path = local_path(path).resolve()
    seal = check_complete(path)
    group = zarr.open_group(path, mode="r")

    def variable(name: str, *, may_be_lazy: bool) -> xr.Variable:
        array: Any = group[name]
        if may_be_lazy and array.ndim > 1 and array.size and array.dtype.kind != "T":
            values = da.from_array(
                _StoredArray(path, seal["id"], array, array.shape, array.dtype, array.ndim),
                chunks=array.chunks,
                name=f"load-{name}-{seal['id']}",
                meta=np.empty((0,) * array.ndim, array.dtype),
                fancy=False,
            )
        elif array.dtype.kind == "T":
            values = np.asarray(array[...], dtype=object).astype(str)
        else:
            values = array[...]
        return xr.Variable(array.metadata.dimension_names or (), values, dict(array.attrs))

    dataset = xr.Dataset(
        {name: variable(name, may_be_lazy=True) for name in seal["variables"]},
        {name: variable(name, may_be_lazy=False) for name in seal["coordinates"]},
        {name: value for name, value in group.attrs.items() if name != KEY},
    )
    return dataset[ARRAY_NAME].rename(seal["name"]) if seal["type"] == "DataArray" else dataset


def check_complete(path: Path) -> dict[str, Any]:
    """Return the seal of a store that this release can read whole."""
    seal = read_seal(path)
    if seal["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format version {seal['format_version']}, but this neurotopo reads up to "
            f"{FORMAT_VERSION}. Upgrade to neurotopo {seal['written_by']} or later."
        )
    for name, n_bytes in seal["bytes"].items():
        if not (path / name / "zarr.json").exists() or chunk_inventory(path / name)[1] != n_bytes:
            raise StoreError(
                f"{path} is incomplete: files of '{name}' are missing or truncated, as after an "
                "interrupted copy. Copy or write it again."
            )
    return seal


@dataclass(frozen=True)
class _StoredArray:
    """Reads blocks, and fails where Zarr would return zeros or another store's values."""

    path: Path
    store_id: str
    array: zarr.Array
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim: int

    def __getitem__(self, key: Any) -> np.ndarray:
        self._check_unchanged()
        values = np.asarray(self.array[key])
        self._check_unchanged()
        return values

    def _check_unchanged(self) -> None:
        if read_seal(self.path)["id"] != self.store_id:
            raise StoreError(f"{self.path} was replaced after it was opened. Open it again.")
