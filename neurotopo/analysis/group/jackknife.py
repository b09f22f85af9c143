"""Rows that share a subject or a training seed, as one independent value for each.

Each subject is a source for all others, so neither pairs nor their means for each target are
replicates. Dropping a subject from every pair that it is in shows how much the mean rests on it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from neurotopo.schema.options import require_choice

SOURCE, SEED = "source_subject", "training_seed"
REPLICATES = ("subject", SOURCE, SEED)


def pseudo_values(values: np.ndarray, members: np.ndarray, count: int, absent: bool) -> np.ndarray:
    """One for each of `count` members; their mean is the rows', and their SE the jackknife's.

    `members` is (row, role): codes, or -1. For a member that is in no row, the result is NaN, or
    with `absent` the mean. One that is in every row is a fixed reference, and counts as in none.
    """
    members, values = members[~np.isnan(values)], values[~np.isnan(values)]
    if not len(values):
        return np.full(count, np.nan)
    if members.shape[1] == 2:
        _require_pairs(*members.T)
    is_in = (members[:, :, None] == np.arange(count)).any(axis=1)
    is_varied = is_in.any(axis=0) & ~is_in.all(axis=0)
    if not absent and not is_varied.any():  # one subject, or the two of one pair
        return np.where(np.arange(count) == is_in[0].argmax(), values.mean(), np.nan)
    if not is_varied.any():
        return np.full(count, values.mean())
    others = ~is_in[:, is_varied]
    without = values @ others / others.sum(axis=0)
    n = is_varied.sum()
    # Members that are absent dilute the others, whose spread must make up for it.
    scale = np.sqrt(count * (count - 1) / (n * max(n - 1, 1))) if absent else 1
    result = np.full(count, values.mean() if absent else np.nan)
    result[is_varied] = values.mean() + scale * (n - 1) * (without.mean() - without)
    return result


def _require_pairs(subject: np.ndarray, source: np.ndarray) -> None:
    if (subject == source).all():  # mappings within each brain, or onto a model
        return
    if (subject == source).any():
        raise ValueError(
            f"Some rows pair a subject with itself, which compares no two brains. Leave out "
            f"those whose {SOURCE!r} is their subject, or make them NaN."
        )
    # Every subject with every source but one is what all pairs of one group look like.
    pairs = np.unique([subject, source], axis=1)
    n = len(set(subject))
    n_partners = {count for side in pairs for count in np.unique(side, return_counts=True)[1]}
    if (
        n > 2
        and len(set(source) - {-1}) == n
        and n_partners == {n - 1}
        and set(subject).isdisjoint(source)
    ):
        raise ValueError(
            f"These look like all pairs of {n} subjects, but none is named alike as a subject and "
            f"in {SOURCE!r}, so each would count twice. Give both columns the same names."
        )


def member_codes(*columns: Any) -> tuple[np.ndarray, list[Any]]:
    """(row, role) codes, and the members. A table may have one subject as 2, 2.0 and "2"."""
    given = pd.Series(np.concatenate([np.asarray(column, object) for column in columns]))
    names = given.map(lambda each: str(each).removesuffix(".0"), na_action="ignore")
    codes = pd.factorize(names.where(names != ""))[0]
    first = np.unique(codes, return_index=True)[1][int((codes < 0).any()) :]
    return codes.reshape(len(columns), -1).T, given[first].tolist()


def mean_and_error(values: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray, xr.DataArray]:
    """The mean over subjects, their sources and training seeds, its SE, and that SE's df."""
    dims = [dim for dim in REPLICATES if dim in values.dims]
    flat = values.transpose(..., *dims)
    grid = flat.isel(dict.fromkeys(flat.dims[: -len(dims)], 0))

    def along(name: str) -> np.ndarray:
        return grid[name].broadcast_like(grid).transpose(*dims).values.ravel()

    has = [name for name in (SOURCE, SEED) if name in values.coords or name in values.dims]
    factors = [member_codes(*map(along, ["subject", *{SOURCE} & set(has)]))]
    factors += [member_codes(along(SEED))] if SEED in has else []
    found = []
    for row in flat.values.reshape(-1, grid.size).astype(float):
        samples = [pseudo_values(row, c, len(m), k > 0) for k, (c, m) in enumerate(factors)]
        found.append(combined_error(samples))
    like = flat.isel(dict.fromkeys(dims, 0), drop=True)
    mean, se, df = (
        like.copy(data=np.reshape(column, like.shape)) for column in zip(*found, strict=True)
    )
    return mean, se, df


def combined_error(samples: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """The mean, SE and df, from a sample for the subjects and perhaps one for the seeds.

    Their variances add, with Satterthwaite's degrees of freedom, as in Clark's (1973) minimum
    quasi-F.
    """
    subjects, *seeds = (sample[~np.isnan(sample)] for sample in samples)
    if len(subjects) < 2:
        return subjects[0] if len(subjects) else np.nan, np.nan, 0
    used = [subjects, *(sample for sample in seeds if len(sample) > 1 and np.ptp(sample))]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in used])
    return (
        subjects.mean(),
        np.sqrt(variances.sum()),
        satterthwaite(variances, [len(s) - 1 for s in used]),
    )


def satterthwaite(variances: np.ndarray, dfs: Sequence[float]) -> float:
    return dfs[0] if len(dfs) == 1 else variances.sum() ** 2 / np.sum(variances**2 / dfs)


def mean_and_margin(values: xr.DataArray, error: str = "ci") -> tuple[xr.DataArray, xr.DataArray]:
    """The mean, and half the width of its 95% confidence interval ("ci") or its SE ("se")."""
    require_choice("error", error, ("se", "ci"))
    mean, se, df = mean_and_error(values)
    return mean, se if error == "se" else se * stdtrit(df.where(df > 0).values, 0.975)
