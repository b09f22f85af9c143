"""Progress bars, which appear only once work has lasted long enough to wonder about."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import xarray as xr
from tqdm import tqdm
from tqdm.dask import TqdmCallback

_ON_SCREEN = {"delay": 2.0, "mininterval": 0.5}
_IN_LOGS = {"delay": 30.0, "mininterval": 60.0, "ncols": 0, "position": 0}


class _Lines:
    """A file keeps all that a bar writes, so there each state is a line, and they are rare."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def _style() -> dict[str, Any]:
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    pace: dict[str, Any] = _ON_SCREEN if is_watched else _IN_LOGS | {"file": _Lines()}
    return pace | {"miniters": 0, "leave": False}


def progress_bar(description: str, total: int | None, *, unit: str, show: bool = True) -> tqdm:
    return tqdm(desc=description, total=total, unit=unit, disable=not show, **_style())


def dask_progress(description: str, *, show: bool = True) -> AbstractContextManager:
    """A context that counts the tasks of dask's local schedulers."""
    if not show:
        return nullcontext()
    return TqdmCallback(tqdm_class=tqdm, desc=description, unit="task", **_style())


def in_memory(data: xr.DataArray, name: str, show: bool) -> xr.DataArray:
    with dask_progress(f"Reading {name}", show=show):
        return data.compute() if data.chunks else data
