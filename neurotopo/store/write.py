"""Writing a store."""

from pathlib import Path

import xarray as xr

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.progress import dask_progress
from neurotopo.store.atomic import drafted
from neurotopo.store.format import contents_of, lay_out
from neurotopo.store.seal import is_store, write_seal

_OTHER_FORMATS = (
    *(".gii", ".nii", ".mgh", ".mgz", ".img", ".hdr", ".annot", ".label", ".dset"),
    *(".npy", ".npz", ".mat", ".h5", ".hdf5", ".nc", ".csv", ".tsv", ".xlsx", ".png", ".pdf"),
)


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
    if path.name.lower().removesuffix(".gz").endswith(_OTHER_FORMATS) and not is_store(path):
        raise ValueError(
            f"save writes a Zarr folder, so {path.name} would not be what its name says. Use "
            "nt.export_map for a GIFTI, MGH, NIfTI or CIFTI file, or end the name in .zarr."
        )
    check_vacant(path, overwrite=overwrite)
    with drafted(path, replace_folder=overwrite) as draft:
        with dask_progress(f"Writing {path.name}", show=progress):
            lay_out(obj, draft)
        write_seal(draft, contents_of(obj))
        check_vacant(path, overwrite=overwrite)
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
