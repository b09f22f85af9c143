"""Any measure of a map, against its values when the positions are shuffled."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.maps.places import AXES, require_space
from neurotopo.analysis.maps.pooling import POOLED_OVER
from neurotopo.analysis.nulls.measure import Measure, Metric, shaped_like
from neurotopo.analysis.nulls.ranking import (
    Alternative,
    alternatives_for,
    as_values,
    compare_to_null,
)
from neurotopo.fsaverage import with_geometry
from neurotopo.runtime.memo import frozen
from neurotopo.runtime.progress import in_memory, progress_bar
from neurotopo.runtime.threads import map_ranges
from neurotopo.schema.options import require_choice, require_count, require_fraction
from neurotopo.schema.placing import require_other_pictures
from neurotopo.schema.responses import POINT_DIMS, mark_simulated, single_subject

Data = xr.DataArray | xr.Dataset
_TILE = ("row", "col")


def null_maps(
    data: Data,
    metric: Metric | Mapping[str, Metric],
    *,
    n_replicates: int = 99,
    within: str = "tiles",
    alternative: Alternative = "two-sided",
    level: float = 0.95,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Compare a measure of a map with its values when the points change places.

    Points without a value stay where they are, and no point leaves its layer or hemisphere. fMRI is
    smooth in any case, so on cortex this shows only that a map is not salt and pepper.

    Parameters
    ----------
    data
        A map, a Dataset of maps such as `orientation_tuning`'s, or responses. Whatever belongs to
        one point moves together.
    metric
        A function of `data` that gives a number or a DataArray, or a dict of them by name. For
        `find_pinwheels` the count and the density are tested, and for `find_patches` the count and
        the total area.
    within
        With "tiles", a convolutional layer's units change places only with those of the same `row`
        and `col`, so that retinotopy alone does not count as a map. Points without these
        coordinates, and all points with "sheet", move anywhere.
    alternative, level
        As for `compare_to_null`.

    Returns
    -------
    What `compare_to_null` does. The attribute `assumed` says how the points were shuffled.

    Examples
    --------
    >>> one_map = nt.simulate("model").isel(image=0)
    >>> float(nt.null_maps(one_map, nt.morans_i, alternative="greater").p)
    0.01
    """
    require_count("n_replicates", n_replicates)
    require_fraction("level", level)
    measure, shuffle = Measure(metric), _Shuffle(data, within, progress)
    observed = as_values(measure(shuffle.data))
    alternatives_for(observed, alternative)  # so that a mistake is found before the work
    like = observed.isel(metric=0, drop=True) if "metric" in observed.dims else observed
    with progress_bar("Shuffled maps", n_replicates, unit="map", show=progress) as bar:

        def replicate(index: int, _: int) -> np.ndarray:
            parts = measure.parts(shuffle(np.random.default_rng([seed, index])))
            bar.update()
            if None in parts:
                return shaped_like(parts[None], observed)
            return np.array([shaped_like(part, like) for part in parts.values()])

        values = map_ranges(replicate, n_replicates, step=1)
    replicates = observed.expand_dims(replicate=np.arange(n_replicates)).copy(data=values)
    result = compare_to_null(
        observed.rename(observed.attrs["name"]), replicates, alternative=alternative, level=level
    )
    return mark_simulated(result.assign_attrs(seed=seed, assumed=shuffle.description), data)


class _Shuffle:
    """A map's values move over fixed points. Responses are too many to move, so their places do."""

    def __init__(self, data: Data, within: str, progress: bool) -> None:
        require_choice("within", within, ("tiles", "sheet"))
        if not isinstance(data, Data) or len(dims := set(POINT_DIMS) & set(data.dims)) != 1:
            raise TypeError("data must be a DataArray or a Dataset on 'voxel' or on 'unit'.")
        if POOLED_OVER in data.coords:
            raise ValueError(
                "These voxels are smooth from pooling alone, so they would beat any shuffle. Give "
                "the units' responses as data, and call nt.simulate_voxels inside the metric."
            )
        require_other_pictures(data)
        (self.dim,) = dims
        if "image" in data.dims:
            data = in_memory(single_subject(data, "data"), "responses", progress)  # type: ignore[arg-type]
        data = with_geometry(data.compute())  # type: ignore[type-var]
        coords = {n: c for n, c in data.coords.variables.items() if c.dims == (self.dim,)}
        coords.pop(self.dim, None)
        self.data = data.assign_coords({n: (self.dim, frozen(c.values)) for n, c in coords.items()})
        self.axes = [axis for axis in AXES if axis in coords]
        space = require_space(self.data)
        keys = [space.sheet, np.isfinite(space.points).all(axis=1), *self._gaps()]
        keys += [np.isfinite(coords[axis].values) for axis in self.axes]
        is_tiled = within == "tiles" and set(_TILE) <= coords.keys()
        keys += [coords[name].values for name in _TILE if is_tiled]
        self.sets = _sets_by_size(keys, np.lexsort(space.points.T))
        self.description = f"positions shuffled within each {'tile' if is_tiled else 'sheet'}"
        if is_tiled and sum(each.size for each in self.sets) < len(space) / 2:
            raise ValueError(
                "Most units are alone in their tile, with no other of the same row and col to "
                "change places with. Keep more units, or shuffle with within='sheet'."
            )

    def _gaps(self) -> list[np.ndarray]:
        """Where values are missing is part of the map's outline, and no matter of chance."""
        if "image" in self.data.dims:
            values = np.asarray(self.data)
            spread = values.max(axis=1).astype(float) - values.min(axis=1)
            return [np.isfinite(spread), spread > 0]
        arrays = [self.data] if isinstance(self.data, xr.DataArray) else self.data.values()
        gaps = [each.variable.isnull() for each in arrays if self.dim in each.dims]
        count = self.data.sizes[self.dim]
        return [
            row for gap in gaps for row in gap.transpose(..., self.dim).values.reshape(-1, count)
        ]

    def __call__(self, rng: np.random.Generator) -> Data:
        order = np.arange(self.data.sizes[self.dim])
        for members in self.sets:
            order[members] = rng.permuted(members, axis=1)
        if "image" in self.data.dims:
            moved = {axis: (self.dim, self.data[axis].values.take(order)) for axis in self.axes}
            return self.data.assign_coords(moved)

        def shuffled(values: xr.DataArray) -> Any:
            if self.dim not in values.dims:
                return values.values
            return values.values.take(order, values.get_axis_num(self.dim))

        if isinstance(self.data, xr.DataArray):
            return self.data.copy(deep=False, data=shuffled(self.data))
        return self.data.copy(data={name: shuffled(each) for name, each in self.data.items()})


def _sets_by_size(keys: list[np.ndarray], by_place: np.ndarray) -> list[np.ndarray]:
    """The points that share all keys, as one (set, member) array for each size above 1."""
    table = pd.DataFrame(dict(enumerate(keys))).iloc[by_place]
    codes = table.groupby(list(table), sort=False, dropna=False).ngroup().to_numpy()
    sizes = np.bincount(codes)[codes]
    order = np.argsort(codes, kind="stable")
    return [
        by_place[order[sizes[order] == size]].reshape(-1, size)
        for size in np.unique(sizes[sizes > 1])
    ]
