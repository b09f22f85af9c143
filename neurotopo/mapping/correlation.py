"""Lazy correlations between two sets of responses."""

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.mappings import prefixed
from neurotopo.schema.options import require_count
from neurotopo.schema.responses import (
    image_order,
    mark_simulated,
    points_of,
    same_images,
    single_subject,
)
from neurotopo.schema.standardize import correlation_block, standardize_rows

_VALUES_PER_BLOCK = 2**24


def correlate(
    source: xr.DataArray, target: xr.DataArray, *, block_size: int = 4096
) -> xr.DataArray:
    """Pearson correlations over images, as a lazy float32 `(target, source)` array.

    Images are matched by label. A constant voxel or unit, or one with a missing value, has NaN.
    Each dask block covers at most `block_size` targets by `block_size` sources.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=50)
    >>> nt.correlate(study.sel(subject=1), study.sel(subject=2)).dims
    ('target', 'source')
    """
    require_count("block_size", block_size)
    source, target = single_subject(source, "source"), single_subject(target, "target")
    images = same_images(source=source, target=target)
    n_rows = min(block_size, 1 + _VALUES_PER_BLOCK // len(images))
    blocks = da.blockwise(
        correlation_block,
        "ts",
        _standardized(target, images, n_rows),
        "ti",
        _standardized(source, images, n_rows),
        "si",
        concatenate=True,
        meta=np.empty((0, 0), np.float32),
    )
    coords = prefixed(points_of(target), "target") | prefixed(points_of(source), "source")
    result = xr.DataArray(
        blocks, coords, ("target", "source"), name="r", attrs={"n_images": len(images)}
    )
    return mark_simulated(result, source, target)


def _standardized(responses: xr.DataArray, images: pd.Index, n_rows: int) -> da.Array:
    rows = da.asarray(responses.data, chunks=(n_rows, -1), name=False).rechunk((n_rows, -1))
    order = image_order(responses, images)
    return rows.map_blocks(_standardized_block, order, meta=np.empty((0, 0), np.float32))


def _standardized_block(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    return standardize_rows(values, np.arange(len(values)), order)
