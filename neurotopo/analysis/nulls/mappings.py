"""Any metric of a mapping, against its values on mappings of scrambled data."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
import xarray as xr

from neurotopo.analysis.nulls.groups import Mappings, Sides, as_group
from neurotopo.analysis.nulls.measure import Measure, Metric, shaped_like
from neurotopo.analysis.nulls.ranking import (
    Alternative,
    alternatives_for,
    as_values,
    compare_group_to_null,
)
from neurotopo.analysis.nulls.replicates import NULLS, NullModel, null_models
from neurotopo.analysis.topography.metrics import spatial_entropy
from neurotopo.mapping.costs.budget import Budget, Memory
from neurotopo.runtime.progress import dask_progress, progress_bar
from neurotopo.runtime.threads import n_threads
from neurotopo.schema.mappings import Side
from neurotopo.schema.options import (
    examples,
    require_count,
    require_fraction,
)
from neurotopo.schema.responses import mark_simulated

_TASKS_PER_FETCH = 16


def null_mappings(
    mapping: Mappings,
    source: Sides,
    target: Sides,
    metric: Metric | Mapping[str, Metric] | None = None,
    *,
    null: str | Sequence[str] = NULLS,
    n_replicates: int = 99,
    alternative: Alternative = "two-sided",
    level: float = 0.95,
    seed: int = 0,
    layout: Side | None = None,
    memory: Memory = None,
    device: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run the whole mapping again on scrambled data, and compare a metric with its values there.

    The smoothness prior makes clusters out of noise, which shuffling a finished map cannot show.
    Replicates use the mapping's own algorithm and parameters. They are dask tasks, which run on
    the current `distributed.Client`, else on as many threads as memory allows.

    Parameters
    ----------
    mapping
        One, or a list of them: a group, whose mean is tested. Each replicate scrambles the whole
        group in one way; among pairs of subjects, each subject in one way in all its pairs.
    source, target : responses
        Those that were mapped; for a group, lists, or one array that all share. Further images are
        ignored.
    metric
        A function from a mapping to a number or a DataArray; by default `spatial_entropy`. A dict
        of them shares the replicates, and adds the dimension `metric`.
    null
        "images" re-pairs the images: the sides are unrelated, but each keeps its spatial structure.
        Repeats move together, and within runs. A time series is instead slid past the other side,
        so its `observed` value is of the mapping fitted on the middle two thirds, and its length
        limits the replicates. "positions" shuffles the places within each sheet of the `layout`
        side: the sides are related, but that one has no map.
    alternative, level
        As for `compare_to_null`.
    memory, device
        As for `assign`. On threads, the budget is for all the replicates that run at once.

    Returns
    -------
    What `compare_to_null` does, with the dimension `null`. The attribute `assumed` says how the
    images were taken to depend on each other.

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
    require_fraction("level", level)
    budget = Budget.of(memory, device)
    default = partial(spatial_entropy, layout=layout)
    measure, mappings = Measure(default if metric is None else metric), as_group(mapping)
    own = [as_values(measure(each)) for each in mappings]
    like = own[0] if len(own) == 1 else xr.concat(own, "member", join="outer").isel(member=0)
    alternatives_for(like, alternative)  # so that a mistake is found before the work
    models = null_models(mappings, source, target, nulls, seed, layout, progress, budget=budget)

    counts = {n: int(min(n_replicates, *(model.n_available(n) for model in models))) for n in nulls}
    is_windowed = any(model.window for model in models)
    wanted: list = [(name, index) for name in nulls for index in range(counts[name])]
    wanted += [("images", None)] * is_windowed
    shared = [dask.delayed(each, traverse=False) for each in (measure, like, *models)]
    common = {
        name: [dask.delayed(NullModel.common_work)(m, name) for m in shared[2:]] for name in nulls
    }
    tasks = [
        dask.delayed(_measure_replicate)(model, *shared[:2], name, index, work)
        for name, index in wanted
        for model, work in zip(shared[2:], common[name], strict=True)
    ]
    # A local scheduler does the work in the first step, and a cluster during the second.
    with dask_progress("Null mappings", show=progress):
        tasks = dask.persist(*tasks, num_workers=min(map(_n_at_once, models)))
    found = []
    with progress_bar("Null mappings", len(tasks), unit="mapping", show=progress) as bar:
        for start in range(0, len(tasks), _TASKS_PER_FETCH):
            found += dask.compute(*tasks[start : start + _TASKS_PER_FETCH])
            bar.update(len(found) - bar.n)
    values = dict(
        zip(wanted, np.reshape(found, (len(wanted), len(models), *like.shape)), strict=True)
    )

    whole, indices = (
        np.array([shaped_like(each, like) for each in own]),
        np.arange(max(counts.values())),
    )
    observed = like.expand_dims(member=len(models)).copy(data=whole)
    replicates = observed.expand_dims(null=np.array(nulls), replicate=indices).copy(
        data=[[values.get((name, index), whole * np.nan) for index in indices] for name in nulls]
    )
    if is_windowed:
        observed = observed.expand_dims(null=np.array(nulls))
        observed = observed.copy(data=[values.get((name, None), whole) for name in nulls])
    options = {"alternative": alternative, "level": level}
    result = compare_group_to_null(observed, replicates, over="member", **options)  # type: ignore[arg-type]
    assumed = " | ".join(dict.fromkeys(model.dependence.describe() for model in models))
    attrs = {"seed": seed, "layout": models[0].layout, "assumed": assumed}
    return mark_simulated(result.assign_attrs(attrs, n_mappings=len(models)), *mappings)


def _measure_replicate(
    model: NullModel,
    measure: Measure,
    like: xr.DataArray,
    null: str,
    index: int | None,
    common: Any,
) -> np.ndarray:
    return shaped_like(measure(model.replicate(null, index, common)), like)


def _n_at_once(model: NullModel) -> int:
    common = max(model.needs.sides, model.needs.matrix * bool(model.prior))
    each = model.needs.held + model.needs.sides * bool(model.window)
    return int(np.clip((model.budget.free() - common) // each, 1, n_threads()))
