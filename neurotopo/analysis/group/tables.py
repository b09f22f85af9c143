"""Tidy tables in, labelled results out: what the group statistics share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.group.jackknife import SEED, SOURCE, member_codes, pseudo_values
from neurotopo.schema.options import examples

Table: TypeAlias = pd.DataFrame | xr.DataArray | xr.Dataset
NO_SPREAD = "no variation between subjects"
Columns = str | Sequence[str] | None


def as_list(columns: Columns) -> list[str]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def as_dataset(table: Table, value: str | None) -> tuple[pd.DataFrame | xr.Dataset, str | None]:
    if not isinstance(table, xr.DataArray):
        return table, value
    return table.to_dataset(name=(value := value or str(table.name or "value"))), value


@dataclass(frozen=True)
class SubjectTable:
    """At most one value for each subject, source and seed in each cell of the design."""

    rows: pd.DataFrame
    value: str
    subject: str
    by: list[str]
    further: list[str]  # which of SOURCE and SEED vary within a subject

    @classmethod
    def of(
        cls, table: Table, value: str | None, subject: str, by: Columns, factors: list[str]
    ) -> "SubjectTable":
        table, value = as_dataset(table, value)
        if isinstance(table, xr.Dataset):
            unused = set(table.dims) - set(table[value].dims) if value in table else set()
            table = table.drop_dims(unused)
            table = (table if table.dims else table.expand_dims("row")).to_dataframe()
        if not isinstance(table, pd.DataFrame):
            raise TypeError(
                f"table must be a DataFrame, DataArray or Dataset, but is a {type(table).__name__}."
            )
        in_index = [name for name in table.index.names if name and name not in table.columns]
        rows = (table.reset_index(in_index) if in_index else table).reset_index(drop=True)
        keys = [subject, *as_list(by), *factors]
        for column in [value, *keys]:
            if column not in rows.columns:
                raise ValueError(
                    f"The table has no column {column!r}. It has {examples(rows.columns, 20)}."
                )
        if len({value, *keys}) <= len(keys):
            raise ValueError(f"Each column can play one part, but got {[value, *keys]}.")
        if rows.empty or rows[keys].isna().any(axis=None):
            raise ValueError(f"The table must have rows, and {examples(keys)} given in every one.")
        # A column that the test is about, or is done separately for, is no replicate.
        further = [name for name in (SOURCE, SEED) if name in rows and name not in (value, *keys)]
        if (repeated := rows.duplicated([*keys, *further])).any():
            raise ValueError(
                f"Subjects are the replicates, but there are several rows for "
                f"{rows.loc[repeated, keys].iloc[0].to_dict()}. Name the column that tells them "
                f"apart in `by`. If they are this subject's pairs with others, call that column "
                f"{SOURCE!r}; if they are networks trained with different seeds, {SEED!r}. Values "
                "from several splits of the images may be averaged."
            )
        result = cls(rows, str(value), subject, as_list(by), further)
        result.require_numbers(result.value)
        return result

    def require_numbers(self, column: str) -> None:
        values = self.rows.get(column)
        if values is None or not pd.api.types.is_numeric_dtype(values) or np.isinf(values).any():
            numeric = self.rows.select_dtypes("number").columns
            raise ValueError(
                f"{column!r} must be a column of finite numbers or NaN. The numeric columns are "
                f"{examples(numeric, 20)}."
            )

    def groups(self) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        if not self.by:
            yield {}, self.rows
            return
        for key, rows in self.rows.groupby(self.by, sort=False, observed=True):
            yield dict(zip(self.by, key, strict=True)), rows

    def levels(self, factor: str) -> list[Any]:
        """In order of appearance."""
        levels = self.rows[factor].drop_duplicates().tolist()
        if len(levels) < 2:
            raise ValueError(
                f"{factor!r} must have two or more levels, but has {examples(levels)}."
            )
        return levels

    def samples(self, rows: pd.DataFrame, factors: list[str]) -> list[pd.DataFrame]:
        """(subject, cell) independent values, NaN where missing; then any (seed, cell) ones.

        The last factor changes fastest.
        """
        cells, cell_of = pd.Index([()], tupleize_cols=False), np.zeros(len(rows), int)
        if factors:
            cells = pd.MultiIndex.from_product([self.levels(factor) for factor in factors])
            cell_of = cells.get_indexer(pd.MultiIndex.from_frame(rows[factors]))
        values = rows[self.value].to_numpy(float, na_value=np.nan)
        roles = [[self.subject, *{SOURCE} & set(self.further)], *[[SEED]] * (SEED in self.further)]
        found: list[pd.DataFrame] = []
        for columns in roles:
            codes, members = member_codes(*(rows[column] for column in columns))
            wide = np.full((len(members), len(cells)), np.nan)
            if self.further:
                for cell in range(len(cells)):
                    own = cell_of == cell
                    wide[:, cell] = pseudo_values(
                        values[own], codes[own], len(members), bool(found)
                    )
            else:
                means = pd.Series(values).groupby([codes[:, 0], cell_of]).mean()
                wide[tuple(np.transpose(means.index.tolist()))] = means
            # Someone who is only ever a fixed source is no replicate, and so is not missing.
            is_kept = ~np.isnan(wide).all(axis=1) | np.isin(np.arange(len(members)), codes[:, 0])
            found.append(pd.DataFrame(wide, members, cells)[is_kept])
        return [found[0], *(seeds for seeds in found[1:] if len(seeds) > 1)]

    def as_in_the_paper(self) -> "SubjectTable":
        """Each subject's mean over its sources and seeds, as if these were independent."""
        return replace(self, further=[])

    def rounding(self, *columns: str) -> float:
        """The share of the values below which a difference is none."""
        is_single = any(str(self.rows[name].dtype).lower() == "float32" for name in columns)
        return 4e-7 if is_single else 1e-12

    def result(
        self, found: list[tuple[dict[str, Any], dict[str, Any]]], attrs: dict[str, Any]
    ) -> xr.Dataset:
        """One entry along `comparison` for each (labels, figures)."""
        dim = "comparison"
        labels, figures = zip(*found, strict=True)
        if clash := set(labels[0]) & {*figures[0], dim}:
            raise ValueError(f"Rename the column {examples(clash)}: the result uses that name.")
        variables, coords = (
            {name: (dim, np.array([row[name] for row in rows])) for name in rows[0]}
            for rows in (figures, labels)
        )
        assumed = "pairs of subjects" if SOURCE in self.further else "independent subjects"
        if SEED in self.further:
            is_varied = self.rows[SEED].nunique() > 1
            assumed += ", and training seeds" if is_varied else ", for this one training seed alone"
        result = xr.Dataset(variables, coords, {"value": self.value, "assumed": assumed, **attrs})
        is_simulated = "simulated" in self.rows and self.rows["simulated"].eq(True).any()
        return result.assign_coords(simulated=True) if is_simulated else result
