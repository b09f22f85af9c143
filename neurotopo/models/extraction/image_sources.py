"""Labelled images from a folder, a list of files or an array, read a block at a time."""

import os
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import torch
import xarray as xr
from PIL import Image

from neurotopo.datasets.files.pictures import (
    by_label,
    find_images,
    from_pixels,
    label_folder,
    read_image,
)
from neurotopo.runtime.paths import local_path
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.threads import map_ranges
from neurotopo.schema.labels import labels_of
from neurotopo.schema.options import examples
from neurotopo.store.digests import digest

_COLOR_SIZES = (1, 3, 4)
_HASH_BLOCK = 64


class Files:
    def __init__(self, paths: list[Path], labels: dict[str, list[str]]) -> None:
        self.paths = paths
        coords = {name: ("image", np.array(values, str)) for name, values in labels.items()}
        self.coords = xr.Coordinates(coords)

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, start: int, stop: int) -> Sequence[Path]:
        return self.paths[start:stop]

    def decode(self, item: Path, _index: int) -> Image.Image:
        return read_image(item)

    def content(self, item: Path) -> bytes:
        return item.read_bytes()


class Pixels:
    """With `raw`, the array's rows are a network's inputs and are not treated as pictures."""

    def __init__(self, images: xr.DataArray, *, raw: bool) -> None:
        if "image" not in images.dims:
            raise ValueError(f"images must have the dimension 'image', but has {images.dims}.")
        if images.dtype.kind not in "biuf":
            raise TypeError(f"images must hold real numbers, but has dtype {images.dtype}.")
        labels_of(images, "image", "images")
        images = images.transpose("image", ...)
        self.pixels = (images if raw else _colors_last(images)).variable
        self.raw = raw
        kept = {n: c.variable for n, c in images.coords.items() if c.dims in ((), ("image",))}
        labels = xr.Dataset(coords={**kept, "image": images["image"].variable})
        self.coords = labels.compute(scheduler="synchronous").coords

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, start: int, stop: int) -> np.ndarray:
        # In this thread: a dask worker that waited for tasks of its own cluster could deadlock.
        return self.pixels[start:stop].compute(scheduler="synchronous").values

    def decode(self, item: np.ndarray, index: int) -> Image.Image | np.ndarray:
        try:
            return item if self.raw else from_pixels(item)
        except ValueError as error:
            raise ValueError(
                f"Cannot use image {examples([self.coords['image'].values[index]])}: {error}. "
                "If the array is already preprocessed, pass transform=False."
            ) from None

    def content(self, item: np.ndarray) -> np.ndarray:
        return item


ImageSource = Files | Pixels


def _colors_last(images: xr.DataArray) -> xr.DataArray:
    if {"height", "width"} <= set(images.dims):
        images = images.transpose("image", "height", "width", ...)
    elif images.ndim == 4 and images.shape[3] not in _COLOR_SIZES:
        images = images.transpose("image", ..., images.dims[1])
    if not (images.ndim == 3 or (images.ndim == 4 and images.shape[3] in _COLOR_SIZES)):
        raise ValueError(
            "images must be (image, height, width), optionally with 1, 3 or 4 colours as its "
            f"second or last axis, but has the sizes {dict(images.sizes)}."
        )
    if (
        images.ndim == 3
        and images.shape[2] in (3, 4)
        and images.shape[1] > 4
        and "width" not in images.dims
    ):
        raise ValueError(
            f"images has the shape {images.shape}, which looks like a single colour image. "
            "Give it an image axis with images[None]."
        )
    return images


def image_source(images: Any, *, raw: bool = False) -> ImageSource:
    source: ImageSource
    if isinstance(images, str | os.PathLike):
        paths = find_images(local_path(images))
        source = Files(paths, label_folder(paths))
    elif isinstance(images, list | tuple) and all(isinstance(i, str | os.PathLike) for i in images):
        paths = [local_path(path) for path in images]
        source = Files(paths, {"image": list(by_label(paths))})
    else:
        source = Pixels(_labelled(images), raw=raw)
    if not len(source):
        raise ValueError("images is empty.")
    if raw and isinstance(source, Files):
        raise ValueError("transform=False is for an array of ready inputs, but images are files.")
    return source


def _labelled(images: Any) -> xr.DataArray:
    if isinstance(images, torch.Tensor):
        images = images.numpy(force=True)
    if isinstance(images, np.ndarray | da.Array) and images.ndim:
        return xr.DataArray(images).rename(dim_0="image")
    if not isinstance(images, xr.DataArray):
        raise TypeError(
            "images must be a folder, a list of files, an array or a DataArray, but is a "
            f"{type(images).__name__}."
        )
    return images


def images_digest(source: Any, *, progress: bool) -> str:
    """A hash of every image's content and coordinates. File names and dates prove nothing."""
    # A folder's categories do not change the responses, and `extract_to_store` checks them apart.
    names = ["image"] if isinstance(source, Files) else sorted(source.coords, key=str)
    labels = [f"{name} {source.coords[name].values.tolist()!a}" for name in names]
    if isinstance(source, Pixels):
        labels.append(f"{source.pixels.shape} {source.pixels.dtype}")
    hashes = _each_digest(source, lambda item, _: source.content(item), progress)
    return digest([*labels, *map(bytes.fromhex, hashes)])


def picture_digests(source: Any, *, progress: bool) -> list[str]:
    """Of each picture's pixels, whether it comes as a file or in an array, and under any label."""
    return _each_digest(source, lambda *which: np.asarray(source.decode(*which)), progress)


def _each_digest(source: Any, content: Callable[[Any, int], Any], progress: bool) -> list[str]:
    with progress_bar("Checking images", len(source), unit="image", show=progress) as bar:

        def hash_block(start: int, stop: int) -> list[str]:
            bar.update(stop - start)
            return [digest([content(x, i)]) for i, x in enumerate(source.read(start, stop), start)]

        return list(chain(*map_ranges(hash_block, len(source), step=_HASH_BLOCK)))
