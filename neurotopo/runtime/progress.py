"""Progress bars, which appear only once work has lasted long enough to wonder about."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import xarray as xr
from tqdm import tqdm
from tqdm.dask import TqdmCallback

_STYLE: dict[str, Any] = {"delay": 2.0, "mininterval": 0.5, "miniters": 0, "leave": False}


def progress_bar(description: str, total: int | None, *, unit: str, show: bool = True) -> tqdm:
    return tqdm(desc=description, total=total, unit=unit, disable=not show, **_STYLE)


def dask_progress(description: str, *, show: bool = True) -> AbstractContextManager:
    """A context that counts the tasks of dask's local schedulers."""
    if not show:
        return nullcontext()
    return TqdmCallback(tqdm_class=tqdm, desc=description, unit="task", **_STYLE)


def in_memory(data: xr.DataArray, name: str, show: bool) -> xr.DataArray:
    with dask_progress(f"Reading {name}", show=show):
        return data.compute() if data.chunks else data
