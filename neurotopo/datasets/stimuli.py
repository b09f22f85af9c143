"""A dataset's pictures as a lazy array, under the same labels as its responses."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from neurotopo.schema.options import examples
from neurotopo.store.digests import short_digest

_IMAGES_PER_CHUNK = 32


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


def lazy_pictures(
    read: Callable[[Any], np.ndarray], items: np.ndarray, labels: np.ndarray, version: object
) -> xr.DataArray:
    """`read` makes uint8 pictures of some `items`. `version` changes when their files do."""
    shape = read(items[:1]).shape[1:]
    batches = np.split(items, range(_IMAGES_PER_CHUNK, len(items), _IMAGES_PER_CHUNK))
    name = f"stimuli-{short_digest(version, items.tobytes())}"
    graph = {(name, k, *[0] * len(shape)): (read, batch) for k, batch in enumerate(batches)}
    chunks = (tuple(map(len, batches)), *((size,) for size in shape))
    return as_pictures(da.Array(graph, name, chunks, np.uint8), labels)


def as_pictures(values: np.ndarray | da.Array, labels: np.ndarray) -> xr.DataArray:
    dims = ("image", "height", "width", "rgb")[: values.ndim]
    return xr.DataArray(values, {"image": labels}, dims, "stimuli").chunk(image=_IMAGES_PER_CHUNK)
