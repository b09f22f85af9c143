"""What an analysis gives the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from neurotopo.schema.labels import STREAMS
from neurotopo.study.report.results import where

FINZI, GOPNARAYAN = "Finzi et al. 2022 (NSD)", "Gopnarayan et al. 2022 (vim-1)"
ALGORITHMS = {"assign": "Algorithm 1", "assign_smooth": "Algorithm 2"}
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
    published: list[Published] = field(default_factory=list)

    def test(
        self,
        question: str,
        condition: object,
        test: Callable[[], xr.Dataset],
        published: Mapping[str, str] | None = None,
    ) -> None:
        """Add a group test, or why it cannot be made. `published` is Finzi et al.'s F by effect."""
        try:
            found = test().to_dataframe().reset_index().to_dict("records")
        except ValueError as error:
            found = [{"reason": str(error)}]
        for row in map(_uniform, found):
            self.statistics.append({"question": question, "condition": condition} | row)
            if published and row["effect"] in published and pd.notna(row["value"]):
                name = f"{question}: {row['effect']}" + (f" ({condition})" if condition else "")
                measured = f"F({row['df']}) = {row['value']:.1f}"
                self.published.append(
                    Published(FINZI, name, "all", published[row["effect"]], measured)
                )

    def beside_streams(
        self, quantity: str, published: Sequence[str], table: pd.DataFrame, scale: float = 1
    ) -> None:
        """Finzi et al.'s values for the first streams, beside the table's `value`."""
        for roi, value in zip(STREAMS, published, strict=False):
            measured = mean_as_text(where(table, roi=roi)["value"], scale)
            self.published.append(Published(FINZI, quantity, roi, value, measured))


def mean_as_text(values: pd.Series, scale: float = 1) -> str:
    values, digits = scale * values.dropna(), 1 if scale > 1 else 3
    error = f" ± {values.sem():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{error}" if len(values) else ""


def _uniform(row: dict) -> dict:
    name = next((name for name in _STATISTICS if name in row), "")
    degrees = [f"{row[key]:g}" for key in ("df", "df_effect", "df_error") if key in row]
    pair = f"{row['first']} − {row['second']}" if "first" in row else ""
    return {
        "roi": row.get("roi", ""),
        "effect": row.get("effect", pair),
        "difference": row.get("difference"),
        "statistic": name,
        "df": ", ".join(degrees),
        "value": row.get(name),
        "p": row.get("p"),
        "p_corrected": row.get("p_bonferroni", row.get("p_gg")),
        "reason": row.get("reason", ""),
    }
