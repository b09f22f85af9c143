"""Bars by region, with a dot for each subject."""

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from neurotopo.analysis.group.jackknife import mean_and_margin
from neurotopo.plot.group.series import (
    SCORE_LABELS,
    finish,
    of_region,
    split_series,
    subject_means,
    with_subjects,
)
from neurotopo.plot.style import as_text, axes_or_new, note_simulation, region_colors
from neurotopo.schema.labels import region_names, region_order
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.responses import mark_simulated

_GROUP_WIDTH = 0.8


def plot_correspondence(
    values: xr.DataArray, *, chance: xr.DataArray | float | None = None, ax: Axes | None = None
) -> Axes:
    """Correspondence in percent: the mean, its 95% confidence interval, and each subject.

    Parameters
    ----------
    values
        Fractions on `roi` and optionally `subject`. One more dimension, such as the algorithm,
        gives bars side by side. For pairs of subjects, keep the dimension `source_subject`: the
        interval is then the jackknife's, and each dot a target's mean.
    chance
        From `correspondence_chance`, drawn as a dotted line in each region. It is no null.
    """
    ax, legend = _bars(values, 100, ax)
    if chance is not None:
        regions = values["roi"].values.tolist()
        levels = [100 * float(of_region(xr.DataArray(chance), r, "chance").mean()) for r in regions]
        centres = np.arange(len(regions))
        line = ax.hlines(levels, centres - 0.46, centres + 0.46, "black", "dotted")
        legend["Share of sources"] = line
    ax.set_ylim(0, 100)
    for dots in ax.findobj(PathCollection):
        dots.set_clip_on(False)
    finish(ax, legend, ylabel="Correspondence (%)")
    note_simulation(ax, values)
    return ax


def plot_encoding(
    scores: xr.DataArray,
    *,
    ceiling: xr.DataArray | None = None,
    summary: str = "median",
    ax: Axes | None = None,
) -> Axes:
    """Held-out scores by region: the mean, its 95% confidence interval, and each subject.

    Parameters
    ----------
    scores
        A variable of `encode` or `score_by_roi`, optionally on `subject` and one more dimension,
        such as the layer or network.
    ceiling
        The same variable of `subject_ceiling`, drawn as a band over the range of subjects.
    summary
        "median" or "mean": what stands for a region's voxels. The median is not thrown by the few
        whose noise ceiling is nearly zero.
    """
    require_choice("summary", summary, ("median", "mean"))
    by_region = _by_region(scores, summary, "scores")
    ax, legend = _bars(by_region, 1, ax)
    name = str(scores.name or "Score").removesuffix("_by_layer")
    if ceiling is not None:
        limits = with_subjects(_by_region(ceiling, summary, "ceiling"))
        if ceiling.name in SCORE_LABELS and name in SCORE_LABELS and ceiling.name != name:
            raise ValueError(f"scores is {name!r}, but ceiling is {ceiling.name!r}. Give the same.")
        for centre, roi in enumerate(by_region["roi"].values.tolist()):
            own = of_region(limits, roi, "ceiling")
            legend["Subject to subject"] = ax.fill_between(
                [centre - 0.46, centre + 0.46], own.min(), own.max(), color="0.8", zorder=0
            )
    label = SCORE_LABELS.get(name, name)
    finish(ax, legend, ylabel=f"{label} ({summary} voxel)" if "voxel" in scores.dims else label)
    note_simulation(ax, scores, *([] if ceiling is None else [ceiling]))
    return ax


def _by_region(scores: xr.DataArray, summary: str, name: str) -> xr.DataArray:
    if not isinstance(scores, xr.DataArray):
        raise TypeError(
            f"{name} must be one variable, such as {name}.r2, but is a {type(scores).__name__}."
        )
    if "voxel" not in scores.dims:
        return scores
    roi = scores.coords.get("roi", xr.DataArray("all voxels")).variable
    regions = xr.Variable(roi.dims, region_names(roi.values.ravel()).reshape(roi.shape))
    if not (names := region_order(regions.values.ravel())):
        raise ValueError(f"{name} has no voxel in a region: roi is {examples(roi.values.ravel())}.")
    plain = scores.reset_coords(drop=True).compute()
    parts = [getattr(plain.where(regions == own), summary)("voxel") for own in names]
    return mark_simulated(xr.concat(parts, "roi").assign_coords(roi=names), scores)


def _bars(values: xr.DataArray, scale: float, ax: Axes | None) -> tuple[Axes, dict[str, Artist]]:
    series = split_series(values, "values", needs=["roi"])
    regions = [str(name) for name in values["roi"].values]
    colors = region_colors(list(series))
    ax = axes_or_new(ax, (min(9, 4.2 + 0.4 * len(regions) * len(series)), 3.4))
    width = _GROUP_WIDTH / len(series)
    legend: dict[str, Artist] = {}
    for number, (label, own) in enumerate(series.items()):
        mean, margin = mean_and_margin(scale * own)
        own = scale * subject_means(own).transpose("roi", "subject")
        centres = np.arange(len(regions)) + width * (number + 0.5) - _GROUP_WIDTH / 2
        # One series is coloured by region. Several have a colour each, which the legend shows.
        color = list(region_colors(regions).values()) if len(series) == 1 else colors[label]
        bars = ax.bar(centres, mean, 0.92 * width, color=color)
        ax.errorbar(centres, mean.values, margin.values, fmt="none", color="black", zorder=4)
        spread = np.linspace(-0.35, 0.35, own.sizes["subject"] + 2)[1:-1] * width
        dots = (centres[:, None] + spread).ravel(), own.values.ravel()
        ax.scatter(*dots, s=12, color="white", edgecolors="0.15", linewidths=0.7, zorder=3)
        for centre in centres[np.isnan(mean.values)]:
            ax.text(centre, 0, " no value", rotation=90, ha="center", va="bottom", color="0.4")
        legend |= {label: bars[0]} if len(series) > 1 else {}
    is_crowded = len(regions) * max(map(len, regions)) > 40
    ax.set_xticks(range(len(regions)), map(as_text, regions), rotation=90 * is_crowded)
    ax.set_xlim(-0.6, len(regions) - 0.4)
    ax.set_title(as_text(label) if len(series) == 1 else "")
    return ax, legend
