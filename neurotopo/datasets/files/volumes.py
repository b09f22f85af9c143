"""NIfTI volumes and CIFTI files."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import xarray as xr

from neurotopo.datasets.files.parsing import reading
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.resources import require_memory

_MM_PER_UNIT = {"meter": 1e3, "micron": 1e-3}
_CORTEX = {"CIFTI_STRUCTURE_CORTEX_LEFT": "lh", "CIFTI_STRUCTURE_CORTEX_RIGHT": "rh"}
_VALUES_PER_READ = 2**24


def load_image(path: Path) -> Any:
    with reading(path):
        # An open handle lets a gzipped file be read in pieces without starting over each time.
        is_nifti = path.name.lower().endswith(".nii.gz")
        return nib.load(path, keep_file_open=True) if is_nifti else nib.load(path)


def volume_on_grid(path: Path, grid: Any, grid_name: object) -> np.ndarray:
    """A 3-D mask or atlas in the voxel order of `grid`, an image of the same voxels in space."""
    image = load_image(path)
    if math.prod(image.shape[3:]) != 1:
        raise ValueError(f"{path} must be one volume, but has shape {image.shape}.")
    orientations = (nib.io_orientation(each.affine) for each in (image, grid))
    with reading(path):
        image = nib.squeeze_image(image).as_reoriented(
            nib.orientations.ornt_transform(*orientations)
        )
        values = np.asarray(image.dataobj)
    require_same_grid(image, path, grid, grid_name)
    return values


def require_same_grid(image: Any, name: object, grid: Any, grid_name: object) -> None:
    shape, expected = (tuple(map(int, each.shape[:3])) for each in (image, grid))
    if shape != expected or not np.allclose(image.affine, grid.affine, atol=1e-2):
        difference = f"shapes {shape} and {expected}" if shape != expected else "other affines"
        raise ValueError(
            f"{name} and {grid_name} are on different voxel grids ({difference}). Resample one, "
            "for instance with nilearn.image.resample_to_img."
        )


def voxel_points(grid: Any, is_selected: np.ndarray) -> xr.Dataset:
    """A voxel's label is its flat index in the grid, so it is the same under any mask."""
    unit = grid.header.get_xyzt_units()[0] if hasattr(grid.header, "get_xyzt_units") else "mm"
    mm = nib.affines.apply_affine(grid.affine, np.argwhere(is_selected)) * _MM_PER_UNIT.get(unit, 1)
    coords = {axis: ("voxel", mm[:, k]) for k, axis in enumerate("xyz")}
    return xr.Dataset(coords={"voxel": np.flatnonzero(is_selected), **coords})


def read_voxels(image: Any, path: Path, is_selected: np.ndarray) -> np.ndarray:
    """(voxel, frame), without ever holding the whole series."""
    if len(image.shape) > 4:
        raise ValueError(f"{path} must be a 3-D or 4-D volume, but has shape {image.shape}.")
    n_voxels, n_frames = int(is_selected.sum()), int(math.prod(image.shape[3:]))
    dtype = np.promote_types(image.get_data_dtype().newbyteorder("="), np.float32)
    require_memory(
        2 * dtype.itemsize * n_voxels * n_frames,
        task=f"Reading {n_voxels:,} voxels of {path.name}",
        way_out="Give a smaller mask.",
    )
    values = np.empty((n_voxels, n_frames), dtype)
    step = 1 + _VALUES_PER_READ // is_selected.size
    with reading(path), progress_bar(f"Reading {path.name}", n_frames, unit="volume") as bar:
        if len(image.shape) == 3:
            values[:, 0] = np.asarray(image.dataobj)[is_selected]
            return values
        for start in range(0, n_frames, step):
            values[:, start : start + step] = image.dataobj[..., start : start + step][is_selected]
            bar.update(min(step, n_frames - start))
    return values


def read_cifti(image: Any, path: Path) -> tuple[np.ndarray, xr.Dataset]:
    """(voxel, frame) values of a dense or parcellated file, and their points."""
    frames, places = (image.header.get_axis(axis) for axis in (0, 1))
    if not isinstance(frames, nib.cifti2.SeriesAxis | nib.cifti2.ScalarAxis):
        raise ValueError(f"{path} must be a CIFTI series or scalar file, not labels or a matrix.")
    require_memory(8 * math.prod(image.shape), task=f"Reading {path}", way_out="Split the file.")
    with reading(path):
        values = np.asarray(image.dataobj).T
    values = values.astype(values.dtype.newbyteorder("="))
    if isinstance(places, nib.cifti2.ParcelsAxis):
        return values, xr.Dataset(coords={"voxel": places.name, "roi": ("voxel", places.name)})
    structures = [str(name) for name in places.name]
    coords: dict[str, Any] = {
        "voxel": np.arange(len(values)),
        "roi": ("voxel", [name.removeprefix("CIFTI_STRUCTURE_").lower() for name in structures]),
        "hemi": ("voxel", [_CORTEX.get(name, "") for name in structures]),
        "vertex": ("voxel", places.vertex),
        "space": "not fsaverage",
    }
    if places.volume_mask.any():
        mm = nib.affines.apply_affine(places.affine, places.voxel)
        mm[~places.volume_mask] = np.nan
        coords |= {axis: ("voxel", mm[:, k]) for k, axis in enumerate("xyz")}
    return values, xr.Dataset(coords=coords)
