"""The report's figures. Each function returns one, or None if the study has no data for it."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from neurotopo.plot.colouring import strong_correlation
from neurotopo.plot.cortex.flatmap import plot_flatmap
from neurotopo.plot.group.bars import plot_correspondence, plot_encoding
from neurotopo.plot.group.curves import plot_against_alpha, plot_smoothness
from neurotopo.plot.group.shares import plot_shares
from neurotopo.plot.sheet import plot_sheet
from neurotopo.plot.similarity import plot_category_contrast, plot_category_histograms, plot_rdm
from neurotopo.plot.style import as_text, region_colors
from neurotopo.study.report.results import CONDITION, Results, as_array, per_subject, where
from neurotopo.study.report.statistics import held_out_metric

ALGORITHMS = {"assign": "Algorithm 1", "assign_smooth": "Algorithm 2"}
METRICS = {
    "entropy": "Entropy / shuffled",
    "ripley_k": "Ripley’s K / shuffled",
    "n_clusters": "Clusters",
}
_NULL_COLORS = {"images": "#b9b9b9", "positions": "#e3bd69"}


def _grid(
    n_rows: int, n_columns: int, width: float, height: float, **options: Any
) -> tuple[Figure, Any]:
    size = width * n_columns, height * n_rows
    return plt.subplots(
        n_rows, n_columns, figsize=size, squeeze=False, layout="constrained", **options
    )


def _condition_names(table: pd.DataFrame) -> pd.Series:
    names = table["network"].where(table["analysis"] == "model_to_brain", "brain to brain")
    is_mixed = table["algorithm"].nunique() > 1
    return names + ", " + table["algorithm"].map(ALGORITHMS) if is_mixed else names


def brain_maps(results: Results) -> Any:
    pair = results.plan.of_kind("mapping")[0].tags
    wanted = {key: pair[key] for key in ("analysis", "subject", "source_subject")}
    found = [
        (tags, m) for tags, m in results.each("mapping", **wanted) if "target_surface" in m.coords
    ]
    if not found:
        return None
    figure, axes = _grid(1, len(found), 5.6, 5.2)
    for ax, (tags, mapping) in zip(axes.flat, found, strict=True):
        title = ALGORITHMS[tags["algorithm"]] + ": subject {source_subject} onto {subject}".format(
            **tags
        )
        plot_flatmap(mapping, ax=ax).set_title(as_text(title))
    return figure


def correspondence(mappings: pd.DataFrame) -> Any:
    table = per_subject(mappings, "correspondence")
    if table.empty:
        return None
    values = as_array(
        table.replace({"algorithm": ALGORITHMS}), ["roi", "subject", "algorithm"], "value"
    )
    chance = as_array(per_subject(mappings, "chance"), ["roi"], "value")
    return plot_correspondence(values, chance=chance).figure


def sheets(results: Results, panels: dict[str, dict[str, Any]]) -> Any:
    """A column for each panel's model-to-brain mapping: its partners' regions above their y."""
    found = {
        title: results.first("mapping", analysis="model_to_brain", **tags)
        for title, tags in panels.items()
    }
    found = {title: m for title, m in found.items() if m is not None and "target_x" in m.coords}
    if not found:
        return None
    colors = ["roi", "y"] if all("source_y" in m.coords for m in found.values()) else ["roi"]
    side = 3.2 if len(found) < 5 else 2.2
    # The legends of the last column need room of their own.
    figure, axes = _grid(len(colors), len(found), side + 2.2 / len(found), side + 0.7)
    opaque_at = strong_correlation(np.concatenate([m["r"].values for m in found.values()]))
    for column, (title, mapping) in enumerate(found.items()):
        for row, color in enumerate(colors):
            options: dict[str, Any] = {"opaque_at": opaque_at, "legend": column == len(found) - 1}
            if color == "y":
                heights = mapping["source_y"]
                options |= {"vmin": float(heights.min()), "vmax": float(heights.max())}
            plot_sheet(mapping, color, ax=axes[row, column], **options).set_anchor("E")
        axes[0, column].set_title(as_text(title))
    return figure


def held_out(mappings: pd.DataFrame) -> Any:
    metric = held_out_metric(mappings)
    table = per_subject(mappings, metric, analysis="model_to_brain")
    if table.empty:
        return None
    table["condition"] = _condition_names(table)
    if _has_alphas(table):
        return plot_against_alpha(_by_alpha(table, metric))[0].figure
    return plot_encoding(as_array(table, ["roi", "subject", "condition"], "value", metric)).figure


def _has_alphas(table: pd.DataFrame) -> bool:
    """Whether α and the objective together tell the networks apart."""
    if "alpha" not in table or table["alpha"].isna().any() or table["alpha"].nunique() < 2:
        return False
    return len(table[["objective", "alpha"]].drop_duplicates()) == len(
        table[CONDITION].drop_duplicates()
    )


def _by_alpha(table: pd.DataFrame, name: str, value: str = "value") -> xr.DataArray:
    table = table.assign(objective=table["objective"].fillna(""))
    return as_array(table, ["roi", "subject", "objective", "alpha"], value, name)


def against_nulls(mappings: pd.DataFrame, topography: pd.DataFrame | None, metric: str) -> Any:
    table = per_subject(mappings, metric)
    if table.empty:
        return None
    table["condition"] = _condition_names(table)
    conditions = table.drop_duplicates("condition").reset_index()
    colors = region_colors(table["roi"].unique().tolist())
    figure, axes = _grid(
        1, len(colors), 3.6, 1.3 + 0.34 * len(conditions), sharey=True, sharex=True
    )
    for ax, (roi, color) in zip(axes.flat, colors.items(), strict=True):
        for y, condition in enumerate(conditions.to_dict("records")):
            key = {name: condition[name] for name in CONDITION}
            values = where(table, roi=roi, **key)["value"]
            ax.plot(values, np.full(len(values), y), "o", ms=3, color=color, alpha=0.5)
            ax.plot(values.mean(), y, "D", ms=6, color=color, mec="black", label="Mean of subjects")
            nulls = (
                []
                if topography is None
                else where(topography, roi=roi, metric=metric, **key).to_dict("records")
            )
            for null in nulls:
                at = y + (0.2 if null["null"] == "images" else -0.2)
                style = {
                    "lw": 5,
                    "color": _NULL_COLORS[null["null"]],
                    "solid_capstyle": "projecting",
                }
                ax.plot(
                    [null["low"], null["high"]],
                    [at, at],
                    "|-",
                    ms=5,
                    mew=2,
                    zorder=1,
                    label=f"Null: {null['null']}",
                    **style,
                )
        ax.set(title=as_text(roi), xlabel=METRICS[metric], ylim=(len(conditions) - 0.5, -0.5))
        ax.set_yticks(range(len(conditions)), map(as_text, conditions["condition"]))
        ax.spines[["top", "right"]].set_visible(False)
    handles, labels = axes[0, 0].get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    figure.legend(unique.values(), unique, loc="outside lower center", ncols=3, frameon=False)
    return figure


def against_alpha(mappings: pd.DataFrame, topography: pd.DataFrame | None, metric: str) -> Any:
    table = per_subject(mappings, metric, analysis="model_to_brain")
    if table.empty or not _has_alphas(table):
        return None
    algorithm = table["algorithm"].iloc[0]
    brains = per_subject(mappings, metric, analysis="brain_to_brain", algorithm=algorithm)
    null = None
    if topography is not None:
        rows = where(topography, metric=metric).merge(
            table[[*CONDITION, "alpha"]].drop_duplicates()
        )
        widest = rows.groupby(["null", "roi", "alpha"]).agg(
            low=("low", "min"), high=("high", "max")
        )
        null = widest.to_xarray() if len(rows) else None
    brain = as_array(brains, ["roi", "subject"], "value") if len(brains) else None
    return plot_against_alpha(_by_alpha(table, metric), brain=brain, null=null)[0].figure


def smoothness(table: pd.DataFrame) -> Figure:
    algorithms = table["algorithm"].unique()
    figure, axes = _grid(1, len(algorithms), 6.2, 3.8)
    for ax, algorithm in zip(axes.flat, algorithms, strict=True):
        rows = where(table, algorithm=algorithm)
        rows = rows.assign(condition=_condition_names(rows))
        curves = as_array(rows, ["condition", "subject", "target_distance"], "source_distance")
        curves.coords["chance"] = as_array(rows, ["condition"], "chance")
        plot_smoothness(curves, ax=ax).set_title(ALGORITHMS[algorithm])
    return figure


def shares(table: pd.DataFrame) -> Figure:
    pools = table["pool"].unique()
    figure, axes = _grid(
        1, len(pools), 2.4 + 1.1 * table["role"].nunique(), 1.2 + 0.6 * table["roi"].nunique()
    )
    for ax, pool in zip(axes.flat, pools, strict=True):
        values = as_array(where(table, pool=pool), ["roi", "role", "subject"], "share")
        plot_shares(values.rename(role="network"), ax=ax).set_title(as_text(pool))
    return figure


def competition_map(results: Results) -> Any:
    for tags, mapping in results.each("competition"):
        if "source_surface" in mapping.coords:
            ax = plot_flatmap(mapping, "network", opacity=False)
            ax.set_title(as_text(f"Pool {tags['pool']}, subject {tags['subject']}"))
            return ax.figure
    return None


def encoding(table: pd.DataFrame, ceiling: pd.DataFrame | None, by_alpha: bool) -> Any:
    name = "r2_normalized" if "r2_normalized" in table else "r2"
    limits = (
        as_array(ceiling, ["roi", "subject"], name)
        if ceiling is not None and name in ceiling
        else None
    )
    topographic = table.dropna(subset="alpha").assign(analysis="", algorithm="")
    has_alphas = _has_alphas(topographic)
    if by_alpha:
        if not has_alphas:
            return None
        label = "Held-out R²" + " / noise ceiling" * (name != "r2")
        return plot_against_alpha(_by_alpha(topographic, label, name), brain=limits)[0].figure
    rest = table[table["alpha"].isna()] if has_alphas else table
    if rest.empty:
        return None
    return plot_encoding(as_array(rest, ["roi", "subject", "network"], name), ceiling=limits).figure


def rdms(results: Results, network: str) -> Any:
    if (contrast := results.first("contrast", network=network)) is None:
        return None
    labels = results.first("labels")
    return np.ravel(plot_rdm(contrast["rdm"], labels, categories=labels.attrs["categories"]))[
        0
    ].figure


def histograms(results: Results, network: str) -> Any:
    contrast = results.first("contrast", network=network)
    return (
        None
        if contrast is None
        else np.ravel(plot_category_histograms(contrast.drop_vars("rdm")))[0].figure
    )


def effect_by_stage(results: Results) -> Any:
    contrasts = {
        tags["network"] or "Brain": data.drop_vars("rdm") for tags, data in results.each("contrast")
    }
    return np.ravel(plot_category_contrast(contrasts))[0].figure if contrasts else None
