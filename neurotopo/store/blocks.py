"""Stores that are filled block by block, and carry on after a kill."""

import shutil
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.store.atomic import UNFINISHED, lock_or_refuse, publish
from neurotopo.store.format import ARRAY_NAME, ZARR_OPTIONS, contents_of, lay_out
from neurotopo.store.seal import has_chunks, write_seal
from neurotopo.store.write import check_vacant

Region = tuple[slice, ...]


@dataclass(frozen=True)
class BlockTarget:
    """The array of an unfinished store. It pickles small, so dask tasks can take it."""

    folder: Path
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    @property
    def workspace(self) -> Path:
        """A folder for scratch files, kept across a kill and removed with the unfinished store."""
        return self.folder.parents[1]

    def set_coordinate(self, name: str, dim: str, values: np.ndarray) -> None:
        """Fill in a coordinate of the template that is known only at the end."""
        self._update(xr.Dataset({name: (dim, values)}), {dim: slice(None)})

    def read(self, region: tuple) -> np.ndarray:
        return np.asarray(zarr.open_array(self.folder, mode="r")[region])

    def is_written(self, region: Region) -> bool:
        # Zarr renames each chunk into place, so a chunk that exists is whole.
        return has_chunks(self.folder, region, self.shape, self.chunks)

    def write(self, region: Region, values: np.ndarray) -> None:
        """Write whole chunks. Parts are refused: two writers of one chunk would lose data."""
        for part, size, chunk in zip(region, self.shape, self.chunks, strict=True):
            start, stop, step = part.indices(size)
            if step != 1 or start % chunk or (stop % chunk and stop != size):
                raise ValueError(f"{start}:{stop} does not cover whole chunks of {chunk}.")
        block = xr.Dataset({ARRAY_NAME: (self.dims, values)})
        self._update(block, dict(zip(self.dims, region, strict=True)))

    def _update(self, part: xr.Dataset, region: dict[Any, slice]) -> None:
        part.to_zarr(self.folder.parent, region=region, **ZARR_OPTIONS)


@contextmanager
def resumable_store(
    template: xr.DataArray, path: PathLike, *, fingerprint: str, overwrite: bool = False
) -> Iterator[BlockTarget]:
    """Fill a store like `template`, a dask-backed array whose values are never computed.

    The store appears at `path` when the block ends with every chunk written. Until then the work
    lies in `path.unfinished`, where a later call with the same `fingerprint` finds it; with
    another, it starts afresh.
    """
    path = local_path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    workspace = path.with_name(f"{path.name}{UNFINISHED}")
    draft, stamp = workspace / "store", workspace / "fingerprint"
    identity = f"{fingerprint} {template.dims} {template.shape} {template.data.chunksize}"
    with lock_or_refuse(path.with_name(f".{path.name}.lock"), f"Another process is writing {path}"):
        check_vacant(path, overwrite=overwrite)
        if not (draft.exists() and stamp.exists() and stamp.read_text() == identity):
            stamp.unlink(missing_ok=True)
            shutil.rmtree(workspace, ignore_errors=True)
            coords = template.coords.to_dataset().compute().coords
            lay_out(template.assign_coords(coords), draft, compute=False)
            stamp.write_text(identity)
        yield BlockTarget(
            draft / ARRAY_NAME, template.dims, template.shape, template.data.chunksize
        )
        for leftover in draft.rglob("*.partial"):
            leftover.unlink()
        write_seal(draft, contents_of(template))
        check_vacant(path, overwrite=overwrite)
        publish(draft, path, replace_folder=overwrite)
        shutil.rmtree(workspace)
