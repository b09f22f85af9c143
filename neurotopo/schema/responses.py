"""What responses are, and how two sets of them meet."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.labels import labels_of, region_names, require_labelled_alike
from neurotopo.schema.options import examples

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

POINT_DIMS = ("voxel", "unit")
MIN_IMAGES = 3  # over two images, every correlation is +1 or -1


def point_dim(responses: xr.DataArray, name: str = "responses") -> str:
    """Check that these are responses, and return `"voxel"` or `"unit"`."""
    if not isinstance(responses, xr.DataArray):
        raise TypeError(
            f"{name} must be an xarray.DataArray, but is a {type(responses).__name__}. "
            "Wrap an array with xr.DataArray(values, dims=('voxel', 'image'))."
        )
    others = [dim for dim in responses.dims if dim not in ("image", "subject")]
    if "image" not in responses.dims or len(others) != 1 or others[0] not in POINT_DIMS:
        raise ValueError(
            f"{name} must have the dimensions 'image', one of 'voxel' or 'unit', and optionally "
            f"'subject', but has {responses.dims}. Rename them with .rename()."
        )
    if responses.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but has dtype {responses.dtype}.")
    for dim in responses.dims:
        labels_of(responses, str(dim), name)
    return str(others[0])


def shown_by(data: xr.DataArray | xr.Dataset) -> str:
    """The coordinate that says what was shown: single trials have labels of their own."""
    return "stimulus" if "stimulus" in data.coords else "image"


def single_subject(responses: xr.DataArray, name: str = "responses") -> xr.DataArray:
    """Checked responses as (voxel or unit, image)."""
    dim = point_dim(responses, name)
    if "subject" in responses.dims:
        if responses.sizes["subject"] != 1:
            subjects = responses["subject"].values
            raise ValueError(
                f"{name} holds {len(subjects)} subjects ({examples(subjects)}), but this works on "
                f"one at a time. Choose with {name}.sel(subject=...)."
            )
        responses = responses.squeeze("subject")
    return responses.transpose(dim, "image")


def same_images(min_images: int = MIN_IMAGES, **named: xr.DataArray) -> pd.Index:
    """The sorted image labels, which all these arrays must have in common."""
    require_labelled_alike(named)
    labels = {name: labels_of(data, "image", name) for name, data in named.items()}
    (first_name, first), *others = labels.items()
    for name, other in others:
        n_common = int(first.isin(other).sum())
        if not n_common == len(first) == len(other):
            relabel = "" if n_common else " If they are the same images, label them alike instead."
            raise ValueError(
                f"{first_name} and {name} have different images: {len(first):,} in {first_name} "
                f"({examples(first, 3)}), {len(other):,} in {name} ({examples(other, 3)}) and "
                f"{n_common:,} in both. Cut them to the common ones with "
                f"nt.shared_images({first_name}, {name}).{relabel}"
            )
    if len(first) < min_images:
        raise ValueError(f"Too few images: this needs at least {min_images}, but got {len(first)}.")
    return first.sort_values()


def shared_images(*responses: xr.DataArray) -> tuple[xr.DataArray, ...]:
    """Cut each array to the images that all have, in the first array's order. Nothing is read.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=1, n_images=20)
    >>> early, late = nt.shared_images(study.isel(image=slice(15)), study.isel(image=slice(12, 20)))
    >>> late.image.values
    array([12, 13, 14])
    """
    named = {f"array {position}": data for position, data in enumerate(responses, start=1)}
    if not named or not all(isinstance(d, xr.DataArray) and "image" in d.dims for d in responses):
        raise TypeError("shared_images takes one or more DataArrays with the dimension 'image'.")
    require_labelled_alike(named)
    labels = [labels_of(data, "image", name) for name, data in named.items()]
    common = labels[0]
    for other in labels[1:]:
        common = common[common.isin(other)]
    if common.empty:
        found = "; ".join(f"{n} has {examples(i, 3)}" for n, i in zip(named, labels, strict=True))
        raise ValueError(f"No image is in every array: {found}. Label them the same way.")
    return tuple(
        data if own.equals(common) else data.isel(image=own.get_indexer(common))
        for data, own in zip(responses, labels, strict=True)
    )


def points_of(responses: xr.DataArray) -> xr.Dataset:
    """The labels and coordinates of the voxels or units, with the scalar coordinates, in memory."""
    dim = next(dim for dim in POINT_DIMS if dim in responses.dims)
    coords = {
        name: _without_gaps(coord.variable.compute())
        for name, coord in responses.coords.items()
        if coord.dims in ((), (dim,))
    }
    return xr.Dataset(coords={**coords, dim: responses[dim].values})


def _without_gaps(coord: xr.Variable) -> xr.Variable:
    """An outer join leaves NaN in the text of points that a subject lacks."""
    if coord.dtype == object and coord.ndim and pd.api.types.infer_dtype(coord.values) == "string":
        return coord.copy(data=region_names(coord.values))
    return coord


def is_simulated(*inputs: xr.DataArray | xr.Dataset) -> bool:
    marks = (data.coords.variables.get("simulated") for data in inputs)
    return any(mark is not None and mark.values.any() for mark in marks)


def mark_simulated(result: Labelled, *inputs: xr.DataArray | xr.Dataset) -> Labelled:
    """Pass the scalar coordinate `simulated` from any of the inputs on to a result."""
    return result.assign_coords(simulated=True) if is_simulated(*inputs) else result


def image_order(responses: xr.DataArray | xr.Dataset, images: pd.Index) -> np.ndarray:
    """Summing in the order of the labels makes even the rounding independent of the input's."""
    return pd.Index(responses["image"].values).get_indexer(images)


def image_coords(data: xr.DataArray | xr.Dataset) -> dict[Hashable, xr.Variable]:
    """The coordinates that describe the images, other than their labels."""
    return {
        name: coord.variable.compute()
        for name, coord in data.coords.items()
        if coord.dims == ("image",) and name != "image"
    }
