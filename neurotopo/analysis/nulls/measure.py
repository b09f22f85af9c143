"""A user's metrics, as one function that gives one array."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.analysis.nulls.ranking import as_labelled, as_values

Metric = Callable[[Any], Any]


class Measure:
    """A dict of metrics adds the dimension `metric`. So does a Dataset that names its `summary`."""

    def __init__(self, metric: Metric | Mapping[str, Metric]) -> None:
        functions = list(metric.values()) if isinstance(metric, Mapping) else [metric]
        if not (functions and all(map(callable, functions))):
            raise TypeError(
                "metric must be a function of a mapping or a map, such as nt.spatial_entropy or "
                f"nt.morans_i, or a dict of them by name, but got a {type(metric).__name__}."
            )
        self.metric = metric

    def __call__(self, data: Any) -> xr.DataArray:
        parts = self.parts(data)
        if None in parts:
            return parts[None]
        values = {name: as_values(part) for name, part in parts.items()}
        dims = {name: value.dims for name, value in values.items()}
        if len({frozenset(own) for own in dims.values()}) > 1:
            raise ValueError(
                f"Metrics tested together must have the same dimensions, but got {dims}. Test them "
                "apart."
            )
        stacked = xr.concat(list(values.values()), "metric", join="outer")
        return stacked.assign_coords(metric=list(values)).rename("metric value")

    def parts(self, data: Any) -> dict[Any, xr.DataArray]:
        """By name; a single one is under None."""
        metrics: Any = self.metric if isinstance(self.metric, Mapping) else {None: self.metric}
        parts: dict[Any, xr.DataArray] = {}
        for name, metric in metrics.items():
            result = metric(data)
            if isinstance(result, xr.Dataset) and "summary" in result.attrs:
                keys = result.attrs["summary"]
                parts |= {f"{name}: {key}" if name else key: result[key] for key in keys}
            else:
                parts[name] = as_labelled(result)
        return parts


def shaped_like(values: xr.DataArray, like: xr.DataArray) -> np.ndarray:
    is_alike = all(values.get_index(dim).equals(like.get_index(dim)) for dim in like.dims)
    values = values if is_alike else as_values(values).reindex_like(like)
    return values.variable.transpose(*like.dims).values.astype(float)
