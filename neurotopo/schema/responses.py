"""The data model: what responses and mappings hold, and the checks that every call shares."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

Side = Literal["source", "target"]
Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

SIDES: tuple[Side, Side] = ("source", "target")
POINT_DIMS = ("voxel", "unit")
STREAMS = ("ventral", "lateral", "parietal")
MIN_IMAGES = 3  # over two images, every correlation is +1 or -1


def examples(values: Iterable[Any], limit: int = 5) -> str:
    """A few values, for an error message."""
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    return ", ".join(map(repr, items[:limit])) + (", ..." if len(items) > limit else "")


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


def labels_of(data: xr.DataArray | xr.Dataset, dim: str, name: str = "responses") -> pd.Index:
    """The checked labels of a dimension. One without any is labelled 0, 1, 2, ..."""
    labels = pd.Index(data[dim].values)
    if len(labels) and (labels.inferred_type not in ("integer", "string") or labels.hasnans):
        raise ValueError(
            f"The {dim} labels of {name} must be all integers or all strings, but are "
            f"{examples(labels)}. Replace them with .assign_coords({dim}=...)."
        )
    if not labels.is_unique:
        repeated = labels[labels.duplicated()].unique()
        way_out = "Average repeats first (nt.average_repeats)" if dim == "image" else "Relabel them"
        raise ValueError(
            f"{name} has duplicate {dim} labels ({len(repeated):,} of them: {examples(repeated)}). "
            f"{way_out}, so that each occurs once."
        )
    return labels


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
    _check_labelled_alike(named)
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
    _check_labelled_alike(named)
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


def _check_labelled_alike(named: dict[str, xr.DataArray]) -> None:
    """Without labels, position is all there is; that is safe if all have images 0, 1, 2, ..."""
    bare = [name for name, data in named.items() if "image" not in data.coords]
    if not bare:
        return
    expected = pd.RangeIndex(named[bare[0]].sizes["image"])
    for name, data in named.items():
        if not labels_of(data, "image", name).equals(expected):
            raise ValueError(
                f"{bare[0]} has {len(expected):,} images without labels, so they cannot be matched "
                f"to the {data.sizes['image']:,} of {name}. Label them with "
                ".assign_coords(image=...); nt.shared_images then keeps the common ones."
            )


def points_of(responses: xr.DataArray) -> xr.Dataset:
    """The labels and coordinates of the voxels or units, with the scalar coordinates, in memory."""
    dim = next(dim for dim in POINT_DIMS if dim in responses.dims)
    coords = {
        name: coord.variable.compute()
        for name, coord in responses.coords.items()
        if coord.dims in ((), (dim,))
    }
    return xr.Dataset(coords={**coords, dim: responses[dim].values})


def check_mapping(mapping: xr.Dataset) -> None:
    needed = ("pair_source", "pair_target", "r", "source", "target")
    if not isinstance(mapping, xr.Dataset) or not all(name in mapping.variables for name in needed):
        raise TypeError(f"mapping must be a Dataset like nt.assign's, with {examples(needed)}.")


def side_of(mapping: xr.Dataset, side: Side) -> xr.Dataset:
    """One side of a mapping as `points_of` gave it: on `voxel` or `unit`, without the prefixes."""
    check_mapping(mapping)
    if side not in SIDES:
        raise ValueError(f"The side must be 'source' or 'target', but got {side!r}.")
    dim = mapping.attrs.get(f"{side}_dim", "voxel")
    coords = {
        str(name).removeprefix(f"{side}_"): ((dim,) * variable.ndim, variable.values)
        for name, variable in mapping.variables.items()
        if str(name).startswith(f"{side}_") and variable.dims in ((), (side,))
    }
    return xr.Dataset(coords={**coords, dim: mapping[side].values})


def pair_indices(mapping: xr.Dataset, side: Side) -> np.ndarray:
    """Each pair's position along the dimension `source` or `target`."""
    indices = pd.Index(mapping[side].values).get_indexer(pd.Index(mapping[f"pair_{side}"].values))
    if (indices < 0).any():
        raise ValueError(
            f"The mapping pairs labels that its '{side}' dimension lacks. To take part of a "
            "mapping, select along 'pair'."
        )
    return indices


def other_side(side: Side) -> Side:
    return "target" if side == "source" else "source"


def region_names(values: np.ndarray) -> np.ndarray:
    """Regions as strings, with `""` where there is none."""
    series = pd.Series(values, dtype=object)
    return series.where(series.notna(), "").to_numpy().astype(str)


def region_order(names: np.ndarray) -> list[str]:
    """The distinct regions: the three streams first, then the rest sorted."""
    present = set(names.tolist()) - {""}
    return [name for name in STREAMS if name in present] + sorted(present - set(STREAMS))


def is_simulated(*inputs: xr.DataArray | xr.Dataset) -> bool:
    return any("simulated" in data.coords and bool(data["simulated"].any()) for data in inputs)


def mark_simulated(result: Labelled, *inputs: xr.DataArray | xr.Dataset) -> Labelled:
    """Pass the scalar coordinate `simulated` from any of the inputs on to a result."""
    return result.assign_coords(simulated=True) if is_simulated(*inputs) else result
