"""What a mapping holds, and how to read its sides."""

from collections.abc import Hashable
from typing import Any, Literal, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.labels import find_labels, labels_of, region_names
from neurotopo.schema.options import examples, require_choice

Side = Literal["source", "target"]

SIDES: tuple[Side, Side] = ("source", "target")


def check_mapping(mapping: xr.Dataset) -> None:
    needed = ("pair_source", "pair_target", "r", "source", "target")
    if not isinstance(mapping, xr.Dataset) or not all(name in mapping.variables for name in needed):
        raise TypeError(f"mapping must be a Dataset like nt.assign's, with {examples(needed)}.")


def side_of(mapping: xr.Dataset, side: Side) -> xr.Dataset:
    """One side of a mapping as `points_of` gave it: on `voxel` or `unit`, without the prefixes."""
    check_mapping(mapping)
    require_choice("side", side, SIDES)
    dim = dim_of(mapping, side)
    coords = {
        str(name).removeprefix(f"{side}_"): ((dim,) * variable.ndim, variable.values)
        for name, variable in mapping.variables.items()
        if str(name).startswith(f"{side}_") and variable.dims in ((), (side,))
    }
    return xr.Dataset(coords={**coords, dim: mapping[side].values})


def other_side(side: Side) -> Side:
    return "target" if side == "source" else "source"


def is_mapping(data: xr.Dataset | xr.DataArray) -> TypeGuard[xr.Dataset]:
    return isinstance(data, xr.Dataset) and "source" in data.dims


def dim_of(mapping: xr.Dataset, side: Side) -> str:
    """`"voxel"` or `"unit"`."""
    return mapping.attrs.get(f"{side}_dim", "voxel")


def pair_indices(mapping: xr.Dataset, side: Side) -> np.ndarray:
    """Each pair's position along the dimension `source` or `target`."""
    return find_labels(
        mapping[f"pair_{side}"].values,
        mapping[side].values,
        lambda _: (
            f"The mapping pairs labels that its '{side}' dimension lacks. To take part of a "
            "mapping, select along 'pair'."
        ),
    )


def prefixed(points: xr.Dataset, side: Side) -> dict[Hashable, xr.Variable]:
    """Points' coordinates, moved to the dimension `source` or `target`."""
    return {
        side if name in points.dims else f"{side}_{name}": xr.Variable(
            (side,) * coord.ndim, coord.values
        )
        for name, coord in points.coords.items()
        if name != "simulated"
    }


def regions_of(mapping: xr.Dataset, side: Side) -> np.ndarray:
    """The region of every point of one side, `""` where it has none."""
    if f"{side}_roi" not in mapping.variables:
        raise ValueError(
            f"The mapping's {side} has no regions. Give it the coordinate 'roi' before mapping, "
            f"or use mapping.assign_coords({side}_roi=('{side}', names))."
        )
    return region_names(np.broadcast_to(mapping[f"{side}_roi"].values, mapping.sizes[side]))


def on_side(mapping: xr.Dataset, side: Side, values: xr.DataArray) -> np.ndarray:
    """Values on `pair`, or on this side's points, placed by label along the side."""
    dim = dim_of(mapping, side)
    if values.dims == ("pair",):
        labels = (values if f"pair_{side}" in values.coords else mapping)[f"pair_{side}"].values
    elif values.dims in ((dim,), (side,)):
        labels = values[values.dims[0]].values
    else:
        raise ValueError(f"Values must be on 'pair' or '{dim}', but are on {values.dims}.")
    numbers_or_text = values.values.astype(float if values.dtype.kind in "biuf" else object)
    return pd.Series(numbers_or_text, labels).reindex(mapping[side].values).to_numpy()


def layout_side(mapping: xr.Dataset, layout: Side | None) -> Side:
    """The side whose positions count: the one named, else the one with units, else the target."""
    check_mapping(mapping)
    require_choice("layout", layout, (*SIDES, None))
    return layout or _only_side_of(mapping, "unit")


def brain_side(mapping: xr.Dataset) -> Side:
    """The side with voxels, else the target."""
    return _only_side_of(mapping, "voxel")


def took_part(mapping: xr.Dataset, side: Side) -> np.ndarray:
    """Whether each point could have been matched, and was not left out beforehand."""
    if f"{side}_left_out" not in mapping.variables:
        return np.ones(mapping.sizes[side], bool)
    return mapping[f"{side}_left_out"].values == ""


def surface_side(data: xr.Dataset | xr.DataArray) -> Side:
    only_source = "source_vertex" in data.coords and "target_vertex" not in data.coords
    return "source" if only_source else "target"


def _only_side_of(mapping: xr.Dataset, dim: str) -> Side:
    sides = [side for side in SIDES if dim_of(mapping, side) == dim]
    return sides[-1] if sides else "target"


def rows_of(mapping: xr.Dataset, responses: xr.DataArray, side: Side, labels: Any) -> np.ndarray:
    """Where these labels of one side are in (point, image) responses, which must be that side's.

    Labels alone cannot tell one subject from another, or from a network, so those are checked too.
    """
    dim = str(responses.dims[0])
    identity = [("kind", mapping.attrs.get(f"{side}_dim", dim), dim)] + [
        (name, mapping[f"{side}_{name}"].item(), responses[name].item())
        for name in ("subject", "network", "surface")
        if name in responses.coords and f"{side}_{name}" in mapping.coords
        if responses[name].ndim == mapping[f"{side}_{name}"].ndim == 0
    ]
    for name, fitted, given in identity:
        if fitted != given:
            raise ValueError(
                f"The mapping's {side} was of {name} {fitted!r}, but this one is of {name} "
                f"{given!r}. Give source and target in the order in which they were mapped."
            )
    return find_labels(
        labels,
        labels_of(responses, dim, side),
        lambda absent: (
            f"The {side} lacks {len(absent):,} of the {dim}s of the mapping "
            f"({examples(absent)}). Give source and target as they were mapped."
        ),
    )
