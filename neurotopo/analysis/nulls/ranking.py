"""Observed values against their values on null replicates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.analysis.nulls.p_values import permutation_p
from neurotopo.schema.options import ALTERNATIVES, require_choice, require_fraction
from neurotopo.schema.responses import mark_simulated


def compare_to_null(
    observed: xr.DataArray | float,
    replicates: xr.DataArray | Sequence[xr.DataArray | float],
    *,
    alternative: str = "two-sided",
    level: float = 0.95,
) -> xr.Dataset:
    """A metric's null interval and p-value, from its values on null replicates.

    Parameters
    ----------
    replicates
        A list of values like `observed`, or one array with the further dimension `replicate`.
    alternative
        "less" or "greater" give p = (1 + the replicates as extreme) / (1 + all replicates), and
        "two-sided" twice the smaller of the two.
    level
        The chance that one more replicate would fall between `low` and `high`. With fewer than
        2 / (1 − level) − 1 replicates (39 for 0.95) these are just the extremes, and hold less.

    Returns
    -------
    A Dataset of `observed`, `null_mean`, `low`, `high`, `p`, `n_valid` (replicates that are not
    NaN) and `reason`, and the values themselves as `replicates`. For a table of the summary alone,
    use `.drop_dims("replicate").to_dataframe()`.

    Examples
    --------
    >>> float(nt.compare_to_null(3.5, [1, 2, 3, 4], alternative="greater").p)
    0.4
    """
    require_choice("alternative", alternative, ALTERNATIVES)
    require_fraction("level", level)
    observed = as_values(observed)
    if not isinstance(replicates, xr.DataArray):
        if not len(replicates):
            raise ValueError("replicates is empty. Give the metric of at least one null mapping.")
        replicates = xr.concat([as_values(one) for one in replicates], "replicate", join="outer")
    if not {"replicate", *observed.dims} <= set(replicates.dims):
        raise ValueError(
            f"replicates must have the dimensions {('replicate', *observed.dims)}, but has "
            f"{replicates.dims}."
        )
    result = mark_simulated(xr.Dataset({"observed": observed}), replicates)
    result["replicates"] = as_values(replicates).reindex_like(observed)
    observed, replicates = result["observed"], result["replicates"]

    n_valid = replicates.count("replicate")
    some = replicates.where(n_valid > 0, 0)
    result["null_mean"] = some.mean("replicate").where(n_valid > 0)
    for name, quantile in (("low", (1 - level) / 2), ("high", (1 + level) / 2)):
        bound = some.quantile(quantile, "replicate", method="weibull").drop_vars("quantile")
        result[name] = bound.where(n_valid > 0)
    result["p"] = xr.apply_ufunc(
        permutation_p,
        observed.broadcast_like(n_valid),
        replicates,
        alternative,
        input_core_dims=[[], ["replicate"], []],
        keep_attrs=False,
    )
    result["n_valid"] = n_valid
    reason = xr.where(n_valid > 0, "", "the metric is undefined on every replicate")
    reason = xr.where(observed.isnull(), "the metric is undefined on the mapping", reason)
    result["reason"] = reason.transpose(*n_valid.dims)
    return result.assign_attrs(metric=observed.attrs["name"], alternative=alternative, level=level)


def compare_group_to_null(
    observed: xr.DataArray,
    replicates: xr.DataArray,
    *,
    over: str = "subject",
    alternative: str = "two-sided",
    level: float = 0.95,
) -> xr.Dataset:
    """A group's mean against its mean in each null replicate.

    Parameters
    ----------
    observed, replicates
        As for `compare_to_null`, both with the dimension `over`. The members must share each
        replicate's scramble, as they do when `null_mapping` is given one `index` and `seed`.
        Members whose value is NaN are left out of that mean.

    Returns
    -------
    What `compare_to_null` does. If `replicates` has two or more nulls on the dimension `null`, it
    adds `p_both`, the largest of their p-values: either null alone passes what the other explains.

    Examples
    --------
    >>> observed = xr.DataArray([3, 4], dims="subject")
    >>> replicates = xr.DataArray([[1, 2], [2, 4], [5, 3]], dims=("replicate", "subject"))
    >>> float(nt.compare_group_to_null(observed, replicates, alternative="greater").p)
    0.5
    """
    observed, replicates = as_values(observed), as_values(replicates)
    if over not in observed.dims or over not in replicates.dims:
        raise ValueError(
            f"observed and replicates must both have the dimension {over!r}, but have "
            f"{observed.dims} and {replicates.dims}. Name the group's dimension with over=."
        )
    observed, replicates = xr.align(
        observed, replicates, join="exact", exclude=set(observed.dims) - {over}
    )
    means = [part.mean(over, keep_attrs=True).rename(part.name) for part in (observed, replicates)]
    result = compare_to_null(means[0], means[1], alternative=alternative, level=level)
    if result.sizes.get("null", 1) > 1:
        result["p_both"] = result["p"].max("null", skipna=False)
    return result


def as_values(value: Any) -> xr.DataArray:
    """Floats with their labels alone: counts and reasons differ between replicates."""
    if not isinstance(value, xr.DataArray | int | float | np.number | np.ndarray):
        raise TypeError(
            f"A metric must give a number or a DataArray, but gave a {type(value).__name__}. "
            "Choose one variable of a Dataset."
        )
    array = value if isinstance(value, xr.DataArray) else xr.DataArray(value)
    values = array.reset_coords(drop=True).astype(float).compute()
    return mark_simulated(values.assign_attrs(name=str(array.name or "value")), array)
