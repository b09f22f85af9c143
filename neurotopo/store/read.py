"""Opening a store."""

import json
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from zarr.storage import LocalStore

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.store.atomic import StoreError
from neurotopo.store.digests import digest
from neurotopo.store.format import shielded, unshielded
from neurotopo.store.seal import KEY, check_complete, has_chunks, is_seal, read_seal

_XARRAYS_UNNAMED = "__xarray_dataarray_variable__"


def load(path: PathLike) -> Any:
    """Open the DataArray or Dataset that `save`, or xarray's `to_zarr`, wrote.

    Numbers with two or more dimensions stay on disk, as dask arrays. Coordinates and
    one-dimensional results are read at once, so that they can be used to select and group.
    """
    path = local_path(path).resolve()
    seal = check_complete(path)
    if seal is None and not is_zarr(path):
        raise StoreError(f"{path} is unfinished, or is no Zarr store. Copy or write it again.")
    files = (_Version1 if seal and seal["format_version"] == 1 else LocalStore)(
        path, read_only=True
    )
    with _naming_damage(path):
        stored = xr.open_dataset(files, engine="zarr", consolidated=False, cache=False)  # type: ignore[arg-type]
    attrs = unshielded(stored.attrs)
    contents = attrs.pop(KEY) if is_seal(attrs.get(KEY)) else {}
    coords = [name for name in contents.get("coordinates", ()) if name in stored.variables]
    stored = stored.set_coords(coords)
    identity = seal["id"] if seal else _stamp_of(path)

    def variable(name: Hashable) -> xr.Variable:
        own = stored.variables[name]
        values: Any = _Reader(path / str(name), seal and seal["id"], own, own.shape, own.dtype)  # type: ignore[arg-type]
        if name in stored.data_vars and own.ndim > 1 and own.size and own.dtype.kind not in "OT":
            meta, key = np.empty((0,) * own.ndim, own.dtype), f"load-{name}-{identity}"
            values = da.from_array(values, own.encoding["chunks"], key, meta=meta, fancy=False)
        elif (values := values[(slice(None),) * own.ndim]).dtype.kind in "OT":
            values = values.astype(object).astype(str)
        return xr.Variable(own.dims, values, unshielded(own.attrs))

    # Zarr keeps no order.
    listed = [name for name in contents.get("variables", ()) if name in stored.data_vars]
    dataset = xr.Dataset(
        {name: variable(name) for name in dict.fromkeys([*listed, *stored.data_vars])},
        {name: variable(name) for name in dict.fromkeys([*coords, *stored.coords])},
        attrs,
    )
    # xarray does not record whether it was given a DataArray, but one leaves no root attributes.
    if len(dataset) != 1 or attrs or contents.get("type") == "Dataset":
        return dataset
    (array,) = dataset.values()
    return array.rename(
        contents.get("name", None if array.name == _XARRAYS_UNNAMED else array.name)
    )


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()


def _stamp_of(path: Path) -> str:
    """Changes when any file of a store without a seal is written again."""
    found = ((file, file.stat()) for file in sorted(path.rglob("*")))
    return digest(f"{file!a} {status.st_size} {status.st_mtime_ns}" for file, status in found)


class _Version1(LocalStore):
    """Shows a store of format version 1, which shielded no attribute, as one of version 2."""

    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        content = await super().get(key, *arguments, **options)
        if content is None or not key.endswith("zarr.json"):
            return content
        metadata = json.loads(content.to_bytes())
        metadata["attributes"] = shielded(metadata.get("attributes", {}))
        return content.from_bytes(json.dumps(metadata).encode())


@dataclass(frozen=True)
class _Reader:
    """Reads blocks, and fails where Zarr would give fill values or another store's."""

    folder: Path
    store_id: str | None  # without a seal, a missing chunk may well stand for fill values
    variable: xr.Variable
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple) -> np.ndarray:
        path = self.folder.parent
        try:
            with _naming_damage(path):
                values = self.variable[key].values
                chunks = self.variable.encoding.get("chunks", self.shape)
                if self.store_id and not has_chunks(self.folder, key, self.shape, chunks):
                    raise ValueError(f"a chunk of '{self.folder.name}' is missing")
        finally:
            if self.store_id and (read_seal(path) or {}).get("id") != self.store_id:
                raise StoreError(f"{path} was replaced after it was opened. Open it again.")
        return values


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, KeyError) as error:
        raise StoreError(f"{path} is damaged ({error}). Remove it, and make it again.") from error
