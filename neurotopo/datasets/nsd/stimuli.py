"""NSD's pictures, from its one HDF5 file."""

from functools import partial
from typing import Any

import h5py
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from neurotopo.catalog import catalog_entry
from neurotopo.datasets.files.parsing import reading
from neurotopo.datasets.lazy import chosen_images, lazy_pictures
from neurotopo.datasets.roots import Root, any_root
from neurotopo.runtime.paths import PathLike
from neurotopo.store.digests import short_digest


def nsd_pictures(
    images: ArrayLike | None, root: PathLike | None, storage_options: dict[str, Any] | None = None
) -> xr.DataArray:
    place, file = any_root("nsd", root, storage_options), catalog_entry("nsd").layout["stimuli"]
    with _open(place, file) as handle, reading(place.url(file)), h5py.File(handle) as contents:
        n_images = len(contents["imgBrick"])
    labels = chosen_images(images, np.arange(n_images))
    version = place.url(file), place.fs.ukey(place.path(file))
    pictures = lazy_pictures(partial(_read_brick, place, file), labels, labels, version)
    details = place.fs.info(place.path(file))
    return pictures.assign_attrs(source_files=short_digest(details["size"], details.get("mtime")))


def _open(root: Root, file: str) -> Any:
    if not root.exists(file):
        raise FileNotFoundError(f"The file {root.url(file)} is missing.")
    # Reading ahead would fetch tens of megabytes for each picture.
    return root.fs.open(root.path(file), cache_type="none")


def _read_brick(root: Root, file: str, images: np.ndarray) -> np.ndarray:
    with _open(root, file) as handle, h5py.File(handle) as contents:
        brick = contents["imgBrick"]
        return np.stack([brick[image] for image in images])
