"""What a dry run assumes of inputs that are not there yet: the sizes in the two papers."""

import dask.array as da
import numpy as np
import xarray as xr

from neurotopo.catalog import catalog_entry
from neurotopo.schema.labels import STREAMS
from neurotopo.study.settings import Given

_VOXELS_PER_HEMISPHERE, _N_UNITS, _N_VIM1 = 19_165, 25_088, (8_000, 1_870)
_N_SHARED = 1_000
_VOXEL_SPACING, _UNIT_SPACING = 0.8, 0.06  # mm
_SHARED_SEEN_THRICE = 515


def brain(data: Given, subject: int | str, number: int, regions: list[str]) -> xr.DataArray:
    """`number` counts the subjects, whose own images differ."""
    n_voxels, n_images = _N_VIM1
    labels, coords = np.arange(n_images), {}
    if data["kind"] != "vim1":
        n_voxels = _VOXELS_PER_HEMISPHERE * (
            1 if data.get("hemi") or data["kind"] == "stores" else 2
        )
        n_images, n_shared = 10_000, _N_SHARED
        seen_thrice: dict = dict(enumerate(catalog_entry("nsd").layout["images_seen_thrice"], 1))
        if data.get("min_repeats") == 3 and seen_thrice.get(subject, n_images) < n_images:
            n_images, n_shared = seen_thrice[subject], _SHARED_SEEN_THRICE
        own = _N_SHARED + 10_000 * number + np.arange(n_images - n_shared)
        labels = np.r_[np.arange(n_shared), own]
        coords = {"shared": ("image", labels < _N_SHARED)}
    regions = np.resize(regions or STREAMS, n_voxels).tolist()
    return _blank("voxel", n_voxels, labels, _VOXEL_SPACING).assign_coords(
        coords | {"roi": ("voxel", regions)}
    )


def units(images: np.ndarray) -> xr.DataArray:
    return _blank("unit", _N_UNITS, images, _UNIT_SPACING)


def sheet(count: int, dim: str = "unit", spacing: float = _UNIT_SPACING) -> dict:
    x, y = np.array(np.divmod(np.arange(count), int(np.sqrt(count)))) * spacing
    return {"x": (dim, x), "y": (dim, y)}


def _blank(dim: str, count: int, images: np.ndarray, spacing: float) -> xr.DataArray:
    coords = {dim: np.arange(count), "image": images, **sheet(count, dim, spacing)}
    return xr.DataArray(da.zeros((count, len(images)), dtype=np.float32), coords, (dim, "image"))
