"""Scores with their intervals, their ceiling, and the differences that hold."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from neurotopo.plot.group.series import finish
from neurotopo.plot.style import as_text, note_simulation, region_colors, wrapped_panels

_SCORES = {
    "soft_match": "Held-out r, soft matching",
    "assign": "Held-out r, one to one",
    "encoding": "Held-out r, encoding",
    "rsa": "Spearman’s ρ of the RDMs",
}
_MOST_ROWS_JOINED = 5
_LANE = 0.03  # of a panel's width, for each bracket


def plot_comparison(table: xr.Dataset, *, axes: Sequence[Axes] | None = None) -> Sequence[Axes]:
    """Draw what `compare_networks` or `read_out` gives, with a panel for each region or task.

    A bracket joins two rows whose corrected p is below one minus the intervals' level. Of more
    than five rows, only the best is joined to others.
    """
    if not isinstance(table, xr.Dataset) or not {"score", "p_corrected"} <= set(table):
        raise TypeError("table must be the Dataset that nt.compare_networks or nt.read_out gives.")
    table, dim = table.compute(), "network" if "network" in table.dims else "roi"
    by = next((each for each in table["score"].dims if each != dim), None)
    panels = [table] if by is None else [table.isel({by: k}) for k in range(table.sizes[by])]
    if axes is None:
        n_columns, height = min(len(panels), 3), 1.5 + 0.42 * table.sizes[dim]
        axes = wrapped_panels(len(panels), n_columns, (2.3 + 3 / n_columns, height), sharey=True)
    elif len(axes := list(np.ravel(axes))) != len(panels):  # type: ignore[arg-type]
        raise ValueError(f"axes must be one for each of {len(panels)} panels, not {len(axes)}.")
    legend: dict[str, Artist] = {}
    for ax, own in zip(axes, panels, strict=True):
        legend |= _draw(ax, own, dim)
        label = _SCORES.get(table.attrs.get("method", "")) or f"Held-out {own['measure'].item()}"
        finish(ax, {}, xlabel=label, title="" if by is None else own[by].item())
    limits = np.array([ax.get_xlim() for ax in axes])
    if dim == "network":  # whose panels have one scale
        limits[:] = limits.min(), limits.max()
    for ax, own, (left, right) in zip(axes, panels, limits, strict=True):
        legend |= _join(ax, own, dim, left, right)
    finish(axes[min(len(panels), 3) - 1], legend)
    note_simulation(axes[-1], table)
    return axes


def _draw(ax: Axes, table: xr.Dataset, dim: str) -> dict[str, Artist]:
    names, level = [str(name) for name in table[dim].values], table.attrs.get("level", 0.95)
    rows = np.arange(len(names))
    legend: dict[str, Artist] = {}
    colors = list(region_colors(names).values()) if dim == "roi" else "#2f7fd8"
    legend[f"{level:.0%} interval"] = ax.hlines(rows, table["low"], table["high"], "0.15", zorder=3)
    ax.scatter(table["score"], rows, 55, colors, edgecolors="0.15", zorder=4)
    if table.sizes.get("subject", 1) > 1:
        values = table["subject_score"].transpose(dim, "subject").values
        heights = np.broadcast_to(rows[:, None] + 0.25, values.shape)
        legend["Subjects"] = ax.scatter(values, heights, 22, "0.5", marker="|", linewidths=0.8)
    chance = ax.axvline(float(table.get("chance", 0)), color="0.5", linewidth=0.8, linestyle=":")
    legend["Chance"] = chance
    for name, label, style in (
        ("ceiling_lower", "Other subjects", "--"),
        ("ceiling_upper", "Noise ceiling", "-"),
    ):
        if np.isfinite(limit := float(table.get(name, np.nan))):
            legend[label] = ax.axvline(limit, color="0.65", linestyle=style, linewidth=2, zorder=1)
    ax.set_yticks(rows, map(as_text, names))
    ax.set_ylim(len(names) - 0.2, -0.6)
    return legend


def _join(ax: Axes, table: xr.Dataset, dim: str, left: float, right: float) -> dict[str, Artist]:
    level, n_rows = table.attrs.get("level", 0.95), table.sizes[dim]
    p = table["p_corrected"].sel({f"other_{dim}": table[dim].values}).transpose(dim, ...).values
    pairs = sorted(
        (pair for pair in combinations(range(n_rows), 2) if p[pair] < 1 - level), key=np.ptp
    )
    label = f"Corrected p < {1 - level:.2g}"
    if n_rows > _MOST_ROWS_JOINED:
        best = table["score"].fillna(-1).values.argmax()
        pairs, label = [pair for pair in pairs if best in pair], f"{label}, against the best"
    legend: dict[str, Artist] = {}
    n_lanes = n_rows - 1 if n_rows > _MOST_ROWS_JOINED else n_rows * (n_rows - 1) // 2
    step = min(_LANE, 0.3 / max(n_lanes, 1))
    ax.set_xlim(left, left + (right - left) / (1 - step * (n_lanes + 1)))
    for lane, (upper, lower) in enumerate(pairs):
        x = 1 - step * (len(pairs) - lane - 0.5) - np.array([step / 2, 0, 0, step / 2])
        (legend[label],) = ax.plot(
            x,
            [upper, upper, lower, lower],
            color="#b2182b",
            linewidth=1,
            transform=ax.get_yaxis_transform(),
            scalex=False,
        )
    return legend
