"""Maps on a model's cortical sheet."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.patches import Patch

from neurotopo.fsaverage import with_geometry
from neurotopo.geometry import Space, layout_of, sheets_of
from neurotopo.plot.colouring import color_points, strong_correlation
from neurotopo.plot.style import NO_VALUE, as_text, axes_or_new, note_simulation, panel_grid
from neurotopo.schema.grids import is_volume
from neurotopo.schema.labels import region_order
from neurotopo.schema.mappings import (
    Side,
    is_mapping,
    layout_side,
    other_side,
    pair_indices,
    regions_of,
    side_of,
)


def plot_sheet(
    data: xr.Dataset | xr.DataArray,
    color: str | xr.DataArray | None = None,
    *,
    side: Side | None = None,
    opacity: bool | xr.DataArray = True,
    opaque_at: float | None = None,
    cmap: str | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    regions: Sequence[str] = (),
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a mapping, or any values on `unit`, at the units' `x` and `y`.

    The options are those of `plot_flatmap`. `side` defaults to the one with units, else the target.
    Units without a partner or a value are grey. Several layers are drawn side by side.
    `regions` lists further regions to keep colours for, so that several sheets can share a legend.
    """
    side = layout_side(data, side) if is_mapping(data) else "target"
    coloring = color_points(
        data,
        side,
        color,
        opacity,
        opaque_at=opaque_at,
        cmap=cmap,
        vmin=vmin,
        vmax=vmax,
        regions=regions,
    )
    layout = layout_of(with_geometry(coloring.points))
    if layout is None or np.isnan(layout[:, :2]).any(axis=1).all():
        raise ValueError("A sheet needs positions, but these points have no 'x' and 'y'.")
    if is_volume(coloring.points) and coloring.points["z"].max() > coloring.points["z"].min():
        raise ValueError("A sheet would hide these voxels behind each other. Use nt.plot_volume.")
    xy, rgba = layout[:, :2], coloring.rgba
    layer = sheets_of(coloring.points, ("network", "layer"))
    placed = np.unique(layer[np.isfinite(xy).all(axis=1)])
    for earlier, later in itertools.pairwise(placed):  # side by side, as each is a sheet of its own
        own, before = xy[layer == later, 0], xy[layer == earlier, 0]
        xy[layer == later, 0] += 1.1 * np.nanmax(before) - 0.1 * np.nanmin(before) - np.nanmin(own)
    # The strongest go on top.
    order = np.argsort(rgba[:, 3], kind="stable")
    order = order[np.isfinite(xy[order]).all(axis=1)]
    has_value = rgba[order, 3:] > 0
    xy, rgba = xy[order], np.where(has_value, rgba[order], NO_VALUE)

    spacing = np.median(Space(xy, np.zeros(len(xy)), False).distance_to_neighbour(4))
    width = float(np.ptp(xy, axis=0).max()) or 1.0
    size = float(np.clip(0.9 * spacing, width / 400, width / 20))
    ax = axes_or_new(ax, (5.5, 5.8))
    ax.add_collection(
        EllipseCollection(
            size,
            size,
            0,
            units="xy",
            offsets=xy,
            offset_transform=ax.transData,
            facecolors=rgba,
            linewidths=0,
            rasterized=True,
        )
    )
    low, high = xy.min(axis=0) - size, xy.max(axis=0) + size
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", xticks=[], yticks=[])
    ax.set_ylabel(f"{np.ptp(xy[:, 1]):.3g} mm", color="0.4")
    if legend:
        coloring.add_legend(ax, *_grey_key(data, side, order[~has_value[:, 0]]))
    note_simulation(ax, data)
    return ax


def _grey_key(data: xr.Dataset | xr.DataArray, side: Side, grey: np.ndarray) -> list[Patch]:
    if not len(grey):
        return []
    are_unpaired = is_mapping(data) and not np.isin(grey, pair_indices(data, side)).any()
    return [Patch(color=NO_VALUE, label="no partner" if are_unpaired else "none")]


def plot_sheets(mappings: Mapping[str, xr.Dataset]) -> np.ndarray:
    """A column for each named mapping, on one scale: its partners' regions above their y.

    Returns the (row, column) axes.
    """
    if not isinstance(mappings, Mapping) or not mappings:
        raise TypeError("mappings must be a dict from each column's title to its mapping.")
    partners = [side_of(m, other_side(layout_side(m, None))) for m in mappings.values()]
    names = np.concatenate(
        [regions_of(m, other_side(layout_side(m, None))) for m in mappings.values()]
    )
    scales: dict[str, dict] = {"roi": {"regions": region_order(names)}}
    if all("y" in points.coords for points in partners):
        heights = np.concatenate([points["y"].values for points in partners])
        scales["y"] = {"vmin": np.nanmin(heights), "vmax": np.nanmax(heights)}
    side = 2.8 if len(mappings) < 3 else 2.2
    # The legends of the last column need room of their own.
    axes = panel_grid(len(scales), len(mappings), (side + 2.2 / len(mappings), side + 0.7))
    opaque_at = strong_correlation(np.concatenate([m["r"].values for m in mappings.values()]))
    for column, (title, mapping) in zip(axes.T, mappings.items(), strict=True):
        for ax, (color, scale) in zip(column, scales.items(), strict=True):
            legend = ax in axes[:, -1]
            plot_sheet(mapping, color, opaque_at=opaque_at, legend=legend, ax=ax, **scale)
            ax.set_anchor("E")
        column[0].set_title(as_text(title))
    return axes
