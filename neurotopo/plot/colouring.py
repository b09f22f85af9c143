"""The colour of each point of a map, and the legend that explains it."""

from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.patches import Patch

from neurotopo.fsaverage import with_geometry
from neurotopo.plot.style import as_text, region_colors
from neurotopo.schema.labels import region_names, region_order
from neurotopo.schema.mappings import Side, is_mapping, on_side, other_side, pair_indices, side_of
from neurotopo.schema.options import require_choice
from neurotopo.schema.responses import POINT_DIMS, points_of

_FAINTEST = 0.2
_LEGEND_COLUMNS = 4
_OPAQUE_PERCENTILE = 90


@dataclass(frozen=True)
class Coloring:
    points: xr.Dataset
    rgba: np.ndarray  # (point, 4); transparent where there is no value
    values: np.ndarray
    title: str
    key: dict[str, str] | ScalarMappable
    opaque_at: float | None
    strength: str  # what the opacity shows
    is_of_partners: bool  # it shows a coordinate of the other side

    def add_legend(self, ax: Axes, *further: Patch) -> None:
        handles = []
        if isinstance(self.key, dict):
            handles = [Patch(color=color, label=as_text(name)) for name, color in self.key.items()]
        else:
            ax.figure.colorbar(self.key, ax=ax, shrink=0.6, pad=0.02, label=as_text(self.title))
        handles += further
        title = as_text(self.title) if isinstance(self.key, dict) else None
        if self.opaque_at is not None:
            note = f"faded where {self.strength} < {self.opaque_at:.2f}"
            if len(handles) < _LEGEND_COLUMNS:
                handles.append(Patch(color="none", label=note))
            else:  # in a row of its own, it would stretch a column
                title = f"{title}, {note}"
        if handles:
            # matplotlib fills a legend column by column, and it is read row by row.
            n_columns = min(len(handles), _LEGEND_COLUMNS)
            handles = [own for column in range(n_columns) for own in handles[column::n_columns]]
            ax.legend(
                handles=handles,
                labels=[f" {handle.get_label()}" for handle in handles],  # "_x" would be hidden
                title=title,
                title_fontsize="small",
                loc="upper center",
                bbox_to_anchor=(0.5, 0),
                ncols=n_columns,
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
    regions: Sequence[str] = (),
) -> Coloring:
    """Colour one side of a mapping, or the points of an array."""
    strength, is_of_partners = None, False
    if is_mapping(data):
        points = side_of(data, side)
        color = default_colors(data, side)[0] if color is None else color
        values, title, is_of_partners = _mapping_values(data, side, color)
        if isinstance(opacity, xr.DataArray):
            strength = on_side(data, side, opacity)
        elif opacity and not isinstance(color, xr.DataArray) and color != "r":
            strength = on_side(data, side, data["r"])
    else:
        array = _array_to_show(data, color)
        points, values, title = points_of(array), array.values, str(array.name or "")
        if isinstance(opacity, xr.DataArray):
            if opacity.dims != array.dims:
                raise ValueError(f"opacity must be on {array.dims}, but is on {opacity.dims}.")
            strength = opacity.to_series().reindex(array[array.dims[0]].values).to_numpy(float)

    key: dict[str, str] | ScalarMappable
    if values.dtype.kind in "OUST":
        names = region_names(values)
        key = region_colors(region_order(np.array([*set(names), *regions])))
        distinct, index = np.unique(names, return_inverse=True)
        rgba = mpl.colors.to_rgba_array([key.get(name, "none") for name in distinct])[index]
    else:
        numbers = np.ma.masked_invalid(values.astype(float))
        is_gradient = isinstance(color, str) and color == "y"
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
    return Coloring(points, rgba, values, title, key, opaque_at, as_text(name), is_of_partners)


def default_colors(mapping: xr.Dataset, side: Side) -> list[str]:
    """What there is to show of the partners, the most telling first."""
    partners = side_of(mapping, other_side(side)).coords
    has_regions = "roi" in partners and bool(region_names(np.ravel(partners["roi"])).any())
    return ["roi"] * has_regions + ["y"] * bool({"y", "surface"} & set(partners)) + ["r"]


def strong_correlation(r: np.ndarray) -> float:
    return max(float(np.nanpercentile(r, _OPAQUE_PERCENTILE)), 0.01)


def _mapping_values(
    mapping: xr.Dataset, side: Side, color: str | xr.DataArray
) -> tuple[np.ndarray, str, bool]:
    if isinstance(color, xr.DataArray):
        return on_side(mapping, side, color), str(color.name or ""), False
    on_pairs = [name for name, value in mapping.data_vars.items() if value.dims == ("pair",)]
    if color in on_pairs:
        title = "r on the fitted images" if color == "r" else str(color)
        return on_side(mapping, side, mapping[color]), title, False
    partners = side_of(mapping, other_side(side))
    if color in ("x", "y"):
        partners = with_geometry(partners)
    on_partners = [name for name in partners.coords if partners[name].ndim]
    require_choice("color", color, [*on_pairs, *on_partners])
    values = partners[color].values[pair_indices(mapping, other_side(side))]
    values = region_names(values) if color == "roi" else values
    described = {"roi": "region", "x": "x (mm)", "y": "y (mm)"}.get(color, color)
    return on_side(mapping, side, xr.DataArray(values, dims="pair")), f"Partner's {described}", True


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
        require_choice("color", color, names)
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
