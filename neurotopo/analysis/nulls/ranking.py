"""Observed values against their values on null replicates."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from neurotopo.analysis.nulls.p_values import largest_statistic_p, permutation_p, standardized
from neurotopo.schema.options import ALTERNATIVES, require_choice, require_fraction
from neurotopo.schema.responses import mark_simulated

Alternative: TypeAlias = str | Mapping[str, str]


def compare_to_null(
    observed: xr.DataArray | float,
    replicates: xr.DataArray | Sequence[xr.DataArray | float],
    *,
    alternative: Alternative = "two-sided",
    level: float = 0.95,
) -> xr.Dataset:
    """A metric's null interval and p-value, from its values on null replicates.

    Parameters
    ----------
    replicates
        A list of values like `observed`, or one array with the further dimension `replicate`.
    alternative
        "less" or "greater" give p = (1 + the replicates as extreme) / (1 + all replicates), and
        "two-sided" twice the smaller of the two. A dict chooses for each label of `metric`.
    level
        The chance that one more replicate would fall between `low` and `high`. With fewer than
        2 / (1 − level) − 1 replicates (39 for 0.95) these are just the extremes, and hold less.

    Returns
    -------
    A Dataset of `observed`, `null_mean`, `low`, `high`, `n_valid` (replicates that are not NaN) and
    `reason`; the values themselves as `replicates`; and these:

    p, p_corrected
        `p_corrected` allows for all the regions, metrics or whatever else `observed` is on.
    p_both
        Given several nulls on `null`, the largest `p_corrected`. A claim must beat them all.
    z
        How many of the replicates' SDs the observed value lies from their mean.

    For a table of the summary alone, use `.drop_dims("replicate").to_dataframe()`.

    Examples
    --------
    >>> float(nt.compare_to_null(3.5, [1, 2, 3, 4], alternative="greater").p)
    0.4
    """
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
    name, own_dims = observed.attrs["name"], observed.dims
    dims = [dim for dim in result["replicates"].dims if dim != "replicate"]
    like = result["replicates"].isel(replicate=0, drop=True)
    values = result["replicates"].variable.transpose(*dims, "replicate").values
    own, tail = (
        result["observed"].variable.set_dims(like.sizes).values,
        alternatives_for(like, alternative),
    )

    known = np.ma.masked_invalid(values)
    n_valid, mean = known.count(axis=-1), known.mean(axis=-1)
    ordered, rows = np.sort(values, axis=-1), n_valid[..., None]
    # Weibull's plotting positions, at which one more replicate has the chance `level` of fitting.
    places = np.clip(
        np.array([1 - level, 1 + level]) / 2 * (rows + 1) - 1, 0, np.maximum(rows - 1, 0)
    )
    below, above = (
        np.take_along_axis(ordered, f(places).astype(int), -1) for f in (np.floor, np.ceil)
    )
    bounds = below + (above - below) * (places % 1)
    p = np.select(
        [tail == each for each in ALTERNATIVES],
        [permutation_p(own, values, each) for each in ALTERNATIVES],
    )
    spread = np.ma.masked_less_equal(known.std(axis=-1, ddof=1), 1e-12 * abs(np.ma.filled(mean, 0)))
    reason = np.where(n_valid > 0, "", "the metric is undefined on every replicate")
    columns = {
        "null_mean": np.ma.filled(mean, np.nan),
        "low": bounds[..., 0],
        "high": bounds[..., 1],
        "p": p,
        "p_corrected": np.maximum(
            p, _corrected(own, values, tail, [d in own_dims and d != "null" for d in dims])
        ),
        "z": (own - np.ma.filled(mean, np.nan)) / np.ma.filled(spread, np.nan),
        "n_valid": n_valid,
        "reason": np.where(np.isnan(own), "the metric is undefined on the mapping", reason),
    }
    result = result.assign({name: (dims, column) for name, column in columns.items()})
    if result.sizes.get("null", 1) > 1:
        result["p_both"] = result["p_corrected"].max("null", skipna=False)
    attrs = {"metric": name, "alternative": alternative, "level": level}
    return result.assign_attrs(attrs)


def alternatives_for(like: xr.DataArray, alternative: Alternative) -> np.ndarray:
    """One for each of its values."""
    if not isinstance(alternative, Mapping):
        require_choice("alternative", alternative, ALTERNATIVES)
        return np.full(like.shape, alternative)
    if "metric" not in like.dims:
        raise ValueError("alternative can be a dict only if there is a dict of metrics.")
    chosen = [alternative.get(name) for name in like["metric"].values.tolist()]
    for name, each in zip(like["metric"].values.tolist(), chosen, strict=True):
        require_choice(f"alternative[{name!r}]", each, ALTERNATIVES)
    return xr.Variable("metric", chosen).set_dims(like.sizes).values


def _corrected(
    observed: np.ndarray, replicates: np.ndarray, tail: np.ndarray, is_family: list[bool]
) -> np.ndarray:
    """The observed value is standardised like any replicate, which keeps the test exact."""
    scores = standardized(np.concatenate([observed[..., None], replicates], axis=-1))
    scores = np.where((tail == "two-sided")[..., None], abs(scores), scores)
    scores *= np.where(np.isnan(observed), np.nan, np.where(tail == "less", -1, 1))[..., None]
    family = tuple(np.flatnonzero(is_family).tolist())
    return largest_statistic_p(scores[..., 0], scores[..., 1:], family)


def compare_group_to_null(
    observed: xr.DataArray,
    replicates: xr.DataArray,
    *,
    over: str = "subject",
    alternative: Alternative = "two-sided",
    level: float = 0.95,
) -> xr.Dataset:
    """A group's mean against its mean in each null replicate.

    Parameters
    ----------
    observed, replicates
        As for `compare_to_null`, both with the dimension `over`. The members must share each
        replicate's scramble, as they do when `null_mapping` is given the whole group. A member
        whose observed value is NaN is left out of every mean; a replicate that lacks another is
        undefined.

    Returns
    -------
    What `compare_to_null` does.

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
    if set(observed.get_index(over)) != set(replicates.get_index(over)):
        raise ValueError(f"observed and replicates must have the same labels on {over!r}.")
    replicates, is_used = replicates.reindex_like(observed), observed.notnull()
    n_used = is_used.sum(over).where(is_used.any(over))
    means = [
        part.where(is_used, 0).sum(over, skipna=False) / n_used for part in (observed, replicates)
    ]
    means[0] = means[0].rename(observed.name)
    return compare_to_null(means[0], means[1], alternative=alternative, level=level)


def as_labelled(value: Any) -> xr.DataArray:
    if not isinstance(value, xr.DataArray | int | float | np.number | np.ndarray):
        raise TypeError(
            f"A metric must give a number or a DataArray, but gave a {type(value).__name__}. "
            "Choose one variable of a Dataset."
        )
    return value if isinstance(value, xr.DataArray) else xr.DataArray(value)


def as_values(value: Any) -> xr.DataArray:
    """Floats with their labels alone: counts and reasons differ between replicates."""
    array = as_labelled(value)
    values = array.reset_coords(drop=True).astype(float).compute()
    return mark_simulated(values.assign_attrs(name=str(array.name or "value")), array)
