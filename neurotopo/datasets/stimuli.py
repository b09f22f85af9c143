"""The pictures that a dataset's subjects saw, under the same labels as the responses."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from PIL import Image

from neurotopo.catalog import catalog_entry
from neurotopo.datasets import algonauts
from neurotopo.datasets.files.parsing import reading
from neurotopo.datasets.nsd.selection import digest
from neurotopo.datasets.roots import Root, any_root, local_root
from neurotopo.datasets.vim1 import vim1_pixels
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import examples

DATASETS = ("nsd", "algonauts", "vim1")
_IMAGES_PER_CHUNK = 32


def open_stimuli(
    dataset: str,
    *,
    images: ArrayLike | None = None,
    root: PathLike | None = None,
    full_resolution: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> xr.DataArray:
    """Lazy uint8 pictures, (image, height, width, rgb); vim-1's are grey and have no `rgb`.

    `dataset` is "nsd", "algonauts" or "vim1". Give `images=responses.image` to get just those, in
    that order: it reads far less than selecting afterwards. `full_resolution` gives vim-1's
    500-pixel versions instead of the 128-pixel ones.
    """
    if dataset not in DATASETS:
        raise ValueError(f"dataset must be one of {examples(DATASETS)}, but got {dataset!r}.")
    read: Callable[[Any], np.ndarray]
    if dataset == "vim1":
        pixels = vim1_pixels(root, full_resolution)
        labels = _chosen(images, np.arange(len(pixels)))
        values = da.from_array(pixels[labels], (_IMAGES_PER_CHUNK, -1, -1))
    elif dataset == "nsd":
        place, file = any_root("nsd", root, storage_options), catalog_entry("nsd").layout["stimuli"]
        with _open(place, file) as handle, reading(place.url(file)), h5py.File(handle) as contents:
            n_images, *shape = contents["imgBrick"].shape
        labels = _chosen(images, np.arange(n_images))
        read = partial(_read_brick, place, file)
        values = _lazy(
            read, labels, shape, digest(place.url(file), place.fs.ukey(place.path(file)))
        )
    else:
        folder = local_root("algonauts", root)
        files = _algonauts_files(folder)
        labels = _chosen(images, np.array(sorted(files)))
        paths = np.array([str(files[label]) for label in labels])
        values = _lazy(
            _read_pictures,
            paths,
            list(_read_pictures(paths[:1]).shape[1:]),
            digest([(p, Path(p).stat().st_mtime_ns) for p in paths]),
        )
    dims = ("image", "height", "width", "rgb")[: values.ndim]
    return xr.DataArray(values, {"image": labels}, dims, "stimuli", {"dataset": dataset})


def _chosen(images: ArrayLike | None, available: np.ndarray) -> np.ndarray:
    if images is None:
        return available
    labels = pd.Index(np.ravel(images))
    absent = labels[~labels.isin(available)]
    if len(absent) or labels.empty or not labels.is_unique:
        raise ValueError(
            f"images must be different labels of this dataset, which run from {available[0]} to "
            f"{available[-1]}, but got {examples(absent if len(absent) else labels)}."
        )
    return labels.to_numpy(np.int64)


def _lazy(
    read: Callable[[Any], np.ndarray], items: np.ndarray, shape: list[int], key: str
) -> da.Array:
    batches = np.split(items, range(_IMAGES_PER_CHUNK, len(items), _IMAGES_PER_CHUNK))
    name = f"stimuli-{key}-{digest(items.tobytes())}"
    graph = {(name, k, 0, 0, 0): (read, batch) for k, batch in enumerate(batches)}
    return da.Array(graph, name, (tuple(map(len, batches)), *((size,) for size in shape)), np.uint8)


def _open(root: Root, file: str) -> Any:
    if not root.exists(file):
        raise FileNotFoundError(f"The file {root.url(file)} is missing.")
    # Reading ahead would fetch tens of megabytes for each picture.
    return root.fs.open(root.path(file), cache_type="none")


def _read_brick(root: Root, file: str, images: np.ndarray) -> np.ndarray:
    with _open(root, file) as handle, h5py.File(handle) as contents:
        brick = contents["imgBrick"]
        return np.stack([brick[image] for image in images])


def _algonauts_files(folder: Path) -> dict[int, Path]:
    pattern = catalog_entry("algonauts").layout["images"]
    files: dict[int, Path] = {}
    for subject in range(1, algonauts.N_SUBJECTS + 1):
        for split, long_name in algonauts.SPLITS.items():
            if (folder / pattern.format(subject=subject, split=long_name)).exists():
                files = algonauts.image_files([folder], subject, split) | files
    if not files:
        raise FileNotFoundError(
            f"{folder} has no folder like {pattern.format(subject=1, split='training')}."
        )
    return files


def _read_pictures(paths: np.ndarray) -> np.ndarray:
    pictures = []
    for path in paths:
        with reading(path), Image.open(path) as picture:
            pictures.append(np.asarray(picture.convert("RGB")))
    return np.stack(pictures)
