"""What `nt.null_mappings` does for a group, as tasks that each hold one mapping."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.group.jackknife import SOURCE
from neurotopo.analysis.nulls.groups import Role, seen_by
from neurotopo.analysis.nulls.ranking import Alternative, compare_group_to_null
from neurotopo.analysis.nulls.replicates import null_models
from neurotopo.mapping.costs.budget import Budget
from neurotopo.study.engine.tasks import Task
from neurotopo.study.report.results import as_array

_REPLICATES_PER_TASK = 10
_OBSERVED = -1  # in place of a replicate's number, for the value that they are compared with


def batches(n_replicates: int) -> Iterator[tuple[int, int]]:
    """The first replicate of each task, and the one after its last."""
    for start in range(0, n_replicates, _REPLICATES_PER_TASK):
        yield start, min(start + _REPLICATES_PER_TASK, n_replicates)


def sharing_a_scramble(splits: Mapping[Any, Task]) -> dict[Any, dict]:
    """Each subject's `role`, so that images which several of them saw are moved alike."""
    codes = seen_by([pd.Index(split.parameters["fit"]) for split in splits.values()])
    return {
        subject: {} if own is None else {"seen_by": own.tolist()}
        for subject, own in zip(splits, codes, strict=True)
    }


def measure_batch(
    measure: Callable[[xr.Dataset], xr.DataArray],
    mapping: xr.Dataset,
    source: xr.DataArray,
    target: xr.DataArray,
    *,
    name: str,
    start: int,
    stop: int,
    seed: int,
    memory: float | None = None,
    device: str | None = None,
    **role: Any,
) -> xr.DataArray:
    """(replicate, metric, roi) values under one null. The first batch has the observed ones too."""
    part = Role(**role), Budget.of(memory, device)
    (model,) = null_models(mapping, source, target, [name], seed, None, False, *part)
    indices = [*[None] * (start == 0), *range(start, int(min(stop, model.n_available(name))))]
    if not indices:  # a time series has run out of lags
        return xr.DataArray(np.empty(0), dims="replicate", name="value")
    common = model.common_work(name)
    found = xr.concat([measure(model.replicate(name, i, common)) for i in indices], "replicate")
    numbers = [_OBSERVED if index is None else index for index in indices]
    return found.assign_coords(replicate=numbers, assumed=model.dependence.describe()).rename(
        "value"
    )


def against_nulls(
    batches: pd.DataFrame, condition: Sequence[str], alternative: Alternative
) -> pd.DataFrame:
    """Each condition's mean over its mappings, corrected over all the rows."""
    if batches.empty or _OBSERVED not in set(batches["replicate"]):
        return pd.DataFrame()
    subjects = batches.filter(["subject", SOURCE]).dropna(axis=1).columns.tolist()
    codes = {"member": subjects, "condition": list(condition)}
    rows = batches.assign(**{n: batches.groupby(c, sort=False).ngroup() for n, c in codes.items()})
    values = as_array(rows, ["condition", "metric", "null", "roi", "member", "replicate"], "value")
    observed = values.sel(replicate=_OBSERVED, drop=True)
    replicates = values.drop_sel(replicate=_OBSERVED)
    test = compare_group_to_null(observed, replicates, over="member", alternative=alternative)
    test["n_mappings"] = observed.count("member")
    found = test.drop_dims("replicate").to_dataframe(observed.dims[:-1]).reset_index()
    conditions = rows[["condition", *condition]].drop_duplicates()
    assumed = rows.groupby("condition")["assumed"].agg(
        lambda own: " | ".join(own.dropna().unique())
    )
    found = found[found["n_mappings"] > 0].join(assumed, on="condition")
    return conditions.merge(found).drop(columns="condition")
