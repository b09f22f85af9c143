"""Group statistics on tidy tables, with subjects as the replicates."""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.linalg import helmert

from neurotopo.analysis.group.tables import Columns, SubjectTable, Table, as_dataset, as_list
from neurotopo.schema.options import ALTERNATIVES, examples, require_choice, require_count

_ROUNDING = 1e-12  # of the values: smaller differences are no differences
_TOO_FEW = "fewer than two subjects"
_NO_SPREAD = "no variation between subjects"


def t_test(
    table: Table,
    value: str | None = None,
    *,
    against: float | str | xr.DataArray | None = None,
    between: str | None = None,
    by: Columns = None,
    subject: str = "subject",
    alternative: str = "two-sided",
    n_comparisons: int | None = None,
) -> xr.Dataset:
    """One-sample or paired t tests, with Bonferroni's correction.

    Parameters
    ----------
    table, value
        A DataFrame or Dataset with the name of its values, or a DataArray. Several rows for one
        subject in one cell are refused: they are not independent.
    against
        A number, a column or a DataArray, such as chance, to compare the values with.
    between
        Instead, a column whose levels are compared in pairs, within subjects: first minus second,
        in order of appearance.
    by
        Columns, such as "roi", for each value of which there is a separate test.
    n_comparisons
        The size of the family to correct for, if larger than the tests made here.

    Returns
    -------
    A Dataset on `comparison`: the mean `difference` and its `se`, `t`, `df`, `p`, `p_bonferroni`,
    `n` subjects used, `n_missing` dropped for NaN, and the `reason` for a test that is undefined.

    Examples
    --------
    >>> values = xr.DataArray([0.55, 0.58, 0.52, 0.61], dims="subject")
    >>> nt.t_test(values, against=1 / 3).t.values.round(2)
    array([11.96])
    """
    return _compare(_t, table, value, against, between, by, subject, alternative, n_comparisons)


def wilcoxon_test(
    table: Table,
    value: str | None = None,
    *,
    against: float | str | xr.DataArray | None = None,
    between: str | None = None,
    by: Columns = None,
    subject: str = "subject",
    alternative: str = "two-sided",
    n_comparisons: int | None = None,
) -> xr.Dataset:
    """Wilcoxon's signed-rank tests. As `t_test`, with `w` and `n_nonzero` for `t` and `df`.

    Zero differences are dropped. Up to 13 others, p is exact even with ties.

    Examples
    --------
    >>> clusters = xr.DataArray([1, 2, 1, 2, 1, 1, 2, 1], dims="subject")
    >>> nt.wilcoxon_test(clusters, against=1).p.values
    array([0.25])
    """
    return _compare(
        _wilcoxon, table, value, against, between, by, subject, alternative, n_comparisons
    )


def repeated_anova(
    table: Table,
    value: str | None = None,
    *,
    within: Columns,
    by: Columns = None,
    subject: str = "subject",
) -> xr.Dataset:
    """A repeated-measures ANOVA of the factors `within`. Every subject needs every cell.

    Returns
    -------
    A Dataset on `comparison`, for each `effect` ("a", "a:b"): `F`, `df_effect`, `df_error`, `p` and
    `reason`. That p assumes sphericity, as the paper's does; `p_gg` does not, and has the degrees
    of freedom multiplied by Greenhouse and Geisser's `epsilon`.

    Examples
    --------
    >>> values = xr.DataArray([[0.5, 0.7], [0.6, 0.9], [0.4, 0.8]], dims=("subject", "algorithm"))
    >>> nt.repeated_anova(values, within="algorithm").F.values.round(1)
    array([27.])
    """
    from statsmodels.stats.anova import AnovaRM

    if not (factors := as_list(within)):
        raise ValueError("within must name at least one column, but is empty.")
    design = SubjectTable.of(table, value, subject, by, factors)
    shape = [len(design.levels(factor)) for factor in factors]
    # statsmodels reads column names as formulas, so it never sees the user's.
    aliases = [f"factor{number}x" for number in range(len(factors))]
    found = []
    for labels, rows in design.groups():
        values = _complete(design.wide(rows, factors), labels)
        cells = np.indices((len(values), *shape)).reshape(1 + len(shape), -1)
        coded = pd.DataFrame(dict(zip(["subject", *aliases], cells, strict=True)))
        coded["value"] = (values - values.mean()).ravel() / (values.std() or 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            anova = AnovaRM(coded, "value", "subject", aliases).fit().anova_table
        for term, (f, df_effect, df_error, p) in anova.iterrows():
            is_in = [alias in str(term).split(":") for alias in aliases]
            epsilon = _sphericity(values, shape, is_in)
            if np.isnan(epsilon):
                f = p = np.nan
            figures = {
                "F": f,
                "df_effect": round(df_effect),
                "df_error": round(df_error),
                "p": p,
                "epsilon": epsilon,
                "p_gg": stats.f.sf(f, epsilon * df_effect, epsilon * df_error),
                "reason": _NO_SPREAD if np.isnan(epsilon) else "",
            }
            found.append(
                (labels | {"effect": ":".join(itertools.compress(factors, is_in))}, figures)
            )
    return design.result(found, {"test": "repeated_anova"})


def tukey_test(
    table: Table,
    value: str | None = None,
    *,
    between: str,
    by: Columns = None,
    subject: str = "subject",
    paired: bool = True,
) -> xr.Dataset:
    """Tukey's honestly significant difference among the levels of `between`.

    The error term is that of the repeated-measures ANOVA. `paired=False` treats the levels as
    independent groups instead, as most packages do. Each value of `by` is a family of its own.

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
        values = _complete(design.wide(rows, [between]), labels)
        (n, k), means = values.shape, values.mean(axis=0)
        residuals, df = values - means, k * (n - 1)
        if paired:
            residuals, df = residuals - residuals.mean(axis=1, keepdims=True), (k - 1) * (n - 1)
        se = np.sqrt(np.sum(residuals**2) / df / n)
        if se <= _ROUNDING * np.abs(values).max():
            se = np.nan
        margin = se * stats.studentized_range.ppf(0.95, k, df)
        for first, second in itertools.combinations(range(k), 2):
            difference = means[first] - means[second]
            figures = {
                "difference": difference,
                "low": difference - margin,
                "high": difference + margin,
                "q": abs(difference) / se,
                "df": df,
                "p": stats.studentized_range.sf(abs(difference) / se, k, df),
                "reason": _NO_SPREAD if np.isnan(se) else "",
            }
            found.append((labels | {"first": levels[first], "second": levels[second]}, figures))
    return design.result(found, {"test": "tukey", "paired": paired})


def _compare(
    test: Callable[[np.ndarray, str], dict[str, Any]],
    table: Table,
    value: str | None,
    against: float | str | xr.DataArray | None,
    between: str | None,
    by: Columns,
    subject: str,
    alternative: str,
    n_comparisons: int | None,
) -> xr.Dataset:
    if isinstance(against, xr.DataArray):  # it becomes a column, matched by label
        table, value = as_dataset(table, value)
        if not isinstance(table, xr.Dataset) or not set(against.dims) <= set(table.dims):
            raise ValueError(
                f"against is on {against.dims}, so table must be an xarray object with those too."
            )
        table, against = table.assign(against=against.reset_coords(drop=True)), "against"
    design = SubjectTable.of(table, value, subject, by, as_list(between))
    require_choice("alternative", alternative, ALTERNATIVES)
    if (against is None) == (between is None):
        raise ValueError(
            "Give either `against`, a number or column to compare with, or `between`, a column "
            f"of conditions, but got against={against!r} and between={between!r}."
        )
    samples = _against(design, against) if between is None else _between(design, between)
    n_comparisons = len(samples) if n_comparisons is None else n_comparisons
    require_count("n_comparisons", n_comparisons, minimum=len(samples))
    found = []
    for labels, both in samples:
        complete = both[~np.isnan(both).any(axis=1)]
        differences, n = complete[:, 0] - complete[:, 1], len(complete)
        step = _ROUNDING * np.abs(complete).max(initial=0)
        figures = {
            "difference": differences.mean() if n else np.nan,
            "se": stats.sem(differences) if n > 1 else np.nan,
            **test(_without_rounding(differences, step), alternative),
        }
        figures["p_bonferroni"] = np.minimum(figures["p"] * n_comparisons, 1)
        figures |= {"n": n, "n_missing": len(both) - n, "reason": figures.pop("reason")}
        found.append((labels, figures))
    attrs = {"against": against, "alternative": alternative, "n_comparisons": n_comparisons}
    return design.result(found, {"test": test.__name__.strip("_"), **attrs})


def _against(design: SubjectTable, against: Any) -> list[tuple[dict[str, Any], np.ndarray]]:
    if isinstance(against, str):
        design.require_numbers(against)
    elif not isinstance(against, int | float | np.number) or not np.isfinite(against):
        raise ValueError(f"against must be a finite number or a column, but got {against!r}.")
    samples = []
    for labels, rows in design.groups():
        reference = rows[against] if isinstance(against, str) else against
        both = pd.DataFrame({"value": rows[design.value], "reference": reference})
        samples.append((labels, both.to_numpy(float, na_value=np.nan)))
    return samples


def _between(design: SubjectTable, between: str) -> list[tuple[dict[str, Any], np.ndarray]]:
    levels = design.levels(between)
    return [
        (
            labels | {"first": levels[first], "second": levels[second]},
            design.wide(rows, [between]).to_numpy()[:, [first, second]],
        )
        for labels, rows in design.groups()
        for first, second in itertools.combinations(range(len(levels)), 2)
    ]


def _without_rounding(differences: np.ndarray, step: float) -> np.ndarray:
    """Make sizes within `step` of each other or of zero equal, as 0.3 − 0.2 and 0.2 − 0.1 are."""
    sizes = np.unique(np.append(np.abs(differences), 0))
    distinct = sizes[np.diff(sizes, prepend=-np.inf) > step]
    nearest = np.searchsorted(distinct, np.abs(differences), side="right") - 1
    return np.sign(differences) * distinct[nearest]


def _t(differences: np.ndarray, alternative: str) -> dict[str, Any]:
    n = len(differences)
    if n < 2 or not np.ptp(differences):
        reason = _TOO_FEW if n < 2 else _NO_SPREAD
        return {"t": np.nan, "df": max(n - 1, 0), "p": np.nan, "reason": reason}
    result = stats.ttest_1samp(differences, 0, alternative=alternative)
    return {"t": result.statistic, "df": n - 1, "p": result.pvalue, "reason": ""}


def _wilcoxon(differences: np.ndarray, alternative: str) -> dict[str, Any]:
    nonzero = differences[differences != 0]
    if len(differences) < 2 or not len(nonzero):
        reason = _TOO_FEW if len(differences) < 2 else "every difference is zero"
        return {"w": np.nan, "n_nonzero": len(nonzero), "p": np.nan, "reason": reason}
    result = stats.wilcoxon(nonzero, alternative=alternative)
    return {"w": result.statistic, "n_nonzero": len(nonzero), "p": result.pvalue, "reason": ""}


def _complete(wide: pd.DataFrame, labels: dict[str, Any]) -> np.ndarray:
    where = f" for {labels}" if labels else ""
    if len(wide) < 2:
        raise ValueError(f"This test needs two or more subjects, but there is one{where}.")
    if len(missing := np.argwhere(wide.isna().to_numpy())):
        cells = [(wide.index.tolist()[row], *wide.columns.tolist()[cell]) for row, cell in missing]
        raise ValueError(
            f"Every subject needs a value in every cell, but {len(cells)} are missing{where}: "
            f"{examples(cells)}. Drop those subjects or levels."
        )
    return wide.to_numpy()


def _sphericity(values: np.ndarray, shape: list[int], is_in: list[bool]) -> float:
    """Greenhouse and Geisser's epsilon of one effect; NaN if the effect has no error variance."""
    parts = [helmert(k) if own else np.ones((1, k)) for k, own in zip(shape, is_in, strict=True)]
    contrasts = values @ reduce(np.kron, parts).T
    covariance = np.atleast_2d(np.cov(contrasts, rowvar=False))
    if np.sqrt(covariance.trace()) <= _ROUNDING * np.abs(values).max():
        return np.nan
    return float(covariance.trace() ** 2 / (len(covariance) * np.sum(covariance**2)))
