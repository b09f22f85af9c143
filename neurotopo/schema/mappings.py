"""What a mapping holds, and how to read its sides."""

from collections.abc import Hashable
from typing import Any, Literal, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.labels import find_labels, labels_of, region_names
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.responses import POINT_DIMS, mark_simulated
from neurotopo.schema.weights import heaviest, shares, weighted_means, weights_of

Side = Literal["source", "target"]

SIDES: tuple[Side, Side] = ("source", "target")
PLACE = ("hemi", "vertex", "x", "y", "z", "sphere_x", "sphere_y", "sphere_z")
_IDENTITY = ("subject", "network", "surface", "space", "layer", "channel", "row", "col")


def check_mapping(mapping: xr.Dataset) -> None:
    needed = ("pair_source", "pair_target", "r", "source", "target")
    if not isinstance(mapping, xr.Dataset) or not all(name in mapping.variables for name in needed):
        raise TypeError(f"mapping must be a Dataset like nt.assign's, with {examples(needed)}.")
    if mapping.variables["r"].ndim > 1:
        raise ValueError("This is a stack of mappings. Measure each one, and stack the results.")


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
    return xr.Dataset(coords={**coords, dim: mapping.variables[side].values})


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
        mapping.variables[f"pair_{side}"].values,
        mapping.variables[side].values,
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
        for name, coord in points.coords.variables.items()
        if name != "simulated"
    }


def regions_of(mapping: xr.Dataset, side: Side) -> np.ndarray:
    """The region of every point of one side, `""` where it has none."""
    if f"{side}_roi" not in mapping.variables:
        raise ValueError(
            f"The mapping's {side} has no regions. Give it the coordinate 'roi' before mapping, "
            f"or use mapping.assign_coords({side}_roi=('{side}', names))."
        )
    names = mapping.variables[f"{side}_roi"].values
    return region_names(np.broadcast_to(names, mapping.sizes[side]))


def places_of_pairs(mapping: xr.Dataset, pairs: xr.Dataset | xr.DataArray) -> np.ndarray:
    """Where each of these pairs is along the mapping's `pair`."""
    if not all(f"pair_{side}" in pairs.coords for side in SIDES):
        if pairs.sizes.get("pair") != mapping.sizes["pair"]:
            raise ValueError(
                f"Without labels, values must be of all {mapping.sizes['pair']:,} pairs."
            )
        return np.arange(mapping.sizes["pair"])
    own, given = (
        pd.MultiIndex.from_arrays([data[f"pair_{side}"].values for side in SIDES])
        for data in (mapping, pairs)
    )
    return find_labels(
        given,
        own,
        lambda absent: (
            f"{len(absent):,} of the {len(given):,} scored pairs are not in this mapping. Give "
            "the mapping that nt.score was given."
        ),
    )


def on_side(mapping: xr.Dataset, side: Side, values: xr.DataArray) -> np.ndarray:
    """Values on `pair`, or on this side's points, placed by label along the side.

    A point in several pairs gets their weighted mean, or the text or integer of most weight.
    """
    dim = dim_of(mapping, side)
    if values.dims == ("pair",):
        pairs = places_of_pairs(mapping, values)
        owners, weights = pair_indices(mapping, side)[pairs], weights_of(mapping)[pairs]
        matrix = shares(owners, np.arange(len(pairs)), weights, mapping.sizes[side], len(pairs))
        return (weighted_means if values.dtype.kind == "f" else heaviest)(matrix, values.values)
    if values.dims not in ((dim,), (side,)):
        raise ValueError(f"Values must be on 'pair' or '{dim}', but are on {values.dims}.")
    numbers_or_text = values.values.astype(float if values.dtype.kind in "biuf" else object)
    labels = values[values.dims[0]].values
    return pd.Series(numbers_or_text, labels).reindex(mapping[side].values).to_numpy()


def as_map(
    values: xr.DataArray, mapping: xr.Dataset | None = None, side: Side | None = None
) -> xr.DataArray:
    """Values on `pair` or on a mapping's side, as (voxel or unit, ...) with their positions."""
    if not isinstance(values, xr.DataArray):
        raise TypeError(
            f"values must be a DataArray, such as one variable of a result, but got a "
            f"{type(values).__name__}."
        )
    if mapping is not None:
        side = side or next((s for s in SIDES if s in values.dims), brain_side(mapping))
        points = side_of(mapping, side).drop_vars("left_out", errors="ignore")
        placed = on_side(mapping, side, values)
        return mark_simulated(
            xr.DataArray(placed, points.coords, points.dims, values.name), mapping
        )
    if "pair" in values.dims or side is not None:
        raise ValueError("Values on 'pair', and side=, need their mapping. Give it as mapping=.")
    for own in SIDES:
        if own in values.dims:
            prefix = f"{own}_"
            kept = [name for name in map(str, values.coords) if name.startswith(prefix)]
            coords = {name.removeprefix(prefix): values[name].variable for name in kept}
            bare = values.reset_coords(drop=True).assign_coords(coords)
            values = mark_simulated(bare.rename({own: "voxel"}), values)
    return values.transpose(*POINT_DIMS, ..., missing_dims="ignore")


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
    return mapping.variables[f"{side}_left_out"].values == ""


def surface_side(data: xr.Dataset | xr.DataArray) -> Side:
    only_source = "source_vertex" in data.coords and "target_vertex" not in data.coords
    return "source" if only_source else "target"


def _only_side_of(mapping: xr.Dataset, dim: str) -> Side:
    sides = [side for side in SIDES if dim_of(mapping, side) == dim]
    return sides[-1] if sides else "target"


def rows_of(mapping: xr.Dataset, responses: xr.DataArray, side: Side, labels: Any) -> np.ndarray:
    """Where these labels of one side are in (point, image) responses, which must be that side's.

    Labels alone cannot tell one subject, layer or voxel grid from another, so all else that
    identifies a point is compared too.
    """
    dim = str(responses.dims[0])
    way_out = "Give source and target as they were mapped, and in that order."
    if (kind := mapping.attrs.get(f"{side}_dim", dim)) != dim:
        raise ValueError(f"The mapping's {side} was of kind {kind!r}, not {dim!r}. {way_out}")
    rows = find_labels(
        labels,
        labels_of(responses, dim, side),
        lambda absent: (
            f"The {side} lacks {len(absent):,} of the {dim}s of the mapping ({examples(absent)}). "
            f"{way_out}"
        ),
    )
    own = pd.Index(mapping[side].values).get_indexer(labels)
    moved = mapping.attrs.get("shuffled_places", ())
    for name in _IDENTITY + (() if side in moved else PLACE):
        if name in responses.coords and f"{side}_{name}" in mapping.coords:
            fitted = np.broadcast_to(mapping[f"{side}_{name}"].values, mapping.sizes[side])[own]
            given = np.broadcast_to(responses[name].values, len(responses))[rows]
            if len(odd := np.flatnonzero(~_are_same(fitted, given))):
                raise ValueError(
                    f"The mapping's {side} was of {name} {examples(fitted[odd[:1]])}, but this one "
                    f"is of {name} {examples(given[odd[:1]])}: {len(odd):,} {dim}s differ, such as "
                    f"{examples(np.asarray(labels)[odd[:1]])}. {way_out}"
                    + " A volume must also have the same grid and orientation."
                    * (name in "xyz")
                )
    return rows


def _are_same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if first.dtype.kind in "iuf" and second.dtype.kind in "iuf":
        return np.isclose(first, second, rtol=0, atol=0.01, equal_nan=True)  # mm
    return region_names(first) == region_names(second)
