"""Labels: checking them, finding them, and the names of regions and categories."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.options import examples

STREAMS = ("ventral", "lateral", "parietal")
Labels: TypeAlias = xr.DataArray | pd.Series | str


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


def require_labelled_alike(named: dict[str, xr.DataArray]) -> None:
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


def find_labels(wanted: Any, available: Any, explain: Callable[[pd.Index], str]) -> np.ndarray:
    """Where each wanted label is among the available. `explain` words the error for any absent."""
    wanted, available = (x if isinstance(x, pd.Index) else pd.Index(x) for x in (wanted, available))
    positions = available.get_indexer(wanted)
    if (positions < 0).any():
        raise ValueError(explain(wanted[positions < 0]))
    return positions


def region_names(values: np.ndarray) -> np.ndarray:
    """Regions as strings, with `""` where there is none."""
    series = pd.Series(values, dtype=object)
    return series.where(series.notna(), "").to_numpy().astype(str)


def region_order(names: np.ndarray) -> list[str]:
    """The distinct regions: the three streams first, then the rest sorted."""
    present = set(names.tolist()) - {""}
    return [name for name in STREAMS if name in present] + sorted(present - set(STREAMS))


def label_series(data: xr.DataArray, labels: Labels, name: str) -> pd.Series:
    """The labels that a user gave for the images of `data`, indexed by image."""
    if isinstance(labels, str):
        known = [key for key, coord in data.coords.items() if coord.dims == ("image",)]
        if labels not in known:
            raise ValueError(
                f"labels={labels!r} is not a coordinate of the images of {name}, which have "
                f"{examples(known, 20) or 'none'}. Keep pictures in a subfolder for each category, "
                "or read a table with nt.read_labels."
            )
        labels = data[labels]
    elif isinstance(labels, pd.Series):
        if labels.index.name is None and labels.index.inferred_type == "integer":
            raise ValueError(
                f"labels is a Series whose index ({examples(labels.index)}) may be row numbers. "
                "Use table.set_index('image'), or .rename_axis('image') if these are the images."
            )
        labels = xr.DataArray(labels.to_numpy(object), {"image": labels.index.to_numpy()}, "image")
    if not isinstance(labels, xr.DataArray) or labels.dims != ("image",):
        given = f"on {labels.dims}" if isinstance(labels, xr.DataArray) else type(labels).__name__
        raise TypeError(
            "labels must be a DataArray on 'image', a Series indexed by image or the name of a "
            f"coordinate, but is {given}. Use xr.DataArray(values, {{'image': images}})."
        )
    require_labelled_alike({"labels": labels, name: data})
    return pd.Series(labels.values, labels_of(labels, "image", "labels"), dtype=object)


def images_by_category(
    labels: pd.Series, images: pd.Index, categories: Sequence[Any] | None, *, way_out: str
) -> dict[Any, pd.Index]:
    """The sorted images of each of `categories`; by default of every category, in sorted order.

    A label for an image that is not there is refused: ids that are off by one look just like that.
    """
    labels = labels[labels.notna() & (labels != "")]
    off_by_one = "Check that both count from 0, or both from 1. " * (
        images.inferred_type == "integer"
    )
    find_labels(
        labels.index,
        images,
        lambda absent: (
            f"{len(absent):,} of the {len(labels):,} labels match no image: they are for "
            f"{examples(absent)}, and the data set has {examples(images)}. "
            + (
                "Name the images the same way in both."
                if len(absent) == len(labels)
                else off_by_one + way_out
            )
        ),
    )
    present = labels.drop_duplicates().tolist()
    present.sort(key=lambda name: (isinstance(name, str), name))
    if not present:
        raise ValueError("labels gives no image a category: every label is empty.")
    chosen = present if categories is None else _checked_choice(categories, present)
    return {name: labels.index[labels == name].sort_values() for name in chosen}


def require_two_categories(members: dict[Any, pd.Index], min_images: int, chosen_by: str) -> None:
    if len(members) != 2:
        raise ValueError(
            f"A contrast is between two categories, but {chosen_by} has {len(members):,}: "
            f"{examples(members, 10)}. Choose two with categories=(first, second)."
        )
    for name, images in members.items():
        if len(images) < min_images:
            raise ValueError(
                f"Each category needs at least {min_images} images, but {name!r} has "
                f"{len(images)}: {examples(images)}. Label more images, or choose another."
            )


def _checked_choice(categories: Sequence[Any], present: list[Any]) -> list[Any]:
    # A set has no order, and the order decides the sign of d.
    is_list = np.ndim(np.asarray(categories, object)) == 1
    chosen = list(np.asarray(categories, object)) if is_list else []
    if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(present):
        raise ValueError(
            f"categories must be a list of different labels, from {examples(present, 20)}, "
            f"but got {categories!r}."
        )
    return chosen
