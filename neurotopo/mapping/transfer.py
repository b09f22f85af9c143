"""Using a mapping: values carried across it, and its pairs as a table."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.mappings import (
    SIDES,
    Side,
    as_map,
    check_mapping,
    dim_of,
    other_side,
    pair_indices,
    places_of_pairs,
    rows_of,
    side_of,
)
from neurotopo.schema.options import require_choice
from neurotopo.schema.responses import POINT_DIMS, mark_simulated, points_of
from neurotopo.schema.weights import heaviest, shares, weighted_means, weights_of

_MEASURED = ("left_out", "ncsnr", "noise_ceiling", "n_missing_runs")  # not true of a prediction


def transfer(mapping: xr.Dataset, values: xr.DataArray, *, to: Side | None = None) -> xr.DataArray:
    """Give each point of one side the values of its partner on the other.

    Under a soft mapping, a point gets the weighted mean of its partners' values, skipping missing
    ones. For a map of text, integers or booleans it gets the value with the most weight.

    Parameters
    ----------
    values
        A map, region labels or whole responses, on the source's points. Lazy ones stay lazy.
    to
        The side to carry them to: by default the target, unless they are on `unit` or `voxel` and
        only the target is.

    Returns
    -------
    The values on that side's points, with its positions; NaN where a point has no partner. To
    predict responses, carry those to images that the mapping was not fitted on.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2)
    >>> first, second = study.sel(subject=1), study.sel(subject=2)
    >>> regions = nt.transfer(nt.assign(first, second), first.roi)
    >>> bool((regions == second.roi).mean() > 0.8)
    True
    """
    check_mapping(mapping)
    require_choice("to", to, (*SIDES, None))
    if own := [side for side in SIDES if side in getattr(values, "dims", ())]:
        to, values = to or other_side(own[0]), as_map(values).rename(voxel=dim_of(mapping, own[0]))
    values = as_map(values)
    if not values.ndim or (dim := str(values.dims[0])) not in POINT_DIMS:
        raise ValueError(f"values must be on 'voxel' or 'unit', but are on {values.dims}.")
    is_of_target = dim_of(mapping, "source") != dim == dim_of(mapping, "target")
    to = to or ("source" if is_of_target else "target")
    origin = other_side(to)
    if "subject" in values.dims and f"{origin}_subject" in mapping.coords:
        subject = mapping[f"{origin}_subject"].item()
        if values["subject"].values.tolist() != [subject]:
            raise ValueError(
                f"The mapping's {origin} is subject {subject!r} alone. Choose it with "
                f"values.sel(subject={subject!r})."
            )
        values = values.squeeze("subject")
    given = xr.DataArray(np.empty(len(values)), points_of(values).coords, dim)
    rows = rows_of(mapping, given, origin, mapping[f"pair_{origin}"].values)
    matrix = shares(
        pair_indices(mapping, to), rows, weights_of(mapping), mapping.sizes[to], len(given)
    )

    if values.dtype.kind in "OUST" and values.ndim > 1:
        raise ValueError(f"Text must have one value for each {dim}, but is on {values.dims}.")
    if values.ndim == 1 and values.dtype.kind != "f":
        carried = heaviest(matrix, values.values)
    elif values.chunks:
        whole = values.data.rechunk((-1, *["auto"] * (values.ndim - 1)))
        chunks, dtype = (matrix.shape[:1], *whole.chunks[1:]), np.result_type(whole, np.float32)
        means = partial(weighted_means, matrix)
        carried = whole.map_blocks(means, chunks=chunks, meta=np.empty((0,) * whole.ndim, dtype))
    else:
        carried = weighted_means(matrix, values.values)
    points = side_of(mapping, to).drop_vars(_MEASURED, errors="ignore")
    coords = {
        name: coord.variable
        for name, coord in values.coords.items()
        if name == "serial" or (coord.ndim and dim not in coord.dims)
    }
    coords = {**points.coords.variables, **coords}
    name = f"partner_{values.name}" if values.name in coords else values.name
    result = xr.DataArray(carried, coords, (*points.dims, *values.dims[1:]), name)
    return mark_simulated(result, mapping, values)


def pair_table(mapping: xr.Dataset, scores: xr.Dataset | None = None) -> pd.DataFrame:
    """A row for each pair: its `source` and `target`, its variables, and both sides' coordinates.

    Given the mapping's `scores`, it also has their `held_out_r` and `held_out_r_normalized`.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=50)
    >>> table = nt.pair_table(nt.assign(study.sel(subject=1), study.sel(subject=2)))
    >>> {"source", "target", "r", "source_roi", "target_x"} <= set(table)
    True
    """
    check_mapping(mapping)
    columns = {side: mapping[f"pair_{side}"].values for side in SIDES} | {
        str(name): variable.values
        for name, variable in mapping.variables.items()
        if variable.dims == ("pair",) and name not in ("pair_source", "pair_target")
    }
    table = pd.DataFrame(columns)
    if scores is not None:
        places = places_of_pairs(mapping, scores)
        for name in sorted({"r", "r_normalized"} & set(map(str, scores))):
            table[f"held_out_{name}"] = pd.Series(scores[name].values, places)
    for side in SIDES:
        points, own = side_of(mapping, side), pair_indices(mapping, side)
        for key, coord in points.coords.items():
            if key not in (*points.dims, "left_out", "grid"):
                table[f"{side}_{key}"] = coord.values[own] if coord.ndim else coord.item()
    return table.assign(simulated=True) if "simulated" in mapping.coords else table
