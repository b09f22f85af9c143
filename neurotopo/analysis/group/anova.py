"""Tests of several conditions over subjects: repeated-measures ANOVA, and Tukey's."""

import itertools
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from scipy.linalg import helmert

from neurotopo.analysis.group.jackknife import combined_error, satterthwaite
from neurotopo.analysis.group.tables import NO_SPREAD, Columns, SubjectTable, Table, as_list
from neurotopo.schema.options import examples

_ROUNDING = 1e-12  # of the values: smaller differences are no differences


def repeated_anova(
    table: Table,
    value: str | None = None,
    *,
    within: Columns,
    by: Columns = None,
    subject: str = "subject",
    paper_tests: bool = False,
) -> xr.Dataset:
    """A repeated-measures ANOVA of the factors `within`. Every subject needs every cell.

    The table is as for `t_test`. With training seeds, F is Clark's minimum quasi-F.

    Returns
    -------
    A Dataset on `comparison`, for each `effect` ("a", "a:b"): `F`, `df_effect`, `df_error`, `p` and
    `reason`. For `p`, which is also called `p_gg`, the degrees of freedom are multiplied by
    Greenhouse and Geisser's `epsilon`. `paper_tests` adds `paper_F` and `paper_p`, as Finzi et al.
    computed them: without that correction, and on each subject's mean over its sources.

    Examples
    --------
    >>> values = xr.DataArray([[0.5, 0.7], [0.6, 0.9], [0.4, 0.8]], dims=("subject", "algorithm"))
    >>> nt.repeated_anova(values, within="algorithm").F.values.round(1)
    array([27.])
    """
    if not (factors := as_list(within)):
        raise ValueError("within must name at least one column, but is empty.")
    design = SubjectTable.of(table, value, subject, by, factors)
    shape, found = [len(design.levels(factor)) for factor in factors], []
    for labels, rows in design.groups():
        subjects, *seeds = (
            _anova(_complete(s, labels), shape) for s in design.samples(rows, factors)
        )
        papers = design.as_in_the_paper().samples(rows, factors)[0]
        paper = _anova(_complete(papers, labels), shape) if paper_tests else {}
        for is_in, (f, df_effect, df_error, epsilon) in subjects.items():
            for f_seeds, _, df_seeds, epsilon_seeds in (each[is_in] for each in seeds):
                if f_seeds > 0 and f > 0:
                    errors = np.array([1 / f, 1 / f_seeds])
                    f, df_error = 1 / errors.sum(), satterthwaite(errors, [df_error, df_seeds])
                    epsilon = min(epsilon, epsilon_seeds)
            p = scipy.stats.f.sf(f, epsilon * df_effect, epsilon * df_error)
            figures = {"F": f, "df_effect": df_effect, "df_error": df_error, "p": p}
            figures |= {"epsilon": epsilon, "p_gg": p, "reason": NO_SPREAD * bool(np.isnan(f))}
            if paper_tests:
                figures |= {
                    "paper_F": paper[is_in][0],
                    "paper_p": scipy.stats.f.sf(*paper[is_in][:3]),
                }
            found.append(
                (labels | {"effect": ":".join(itertools.compress(factors, is_in))}, figures)
            )
    return design.result(found, {"test": "repeated_anova"})


def _anova(values: np.ndarray, shape: list[int]) -> dict[tuple[bool, ...], tuple[Any, ...]]:
    """For the factors in each effect: F, its two degrees of freedom, and epsilon."""
    from statsmodels.stats.anova import AnovaRM

    # statsmodels reads column names as formulas, so it never sees the user's.
    aliases = [f"factor{number}x" for number in range(len(shape))]
    cells = np.indices((len(values), *shape)).reshape(1 + len(shape), -1)
    coded = pd.DataFrame(dict(zip(["subject", *aliases], cells, strict=True)))
    coded["value"] = (values - values.mean()).ravel() / (values.std() or 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        anova = AnovaRM(coded, "value", "subject", aliases).fit().anova_table
    found = {}
    for term, (f, df_effect, df_error, _) in anova.iterrows():
        is_in = tuple(alias in str(term).split(":") for alias in aliases)
        epsilon = _sphericity(values, shape, is_in)
        found[is_in] = (
            np.nan if np.isnan(epsilon) else f,
            round(df_effect),
            round(df_error),
            epsilon,
        )
    return found


def tukey_test(
    table: Table,
    value: str | None = None,
    *,
    between: str,
    by: Columns = None,
    subject: str = "subject",
    paired: bool = True,
    paper_tests: bool = False,
) -> xr.Dataset:
    """Tukey's honestly significant difference among the levels of `between`.

    Each difference has its own error, within subjects, so the levels need not vary alike. The table
    is as for `t_test`. Each value of `by` is a family of its own. `paired=False` treats the levels
    as independent groups instead, as most packages do; `paper_tests` adds that p as `paper_p`.

    Returns
    -------
    A Dataset on `comparison`: the `difference` of `first` minus `second`, its simultaneous 95%
    interval from `low` to `high`, `q`, `df`, the adjusted `p`, and `reason`.

    Examples
    --------
    >>> values = xr.DataArray([[1, 2, 6], [2, 2, 8], [3, 5, 7]], dims=("subject", "analysis"))
    >>> nt.tukey_test(values, between="analysis").difference.values
    array([-1., -5., -4.])
    """
    design = SubjectTable.of(table, value, subject, by, [between])
    levels, found = design.levels(between), []
    for labels, rows in design.groups():
        samples = [_complete(each, labels) for each in design.samples(rows, [between])]
        means = _complete(design.as_in_the_paper().samples(rows, [between])[0], labels)
        k, smallest = len(levels), _ROUNDING * np.abs(samples[0]).max()
        for first, second in itertools.combinations(range(k), 2):
            difference, se, df = combined_error(
                [each[:, first] - each[:, second] for each in samples]
            )
            se, df = (se / np.sqrt(2), df) if paired else _pooled_error(samples[0])
            se = se if se > smallest else np.nan
            margin = se * _critical_range(k, float(df))
            figures = {
                "difference": difference,
                "low": difference - margin,
                "high": difference + margin,
                "q": abs(difference) / se,
                "df": df,
                "p": scipy.stats.studentized_range.sf(abs(difference) / se, k, df),
                "reason": NO_SPREAD if np.isnan(se) else "",
            }
            if paper_tests:
                se, df = _pooled_error(means)
                q = abs(np.mean(means[:, first] - means[:, second])) / (se or np.nan)
                figures["paper_p"] = scipy.stats.studentized_range.sf(q, k, df)
            found.append((labels | {"first": levels[first], "second": levels[second]}, figures))
    return design.result(found, {"test": "tukey", "paired": paired})


def _pooled_error(values: np.ndarray) -> tuple[float, float]:
    """The SE of a column's mean, and its df, if the columns are independent and vary alike."""
    return np.sqrt(values.var(axis=0, ddof=1).mean() / len(values)), values.size - values.shape[1]


@lru_cache
def _critical_range(n_levels: int, df: float) -> float:
    return scipy.stats.studentized_range.ppf(0.95, n_levels, df)


def _complete(wide: pd.DataFrame, labels: dict[str, Any]) -> np.ndarray:
    where = f" for {labels}" if labels else ""
    if len(wide) < 2:
        raise ValueError(f"This test needs two or more subjects, or three in pairs{where}.")
    if len(missing := np.argwhere(wide.isna().to_numpy())):
        cells = [(wide.index.tolist()[row], *wide.columns.tolist()[cell]) for row, cell in missing]
        raise ValueError(
            f"Every subject needs a value in every cell, but {len(cells)} are missing{where}: "
            f"{examples(cells)}. Drop those subjects or levels."
        )
    return wide.to_numpy()


def _sphericity(values: np.ndarray, shape: list[int], is_in: Sequence[bool]) -> float:
    """Greenhouse and Geisser's epsilon of one effect; NaN if the effect has no error variance."""
    parts = [helmert(k) if own else np.ones((1, k)) for k, own in zip(shape, is_in, strict=True)]
    contrasts = values @ reduce(np.kron, parts).T
    covariance = np.atleast_2d(np.cov(contrasts, rowvar=False))
    if np.sqrt(covariance.trace()) <= _ROUNDING * np.abs(values).max():
        return np.nan
    return float(covariance.trace() ** 2 / (len(covariance) * np.sum(covariance**2)))
