"""Two categories of an RDM's images, and their effects under resampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.similarity.resampling import MIN_BOOTSTRAP_IMAGES, Resamples, resample
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.scrambles import PairDesign
from neurotopo.schema.independence.splits import NOT_SERIAL
from neurotopo.schema.labels import Labels, images_by_category, label_series, require_two_categories
from neurotopo.schema.options import examples, require_count, require_fraction
from neurotopo.schema.rdms import VOXEL_COUNTS, describe, rdm_images, read_matrices, stack_of
from neurotopo.schema.responses import MIN_IMAGES, image_coords


@dataclass(frozen=True)
class TwoCategories:
    names: tuple[Any, Any]
    images: pd.Index  # those of the first category, then those of the second, each sorted
    sizes: tuple[int, int]
    n_left_out: int

    def resampled(
        self, rdm: xr.DataArray, settings: dict[str, Any], progress: bool
    ) -> tuple[np.ndarray, PairDesign, Resamples]:
        """The distances and their effects. `settings` is updated with what was done."""
        stack, distances = stack_of(rdm), read_matrices(rdm, self.images)
        is_first = pd.Series(np.arange(len(self.images)) < self.sizes[0], self.images)
        dependence = Dependence.of_rdm(rdm, distances, is_first)
        design = PairDesign(
            dependence, dependence.images.get_indexer(self.images), is_first.to_numpy()
        )
        if design.counted is not None:
            _require_pairs(design, self.names)
        if min(design.n_blocks) < MIN_BOOTSTRAP_IMAGES:
            settings["n_bootstraps"] = 0
        n_images, n_sets = len(self.images), settings["n_permutations"] + settings["n_bootstraps"]
        n_bytes = n_images * (n_sets + 15 * settings["n_bootstraps"] + 64 * n_images)
        require_memory(
            n_bytes + 64 * stack.size * n_sets,
            task=f"Resampling {n_images:,} images {n_sets:,} times",
            way_out="Lower n_permutations or n_bootstraps, or label fewer images.",
        )
        matrices = read_matrices(rdm, dependence.images) if design.strata is None else distances
        counts = (settings[name] for name in ("n_permutations", "n_bootstraps", "seed"))
        with progress_bar("Resampling", stack.size * n_sets, unit="set", show=progress) as bar:
            effects = resample(matrices, design, *counts, advance=bar.update)  # type: ignore[misc]
        if len(undefined := np.flatnonzero(np.isnan(effects.observed[0]))):
            raise ValueError(
                f"rdm{describe(stack, undefined[0])} does not vary within the categories "
                f"{self.names}, so d is undefined. For a model RDM, use nt.compare_rdms."
            )
        settings |= {"n_permutations": effects.permuted.shape[-1], "assumed": dependence.describe()}
        if np.isnan(effects.reference).any():
            settings["reason"] = (
                "no test: the middle of the series has too few of a category; it needs more blocks"
            )
        elif min(design.n_blocks) < MIN_BOOTSTRAP_IMAGES:
            settings["reason"] = "no interval: a category has fewer than four independent parts"
        return distances, design, effects

    def labelled(self, columns: dict[str, Any], like: xr.DataArray, settings: dict) -> xr.Dataset:
        """The categories are scalar coordinates, which become columns of a table of results."""
        names = ("first_category", "second_category", "n_first", "n_second", "n_images_left_out")
        own = dict(zip(names, (*self.names, *self.sizes, self.n_left_out), strict=True))
        return xr.Dataset(
            {name: (like.dims, np.reshape(values, like.shape)) for name, values in columns.items()},
            {**like.drop_vars(VOXEL_COUNTS, errors="ignore").coords, **own},
            {"categories": list(self.names), **settings},
        )


def checked_settings(*, min_bootstraps: int, **settings: Any) -> dict[str, Any]:
    for name, least in {"n_permutations": 1, "n_bootstraps": min_bootstraps, "seed": 0}.items():
        require_count(name, settings[name], minimum=least)
    require_fraction("confidence", settings["confidence"])
    return settings


def members_of(
    rdm: xr.DataArray, labels: Labels, categories: Sequence[Any] | None
) -> dict[Any, pd.Index]:
    way_out = "Correct them, or drop them with labels, rdm = nt.shared_images(labels, rdm)."
    images, given = rdm_images(rdm), label_series(rdm, labels, "rdm")
    return images_by_category(given, images, categories, way_out=way_out)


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
    return TwoCategories((first_name, second_name), images, (len(first), len(second)), n_left_out)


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


def _require_pairs(design: PairDesign, names: tuple[Any, Any]) -> None:
    assert design.counted is not None
    for name, own in zip(names, (design.is_first, ~design.is_first), strict=True):
        if design.counted[np.ix_(own, own)].sum() < 2 * MIN_IMAGES:
            raise ValueError(
                f"The images of {name!r} all lie in one run, or close in time, so their likeness "
                "cannot be told from that of any such images. "
                f"{NOT_SERIAL * design.dependence.is_serial}"
            )
