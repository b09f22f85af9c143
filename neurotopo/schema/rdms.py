"""What an RDM is: dissimilarities on `image` and `other_image`, perhaps in a stack."""

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.runtime.resources import require_memory
from neurotopo.schema.labels import find_labels, labels_of
from neurotopo.schema.options import examples
from neurotopo.schema.responses import MIN_IMAGES

PAIR_DIMS = ("image", "other_image")
VOXEL_COUNTS = ("n_used", "n_left_out")
_ROUNDING = 1e-5  # of the largest value; allows for RDMs that were computed in float32
_BAND = 32  # rows compared with their columns at once, which fit the cache


def rdm_images(rdm: xr.DataArray, name: str = "rdm") -> pd.Index:
    """Check an RDM's form, and return its images.

    `other_image` may hold more images, in any order, so selecting along `image` alone is enough.
    """
    if not isinstance(rdm, xr.DataArray):
        raise TypeError(
            f"{name} must be an xarray.DataArray, but is a {type(rdm).__name__}. Make one with "
            "nt.rdm, nt.open_rdms or nt.from_rsatoolbox."
        )
    if not set(PAIR_DIMS) <= set(rdm.dims) or rdm.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be an RDM, with numbers on the dimensions 'image' and 'other_image', but "
            f"has {rdm.dtype} on {rdm.dims}. Compute one from responses with nt.rdm."
        )
    images = labels_of(rdm, "image", name)
    if len(images) < MIN_IMAGES or not rdm.size:
        raise ValueError(
            f"{name} must hold an RDM of at least {MIN_IMAGES} images, but has {dict(rdm.sizes)}."
        )
    _columns(rdm, images, name)
    return images


def stack_of(rdm: xr.DataArray) -> xr.DataArray:
    """Zeros on the dimensions that RDMs are stacked on, with their coordinates."""
    dims = [dim for dim in rdm.dims if dim not in PAIR_DIMS]
    coords = {
        name: coord.variable.compute()
        for name, coord in rdm.coords.items()
        if set(coord.dims) <= set(dims)
    }
    return xr.DataArray(np.zeros([rdm.sizes[dim] for dim in dims]), coords, dims)


def describe(stack: xr.DataArray, position: int) -> str:
    """Which RDM of a flattened stack this is, as in " for roi='V1'"; empty if there is no stack."""
    where = zip(stack.dims, np.unravel_index(position, stack.shape), strict=True)
    parts = [f"{dim}={examples([stack[dim].values[index]])}" for dim, index in where]
    return f" for {', '.join(parts)}" if parts else ""


def read_matrices(rdm: xr.DataArray, images: pd.Index, name: str = "rdm") -> np.ndarray:
    """A checked (rdm, image, image) float64 copy for these images, with zeros on the diagonal."""
    stack = stack_of(rdm)
    require_memory(
        8 * (2 * stack.size + 3) * len(images) ** 2,
        task=f"Reading {stack.size:,} RDMs of {len(images):,} images",
        way_out="Select fewer with .sel(), or average them.",
    )
    rows = labels_of(rdm, "image", name).get_indexer(images)
    chosen = rdm.variable
    for dim, places in zip(PAIR_DIMS, (rows, _columns(rdm, images, name)), strict=True):
        if not np.array_equal(places, np.arange(chosen.sizes[dim])):
            chosen = chosen.isel({dim: places})
    values = chosen.transpose(..., *PAIR_DIMS).values
    matrices = np.array(values, np.float64, order="C").reshape(-1, len(images), len(images))
    for position, matrix in enumerate(matrices):
        _check_values(matrix, images, name + describe(stack, position))
    return matrices


def distinct_pairs(matrix: np.ndarray) -> np.ndarray:
    """The upper triangle, row by row. SciPy's `squareform` would first copy the whole matrix."""
    return np.concatenate([row[k + 1 :] for k, row in enumerate(matrix)])


def _columns(rdm: xr.DataArray, images: pd.Index, name: str) -> np.ndarray:
    if "other_image" not in rdm.coords and "image" in rdm.coords:
        raise ValueError(
            f"{name} has labels on 'image' but none on 'other_image'. If the columns are in the "
            f"order of the rows, use {name}.assign_coords(other_image={name}.image.values)."
        )
    others = labels_of(rdm, "other_image", name)
    return find_labels(
        images,
        others,
        lambda absent: (
            f"{name} has images that its 'other_image' lacks: {examples(absent)}, where it has "
            f"{examples(others)}. Label and select both dimensions alike."
        ),
    )


def _check_values(matrix: np.ndarray, images: pd.Index, name: str) -> None:
    diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, 0)
    if (n_missing := np.count_nonzero(~np.isfinite(matrix), axis=1)).any():
        worst = images[n_missing == n_missing.max()]
        raise ValueError(
            f"{name} has {n_missing.sum():,} missing or infinite values, most of them for the "
            f"images {examples(worst)}. Leave such images out with .drop_sel(image=...)."
        )
    tolerance = _ROUNDING * max(matrix.max(), -matrix.min(), 1e-300)
    bands = [slice(start, start + _BAND) for start in range(0, len(matrix), _BAND)]
    if any(np.abs(matrix[b, b.start :].T - matrix[b.start :, b]).max() > tolerance for b in bands):
        gap = np.abs(matrix - matrix.T)
        row, column = np.unravel_index(gap.argmax(), gap.shape)
        raise ValueError(
            f"{name} is not symmetric: the images {examples(images[[row, column]])} have "
            f"{matrix[row, column]:.6g} one way and {matrix[column, row]:.6g} the other. "
            "An RDM's rows and columns must be the same images."
        )
    usual = matrix.sum() / (matrix.size - len(matrix))
    if diagonal.mean() > max(usual, 0) + tolerance:
        raise ValueError(
            f"{name} holds similarities: its diagonal averages {diagonal.mean():.3g}, and the rest "
            f"{usual:.3g}. An RDM holds dissimilarities, such as 1 minus the correlations."
        )
