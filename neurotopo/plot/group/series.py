"""What the plots of group results share: their series, and means over subjects."""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from neurotopo.analysis.group.jackknife import REPLICATES
from neurotopo.plot.style import as_text, wrapped_panels
from neurotopo.schema.options import examples

_PANELS_IN_A_ROW, _LEGEND_WIDTH = 3, 2.0
SCORE_LABELS = {
    "r": "Held-out r",
    "r2": "Held-out R²",
    "r_normalized": "Held-out r / noise ceiling",
    "r2_normalized": "Held-out R² / noise ceiling",
}
METRIC_LABELS = {
    "entropy": "Entropy / shuffled",
    "ripley_k": "Ripley’s K / shuffled",
    "n_clusters": "Clusters",
    **SCORE_LABELS,
}


def split_series(
    values: xr.DataArray, name: str, *, needs: Sequence[str], allows: Sequence[str] = ()
) -> dict[str, xr.DataArray]:
    """Each value of the one further dimension, if any, as an array that has `subject`."""
    if not isinstance(values, xr.DataArray):
        raise TypeError(
            f"{name} must be a DataArray, but is a {type(values).__name__}. Choose one variable of "
            "a Dataset, or convert a table with .set_index([...])[column].to_xarray()."
        )
    further = [dim for dim in values.dims if dim not in (*needs, *allows, *REPLICATES)]
    if not set(needs) <= set(values.dims) or len(further) > 1 or not values.size:
        raise ValueError(
            f"{name} must have the dimensions {examples(needs)}, optionally "
            f"{examples([*allows, 'subject'])} and one more, but has {dict(values.sizes)}."
        )
    values = with_subjects(values)
    if not further:
        return {"": values}
    labels = values[further[0]].values
    return {str(label): values.isel({further[0]: k}) for k, label in enumerate(labels)}


def with_subjects(values: xr.DataArray) -> xr.DataArray:
    values = values.compute()
    return values if "subject" in values.dims else values.expand_dims("subject")


def subject_means(values: xr.DataArray) -> xr.DataArray:
    """For dots only: these are not independent, so an error must not be worked out from them."""
    return values.mean([dim for dim in REPLICATES[1:] if dim in values.dims])


def of_region(data: Any, roi: Any, name: str) -> Any:
    """The part of a reference that belongs to one region, by label."""
    if "roi" not in data.dims:
        return data
    if roi not in data["roi"].values.tolist():
        raise ValueError(f"{name} lacks the region {roi!r}. It has {examples(data['roi'].values)}.")
    return data.sel(roi=roi)


def finish(ax: Axes, legend: dict[str, Artist], **labels: object) -> None:
    ax.set(**{key: as_text(label) for key, label in labels.items()})
    ax.spines[["top", "right"]].set_visible(False)
    if legend := {label: artist for label, artist in legend.items() if label}:
        ax.legend(
            legend.values(),
            map(as_text, legend),
            frameon=False,
            fontsize="small",
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )


def region_panels(
    axes: Sequence[Axes] | None, regions: list, size: tuple[float, float], **options: Any
) -> Sequence[Axes]:
    if axes is None:
        n_columns = min(len(regions), _PANELS_IN_A_ROW)
        size = size[0] + _LEGEND_WIDTH / n_columns, size[1]
        return wrapped_panels(len(regions), n_columns, size, sharey=True, **options)
    if len(axes) != len(regions):
        raise ValueError(f"axes must be one for each of {len(regions)} regions, not {len(axes)}.")
    return axes


def legend_panel(axes: Sequence[Axes]) -> Axes:
    """The last of the first row."""
    return max(axes, key=lambda ax: (round(ax.get_position().y1, 2), ax.get_position().x1))


def null_bounds(null: xr.Dataset) -> xr.Dataset:
    """`low` and `high`, with the dimension `null`."""
    if not (isinstance(null, xr.Dataset) and {"low", "high"} <= set(null)):
        raise TypeError("null must be a Dataset with 'low' and 'high', as nt.null_mappings gives.")
    bounds = null[["low", "high"]].compute()
    return bounds if "null" in bounds.dims else bounds.expand_dims("null")
