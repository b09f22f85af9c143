"""Tests of one difference over subjects: Student's and Wilcoxon's."""

import itertools
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np
import scipy
import xarray as xr

from neurotopo.analysis.group.jackknife import SEED, combined_error
from neurotopo.analysis.group.tables import (
    NO_SPREAD,
    Columns,
    SubjectTable,
    Table,
    as_dataset,
    as_list,
)
from neurotopo.schema.options import ALTERNATIVES, require_choice, require_count

_TOO_FEW = "fewer than two subjects"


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
    paper_tests: bool = False,
) -> xr.Dataset:
    """One-sample or paired t tests, with Bonferroni's correction.

    Parameters
    ----------
    table, value
        A DataFrame or Dataset with the name of its values, or a DataArray. With `source_subject`
        the rows are pairs of subjects, and get the jackknife. Give each pair its row: means over
        sources are not independent, and no test can repair them. `training_seed` is a second
        random factor. Any other repeated row for a subject is refused.
    against
        A number, a column or a DataArray, such as chance, to compare the values with.
    between
        Instead, a column whose levels are compared in pairs, within subjects: first minus second,
        in order of appearance.
    by
        Columns, such as "roi", for each value of which there is a separate test.
    n_comparisons
        The size of the family to correct for, if larger than the tests made here.
    paper_tests
        Add `paper_p`: Finzi et al.'s test of each subject's mean, which is not valid for pairs.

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
    options = against, between, by, subject, alternative, n_comparisons, paper_tests
    return _compare(_t, table, value, *options).assign_attrs(test="t")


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
    paper_tests: bool = False,
) -> xr.Dataset:
    """Wilcoxon's signed-rank tests. As `t_test`, with `w` and `n_nonzero` for `t` and `df`.

    Zero differences are dropped. Up to 13 others, p is exact even with ties.

    Examples
    --------
    >>> clusters = xr.DataArray([1, 2, 1, 2, 1, 1, 2, 1], dims="subject")
    >>> nt.wilcoxon_test(clusters, against=1).p.values
    array([0.25])
    """
    options = against, between, by, subject, alternative, n_comparisons, paper_tests
    return _compare(_wilcoxon, table, value, *options).assign_attrs(test="wilcoxon")


def _compare(
    test: Callable[[list[np.ndarray], str], dict[str, Any]],
    table: Table,
    value: str | None,
    against: float | str | xr.DataArray | None,
    between: str | None,
    by: Columns,
    subject: str,
    alternative: str,
    n_comparisons: int | None,
    paper_tests: bool,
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
    comparisons = list(_differences(design, against, between))
    n_comparisons = len(comparisons) if n_comparisons is None else n_comparisons
    require_count("n_comparisons", n_comparisons, minimum=len(comparisons))
    found = []
    for labels, samples in comparisons:
        (mean, se, _), n = combined_error(samples), np.count_nonzero(~np.isnan(samples[0]))
        figures = {"difference": mean, "se": se, **test(samples, alternative)}
        figures["p_bonferroni"] = np.minimum(figures["p"] * n_comparisons, 1)
        figures |= {"n": n, "n_missing": len(samples[0]) - n, "reason": figures.pop("reason")}
        found.append((labels, figures))
    if paper_tests:
        papers = _differences(design.as_in_the_paper(), against, between)
        for (_, figures), (_, samples) in zip(found, papers, strict=True):
            figures["paper_p"] = test(samples, alternative)["p"]
    attrs = {"against": against, "alternative": alternative, "n_comparisons": n_comparisons}
    return design.result(found, attrs)


def _differences(
    design: SubjectTable, against: Any, between: str | None
) -> Iterator[tuple[dict[str, Any], list[np.ndarray]]]:
    """Each comparison's labels, and its independent differences as `samples` orders them."""
    columns = [design.value]
    if isinstance(against, str):
        design.require_numbers(against)
        columns.append(against)
    elif between is None and not (isinstance(against, Real) and np.isfinite(float(against))):
        raise ValueError(f"against must be a finite number or a column, but got {against!r}.")
    for labels, rows in design.groups():
        values = rows[columns].to_numpy(float, na_value=np.nan)
        step = design.rounding(*columns) * np.nanmax(np.abs(values), initial=0)
        if between is None:
            reference = values[:, -1] if isinstance(against, str) else against
            samples = design.samples(rows.assign(**{design.value: values[:, 0] - reference}), [])
            yield labels, [_without_rounding(each.to_numpy()[:, 0], step) for each in samples]
            continue
        levels = design.levels(between)
        wide = [each.to_numpy() for each in design.samples(rows, [between])]
        for first, second in itertools.combinations(range(len(levels)), 2):
            pair = {"first": levels[first], "second": levels[second]}
            yield labels | pair, [_without_rounding(w[:, first] - w[:, second], step) for w in wide]


def _without_rounding(differences: np.ndarray, step: float) -> np.ndarray:
    """Make sizes within `step` of each other or of zero equal, as 0.3 − 0.2 and 0.2 − 0.1 are."""
    sizes = np.unique(np.append(np.nan_to_num(np.abs(differences)), 0))
    distinct = sizes[np.diff(sizes, prepend=-np.inf) > step]
    nearest = np.searchsorted(distinct, np.abs(differences), side="right") - 1
    return np.sign(differences) * distinct[nearest]


def _t(samples: list[np.ndarray], alternative: str) -> dict[str, Any]:
    mean, se, df = combined_error(samples)
    if not df or not any(np.nanmax(each) > np.nanmin(each) for each in samples):
        return {"t": np.nan, "df": df, "p": np.nan, "reason": NO_SPREAD if df else _TOO_FEW}
    t = mean / se
    tails = {"less": scipy.stats.t.cdf(t, df), "greater": scipy.stats.t.sf(t, df)}
    return {"t": t, "df": df, "p": tails.get(alternative, 2 * min(tails.values())), "reason": ""}


def _wilcoxon(samples: list[np.ndarray], alternative: str) -> dict[str, Any]:
    if len(samples) > 1:
        raise ValueError(f"Ranks cannot allow for both subjects and {SEED!r}. Use nt.t_test.")
    differences = samples[0][~np.isnan(samples[0])]
    nonzero = differences[differences != 0]
    if len(differences) < 2 or not len(nonzero):
        reason = _TOO_FEW if len(differences) < 2 else "every difference is zero"
        return {"w": np.nan, "n_nonzero": len(nonzero), "p": np.nan, "reason": reason}
    result = scipy.stats.wilcoxon(nonzero, alternative=alternative)
    return {"w": result.statistic, "n_nonzero": len(nonzero), "p": result.pvalue, "reason": ""}
