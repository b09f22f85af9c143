"""The rows of the table of mappings, as the report's parts want them."""

from typing import Any

import pandas as pd
import xarray as xr

from neurotopo.study.report.results import as_array, where

BRAINS = "brain to brain"  # in the place of a network's name


def of_metric(table: pd.DataFrame, metric: str, **wanted: Any) -> pd.DataFrame:
    """A row for each mapping and region: the mean over the splits."""
    rows = where(table, metric=metric, **wanted)
    keys = [name for name in rows if name not in ("split", "value", "reason")]
    return rows.groupby(keys, sort=False, dropna=False)["value"].mean().reset_index()


def named(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(network=rows["network"].where(rows["analysis"] == "model_to_brain", BRAINS))


def by_network(rows: pd.DataFrame, metric: str) -> xr.DataArray:
    return as_array(named(rows), ["network", "roi", "subject"], "value", metric)
