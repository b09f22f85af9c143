"""A study's stored results, as tidy tables. Stores are read one at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from neurotopo.analysis.group.jackknife import SEED, SOURCE
from neurotopo.store.read import load
from neurotopo.store.seal import is_store
from neurotopo.study.engine.tasks import Job, Plan, Tags


@dataclass(frozen=True)
class Results:
    plan: Plan
    out: Path

    def each(self, job: Job, **wanted: Any) -> Iterator[tuple[Tags, Any]]:
        """The finished results of a job that have these tags."""
        for tags, task in self.plan.of_job(job):
            if wanted.items() <= tags.items() and is_store(task.store(self.out)):
                yield tags, load(task.store(self.out))

    def first(self, job: Job, **wanted: Any) -> Any:
        return next(self.each(job, **wanted), (None, None))[1]

    def table(self, job: Job, summary: Callable[[Any], Any] = lambda data: data) -> pd.DataFrame:
        """The rows of each result's summary, if it has one, behind its tags."""
        frames = []
        for tags, data in self.each(job):
            if (part := summary(data)) is not None:
                if isinstance(part, xr.DataArray):
                    part = part.rename(part.name or "value")
                rows = part if isinstance(part, pd.DataFrame) else part.to_dataframe().reset_index()
                rows = rows.drop(columns=["simulated", *tags], errors="ignore")
                leading = pd.DataFrame(dict(tags), rows.index)
                if "source_subject" in leading:  # or the rows without one would make it 2.0
                    leading = leading.astype({"source_subject": object})
                frames.append(leading.join(rows))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def where(table: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    for column, value in wanted.items():
        table = table[table[column] == value]
    return table


def as_array(
    table: pd.DataFrame, dims: list[str], value: str, name: str | None = None
) -> xr.DataArray:
    """Labels keep the table's order. Rows that share them are averaged, as over splits.

    Pairs of subjects stay apart. A row that is of no pair is its subject's with itself.
    """
    if "subject" in dims and SOURCE in table and table[SOURCE].notna().any():
        table, dims = table.fillna({SOURCE: table["subject"]}), [*dims, SOURCE]
    array = table.groupby(dims, sort=False)[value].mean().to_xarray()
    return array.sel({dim: table[dim].dropna().unique().tolist() for dim in dims}).rename(
        name or value
    )


def tells_apart_by_alpha(table: pd.DataFrame, keys: list[str]) -> bool:
    """Whether α, the objective and the training seed distinguish all that `keys` do."""
    if "alpha" not in table or table["alpha"].isna().any() or table["alpha"].nunique() < 2:
        return False
    return len(table[["objective", "alpha", SEED]].drop_duplicates()) == len(
        table[keys].drop_duplicates()
    )


def by_alpha(table: pd.DataFrame, value: str, name: str) -> xr.DataArray:
    table = table.fillna({"objective": "", SEED: 0})
    return as_array(table, ["roi", "subject", SEED, "objective", "alpha"], value, name)
