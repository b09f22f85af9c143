"""The colour of each point of a map, and the legend that explains it."""

from dataclasses import dataclass
from typing import TypeGuard

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.patches import Patch

from neurotopo.fsaverage import with_geometry
from neurotopo.plot.style import as_text, region_colors
from neurotopo.schema.responses import (
    POINT_DIMS,
    Side,
    examples,
    other_side,
    pair_indices,
    points_of,
    region_names,
    region_order,
    side_of,
)

_FAINTEST = 0.2
_OPAQUE_PERCENTILE = 90


@dataclass(frozen=True)
class Coloring:
    points: xr.Dataset
    rgba: np.ndarray  # (point, 4); transparent where there is no value
    title: str
    key: dict[str, str] | ScalarMappable
    opaque_at: float | None
    strength: str  # what the opacity shows

    def add_legend(self, ax: Axes) -> None:
        handles = []
        if isinstance(self.key, dict):
            handles = [Patch(color=color, label=as_text(name)) for name, color in self.key.items()]
        else:
            ax.figure.colorbar(self.key, ax=ax, shrink=0.6, pad=0.02, label=as_text(self.title))
        if self.opaque_at is not None:
            handles += [
                Patch(color="none", label=f"faded where {self.strength} < {self.opaque_at:.2f}")
            ]
        if handles:
            ax.legend(
                handles=handles,
                labels=[f" {handle.get_label()}" for handle in handles],  # "_x" would be hidden
                title=as_text(self.title) if isinstance(self.key, dict) else None,
                loc="upper center",
                bbox_to_anchor=(0.5, 0),
                ncols=min(len(handles), 4),
                frameon=False,
                fontsize="small",
                handlelength=1.2,
                handletextpad=0.2,
                columnspacing=1.0,
            )


def color_points(
    data: xr.Dataset | xr.DataArray,
    side: Side,
    color: str | xr.DataArray | None,
    opacity: bool | xr.DataArray,
    *,
    opaque_at: float | None = None,
    cmap: str | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
) -> Coloring:
    """Colour one side of a mapping, or the points of an array."""
    strength = None
    if is_mapping(data):
        points = side_of(data, side)
        values, title = _mapping_values(data, side, color)
        if isinstance(opacity, xr.DataArray):
            strength = _on_side(data, side, opacity)
        elif opacity and not isinstance(color, xr.DataArray) and color != "r":
            strength = _on_side(data, side, data["r"])
    else:
        array = _array_to_show(data, color)
        points, values, title = points_of(array), array.values, str(array.name or "")

    key: dict[str, str] | ScalarMappable
    if values.dtype.kind in "OUST":
        names = region_names(values)
        key = region_colors(region_order(names))
        distinct, index = np.unique(names, return_inverse=True)
        rgba = mpl.colors.to_rgba_array([key.get(name, "none") for name in distinct])[index]
    else:
        numbers = np.ma.masked_invalid(values.astype(float))
        is_gradient = title.endswith("y (mm)")
        key = ScalarMappable(
            mpl.colors.Normalize(vmin, vmax), cmap or ("turbo" if is_gradient else "viridis")
        )
        rgba = key.to_rgba(numbers)
        rgba[np.ma.getmaskarray(numbers)] = 0
    if not rgba[:, 3].any():
        raise ValueError(f"There is nothing to draw: every value of {title!r} is missing.")

    if strength is None or not np.isfinite(strength).any():
        opaque_at = None
    else:
        opaque_at = opaque_at or strong_correlation(strength)
        share = np.clip(np.nan_to_num(strength) / opaque_at, 0, 1)
        rgba[:, 3] *= _FAINTEST + (1 - _FAINTEST) * share
    name = str(opacity.name or "r") if isinstance(opacity, xr.DataArray) else "fitted r"
    return Coloring(points, rgba, title, key, opaque_at, as_text(name))


def strong_correlation(r: np.ndarray) -> float:
    return max(float(np.nanpercentile(r, _OPAQUE_PERCENTILE)), 0.01)


def is_mapping(data: xr.Dataset | xr.DataArray) -> TypeGuard[xr.Dataset]:
    return isinstance(data, xr.Dataset) and "source" in data.dims


def _mapping_values(
    mapping: xr.Dataset, side: Side, color: str | xr.DataArray | None
) -> tuple[np.ndarray, str]:
    if isinstance(color, xr.DataArray):
        return _on_side(mapping, side, color), str(color.name or "")
    on_pairs = [name for name, value in mapping.data_vars.items() if value.dims == ("pair",)]
    if color in on_pairs:
        title = "r on the fitted images" if color == "r" else str(color)
        return _on_side(mapping, side, mapping[color]), title
    partners = side_of(mapping, other_side(side))
    if color is None:
        has_regions = "roi" in partners.coords and region_names(partners["roi"].values).any()
        color = "roi" if has_regions else "y" if {"y", "surface"} & set(partners.coords) else "r"
        return _mapping_values(mapping, side, color)
    if color in ("x", "y"):
        partners = with_geometry(partners)
    if color not in partners.coords or not partners[color].ndim:
        names = [*on_pairs, *(name for name in partners.coords if partners[name].ndim)]
        raise ValueError(f"color must be one of {examples(names, 20)}, but got {color!r}.")
    values = partners[color].values[pair_indices(mapping, other_side(side))]
    values = region_names(values) if color == "roi" else values
    described = {"roi": "region", "x": "x (mm)", "y": "y (mm)"}.get(color, color)
    return _on_side(mapping, side, xr.DataArray(values, dims="pair")), f"Partner's {described}"


def _on_side(mapping: xr.Dataset, side: Side, values: xr.DataArray) -> np.ndarray:
    """Values on `pair`, or on this side's points, placed by label along the side."""
    dim = mapping.attrs.get(f"{side}_dim", "voxel")
    if values.dims == ("pair",):
        labels = (values if f"pair_{side}" in values.coords else mapping)[f"pair_{side}"].values
    elif values.dims in ((dim,), (side,)):
        labels = values[values.dims[0]].values
    else:
        raise ValueError(f"Values must be on 'pair' or '{dim}', but are on {values.dims}.")
    numbers_or_text = values.values.astype(float if values.dtype.kind in "biuf" else object)
    return pd.Series(numbers_or_text, labels).reindex(mapping[side].values).to_numpy()


def _array_to_show(
    data: xr.Dataset | xr.DataArray, color: str | xr.DataArray | None
) -> xr.DataArray:
    if not isinstance(data, xr.Dataset | xr.DataArray) or isinstance(color, xr.DataArray):
        raise TypeError("Give a mapping, or a DataArray of values on 'voxel' or 'unit'.")
    if color is None and isinstance(data, xr.DataArray) and "image" not in data.dims:
        array = data
    else:
        color = color or "roi"
        data = with_geometry(data) if color in ("x", "y") else data  # type: ignore[type-var]
        names = list(data.variables if isinstance(data, xr.Dataset) else data.coords)
        if color not in names:
            raise ValueError(f"color must be one of {examples(names, 20)}, but got {color!r}.")
        array = data[color]
        if color == "roi":
            array = array.copy(data=region_names(array.values.ravel()).reshape(array.shape))
        array = array.rename({"roi": "Region", "y": "y (mm)"}.get(color, color))
    if array.ndim != 1 or array.dims[0] not in POINT_DIMS:
        raise ValueError(
            f"A map needs one value for each voxel or unit, but got dimensions {array.dims}. "
            "Select or average over the others."
        )
    return array
