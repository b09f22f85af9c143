"""What all figures share: colours, axes, and the mark on simulated data."""

from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neurotopo.schema.responses import is_simulated

STREAM_COLORS = {"ventral": "#e0479e", "lateral": "#2f7fd8", "parietal": "#2ca25f"}
NO_VALUE = (0.9, 0.9, 0.9, 1.0)
_SIMULATION_NOTE = "simulation-note"
_OTHER_COLORS = ("#e69f00", "#7b52ab", "#17becf", "#d62728", "#8c564b", "#bcbd22", "#1b2a6b")


def region_colors(names: list[str]) -> dict[str, str]:
    """The streams keep their colours; every other name gets one that ignores their order."""
    others = sorted({*names} - {*STREAM_COLORS}, key=str)
    palette = list(_OTHER_COLORS)
    if len(others) > len(palette):
        palette = [mpl.colors.to_hex(c) for c in mpl.cm.turbo(np.linspace(0.03, 0.97, len(others)))]
    colors = STREAM_COLORS | dict(zip(others, palette, strict=False))
    return {name: colors[name] for name in names}


def axes_or_new(ax: Axes | None, size: tuple[float, float]) -> Axes:
    return ax if ax is not None else plt.subplots(figsize=size, layout="constrained")[1]


def panel_grid(n_rows: int, n_columns: int, size: tuple[float, float], **options: Any) -> Any:
    """(row, column) axes of a new figure, each of this size."""
    options |= {"figsize": (size[0] * n_columns, size[1] * n_rows), "layout": "constrained"}
    return plt.subplots(n_rows, n_columns, squeeze=False, **options)[1]


def wrapped_panels(count: int, n_columns: int, size: tuple[float, float], **options: Any) -> list:
    """Row by row, without those that the last row has to spare."""
    grid = panel_grid(-(-count // n_columns), n_columns, size, **options).ravel()
    grid[0].figure.get_layout_engine().set(hspace=0.08)
    for spare in grid[count:]:
        spare.remove()
    for ax in grid[:count]:
        ax.tick_params(labelbottom=True)
    return list(grid[:count])


def as_text(label: object) -> str:
    """A user's label, safe from matplotlib's reading of `$...$` as mathematics."""
    return str(label).replace("$", r"\$")


def note_simulation(ax: Axes, *data: xr.DataArray | xr.Dataset) -> None:
    if is_simulated(*data):
        ax.annotate(
            "Simulated data",
            (1, 0),
            xycoords="axes fraction",
            xytext=(-3, 3),
            textcoords="offset points",
            ha="right",
            va="bottom",
            color="0.25",
            style="italic",
            gid=_SIMULATION_NOTE,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 2},
        )


def note_simulation_once(figure: Figure) -> None:
    """One mark for a whole figure, in place of each panel's."""
    for note in figure.findobj(lambda artist: artist.get_gid() == _SIMULATION_NOTE):
        note.remove()
    figure.suptitle("Simulated data", x=0.995, ha="right", size=9, style="italic", color="0.3")
