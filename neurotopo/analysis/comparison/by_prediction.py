"""Networks compared by how well they predict held-out responses."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.comparison.held_out import Predictor
from neurotopo.analysis.comparison.options import ALL, DIMS, Options
from neurotopo.analysis.encoding.folds import Split
from neurotopo.analysis.encoding.layer_fit import reasons_not_to_fit
from neurotopo.runtime.progress import in_memory, progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.ceilings import has_ceiling, noise_ceiling
from neurotopo.schema.labels import region_names, region_order
from neurotopo.schema.responses import (
    image_order,
)
from neurotopo.schema.standardize import USABLE


def held(responses: xr.DataArray, name: str, progress: bool) -> xr.DataArray:
    way_out = "Select fewer images or regions, or extract fewer units with max_units=."
    require_memory(3 * responses.nbytes, task=f"Comparing {name}", way_out=way_out)
    return in_memory(responses, name, progress)


def _usable(responses: xr.DataArray, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The points that can be fitted, in the order of their labels, and their values."""
    columns, order = (
        image_order(responses, split.images),
        np.argsort(responses[responses.dims[0]].values),
    )
    rows = order[reasons_not_to_fit(responses.values, columns[split.train])[order] == USABLE]
    values = responses.values
    for axis, kept in enumerate((rows, columns)):
        if not np.array_equal(kept, np.arange(values.shape[axis])):
            values = values.take(kept, axis)
    return rows, values


def _regions(brain: xr.DataArray, by: str | None) -> np.ndarray:
    if by is not None and (by not in brain.coords or "image" in brain[by].dims):
        raise ValueError(f"by must be a coordinate of every subject's voxels, but got {by!r}.")
    return region_names(np.broadcast_to(ALL if by is None else brain[by].values, len(brain)))


def by_prediction(
    networks: dict[str, xr.DataArray],
    brains: dict[Any, xr.DataArray],
    predictor: Predictor,
    n_units: int | None,
    options: Options,
) -> xr.Dataset:
    split = predictor.split
    bootstrap = options.bootstrap(split.dependence, split.test)
    groups = region_order(np.concatenate([_regions(own, options.by) for own in brains.values()]))
    voxels, upper = {}, np.full((len(groups), len(brains)), np.nan)
    whole = []
    for subject, (title, brain) in enumerate(brains.items()):
        rows, values = _usable(brain, split)
        if not len(rows):
            raise ValueError(
                f"Every voxel of subject {title!r} is constant or has a missing value. If it lacks "
                "some images, drop those from all the arrays."
            )
        whole.append(values)
        regions, tested = (
            _regions(brain, options.by)[rows],
            brain[:, image_order(brain, split.images)[split.test]],
        )
        limits = np.sqrt(noise_ceiling(tested).values[rows]) if has_ceiling(brain) else None
        for group, name in enumerate(groups):
            if (is_own := regions == name).any():
                voxels[group, subject] = values if is_own.all() else values[is_own]
                upper[group, subject] = np.nan if limits is None else _mean(limits[is_own])
    if not voxels:
        raise ValueError("No voxel of the brains is in a region, varies, and has no missing value.")

    def units_of(name: str) -> np.ndarray:
        units = _usable(held(networks[name], name, options.progress), split)[1]
        if len(units) < (n_units or 1):
            raise ValueError(
                f"{name!r} has {len(units):,} responsive units, but {n_units or 1:,} are needed."
            )
        return units

    def scored(units: np.ndarray, name: str, cells: list[tuple[int, int]]) -> Iterator[Any]:
        if n_units is None or n_units >= len(units):
            yield from predictor.scores(units, [voxels[cell] for cell in cells])
            return
        # A sample for each subject lets the interval allow for the sampling too.
        for cell in cells:
            rng = np.random.default_rng([options.seed, zlib.crc32(name.encode()), cell[1]])
            sample = np.sort(rng.choice(len(units), n_units, replace=False))
            yield from predictor.scores(units[sample], [voxels[cell]])

    if n_units is None and predictor.method == "assign":
        n_units = min(len(units_of(name)) for name in networks)
    scores = np.full((len(groups), len(networks), len(brains)), np.nan)
    parts, lower = np.zeros((*scores.shape, 2, len(split.test))), np.full(upper.shape, np.nan)
    n_fits = len(voxels) * (len(networks) + 1)
    with progress_bar("Comparing", n_fits, unit="fit", show=options.progress) as bar:
        for number, name in enumerate(networks):
            for cell, found in zip(voxels, scored(units_of(name), name, list(voxels)), strict=True):
                scores[cell[0], number, cell[1]], parts[cell[0], number, cell[1]] = (
                    found[0],
                    found[1:],
                )
                bar.update()
        for subject, other in enumerate(whole[1:] + whole[:1] if len(whole) > 1 else []):
            cells = [cell for cell in voxels if cell[1] == subject]
            for cell, found in zip(cells, scored(other, "", cells) if cells else [], strict=True):
                lower[cell] = found.score
                bar.update()
    ceilings = np.array([[_mean(row) for row in each] for each in zip(lower, upper, strict=True)])
    result = options.labelled(
        bootstrap.of_predictions(scores, parts, DIMS), groups, scores, ceilings
    )
    tested_images = split.images[np.sort(split.test)].tolist()
    return result.assign_attrs(
        n_units=n_units, test_images=tested_images, assumed=split.dependence.describe()
    )


def _mean(values: np.ndarray) -> float:
    return float(pd.Series(values).mean())
