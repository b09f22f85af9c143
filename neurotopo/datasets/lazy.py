"""Lazy arrays whose blocks are read from a dataset's files, and its pictures as one of them."""

from collections.abc import Callable

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, DTypeLike

from neurotopo.schema.options import examples
from neurotopo.store.digests import digest, short_digest

_IMAGES_PER_CHUNK = 32


def lazy_blocks(
    read: Callable[[np.ndarray], np.ndarray],
    items: np.ndarray,
    step: int,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    version: object,
) -> da.Array:
    """(item, *shape), from `read` of `step` items at a time. `version` changes with their files."""
    batches = np.split(items, range(step, len(items), step))
    name = f"read-{short_digest(version, digest([items]))}"
    graph = {(name, k, *[0] * len(shape)): (read, batch) for k, batch in enumerate(batches)}
    return da.Array(graph, name, (tuple(map(len, batches)), *((size,) for size in shape)), dtype)


def lazy_pictures(
    read: Callable[[np.ndarray], np.ndarray], items: np.ndarray, labels: np.ndarray, version: object
) -> xr.DataArray:
    shape = read(items[:1]).shape[1:]
    return as_pictures(
        lazy_blocks(read, items, _IMAGES_PER_CHUNK, shape, np.uint8, version), labels
    )


def as_pictures(values: np.ndarray | da.Array, labels: np.ndarray) -> xr.DataArray:
    dims = ("image", "height", "width", "rgb")[: values.ndim]
    return xr.DataArray(values, {"image": labels}, dims, "stimuli").chunk(image=_IMAGES_PER_CHUNK)


def chosen_images(images: ArrayLike | None, available: np.ndarray) -> np.ndarray:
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
