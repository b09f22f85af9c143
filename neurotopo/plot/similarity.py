"""Figures of representational similarity: RDMs, two categories' correlations, and d by stage."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy import sparse

from neurotopo.analysis.similarity.categories import members_of
from neurotopo.plot.style import as_text, note_simulation, wrapped_panels
from neurotopo.schema.labels import Labels
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.rdms import distinct_pairs, rdm_images, read_matrices, stack_of

Panels = Axes | Sequence[Axes] | np.ndarray

_CATEGORY_COLORS = ("#1b8a5a", "#d9720b")
_BAR_COLOR = "#8fb4dc"
_PANELS_PER_ROW = 4
_MAX_PANELS = 48
_MAX_NAMED_IMAGES = 20
_MAX_PIXELS = 1000  # a side. matplotlib needs about 80 bytes to draw each cell


def plot_rdm(
    rdm: xr.DataArray,
    labels: Labels | None = None,
    *,
    categories: Sequence[Any] | None = None,
    ax: Panels | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    cmap: str = "viridis",
    colorbar: bool = True,
) -> Any:
    """Draw an RDM, sorted by category if `labels` are given. Return its axes.

    A stack of RDMs gets a panel each, and then `ax` and the result are lists of axes. Images with
    no label, or none of `categories`, are left out. Each panel's colours span the 1st to 99th
    percentile of its pairs unless `vmin` or `vmax` is given; the diagonal is blank. Beyond
    1,000 images, neighbouring cells are averaged.

    Examples
    --------
    >>> rdms = nt.rdm(nt.simulate("model", n_images=30), by="roi")
    >>> [ax.get_title() for ax in nt.plot_rdm(rdms)]
    ['ventral', 'lateral', 'parietal']
    """
    images, stack = rdm_images(rdm), stack_of(rdm)
    if labels is None and categories is not None:
        raise ValueError("categories chooses among labels, so give labels too.")
    groups = {} if labels is None else members_of(rdm, labels, categories)
    if groups:
        images = pd.Index(np.concatenate(list(groups.values())))
    if len(images) < 2:
        raise ValueError(f"An RDM needs two or more images, but only {examples(images)} is chosen.")
    matrices = read_matrices(rdm, images)
    panels = _panels(ax, stack.size, (4.0, 3.3))
    measure = "1 − r" if rdm.attrs.get("measure") == "correlation" else "Dissimilarity"
    for panel, matrix, title in zip(panels, matrices, _titles(stack), strict=True):
        low, high = np.percentile(distinct_pairs(matrix), [1, 99], overwrite_input=True)
        picture = panel.imshow(
            _as_pixels(matrix),
            extent=(-0.5, len(images) - 0.5, len(images) - 0.5, -0.5),
            cmap=cmap,
            vmin=low if vmin is None else vmin,
            vmax=high if vmax is None else vmax,
        )
        if colorbar:
            bar_axes = panel.inset_axes((1.04, 0, 0.05, 1))
            panel.figure.colorbar(picture, cax=bar_axes, label=measure, extend="both")
        if groups:
            _mark_categories(panel, groups)
        else:
            _mark_images(panel, images)
        panel.set_title(title)
        note_simulation(panel, rdm)
    return panels if stack.ndim else panels[0]


def plot_category_histograms(
    contrast: xr.Dataset, *, ax: Panels | None = None, bins: int | None = None
) -> Any:
    """Draw the correlations within each category, from `category_contrast(distributions=True)`.

    Each histogram has area 1, and a line at its mean. Panels are as in `plot_rdm`.
    """
    _check_contrast(contrast)
    if "r" not in contrast:
        raise ValueError("The histograms need nt.category_contrast(..., distributions=True).")
    stack = contrast["d"]
    correlations = contrast["r"].transpose(*stack.dims, "pair").values.reshape(stack.size, -1)
    names = _category_names(contrast)
    members = [contrast["pair_category"].values == name for name in names]
    n_bins = bins or int(np.clip(np.sqrt(min(map(np.count_nonzero, members))), 5, 80))
    panels = _panels(ax, stack.size, (4.0, 2.8))
    rows = zip(
        panels, correlations, _titles(stack), np.ravel(stack), np.ravel(contrast["p"]), strict=True
    )
    for panel, r, title, d, p in rows:
        edges = np.histogram_bin_edges(r, n_bins)
        for name, is_member, color in zip(names, members, _CATEGORY_COLORS, strict=True):
            density = np.histogram(r[is_member], edges, density=True)[0]
            panel.stairs(density, edges, fill=True, color=color, alpha=0.45, label=as_text(name))
            panel.axvline(r[is_member].mean(), ymax=0.85, color=color, linewidth=1.2)
        panel.margins(y=0.25)  # room for the legend
        panel.set_title(
            f"{title}{': ' if title else ''}d = {d:.2f}, p = {p:.2g}".replace("= -", "= −")
        )
        panel.set(xlabel="Correlation of two images", ylabel="Density")
        panel.locator_params("x", nbins=4)
        panel.spines[["top", "right"]].set_visible(False)
        note_simulation(panel, contrast)
    handles, texts = panels[0].patches[-2:], map(as_text, names)
    panels[0].legend(handles, texts, loc="upper center", ncols=2, frameon=False, borderaxespad=0)
    return panels if stack.ndim else panels[0]


def plot_category_contrast(
    contrasts: xr.Dataset | Mapping[str, xr.Dataset],
    *,
    effect: Literal["d", "separation"] = "d",
    ax: Panels | None = None,
) -> Any:
    """Draw d at each region or layer, with its interval and its corrected p. Return the axes.

    `{"Brain": ..., "Network": ...}` draws results of `category_contrast` side by side on one scale,
    and then `ax` and the result are lists of axes.
    """
    require_choice("effect", effect, ("d", "separation"))
    is_several = isinstance(contrasts, Mapping) and not isinstance(contrasts, xr.Dataset)
    named: dict[Any, Any] = dict(contrasts) if is_several else {"": contrasts}
    for contrast in named.values():
        _check_contrast(contrast)
    pairs = {_category_names(contrast) for contrast in named.values()}
    if len(pairs) != 1:
        raise ValueError(
            "contrasts must all be of the same two categories in the same order, or their signs "
            f"would disagree, but are of {examples(pairs) or 'none'}."
        )
    first, second = map(as_text, pairs.pop())
    widest = max(contrast[effect].size for contrast in named.values())
    panels = _panels(ax, len(named), (max(4.0, 0.8 + 0.8 * widest), 3.4))
    for panel, (title, contrast) in zip(panels, named.items(), strict=True):
        _draw_effects(panel, contrast, effect)
        panel.set_title(as_text(title))
    low, high = np.array([panel.get_ylim() for panel in panels]).T
    for panel in panels:
        panel.set_ylim(low.min(), high.max())
    meaning = {"d": f"Cohen's d\n{first} − {second}", "separation": "Separation\nwithin − between"}
    panels[0].set_ylabel(meaning[effect])
    return panels if is_several else panels[0]


def _as_pixels(matrix: np.ndarray) -> np.ndarray:
    """The means of blocks of an RDM, without its diagonal of zeros."""
    images, n_pixels = np.arange(len(matrix)), min(len(matrix), _MAX_PIXELS)
    edges = np.linspace(0, len(matrix), n_pixels + 1, dtype=int)
    members, sizes = sparse.csr_array((np.ones(len(images)), images, edges)), np.diff(edges)
    sums = members @ (members @ matrix).T
    counts = np.outer(sizes, sizes) - np.diag(sizes)
    return sums / np.where(counts, counts, np.nan)


def _draw_effects(ax: Axes, contrast: xr.Dataset, effect: str) -> None:
    names = (effect, f"{effect}_low", f"{effect}_high", "p" if effect == "d" else "p_separation")
    value, low, high, p = (np.ravel(contrast[name]) for name in names)
    places = np.arange(len(value))
    ax.bar(places, value, width=0.6, color=_BAR_COLOR)
    ax.vlines(places, low, high, color="0.15", linewidth=1.2)
    ax.axhline(0, color="0.15", linewidth=0.8)
    for place, top, own_p in zip(places, np.fmax(np.fmax(value, high), 0), p, strict=True):
        ax.annotate(
            f"p = {own_p:.2g}",
            (place, top),
            xytext=(0, 3),
            textcoords="offset points",
            ha="center",
            fontsize="small",
        )
    ax.set_xticks(places, _titles(contrast[effect]))
    if any(len(label.get_text()) > 9 for label in ax.get_xticklabels()):
        plt.setp(ax.get_xticklabels(), rotation=30, ha="right", rotation_mode="anchor")
    ax.use_sticky_edges = False
    ax.margins(y=0.12)
    ax.spines[["top", "right"]].set_visible(False)
    note_simulation(ax, contrast)


def _mark_categories(ax: Axes, groups: dict[Any, pd.Index]) -> None:
    sizes = np.array([len(images) for images in groups.values()])
    ends = sizes.cumsum() - 0.5
    for edge in ends[:-1]:
        ax.axhline(edge, color="white", linewidth=1)
        ax.axvline(edge, color="white", linewidth=1)
    names = [as_text(name) for name in groups]
    is_crowded = max(map(len, names)) * sizes.sum() / sizes.min() > 40
    ax.set_xticks(ends - sizes / 2, names, rotation=90 if is_crowded else 0)
    ax.set_yticks(ends - sizes / 2, names, rotation=0 if is_crowded else 90, va="center")
    ax.tick_params(length=0)


def _mark_images(ax: Axes, images: pd.Index) -> None:
    step = 1 if len(images) <= _MAX_NAMED_IMAGES else -(-len(images) // 6)
    places, names = range(0, len(images), step), [as_text(name) for name in images[::step]]
    ax.set_xticks(places, names, rotation=90, fontsize="small")
    ax.set_yticks(places, names, fontsize="small")
    ax.set_xlabel("Image")


def _panels(ax: Panels | None, count: int, size: tuple[float, float]) -> list[Axes]:
    if ax is not None:
        given = np.ravel(np.asarray(ax, object)).tolist()
        if len(given) != count:
            raise ValueError(
                f"ax must hold {count} axes, one for each panel, but has {len(given)}."
            )
        return given
    if count > _MAX_PANELS:
        raise ValueError(
            f"One figure holds up to {_MAX_PANELS} panels, but this needs {count:,}. Select some "
            "with .sel(), or average the subjects' RDMs."
        )
    n_rows = -(-count // _PANELS_PER_ROW)
    return wrapped_panels(count, -(-count // n_rows), size)


def _titles(stack: xr.DataArray) -> list[str]:
    """For each element, its region, layer or subject."""
    dims = stack.dims or [name for name in ("roi", "layer", "subject") if name in stack.coords]
    parts = [
        [
            as_text(value if isinstance(value, str) else f"{dim} {value}")
            for value in stack[dim].broadcast_like(stack).values.ravel()
        ]
        for dim in dims
    ]
    return [", ".join(part[place] for part in parts) for place in range(stack.size)]


def _category_names(contrast: xr.Dataset) -> tuple[Any, Any]:
    return contrast["first_category"].item(), contrast["second_category"].item()


def _check_contrast(contrast: xr.Dataset) -> None:
    if not isinstance(contrast, xr.Dataset) or not {"d", "first_category"} <= {*contrast.variables}:
        raise TypeError("This draws a Dataset from nt.category_contrast, with 'd' and 'p'.")
