"""What is given to xarray to write, so that it reads back unchanged whoever opens it."""

import json
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from zarr.abc.store import Store
from zarr.codecs import BloscCodec, Crc32cCodec

from neurotopo.store.seal import DRAFT, KEY, is_seal

ARRAY_NAME = "data_array"
# Zarr skips chunks of nothing but the fill value by default, and then a lost one looks like them.
ZARR_OPTIONS: dict[str, Any] = {"consolidated": False, "write_empty_chunks": True}
_CODECS = (BloscCodec(cname="lz4", clevel=5, shuffle="noshuffle"), Crc32cCodec())
_CHUNK_BYTES = 2**25
_SHIELD = "neurotopo_attrs"
_ACTED_ON = re.compile(r"_.*|scale_factor|add_offset|missing_value|dtype|coordinates|calendar")
_TIME_UNITS = re.compile(r".*since.*|\w*(second|minute|hour|day)s?", re.IGNORECASE)


def lay_out(obj: xr.DataArray | xr.Dataset, folder: Path | Store, *, compute: bool = True) -> None:
    """Write an unsealed store. Without `compute`, the lazy values are left to be filled in."""
    dataset = _as_dataset(obj)
    variables = {name: _storable(name, variable) for name, variable in dataset.variables.items()}
    # xarray lists coordinates with spaces between them; the seal remembers those that have one.
    coords = {name: variables.pop(name) for name in dataset.coords if " " not in str(name)}
    stored = xr.Dataset(variables, coords, shielded(_as_json(dataset.attrs)) | DRAFT)
    stored.to_zarr(folder, zarr_format=3, compute=compute, **ZARR_OPTIONS)  # type: ignore[call-overload]


def contents_of(obj: xr.DataArray | xr.Dataset) -> dict[str, Any]:
    """What the seal must remember, since Zarr does not."""
    dataset, is_array = _as_dataset(obj), isinstance(obj, xr.DataArray)
    return {
        "type": "DataArray" if is_array else "Dataset",
        "name": _as_json(obj.name) if is_array else None,
        "variables": list(dataset.data_vars),
        "coordinates": list(dataset.coords),
    }


def shielded(attrs: dict[str, Any]) -> dict[str, Any]:
    """Nest the attributes that xarray would act on when it opens a store, such as scale_factor."""
    hidden = {
        name: value
        for name, value in attrs.items()
        if _ACTED_ON.fullmatch(name) or (name == "units" and _TIME_UNITS.fullmatch(str(value)))
    }
    plain = {name: value for name, value in attrs.items() if name not in hidden}
    return plain | {_SHIELD: hidden} if hidden else plain


def unshielded(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    return {name: value for name, value in attrs.items() if name != _SHIELD} | attrs.get(
        _SHIELD, {}
    )


def _as_dataset(obj: xr.DataArray | xr.Dataset) -> xr.Dataset:
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        raise TypeError(f"Only a DataArray or a Dataset can be saved, not a {type(obj).__name__}.")
    dataset = obj.to_dataset(name=ARRAY_NAME) if isinstance(obj, xr.DataArray) else obj
    # What xarray opened from one of our stores still has that store's seal, which is written over.
    if KEY in dataset.attrs and not is_seal(dataset.attrs[KEY]):
        raise ValueError(f"The attribute name '{KEY}' is reserved. Rename it to save this.")
    for name in {*dataset.variables, *dataset.dims}:
        if not isinstance(name, str) or not name.strip(".") or {"/", "\\"} & set(name):
            raise ValueError(f"Cannot save the name {name!r}: use text without slashes.")
    for name, index in dataset.indexes.items():
        if isinstance(index, pd.MultiIndex):
            raise ValueError(f"Cannot save the MultiIndex '{name}'. Call .reset_index() first.")
    return dataset


def _storable(name: Hashable, variable: xr.Variable) -> xr.Variable:
    values = _storable_values(name, variable)
    chunks = _chunk_shape(values)
    # One task to a chunk: tasks that share a chunk would overwrite each other.
    values = values.rechunk(chunks) if isinstance(values, da.Array) else values
    encoding = {"chunks": chunks, "compressors": _CODECS, "_FillValue": None}
    return xr.Variable(variable.dims, values, shielded(_as_json(variable.attrs)), encoding)


def _storable_values(name: Hashable, variable: xr.Variable) -> Any:
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind not in "OUST":
        data = variable.data if variable.size else variable.values
        return data.astype(data.dtype.newbyteorder("="), copy=False)
    flat = pd.Series(np.asarray(variable.values).ravel(), dtype=object)
    kind = pd.api.types.infer_dtype(flat, skipna=True)
    if kind in ("string", "bytes", "empty"):
        text = flat.where(flat.notna(), "").to_numpy().astype(str)
        return text.astype(np.dtypes.StringDType()).reshape(variable.shape)
    numbers = flat.infer_objects().to_numpy()
    if numbers.dtype.kind == "O":
        raise TypeError(f"Cannot save '{name}', whose values are {kind}. Use all text or numbers.")
    return numbers.reshape(variable.shape)


def _chunk_shape(values: Any) -> tuple[int, ...]:
    if isinstance(values, da.Array):
        return tuple(map(int, values.chunksize))
    if values.dtype.kind == "T" or not values.size:
        return tuple(max(1, size) for size in values.shape)
    chunks = da.core.normalize_chunks("auto", values.shape, _CHUNK_BYTES, values.dtype)
    return tuple(int(max(sizes)) for sizes in chunks)


def _as_json(value: Any) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, np.generic | np.ndarray):
            return item.tolist()
        if isinstance(item, Path):
            return str(item)
        if isinstance(item, Mapping):
            return dict(item)
        if isinstance(item, range):
            return list(item)
        raise TypeError(f"Cannot save the attribute {item!r}. Use text, numbers, lists or dicts.")

    return json.loads(json.dumps(value, default=plain))
