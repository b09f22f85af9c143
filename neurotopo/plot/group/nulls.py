"""Values beside the range that their nulls give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from neurotopo.analysis.group.jackknife import REPLICATES, mean_and_error
from neurotopo.plot.group.series import (
    METRIC_LABELS,
    finish,
    legend_panel,
    null_bounds,
    of_region,
    region_panels,
    split_series,
    subject_means,
)
from neurotopo.plot.style import as_text, note_simulation, region_colors
from neurotopo.schema.responses import is_simulated

_NULL_COLORS = ("#b9b9b9", "#e3bd69")


def plot_against_null(
    values: xr.DataArray, null: xr.Dataset | None = None, *, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """A metric's mean and each subject's value, beside each null's range; a panel for each region.

    Parameters
    ----------
    values
        On `roi`, and optionally `subject` and one more dimension, such as the network: a row each.
    null
        A result of `null_mappings` or `compare_group_to_null`, perhaps stacked on that dimension.
    axes
        One for each region.
    """
    series = split_series(values, "values", needs=["roi"])
    further = [dim for dim in values.dims if dim not in ("roi", *REPLICATES)]
    bounds = xr.Dataset() if null is None else null_bounds(null)
    bounds = bounds.expand_dims([d for d in further if d in bounds.coords and d not in bounds.dims])
    if set(bounds.dims) - {"null", "roi", *further}:
        raise ValueError(f"null is on {tuple(bounds.dims)}. Select the part for these values.")
    bounds = bounds.reindex({dim: values[dim].values for dim in further if dim in bounds.dims})
    regions, name = values["roi"].values.tolist(), str(values.name or "Metric")
    axes = region_panels(axes, regions, (2.1, 1.5 + 0.34 * len(series)), sharex=True)
    legend: dict[str, Artist] = {}
    for ax, roi, color in zip(axes, regions, region_colors(regions).values(), strict=True):
        rows = np.arange(len(series))
        dots = np.array([subject_means(own.sel(roi=roi)) for own in series.values()])
        means = [mean_and_error(own.sel(roi=roi))[0] for own in series.values()]
        ax.plot(dots.ravel(), rows.repeat(dots.shape[1]), "o", ms=3, color=color, alpha=0.5)
        ax.plot(means, rows, "D", ms=6, color=color, mec="black")
        (legend["Mean of subjects"],) = ax.plot([], [], "D", ms=6, color="white", mec="black")
        for number in range(bounds.sizes.get("null", 0)):
            own = of_region(bounds, roi, "null").isel(null=number)
            low, high = (np.broadcast_to(own[end], rows.shape) for end in ("low", "high"))
            label = f"Null: {own['null'].item()}" if "null" in own.coords else "Null"
            style: dict[str, Any] = {"color": _NULL_COLORS[number % 2], "lw": 2, "height": 0.14}
            at = rows + (0.22 if number % 2 == 0 else -0.22)
            legend[label] = ax.barh(at, high - low, left=low, ec=style["color"], **style)[0]
        ax.use_sticky_edges = False
        ax.locator_params("x", nbins=3)
        ax.set_yticks(rows, map(as_text, series))
        ax.set_ylim(
            len(series) - 0.5 + 0.5 * is_simulated(values, bounds), -0.5
        )  # room for the mark
        finish(
            ax,
            legend if ax is legend_panel(axes) else {},
            title=roi,
            xlabel=METRIC_LABELS.get(name, name),
        )
        note_simulation(ax, values, bounds)
    return list(axes)
