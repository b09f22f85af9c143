"""Which of an RDM's images belong to which category."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from neurotopo.schema.labels import images_by_category, labels_of, require_two_categories
from neurotopo.schema.options import examples
from neurotopo.schema.rdms import rdm_images
from neurotopo.schema.responses import MIN_IMAGES, image_coords, same_images

Labels: TypeAlias = xr.DataArray | pd.Series | str


@dataclass(frozen=True)
class TwoCategories:
    names: tuple[Any, Any]
    images: pd.Index  # those of the first category, then those of the second, each sorted
    n_first: int
    n_left_out: int

    @property
    def n_second(self) -> int:
        return len(self.images) - self.n_first

    @property
    def sizes(self) -> tuple[int, int]:
        return self.n_first, self.n_second

    def coords(self) -> dict[str, Any]:
        """Scalar coordinates, which become columns of a table of results."""
        return {
            "first_category": self.names[0],
            "second_category": self.names[1],
            "n_first": self.n_first,
            "n_second": self.n_second,
            "n_images_left_out": self.n_left_out,
        }


def members_of(
    rdm: xr.DataArray, labels: Labels, categories: Sequence[Any] | None
) -> dict[Any, pd.Index]:
    way_out = "Correct them, or drop them with labels, rdm = nt.shared_images(labels, rdm)."
    return images_by_category(_as_series(rdm, labels), rdm_images(rdm), categories, way_out=way_out)


def two_categories(
    rdm: xr.DataArray,
    labels: Labels,
    categories: Sequence[Any] | None,
    *,
    min_images: int = MIN_IMAGES,
) -> TwoCategories:
    members = members_of(rdm, labels, categories)
    require_two_categories(members, min_images, "labels" if categories is None else "categories")
    (first_name, first), (second_name, second) = members.items()
    images = first.append(second)
    _require_distinct_stimuli(rdm, images)
    n_left_out = rdm.sizes["image"] - len(images)
    return TwoCategories((first_name, second_name), images, len(first), n_left_out)


def _as_series(rdm: xr.DataArray, labels: Labels) -> pd.Series:
    rdm_images(rdm)
    if isinstance(labels, str):
        if labels not in image_coords(rdm):
            raise ValueError(
                f"labels={labels!r} is not a coordinate of the RDM's images, which have "
                f"{examples(image_coords(rdm), 20) or 'none'}. Read a file with nt.read_labels."
            )
        labels = rdm[labels]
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
    if "image" not in labels.coords or "image" not in rdm.coords:
        same_images(labels=labels, rdm=rdm)
    return pd.Series(labels.values, labels_of(labels, "image", "labels"), dtype=object)


def _require_distinct_stimuli(rdm: xr.DataArray, images: pd.Index) -> None:
    """Trials of one stimulus are alike in any case, so their labels cannot be permuted."""
    if "stimulus" not in image_coords(rdm):
        return
    shown = pd.Series(rdm["stimulus"].values, rdm["image"].values).loc[images]
    if shown.duplicated().any():
        repeated = shown[shown.duplicated()].unique()
        raise ValueError(
            f"The RDM has several trials of the stimuli {examples(repeated)}, which would count as "
            "independent images. Average repeats first (nt.average_repeats)."
        )
