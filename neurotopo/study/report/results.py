"""A study's results as tidy tables. Stores are read one at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.competition import network_shares
from neurotopo.analysis.nulls.mappings import compare_to_null
from neurotopo.schema.labels import region_names, region_order
from neurotopo.store import is_store, load
from neurotopo.study.engine.tasks import Plan

CONDITION = ["analysis", "algorithm", "network"]
CLUSTERED_IF = {"entropy": "less", "ripley_k": "greater", "n_clusters": "two-sided"}
_SCORES = ("r2", "r", "r2_normalized", "r_normalized")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Tags = Mapping[str, Any]


@dataclass(frozen=True)
class Results:
    plan: Plan
    out: Path

    def each(self, kind: str, **wanted: Any) -> Iterator[tuple[Tags, Any]]:
        """The finished results of a kind that have these tags."""
        for _, tags, task in self.plan.of_kind(kind):
            if wanted.items() <= tags.items() and is_store(task.store(self.out)):
                yield tags, load(task.store(self.out))

    def first(self, kind: str, **wanted: Any) -> Any:
        return next(self.each(kind, **wanted), (None, None))[1]


def build_tables(results: Results) -> dict[str, pd.DataFrame]:
    mappings = _stacked(results, "measures", lambda data: data[["value", "reason"]])
    topography = _against_nulls(results, mappings)
    tables = {
        "mappings": _without_unfounded_clustering(mappings, topography),
        "topography": topography,
        "smoothness": _stacked(results, "measures", _smoothness),
        "competition": _stacked(results, "competition", _shares),
        "encoding": _stacked(results, "encoding", _encoding_by_region),
        "subject_ceiling": _stacked(results, "ceiling", _encoding_by_region),
        "categories": _stacked(results, "contrast", _per_stage),
        "category_trend": _stacked(results, "trend", lambda data: data),
        "rdm_comparison": _stacked(results, "rdm_comparison", lambda data: data.rename("rho")),
    }
    return {name: table for name, table in tables.items() if len(table)}


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    table.map(as_text).to_csv(path, index=False, encoding="utf-8")


def _stacked(results: Results, kind: str, summary: Any) -> pd.DataFrame:
    frames = []
    for tags, data in results.each(kind):
        if (part := summary(data)) is not None:
            frame = part if isinstance(part, pd.DataFrame) else part.to_dataframe().reset_index()
            frame = frame.drop(columns=["simulated", *tags], errors="ignore")
            leading = pd.DataFrame(dict(tags), frame.index)
            if "source_subject" in leading:  # or the rows without one would make it 2.0
                leading = leading.astype({"source_subject": object})
            frames.append(leading.join(frame))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _smoothness(measures: xr.Dataset) -> xr.Dataset | None:
    names = {"smoothness": "source_distance", "smoothness_chance": "chance"}
    return measures[list(names)].rename(names) if "smoothness" in measures else None


def _shares(mapping: xr.Dataset) -> xr.DataArray:
    return network_shares(mapping).rename(network="role")


def _per_stage(contrast: xr.Dataset) -> xr.Dataset:
    return contrast.drop_dims([dim for dim in contrast.dims if dim != "stage"])


def _encoding_by_region(scores: xr.Dataset) -> pd.DataFrame:
    """The median voxel, which the few with a ceiling near zero cannot throw."""
    names = [name for name in _SCORES if name in scores]
    kept = scores[[*names, "alpha_at_edge", *(["best_layer"] if "best_layer" in scores else [])]]
    voxels = kept.to_dataframe().reset_index()
    voxels["roi"] = region_names(voxels["roi"].to_numpy())
    keys = ["subject", "roi"] if "subject" in scores.dims else ["roi"]
    summaries = {name: (name, "median") for name in names}
    summaries |= {"n_voxels": ("r2", "count"), "share_at_edge": ("alpha_at_edge", "mean")}
    if "best_layer" in scores:
        summaries["best_layer"] = ("best_layer", "max")  # one a region, or "" for a missing voxel
    table = voxels.groupby(keys).agg(**summaries)
    order = region_order(voxels["roi"].to_numpy().astype(str))
    return (
        table.reindex(order, level="roi") if len(keys) > 1 else table.reindex(order)
    ).reset_index()


def _against_nulls(results: Results, mappings: pd.DataFrame) -> pd.DataFrame:
    """A condition's mean over its mappings, against that mean in each complete null replicate."""
    if mappings.empty:
        return pd.DataFrame()
    frames = []
    for key, rows in mappings[mappings["metric"].isin(CLUSTERED_IF)].groupby(CONDITION, sort=False):
        condition = dict(zip(CONDITION, key, strict=True))
        observed = rows.groupby(["metric", "roi"], sort=False)["value"].mean().to_xarray()
        n_mappings = int(rows.groupby(["metric", "roi"]).size().max())
        for null, means in _replicate_means(results, condition, observed, n_mappings).items():
            for metric, alternative in CLUSTERED_IF.items():
                test = compare_to_null(
                    observed.sel(metric=metric),
                    [m.sel(metric=metric) for m in means],
                    alternative=alternative,
                )
                frame = test.drop_dims("replicate").to_dataframe().reset_index()
                leading = {**condition, "metric": metric, "null": null, "n_mappings": n_mappings}
                frames.append(
                    pd.DataFrame(leading, frame.index).join(
                        frame.drop(columns="simulated", errors="ignore")
                    )
                )
    if not frames:
        return pd.DataFrame()
    table = pd.concat(frames, ignore_index=True)
    # Either null alone passes cases that the other explains, so a claim must beat both.
    p_values = table.groupby([*CONDITION, "metric", "roi"])["p"]
    return table.assign(p_both=p_values.transform("max").where(p_values.transform("count") == 2))


def _replicate_means(
    results: Results, condition: dict[str, Any], like: xr.DataArray, n_mappings: int
) -> dict[str, list[xr.DataArray]]:
    sums: dict[tuple[str, int], np.ndarray] = {}
    for tags, values in results.each("null", **condition):
        values = values.reindex_like(like).transpose(*like.dims).values
        tally = np.stack([np.nan_to_num(values), np.isfinite(values), np.ones(values.shape)])
        sums[tags["null"], tags["index"]] = sums.get((tags["null"], tags["index"]), 0) + tally
    means: dict[str, list[xr.DataArray]] = {}
    for (null, _), (total, count, n_seen) in sums.items():
        if n_seen.max() == n_mappings:
            means.setdefault(null, []).append(
                like.copy(data=total / np.where(count, count, np.nan))
            )
    return means


def _without_unfounded_clustering(mappings: pd.DataFrame, topography: pd.DataFrame) -> pd.DataFrame:
    """The prior clusters even noise, so a smooth mapping's clustering is shown only with a null."""
    if mappings.empty:
        return mappings
    tested = set(map(tuple, topography[CONDITION].to_numpy())) if len(topography) else set()
    has_null = np.array([tuple(key) in tested for key in mappings[CONDITION].to_numpy()])
    is_claim = mappings["metric"].isin(CLUSTERED_IF) & (mappings["algorithm"] == "assign_smooth")
    return mappings[has_null | ~is_claim]


def per_subject(mappings: pd.DataFrame, metric: str, **wanted: Any) -> pd.DataFrame:
    """One value for each subject, region and condition: the mean over any source subjects."""
    rows = where(mappings, metric=metric, **wanted)
    keys = [*CONDITION, *(c for c in ("objective", "alpha") if c in rows), "subject", "roi"]
    return rows.groupby(keys, sort=False, dropna=False)["value"].mean().reset_index()


def where(table: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    for column, value in wanted.items():
        table = table[table[column] == value]
    return table


def as_array(
    table: pd.DataFrame, dims: list[str], value: str, name: str | None = None
) -> xr.DataArray:
    """Labels keep the table's order. Rows that share them are averaged."""
    array = table.groupby(dims, sort=False)[value].mean().to_xarray()
    return array.sel({dim: table[dim].dropna().unique().tolist() for dim in dims}).rename(
        name or value
    )
