"""A study's stored results, as tidy tables. Stores are read one at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.group.jackknife import SEED, SOURCE
from neurotopo.store.read import load
from neurotopo.store.seal import is_store
from neurotopo.study.engine.tasks import Job, Plan, Tags, Task


@dataclass(frozen=True)
class Results:
    plan: Plan
    out: Path

    def each(self, job: Job, **wanted: Any) -> Iterator[tuple[Tags, Any]]:
        """The finished results of a job that have these tags."""
        for tags, task in self.plan.of_job(job):
            if wanted.items() <= tags.items() and is_store(task.store(self.out)):
                yield tags, self.open(task)

    def open(self, task: Task) -> Any:
        return load(task.store(self.out))

    def in_order(self, rows: pd.DataFrame) -> pd.DataFrame:
        """With the regions in the data's order."""
        if "roi" not in rows:
            return rows
        rank = pd.Index(self.plan.regions).get_indexer(rows["roi"])
        return rows.iloc[np.argsort(rank % (len(self.plan.regions) + 1), kind="stable")]

    def first(self, job: Job, **wanted: Any) -> Any:
        return next(self.each(job, **wanted), (None, None))[1]

    def table(self, job: Job, summary: Callable[[Any], Any] = lambda data: data) -> pd.DataFrame:
        """The rows of each result's summary, if it has one, behind its tags."""
        return self.tables(job, summary)[0]

    def tables(self, job: Job, *summaries: Callable[[Any], Any]) -> list[pd.DataFrame]:
        """Several from one reading."""
        frames: list[list[pd.DataFrame]] = [[] for _ in summaries]
        for tags, data in self.each(job):
            for own, summary in zip(frames, summaries, strict=True):
                if (part := summary(data)) is not None:
                    own.append(self._rows(tags, part))
        return [pd.concat(own, ignore_index=True) if own else pd.DataFrame() for own in frames]

    def _rows(self, tags: Tags, part: Any) -> pd.DataFrame:
        if isinstance(part, xr.DataArray):
            part = part.rename(part.name or "value")
        rows = part if isinstance(part, pd.DataFrame) else part.to_dataframe().reset_index()
        rows = self.in_order(rows.drop(columns=["simulated", *tags], errors="ignore"))
        leading = pd.DataFrame(dict(tags), rows.index)
        if SOURCE in leading:  # or the rows without one would make it 2.0
            leading = leading.astype({SOURCE: object})
        return pd.concat([leading, rows], axis=1)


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
