"""A sheet's own maps: orientation with its pinwheels, selectivity with its patches, and curves."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from neurotopo.analysis.maps.patches import patches_of
from neurotopo.analysis.maps.pinwheels import OrientationField
from neurotopo.analysis.maps.places import Maps
from neurotopo.plot.group.series import finish
from neurotopo.plot.sheet import plot_sheet
from neurotopo.plot.style import (
    as_text,
    axes_or_new,
    note_simulation,
    region_colors,
    wrapped_panels,
)

_CURVES = {
    "r": "Mean correlation of responses",
    "difference": "Mean difference between values",
    "angle": "Mean difference (°)",
}


def plot_orientation_map(
    preference: xr.DataArray, *, column_spacing: float | None = None, ax: Axes | None = None
) -> Axes:
    """The smoothed map in which `find_pinwheels` looks, with what it finds.

    A map without columns is drawn point by point, since smoothing would invent some.
    """
    field = OrientationField.of(Maps.of(preference, "preference"), column_spacing)
    ax = axes_or_new(ax, (5.4, 5.0))
    if np.isnan(field.column_spacing):
        plot_sheet(preference % 180, cmap="hsv", vmin=0, vmax=180, legend=False, ax=ax)
        ax.set_xlabel("No columns, and no pinwheels", size="small")
    else:
        raster = field.places.raster(min(field.sigma / 2, field.places.side / 300))
        degrees = np.angle(raster.mean(field.vectors, field.sigma), deg=True) / 2 % 180
        style: dict = {"cmap": "hsv", "vmin": 0, "vmax": 180, "interpolation_stage": "rgba"}
        ax.imshow(degrees.T, origin="lower", extent=raster.bounds, **style)
        size = np.clip(80 * field.column_spacing / field.places.side, 2.5, 7)
        centres, signs, _ = field.pinwheels()
        for sign, face, name in ((1, "white", "anticlockwise"), (-1, "black", "clockwise")):
            x, y = centres[signs == sign].T
            ax.plot(x, y, "o", ms=size, mfc=face, mec="black", mew=0.5, label=f"{len(x):,} {name}")
        below: dict = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "frameon": False}
        ax.legend(ncols=2, fontsize="small", handletextpad=0, columnspacing=1, **below)
        ax.set(xticks=[], yticks=[])
        ax.set_ylabel(f"{np.ptp(field.places.plane[:, 1]):.3g} mm", color="0.4")
        note_simulation(ax, preference)
    _colorbar(ax, [ax], "hsv", (0, 180), "Preferred orientation (°)", ticks=range(0, 181, 45))
    return ax


def plot_selectivity(
    values: xr.DataArray,
    *,
    threshold: float,
    sigma: float | None = None,
    min_area: float | None = None,
    vmax: float | None = None,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """Each point's t, in a panel for each category, with the outlines of `find_patches`' patches.

    The options are those of `find_patches`. All panels share one scale, from −`vmax` to `vmax`.
    """
    maps = Maps.of(values)
    found = patches_of(maps, threshold, sigma, min_area)
    panels = {"": maps.data}
    for dim in maps.further:
        panels = {str(name): maps.data.sel({dim: name}) for name in maps.data[dim].values}
    if axes is None:
        n_columns, side = (
            min(len(panels), 4 if len(panels) > 6 else 3),
            4.5 if len(panels) == 1 else 2.1,
        )
        axes = wrapped_panels(len(panels), n_columns, (side + 0.9 / n_columns, side + 0.3))
    if len(axes) != len(panels):
        raise ValueError(f"axes must be one for each of {len(panels)} maps, not {len(axes)}.")
    rows = maps.rows()
    vmax = vmax or max(float(np.percentile(abs(rows[np.isfinite(rows)]), 98)), abs(threshold))
    for ax, (name, own), patches in zip(axes, panels.items(), found, strict=True):
        plot_sheet(own, cmap="RdBu_r", vmin=-vmax, vmax=vmax, legend=False, ax=ax)
        count = len(patches.table)
        if count:
            outline = np.pad(patches.is_inside, 1)
            x, y = patches.raster.positions(np.indices(outline.shape).T - 1).T
            ax.contour(x, y, outline.astype(float), [0.5], colors="black", linewidths=1.3)
        counted = f"{count} patch{'es' * (count != 1)}"
        ax.set_title(as_text(f"{name}: {counted}" if name else counted), size="medium")
    label = f"{as_text(values.name or 'Value')} (outlined where most reach {threshold:g})"
    _colorbar(axes[0], list(axes), "RdBu_r", (-vmax, vmax), label, extend="both")
    return list(axes)


def _colorbar(
    ax: Axes,
    beside: list[Axes],
    cmap: str,
    limits: tuple[float, float],
    label: str,
    **options: object,
) -> None:
    scale = ScalarMappable(Normalize(*limits), cmap)
    ax.figure.colorbar(scale, ax=beside, shrink=0.7, pad=0.02, label=label, **options)  # type: ignore[arg-type]


def plot_by_distance(
    curves: xr.Dataset | xr.DataArray | Mapping[str, xr.Dataset | xr.DataArray],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Curves of `correlation_by_distance` or `difference_by_distance`, each with its null's band.

    Give a curve, what `null_maps` made of one, or a dict of either by name. A further dimension,
    such as `category`, gives a line for each of its labels.
    """
    named = {"": curves} if isinstance(curves, xr.Dataset | xr.DataArray) else curves
    lines: dict[str, xr.Dataset] = {}
    for name, own in named.items():
        if isinstance(own, xr.DataArray):
            own = xr.Dataset({"observed": own}, attrs={"metric": own.name})
        further = set(own["observed"].dims) - {"distance"} if "observed" in own else set(own.dims)
        if "distance" not in own.dims or len(further) > 1:
            raise ValueError(
                f"A curve must be on 'distance' and one more dimension at most: {tuple(own.dims)}."
            )
        parts = {label: own.sel({d: label}) for d in further for label in own[d].values.tolist()}
        lines |= {f"{name} {label}".strip(): part for label, part in (parts or {"": own}).items()}
    if len(metrics := {str(own.attrs.get("metric") or "") for own in lines.values()}) > 1:
        raise ValueError(f"Curves that share an axis must be of one kind, not {sorted(metrics)}.")
    ax = axes_or_new(ax, (5.8, 3.4))
    legend: dict[str, Artist] = {}
    for (name, own), color in zip(lines.items(), region_colors(list(lines)).values(), strict=True):
        distance = own["distance"].values
        (legend[name or "Measured"],) = ax.plot(distance, own["observed"], "o-", ms=3, color=color)
        if "low" in own:
            ax.fill_between(distance, own["low"], own["high"], color=color, alpha=0.25, lw=0)
    if levels := [own.attrs.get("level", 0.95) for own in lines.values() if "low" in own]:
        shade = color if len(lines) == 1 else "0.4"
        legend[f"Shuffled: {levels[0]:.0%}"] = ax.fill_between(
            [], [], color=shade, alpha=0.25, lw=0
        )
    ax.set_xlim(left=0)
    (metric,) = metrics
    finish(ax, legend, xlabel="Distance (mm)", ylabel=_CURVES.get(metric, metric))
    note_simulation(ax, *lines.values())
    return ax
