"""Stores that are filled block by block, and carry on after a kill."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from filelock import FileLock, Timeout

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.store.format import ARRAY_NAME, StoreError, create_arrays, seal
from neurotopo.store.write import check_vacant, publish

Region = tuple[slice, ...]


@dataclass(frozen=True)
class BlockTarget:
    """The array of an unfinished store. It pickles small, so dask tasks can take it."""

    folder: Path
    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    @property
    def workspace(self) -> Path:
        """A folder for scratch files, kept across a kill and removed with the unfinished store."""
        return self.folder.parents[1]

    def set_coordinate(self, name: str, values: Any) -> None:
        """Fill in a coordinate of the template that is known only at the end."""
        _open_for_writing(self.folder.with_name(name))[...] = values

    def is_written(self, region: Region) -> bool:
        # Zarr renames each chunk into place, so a chunk that exists is whole.
        return all(
            self.folder.joinpath("c", *map(str, index)).exists()
            for index in itertools.product(*self._chunk_ranges(region))
        )

    def write(self, region: Region, values: np.ndarray) -> None:
        """Write whole chunks. Parts are refused: two writers of one chunk would lose data."""
        self._chunk_ranges(region)
        _open_for_writing(self.folder)[region] = values

    def _chunk_ranges(self, region: Region) -> list[range]:
        ranges = []
        for part, size, chunk in zip(region, self.shape, self.chunks, strict=True):
            start, stop, step = part.indices(size)
            if step != 1 or start % chunk or (stop % chunk and stop != size):
                raise ValueError(f"{start}:{stop} does not cover whole chunks of {chunk}.")
            ranges.append(range(start // chunk, -(-stop // chunk)))
        return ranges


def _open_for_writing(folder: Path) -> zarr.Array:
    return zarr.open_array(folder, mode="r+").with_config({"write_empty_chunks": True})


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
    workspace = path.with_name(f"{path.name}.unfinished")
    draft, stamp = workspace / "store", workspace / "fingerprint"
    identity = f"{fingerprint} {template.dims} {template.shape} {template.data.chunksize}"
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise StoreError(f"Another process is writing {path}. Wait for it to finish.") from None
    with lock:
        check_vacant(path, overwrite=overwrite)
        if not (draft.exists() and stamp.exists() and stamp.read_text() == identity):
            stamp.unlink(missing_ok=True)
            shutil.rmtree(workspace, ignore_errors=True)
            for values, array in create_arrays(template, draft):
                if array.basename != ARRAY_NAME:
                    array[...] = values.compute() if isinstance(values, da.Array) else values
            stamp.write_text(identity)
        yield BlockTarget(draft / ARRAY_NAME, template.shape, template.data.chunksize)
        for leftover in draft.rglob("*.partial"):
            leftover.unlink()
        seal(template, draft)
        publish(draft, path, overwrite=overwrite)
        shutil.rmtree(workspace)
