"""All-or-nothing writes: a store is built beside its path, and then renamed into place."""

import shutil
import tempfile
import uuid
from pathlib import Path

import dask.array as da
import xarray as xr

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.progress import dask_progress
from neurotopo.store.format import create_arrays, is_store, seal


def save(
    obj: xr.DataArray | xr.Dataset,
    path: PathLike,
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write any array or result as a Zarr store, all or nothing, and return its path.

    The attributes, which hold the parameters that made the object, are stored with it. Lazy data
    are written block by block. An existing store is replaced only with `overwrite=True`, and
    nothing but a store is ever replaced.
    """
    path = local_path(path).resolve()
    check_vacant(path, overwrite=overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{path.name}.", suffix=".unfinished", dir=path.parent, ignore_cleanup_errors=True
    ) as scratch:
        draft = Path(scratch) / "store"
        sources, targets = [], []
        for values, array in create_arrays(obj, draft):
            if isinstance(values, da.Array):
                # One task to a chunk: tasks that share a chunk would overwrite each other.
                sources.append(values.rechunk(array.chunks))
                targets.append(array)
            else:
                array[...] = values
        if sources:
            with dask_progress(f"Writing {path.name}", show=progress):
                da.store(sources, targets, lock=False)  # type: ignore[arg-type]
        seal(obj, draft)
        publish(draft, path, overwrite=overwrite)
    return path


def check_vacant(path: Path, *, overwrite: bool) -> None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not is_store(path):
        raise FileExistsError(
            f"{path} exists and is not a neurotopo store, so it is never replaced. "
            "Choose another path."
        )
    if not overwrite:
        raise FileExistsError(
            f"{path} exists. Choose another path, or replace it with overwrite=True (--overwrite)."
        )


def publish(draft: Path, path: Path, *, overwrite: bool) -> None:
    check_vacant(path, overwrite=overwrite)
    if not (overwrite and is_store(path)):
        # Renaming onto a folder that is not empty fails, so of two racing writers one wins whole.
        draft.rename(path)
        return
    old = path.rename(path.with_name(f"{path.name}.replaced-{uuid.uuid4().hex[:8]}"))
    try:
        draft.rename(path)
    except BaseException:
        old.rename(path)
        raise
    shutil.rmtree(old)
