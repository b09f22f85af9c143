"""What an analysis gives the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.group.jackknife import SEED, mean_and_error, mean_and_margin
from neurotopo.schema.labels import STREAMS
from neurotopo.study.report.results import as_array, where

FINZI, GOPNARAYAN = "Finzi et al. 2022 (NSD)", "Gopnarayan et al. 2022 (vim-1)"
NO_NULLS = " That needs null_replicates above 0."
LEVEL = 0.05
UNTESTED = "Not tested: null_replicates is 0"
INTERVALS = (
    "Any lines are 95% confidence intervals, low to high, which need two subjects, or three for "
    "pairs of them; any dots are subjects."
)
NULL_RANGE = "low and high are the null’s range, and p_corrected allows for all the rows."
_FEWEST_FOR_Z = 10  # replicates
_STATISTICS = ("t", "w", "F", "q")


class Published(NamedTuple):
    """A paper's figure, beside the nearest quantity that the study measured."""

    paper: str
    quantity: str
    region: str
    published: str
    measured: str


class Answer(NamedTuple):
    """One line at the top of the report."""

    question: str
    network: str
    verdict: str  # empty for a figure that has no test
    effect: str
    p_corrected: float = np.nan
    is_smallest_p: bool = False  # that the replicates allow
    n_replicates: int | None = None

    @classmethod
    def tested(
        cls,
        question: str,
        network: str,
        row: pd.Series,
        effect: str,
        *,
        yes: str,
        no: str,
        sides: int = 1,
    ) -> "Answer":
        """`row` has the deciding `p_corrected`, and `n_valid` replicates."""
        p, count = float(row["p_corrected"]), int(row["n_valid"])
        floor = min(1, sides / (count + 1))
        verdict = yes if p <= LEVEL else no
        if floor > LEVEL:
            verdict = f"Cannot tell: {count} null replicates are too few for p ≤ {LEVEL}"
        return cls(question, network, verdict, effect, p, p <= floor + 1e-9, count)


def against_null(name: str, row: pd.Series, scale: float = 1, unit: str = "") -> str:
    """The effect in a row of a tested table."""
    observed, null = (f"{scale * row[key]:.3g}{unit}" for key in ("observed", "null_mean"))
    where = f" in {row['roi']}" if row.get("roi") else ""
    kind = f"the {row['null']} null" if "null" in row else "the null"
    z = (
        f" (z = {row['z']:.1f})"
        if np.isfinite(row["z"]) and row["n_valid"] >= _FEWEST_FOR_Z
        else ""
    )
    return f"{name} is {observed}{where}, against {null} under {kind}{z}"


def deciding(rows: pd.DataFrame, strength: pd.Series) -> pd.Series:
    """The row with the smallest p; of equals, the strongest."""
    order = np.lexsort((-strength.fillna(-np.inf), rows["p_corrected"].fillna(1).round(9)))
    return rows.iloc[order[0]]


def listed(names: Iterable[Any]) -> str:
    *first, last = [str(name) for name in dict.fromkeys(names)] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def means_of(values: xr.DataArray) -> pd.DataFrame:
    """The numbers of a figure of means over subjects, with their 95% confidence intervals."""
    mean, margin = mean_and_margin(values.reset_coords(drop=True))
    parts = {str(values.name): mean, "low": mean - margin, "high": mean + margin}
    is_known = values.notnull().reset_coords(drop=True)
    others = [dim for dim in values.dims if dim not in (*mean.dims, "subject")]
    if "subject" in values.dims:
        parts["n_subjects"] = is_known.any(others).sum("subject")
    table = (
        xr.Dataset(parts).to_dataframe(mean.dims).reset_index()
        if mean.ndim
        else pd.DataFrame([{n: float(v) for n, v in parts.items()}])
    )
    return table.dropna(subset=str(values.name))


def mean_in_words(name: str, rows: pd.DataFrame, value: str, scale: float = 1) -> str:
    """The mean of a table's column over all its regions and subjects."""
    means = means_of(scale * as_array(rows, ["subject"], value))
    if means.empty:
        return ""
    *mean, count = means.iloc[0]
    return f"{with_interval(name, *mean)}, over {count:.0f} subject{'s' * (count > 1)}"


def with_interval(name: str, value: float, low: float, high: float) -> str:
    interval = "" if np.isnan(low) else f" (95% interval {low:.3g} to {high:.3g})"
    return f"{name} is {value:.3g}{interval}"


@dataclass
class Picture:
    caption: str
    draw: Callable[[], Any]  # gives a figure, any of its axes, or None if there is nothing to show
    numbers: pd.DataFrame | Callable[[], pd.DataFrame]  # its CSV
    shown: pd.DataFrame | None = None  # beside it, where the numbers are too many
    is_folded: bool = False
    needs_pycortex: bool = False


@dataclass
class Section:
    name: str  # for its files, and its rows of statistics.csv
    title: str
    text: str
    pictures: list[Picture] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # shown, by caption
    answers: list[Answer] = field(default_factory=list)
    views: dict[str, Callable[[], Any]] = field(default_factory=dict)  # mappings and held-out r
    left_out: list[dict[str, Any]] = field(default_factory=list)
    nulls: pd.DataFrame = field(default_factory=pd.DataFrame)  # tested rows, for what they assumed
    files: dict[str, pd.DataFrame] = field(default_factory=dict)  # written as CSV, by name
    statistics: list[dict[str, Any]] = field(default_factory=list)
    paper_statistics: list[dict[str, Any]] = field(default_factory=list)  # shown on request
    published: list[Published] = field(default_factory=list)

    def test(
        self,
        question: str,
        condition: object,
        test: Callable[..., xr.Dataset],
        published: Mapping[str, str] | None = None,
        *,
        is_valid: bool = True,
    ) -> None:
        """Add a group test, or why it cannot be made. `published` is Finzi et al.'s F by effect.

        One that is not valid, and only the paper would make, has `paper_p` alone.
        """
        try:
            found = test(paper_tests=True).to_dataframe().reset_index().to_dict("records")
        except ValueError as error:
            found = [{"reason": str(error)}]
        for given in found:
            row = _uniform(given) | ({} if is_valid else {"p": None, "p_corrected": None})
            rows = self.statistics if is_valid else self.paper_statistics
            rows.append({"question": question, "condition": condition} | row)
            if published and row["effect"] in published and pd.notna(given["paper_F"]):
                name = f"{question}: {row['effect']}" + (f" ({condition})" if condition else "")
                values = published[str(row["effect"])], f"F = {given['paper_F']:.1f} in this design"
                self.published.append(Published(FINZI, name, "all", *values))

    def beside_streams(
        self, quantity: str, published: Sequence[str], table: pd.DataFrame, scale: float = 1
    ) -> None:
        """Finzi et al.'s values for the first streams, beside the table's `value`."""
        for roi, value in zip(STREAMS, published, strict=False):
            measured = mean_as_text(where(table, roi=roi), scale)
            self.published.append(Published(FINZI, quantity, roi, value, measured))


def mean_as_text(rows: pd.DataFrame, scale: float = 1) -> str:
    """The mean of `value` ± its SE over subjects, or over pairs of them."""
    if rows["value"].isna().all():
        return ""
    dims = ["subject", *[SEED] * (SEED in rows and bool(rows[SEED].notna().all()))]
    mean, se, _ = (scale * float(each) for each in mean_and_error(as_array(rows, dims, "value")))
    digits = 1 if scale > 1 else 3
    return f"{mean:.{digits}f}" + ("" if np.isnan(se) else f" ± {se:.{digits}f}")


def _uniform(row: dict) -> dict:
    name = next((name for name in _STATISTICS if name in row), "")
    degrees = [f"{round(row[key], 1):g}" for key in ("df", "df_effect", "df_error") if key in row]
    pair = f"{row['first']} − {row['second']}" if "first" in row else ""
    return {
        "roi": row.get("roi", ""),
        "effect": row.get("effect", pair),
        "difference": row.get("difference"),
        "statistic": name,
        "df": ", ".join(degrees),
        "value": row.get(name),
        "p": row.get("p"),
        "p_corrected": row.get("p_bonferroni"),
        "paper_p": row.get("paper_p"),
        "reason": row.get("reason", ""),
    }
