"""Results for several subjects, networks or settings, in one labelled object."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.options import examples
from neurotopo.schema.responses import Labelled, mark_simulated


def stack_results(results: Mapping[Any, Labelled], dim: str | Sequence[str]) -> Labelled:
    """Join a dict of results along a new dimension, which the dict's keys label.

    With several dimensions, each key is a tuple. Results meet by label and keep their order. What
    one of them lacks, such as a region or a pair of subjects, is NaN.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=3, n_images=40)
    >>> kept = {
    ...     (t, s): nt.correspondence(nt.assign(study.sel(subject=s), study.sel(subject=t)))
    ...     for t, s in [(1, 2), (2, 3), (3, 1)]
    ... }
    >>> dict(nt.stack_results(kept, ["subject", "source_subject"]).sizes)
    {'subject': 3, 'source_subject': 3, 'roi': 3}
    """
    dims: list[str] = [dim] if isinstance(dim, str) else list(dim)
    kinds = {type(own) for own in results.values()} if isinstance(results, Mapping) else set()
    if kinds not in ({xr.DataArray}, {xr.Dataset}):
        raise TypeError("results must be a dict whose values are all DataArrays or all Datasets.")
    keys = [key if isinstance(key, tuple) else (key,) for key in results]
    if odd := [key for key in keys if len(key) != len(dims)]:
        raise ValueError(f"Each key needs a label for each of {dims}, unlike {examples(odd)}.")
    if taken := [name for own in results.values() for name in own.sizes if name in dims]:
        raise ValueError(f"The results already have the dimension {taken[0]!r}. Choose another.")
    for name, labels in zip(dims, zip(*keys, strict=True), strict=True):
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError(f"The labels of {name!r} mix text and numbers: {examples(labels)}.")
    (first, layout), *others = ((key, _layout(own)) for key, own in results.items())
    if unlike := [(key, own) for key, own in others if own != layout]:
        raise ValueError(
            f"The results must have the same dimensions, labelled alike, but {first!r} has "
            f"{layout} and {unlike[0][0]!r} has {unlike[0][1]}."
        )
    plain = [own.drop_vars([*dims, "simulated"], errors="ignore") for own in results.values()]
    return mark_simulated(_stacked(dict(zip(keys, plain, strict=True)), dims), *results.values())


def blank_of(variable: xr.DataArray | xr.Variable) -> object:
    """What stands for a missing value of this type."""
    return {"b": False, **dict.fromkeys("OUST", "")}.get(variable.dtype.kind, np.nan)


def _layout(result: xr.DataArray | xr.Dataset) -> dict[Hashable, str]:
    def kind(dim: Hashable) -> str:
        if dim not in result.indexes:
            return f"{result.sizes[dim]} unlabelled"
        return "numbers" if result[dim].dtype.kind in "biuf" else "text"

    return {dim: kind(dim) for dim in result.sizes}


def _stacked(results: dict[tuple, Labelled], dims: list[str]) -> Labelled:
    if not dims:
        return results[()]
    groups: dict[Any, dict[tuple, Labelled]] = {}
    for (label, *rest), own in results.items():
        groups.setdefault(label, {})[tuple(rest)] = own
    parts = [_stacked(group, dims[1:]) for group in groups.values()]
    labels = {
        name: pd.unique(np.concatenate([own[name].values for own in parts if name in own.indexes]))
        for name in dict.fromkeys(name for own in parts for name in own.indexes)
    }
    parts = [_with_labels(own, labels) for own in parts]
    options: dict[str, Any] = {"coords": "different", "compat": "equals", "join": "exact"}
    if isinstance(parts[0], xr.Dataset):
        options["data_vars"] = "all"
    joined = xr.concat(parts, dims[0], combine_attrs="drop_conflicts", **options)
    return joined.assign_coords({dims[0]: list(groups)})


def _with_labels(result: Labelled, labels: dict[Hashable, np.ndarray]) -> Labelled:
    variables = result.variables if isinstance(result, xr.Dataset) else result.coords.variables
    blanks = {name: blank_of(own) for name, own in variables.items()}
    wanted = {name: own for name, own in labels.items() if name in result.indexes}
    return result.reindex(wanted, fill_value=blanks, copy=False)
