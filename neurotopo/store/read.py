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
from neurotopo.store.atomic import DamagedStoreError, StoreError
from neurotopo.store.digests import digest
from neurotopo.store.format import shielded, unshielded
from neurotopo.store.packed import unpacked
from neurotopo.store.seal import KEY, check_complete, has_chunks, is_seal, read_seal

# Nanoseconds, the default, reach only from 1678 to 2262.
_DATES = xr.coders.CFDatetimeCoder(time_unit="us")
_OPENING: dict[str, Any] = {"consolidated": False, "cache": False, "decode_times": _DATES}
_XARRAYS_UNNAMED = "__xarray_dataarray_variable__"


def load(path: PathLike) -> Any:
    """Open the DataArray or Dataset that `save`, or xarray's `to_zarr`, wrote.

    Numbers with two or more dimensions stay on disk, as dask arrays. Coordinates and
    one-dimensional results are read at once, so that they can be used to select and group.
    """
    path = local_path(path).resolve()
    seal = check_complete(path)
    if seal is None and not is_zarr(path):
        raise StoreError(
            f"{path} is unfinished, or is no Zarr store's top folder. Copy or write it again."
        )
    kind = _Version1 if seal and seal["format_version"] == 1 else LocalStore
    is_packed = path.is_file()
    files = unpacked(path) if is_packed else kind(path, read_only=True)
    with _naming_damage(path):
        stored = xr.open_dataset(files, engine="zarr", **_OPENING)  # type: ignore[arg-type]
    if seal is None and not stored.variables:
        raise StoreError(f"{path} holds no array. If it has groups, give the folder of one.")
    attrs = unshielded(stored.attrs)
    contents = attrs.pop(KEY) if is_seal(attrs.get(KEY)) else {}
    coords = [name for name in contents.get("coordinates", ()) if name in stored.variables]
    stored = stored.set_coords(coords)
    identity = seal["id"] if seal else _stamp_of(path)

    def variable(name: Hashable) -> xr.Variable:
        own = stored.variables[name]
        folder = path / str(name)
        values: Any = (
            own.values
            if is_packed
            else _Reader(folder, seal is not None, _version_of(folder), own, own.shape, own.dtype)
        )
        is_large = name in stored.data_vars and own.ndim > 1 and own.size and not is_packed
        if is_large and own.dtype.kind not in "OT":
            meta, key = np.empty((0,) * own.ndim, own.dtype), f"load-{name}-{identity}"
            values = da.from_array(values, own.encoding["chunks"], key, meta=meta, fancy=False)
        elif (
            values := np.asarray(values[(slice(None),) * own.ndim], own.dtype)
        ).dtype.kind in "OT":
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


def load_array(path: PathLike) -> xr.DataArray:
    """The one array of a store."""
    stored = load(path)
    if isinstance(stored, xr.Dataset) and len(stored) != 1:
        raise ValueError(f"{path} must hold one array, but holds {list(stored)}. Save just one.")
    return stored if isinstance(stored, xr.DataArray) else next(iter(stored.values()))


def is_zarr(path: Path) -> bool:
    root = path / "zarr.json"
    return (path / ".zgroup").exists() or (root.exists() and b'"group"' in root.read_bytes())


def _version_of(folder: Path) -> object:
    """Changes when an array is replaced or removed."""
    try:
        seal = read_seal(folder.parent)
        files = (folder / name for name in ("zarr.json", ".zarray"))
        return seal["id"] if seal else [file.stat().st_mtime_ns for file in files if file.exists()]
    except OSError:
        return None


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
    is_sealed: bool  # if not, a missing chunk may well stand for fill values
    version: object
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
                if self.is_sealed and not has_chunks(self.folder, key, self.shape, chunks):
                    raise ValueError(f"a chunk of '{self.folder.name}' is missing")
        finally:
            if _version_of(self.folder) != self.version:
                raise StoreError(f"{path} was replaced after it was opened. Open it again.")
        return values


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, KeyError) as error:
        raise DamagedStoreError(path, str(error)) from error
