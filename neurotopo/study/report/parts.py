"""What an analysis gives the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.group.jackknife import SEED, mean_and_error
from neurotopo.schema.labels import STREAMS
from neurotopo.study.report.results import as_array, where

FINZI, GOPNARAYAN = "Finzi et al. 2022 (NSD)", "Gopnarayan et al. 2022 (vim-1)"
ALGORITHMS = {
    "assign": "Algorithm 1",
    "assign_smooth": "Algorithm 2",
    "soft_match": "Soft matching",
}
NO_NULLS = " That needs null_replicates above 0."
_STATISTICS = ("t", "w", "F", "q")


class Published(NamedTuple):
    """A paper's figure, beside the nearest quantity that the study measured."""

    paper: str
    quantity: str
    region: str
    published: str
    measured: str


@dataclass
class Picture:
    caption: str
    draw: Callable[[], Any]  # gives a figure, any of its axes, or None if there is nothing to show
    is_folded: bool = False
    needs_pycortex: bool = False


@dataclass
class Section:
    name: str  # for its files, and its rows of statistics.csv
    title: str
    text: str
    pictures: list[Picture] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # shown, by caption
    viewers: dict[str, tuple[xr.Dataset, xr.DataArray]] = field(default_factory=dict)  # held-out r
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
                values = published[str(row["effect"])], f"F = {given['paper_F']:.1f}"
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
