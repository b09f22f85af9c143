"""What the viewer's page is told about one mapping or map."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr

from neurotopo.fsaverage import HEMISPHERES, Template
from neurotopo.geometry import layout_of
from neurotopo.plot.colouring import Coloring, color_points, default_colors
from neurotopo.plot.cortex.subject import point_at_vertices
from neurotopo.schema.labels import region_names
from neurotopo.schema.mappings import (
    Side,
    is_mapping,
    on_side,
    other_side,
    pair_indices,
    side_of,
    surface_side,
)
from neurotopo.schema.responses import is_simulated


@dataclass(frozen=True)
class View:
    name: str
    data: xr.Dataset | xr.DataArray
    maps: Mapping[str, xr.DataArray] = field(default_factory=dict)
    side: Side | None = None

    def layers(self) -> dict[str, Coloring]:
        data, side = self.data, self.side or surface_side(self.data)
        scale = self._scale_of_r()
        colors: list = default_colors(data, side) if is_mapping(data) else [None]
        colorings = [color_points(data, side, c, True, **scale if c == "r" else {}) for c in colors]
        layers = {coloring.title or "Values": coloring for coloring in colorings}
        points = colorings[0].points
        if is_mapping(data) and "roi" not in colors and (_regions(points) != "").any():
            layers["Region"] = color_points(points, side, "roi", False)
        for name, values in self.maps.items():
            stands_alone = "vertex" in values.coords or not is_mapping(data)
            shown, color = (values, None) if stands_alone else (data, values)
            layers[str(name)] = color_points(
                shown, side, color, False, **scale if _is_r(values) else {}
            )
        return layers

    def _scale_of_r(self) -> dict[str, Any]:
        """One for the fitted and the held-out r, so that the fall from one to the other shows."""
        every = [own for own in self.maps.values() if _is_r(own)]
        every += [self.data["r"]] if is_mapping(self.data) else []
        values = np.concatenate([[0], *(own.values for own in every)])
        return {"vmin": np.nanmin(values), "vmax": np.nanmax(values)}

    def described(self, layers: dict[str, Coloring], template: Template) -> dict[str, Any]:
        point_sets: list[xr.Dataset] = []
        described = []
        for name, coloring in layers.items():
            known = [k for k, own in enumerate(point_sets) if _are_same(own, coloring.points)]
            point_sets += [] if known else [coloring.points]
            number = known[0] if known else len(point_sets) - 1
            # On the sheet, a unit's own region or y would look like a map that was found.
            is_on_sheet = number == 0 and not coloring.is_of_partners
            described.append(
                {"name": name, "points": number, "isOnSheet": is_on_sheet} | _layer(coloring)
            )
        return {
            "simulated": is_simulated(self.data, *self.maps.values()),
            "layers": described,
            "pointSets": [_vertices(points, template) for points in point_sets],
            "partners": self._partners(),
        }

    def _partners(self) -> dict[str, Any] | None:
        """Of the first layer's points. Under a soft mapping, the partner of most weight."""
        if not is_mapping(self.data):
            return None
        side = self.side or surface_side(self.data)
        others, numbers = (
            side_of(self.data, other_side(side)),
            pair_indices(self.data, other_side(side)),
        )
        partner = np.array(on_side(self.data, side, xr.DataArray(numbers, dims="pair")), float)
        layout = layout_of(others) if "unit" in others.dims else None
        sheet = None if layout is None else [_packed(axis, "<f4") for axis in layout.T[:2]]
        return {"of": _packed(np.nan_to_num(partner, nan=-1), "<i4"), "sheet": sheet} | _names(
            others
        )


def _is_r(values: xr.DataArray) -> bool:
    return values.name == "r" and values.dims == ("pair",)


def _are_same(first: xr.Dataset, second: xr.Dataset) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in ("hemi", "vertex"))


def _regions(points: xr.Dataset) -> np.ndarray:
    (count,) = points.sizes.values()
    return region_names(np.broadcast_to(points.coords.get("roi", ""), count))


def _names(points: xr.Dataset) -> dict[str, Any]:
    ((dim, count),) = points.sizes.items()
    is_vertex = {"hemi", "vertex"} <= set(points.coords)
    kinds = np.char.add(points["hemi"].values.astype(str), " vertex") if is_vertex else str(dim)
    return {
        "kind": _column(np.broadcast_to(kinds, count)),
        "label": points["vertex" if is_vertex else dim].values.tolist(),
        "region": _column(_regions(points)),
    }


def _vertices(points: xr.Dataset, template: Template) -> dict[str, Any]:
    shown = np.concatenate([point_at_vertices(points, template, hemi) for hemi in HEMISPHERES])
    at = np.flatnonzero(shown >= 0)
    return {"at": _packed(at, "<i4"), "point": _packed(shown[at], "<i4")} | _names(points)


def _layer(coloring: Coloring) -> dict[str, Any]:
    layer = {"rgba": _packed((coloring.rgba * 255).round(), "u1"), "opaqueAt": coloring.opaque_at}
    if isinstance(coloring.key, dict):
        values = _column(region_names(coloring.values))
        return layer | {"categories": list(coloring.key.items()), "text": values}
    ramp = [mpl.colors.to_hex(color) for color in coloring.key.cmap(np.linspace(0, 1, 16))]
    limits = [float(limit) for limit in coloring.key.get_clim()]
    return layer | {"ramp": ramp, "limits": limits, "numbers": _packed(coloring.values, "<f4")}


def _column(text: np.ndarray) -> dict[str, Any]:
    names, codes = np.unique(text, return_inverse=True)
    return {"names": names.tolist(), "codes": _packed(codes, "<i4") if len(names) > 1 else None}


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
