"""Curves with a standard error over subjects: metrics against α, and smoothness."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from neurotopo.analysis.group.jackknife import REPLICATES, mean_and_margin
from neurotopo.plot.group.series import (
    METRIC_LABELS,
    finish,
    legend_panel,
    null_bounds,
    of_region,
    region_panels,
    split_series,
    with_subjects,
)
from neurotopo.plot.style import axes_or_new, note_simulation, region_colors

_LINE_STYLES = ("o-", "s--", "^-.", "D:")
_HATCHES = ("////", "\\\\\\\\")


def plot_against_alpha(
    values: xr.DataArray,
    *,
    brain: xr.DataArray | None = None,
    null: xr.Dataset | None = None,
    error: str = "se",
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """A metric against the weight of the spatial loss, as mean ± SE, in one panel for each region.

    Parameters
    ----------
    values
        On `alpha`, and optionally `roi`, `subject` and one more dimension, such as the objective.
    brain
        The same metric between brains, on `subject`: a grey band of mean ± SE.
    null
        Results of `null_mappings` for the same group of subjects, stacked like `values` or along
        fewer dimensions: a hatched band from `low` to `high` for each null.
    error
        "ci" draws 95% confidence intervals in place of standard errors.
    axes
        One for each region.
    """
    series = split_series(values, "values", needs=["alpha"], allows=["roi"])
    null = None if null is None else null_bounds(null)
    regions = values["roi"].values.tolist() if "roi" in values.dims else [""]
    alphas = np.sort(values["alpha"].values)
    axes = region_panels(axes, regions, (2.1, 3.2))
    colors = region_colors([str(roi) for roi in regions])
    for ax, roi in zip(axes, regions, strict=True):
        legend: dict[str, Artist] = {}
        for number, (label, own) in enumerate(series.items()):
            mean, margin = mean_and_margin(of_region(own, roi, "values").sel(alpha=alphas), error)
            style = _LINE_STYLES[number % len(_LINE_STYLES)]
            drawn = ax.errorbar(
                range(len(alphas)),
                mean.values,
                margin.values,
                fmt=style,
                ms=4,
                color=colors[str(roi)],
            )
            legend[label] = drawn.lines[0]
        if brain is not None:
            legend["Brain to brain"] = _brain_band(ax, of_region(brain, roi, "brain"), error)
        if null is not None:
            legend |= _null_bands(ax, of_region(null, roi, "null"), alphas)
        ax.set_xticks(range(len(alphas)), [f"{float(alpha):g}" for alpha in alphas])
        name = str(values.name or "Metric")
        ylabel = METRIC_LABELS.get(name, name) if ax is axes[0] else ""
        finish(ax, legend if ax is legend_panel(axes) else {}, title=roi, xlabel="α", ylabel=ylabel)
        note_simulation(ax, *(data for data in (values, brain, null) if data is not None))
    return list(axes)


def plot_smoothness(curves: xr.DataArray, *, error: str = "se", ax: Axes | None = None) -> Axes:
    """Results of `smoothness_curve`, optionally on `subject` and one more dimension: mean ± SE.

    A dotted line in each curve's colour is its chance level. `error="ci"` shades 95% confidence
    intervals instead.
    """
    series = split_series(curves, "curves", needs=["target_distance"])
    ax = axes_or_new(ax, (5.6, 3.6))
    colors = region_colors(list(series))
    legend: dict[str, Artist] = {}
    for label, own in series.items():
        mean, half = mean_and_margin(own, error)
        distance = own["target_distance"].values
        (legend[label],) = ax.plot(distance, mean.values, "o-", ms=4, color=colors[label])
        ax.fill_between(distance, mean - half, mean + half, color=colors[label], alpha=0.25, lw=0)
        if "chance" in own.coords:
            ax.axhline(float(own["chance"].mean()), color=colors[label], ls=":")
    if "chance" in curves.coords:
        (legend["Chance"],) = ax.plot([], [], ":", color="0.3")
    ax.set_xlim(0, 1)
    ax.set_ylim(bottom=0)
    finish(ax, legend, xlabel="Target distance / largest", ylabel="Source distance / largest")
    note_simulation(ax, curves)
    return ax


def _brain_band(ax: Axes, brain: xr.DataArray, error: str) -> Artist:
    if set(brain.dims) - set(REPLICATES):
        raise ValueError(f"brain may be on 'roi' and subjects only, but also has {brain.dims}.")
    mean, half = map(float, mean_and_margin(with_subjects(brain), error))
    line = ax.axhline(mean, color="0.55", lw=1, zorder=0)
    return (
        line
        if np.isnan(half)
        else ax.axhspan(mean - half, mean + half, color="0.8", lw=0, zorder=-1)
    )


def _null_bands(ax: Axes, bounds: xr.Dataset, alphas: np.ndarray) -> dict[str, Artist]:
    bounds = bounds.mean("subject") if "subject" in bounds.dims else bounds
    # Where series differ in their nulls, the band covers them all.
    series = set(bounds.dims) - {"null", "alpha"}
    low, high = bounds["low"].min(series), bounds["high"].max(series)
    if "alpha" in bounds.dims:
        low, high = low.reindex(alpha=alphas), high.reindex(alpha=alphas)
    steps = (np.arange(len(alphas))[:, None] + [-0.5, 0.5]).ravel()
    bands: dict[str, Artist] = {}
    for number, name in enumerate(bounds["null"].values):
        lower, upper = [
            np.broadcast_to(end.isel(null=number), len(alphas)).repeat(2) for end in (low, high)
        ]
        label = f"Null: {name}" if "null" in bounds.coords else "Null"
        bands[label] = ax.fill_between(
            steps,
            lower,
            upper,
            facecolor="none",
            edgecolor="#c9962b",
            lw=0.5,
            hatch=_HATCHES[number % 2],
        )
    return bands
