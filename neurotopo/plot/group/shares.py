"""The table of a task competition."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from neurotopo.analysis.group.jackknife import mean_and_margin
from neurotopo.plot.group.series import split_series, subject_means
from neurotopo.plot.style import as_text, axes_or_new, note_simulation


def plot_shares(shares: xr.DataArray, *, error: str = "se", ax: Axes | None = None) -> Axes:
    """Results of `network_shares`, optionally on `subject`, in percent: mean ± SE.

    Cells are red above chance and blue below. The colours always span 0 to twice chance, so that a
    small effect looks small and tables can be compared. `error="ci"` gives half the 95% confidence
    interval in place of the SE.
    """
    series = split_series(shares, "shares", needs=["roi", "network"])
    if len(series) > 1:
        raise ValueError(
            f"shares must be one table, on 'roi', 'network' and 'subject', but has {shares.dims}. "
            "Draw each on an `ax` of its own."
        )
    table = 100 * next(iter(series.values())).transpose("roi", "network", ...)
    mean, half = (part.values for part in mean_and_margin(table, error))
    n_regions, n_networks = mean.shape
    chance = table.coords.get("chance", xr.DataArray(1 / n_networks)).broadcast_like(table)
    relative = mean / (
        100 * subject_means(chance).mean("subject").transpose("roi", "network").values
    )

    ax = axes_or_new(ax, (2.6 + 1.1 * n_networks, 1.4 + 0.6 * n_regions))
    image = ax.imshow(relative, cmap="RdBu_r", vmin=0, vmax=2, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Share / chance", extend="max")
    for (row, column), share in np.ndenumerate(mean):
        margin = "" if np.isnan(half[row, column]) else f" ± {half[row, column]:.1f}"
        text = "no value" if np.isnan(share) else f"{share:.1f}{margin}%"
        color = "white" if abs(relative[row, column] - 1) > 0.6 else "black"
        ax.text(column, row, text, ha="center", va="center", color=color, fontsize="small")
    ax.set_xticks(range(n_networks), map(as_text, table["network"].values))
    ax.set_yticks(range(n_regions), map(as_text, table["roi"].values))
    note_simulation(ax, shares)
    return ax
