"""Which side of a mapping plays which part."""

import numpy as np
import xarray as xr

from neurotopo.schema.options import require_choice
from neurotopo.schema.responses import SIDES, Side, check_mapping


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


def _only_side_of(mapping: xr.Dataset, dim: str) -> Side:
    sides = [side for side in SIDES if mapping.attrs.get(f"{side}_dim", "voxel") == dim]
    return sides[-1] if sides else "target"
