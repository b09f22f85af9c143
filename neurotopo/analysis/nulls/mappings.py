"""Any metric of a mapping, against its values on mappings of scrambled data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr

from neurotopo.analysis.nulls.ranking import as_values, compare_to_null
from neurotopo.analysis.nulls.replicates import NULLS, NullModel
from neurotopo.analysis.topography.metrics import spatial_entropy
from neurotopo.mapping.problem import memory_needed
from neurotopo.runtime.progress import dask_progress, progress_bar
from neurotopo.runtime.resources import available_memory, n_threads
from neurotopo.schema.mappings import Side
from neurotopo.schema.options import (
    ALTERNATIVES,
    examples,
    require_choice,
    require_count,
    require_fraction,
)
from neurotopo.schema.responses import mark_simulated

Metric = Callable[[xr.Dataset], Any]


def null_mappings(
    mapping: xr.Dataset,
    source: xr.DataArray,
    target: xr.DataArray,
    metric: Metric | Mapping[str, Metric] | None = None,
    *,
    null: str | Sequence[str] = NULLS,
    n_replicates: int = 99,
    alternative: str = "two-sided",
    level: float = 0.95,
    seed: int = 0,
    layout: Side | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run the whole mapping again on scrambled data, and compare a metric with its values there.

    The smoothness prior makes clusters out of noise, which shuffling a finished map cannot show.
    Replicates use the mapping's own algorithm and parameters. They are dask tasks, which run on
    the current `distributed.Client`, else on as many threads as memory allows.

    Parameters
    ----------
    source, target : responses
        Those that were mapped. Further images are ignored.
    metric
        A function from a mapping to a number or a DataArray; by default `spatial_entropy`. A dict
        of them shares the replicates, and adds the dimension `metric`.
    null
        "images" re-pairs the images: the sides are unrelated, but each keeps its spatial structure.
        "positions" shuffles the places of the `layout` side: they are related, but it has no map.
    alternative, level
        As for `compare_to_null`.

    Returns
    -------
    What `compare_to_null` does, with the dimension `null`.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> mapping = nt.assign(brain, model)
    >>> test = nt.null_mappings(mapping, brain, model, null="positions", n_replicates=39)
    >>> test.p.values
    array([[0.05, 0.05, 0.05]])
    """
    nulls = [null] if isinstance(null, str) else list(dict.fromkeys(null))
    if not nulls:
        raise ValueError(f"null must name at least one of {examples(NULLS)}, but is empty.")
    require_count("n_replicates", n_replicates)
    require_choice("alternative", alternative, ALTERNATIVES)
    require_fraction("level", level)
    measure = _Measure(metric, layout)
    observed = measure(mapping)
    model = NullModel.of(mapping, source, target, nulls, seed, layout, progress)

    shared = dask.delayed(model, traverse=False), dask.delayed(measure, traverse=False)
    tasks = [
        dask.delayed(_measure_replicate)(*shared, name, index)
        for name in nulls
        for index in range(n_replicates)
    ]
    # A local scheduler does the work in the first step, and a cluster during the second.
    with dask_progress("Null mappings", show=progress):
        tasks = dask.persist(*tasks, num_workers=_n_at_once(mapping))
    values = []
    with progress_bar("Null mappings", len(tasks), unit="mapping", show=progress) as bar:
        for task in tasks:
            values.append(task.compute().reindex_like(observed).transpose(*observed.dims).values)
            bar.update()
    replicates = xr.DataArray(
        np.reshape(values, (len(nulls), n_replicates, *observed.shape)),
        {"null": nulls, "replicate": np.arange(n_replicates), **observed.indexes},
        ("null", "replicate", *observed.dims),
    )
    result = compare_to_null(observed, replicates, alternative=alternative, level=level)
    return mark_simulated(result.assign_attrs(seed=seed, layout=model.layout), mapping)


class _Measure:
    """One metric or several, as a function from a mapping to one array."""

    def __init__(self, metric: Metric | Mapping[str, Metric] | None, layout: Side | None) -> None:
        functions = list(metric.values()) if isinstance(metric, Mapping) else [metric]
        if metric is not None and not (functions and all(map(callable, functions))):
            raise TypeError(
                "metric must be a function of a mapping, such as nt.spatial_entropy, or a dict of "
                f"them by name, but got a {type(metric).__name__}."
            )
        self.metric, self.layout = metric, layout

    def __call__(self, mapping: xr.Dataset) -> xr.DataArray:
        if self.metric is None:
            return as_values(spatial_entropy(mapping, layout=self.layout))
        if not isinstance(self.metric, Mapping):
            return as_values(self.metric(mapping))
        values = {name: as_values(metric(mapping)) for name, metric in self.metric.items()}
        dims = {name: value.dims for name, value in values.items()}
        if len({frozenset(own) for own in dims.values()}) > 1:
            raise ValueError(
                f"Metrics tested together must have the same dimensions, but got {dims}. Test them "
                "apart, or measure each nt.null_mapping and call nt.compare_to_null."
            )
        stacked = xr.concat(list(values.values()), "metric", join="outer")
        return stacked.assign_coords(metric=list(values)).rename("metric value")


def _measure_replicate(model: NullModel, measure: _Measure, null: str, index: int) -> xr.DataArray:
    return measure(model.replicate(null, index))


def _n_at_once(mapping: xr.Dataset) -> int:
    each = memory_needed(*(mapping.sizes[dim] for dim in ("source", "target", "image")))
    scrambled_copy = 8 * mapping.sizes["source"] * mapping.sizes["image"]
    return int(np.clip(available_memory() // (each + scrambled_copy), 1, n_threads()))
