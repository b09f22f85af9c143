"""One null replicate: the same mapping, run again on data that a null has scrambled."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from neurotopo.fsaverage import POSITION_AXES
from neurotopo.mapping.assign import assign
from neurotopo.mapping.smooth import assign_smooth
from neurotopo.runtime.progress import in_memory
from neurotopo.schema.labels import find_labels
from neurotopo.schema.mappings import (
    SIDES,
    Side,
    layout_side,
    pair_indices,
    rows_of,
    side_of,
    took_part,
)
from neurotopo.schema.options import examples, require_choice, require_count
from neurotopo.schema.responses import image_coords, mark_simulated, shown_by, single_subject
from neurotopo.schema.standardize import standardize_rows

NULLS = ("images", "positions")
# A region is a place, so it moves with the position. A noise ceiling stays with the responses.
_PLACE = (*POSITION_AXES, "z", "hemi", "vertex", "roi")
_SMOOTH_OPTIONS = ("source_radius", "target_radius", "cutoff", "max_iter", "plateau")
_PAIRS_CHECKED = 100


def null_mapping(
    mapping: xr.Dataset,
    source: xr.DataArray,
    target: xr.DataArray,
    *,
    null: str,
    index: int,
    seed: int = 0,
    layout: Side | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Replicate number `index` of `null_mappings`, on its own, as an ordinary mapping.

    It depends on `null`, `index` and `seed` alone, which it records as attributes. Give a metric's
    values on many replicates to `compare_to_null`.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> mapping = nt.assign(brain, model)
    >>> bool(nt.null_mapping(mapping, brain, model, null="images", index=7).r.mean() < 0.2)
    True
    """
    require_count("index", index, minimum=0)
    model = NullModel.of(mapping, source, target, [null], seed, layout, progress)
    return model.replicate(null, index, progress=progress)


@dataclass(frozen=True)
class NullModel:
    """A mapping, and the responses it came from, in memory and in the mapping's order."""

    mapping: xr.Dataset
    responses: dict[Side, xr.DataArray]
    layout: Side
    seed: int

    @classmethod
    def of(
        cls,
        mapping: xr.Dataset,
        source: xr.DataArray,
        target: xr.DataArray,
        nulls: list[str],
        seed: int,
        layout: Side | None,
        progress: bool,
    ) -> "NullModel":
        layout = layout_side(mapping, layout)
        require_count("seed", seed, minimum=0)
        for null in nulls:
            require_choice("null", null, NULLS)
        _require_whole(mapping)
        if "positions" in nulls and not {"x", "sphere_x", "vertex"} & set(
            side_of(mapping, layout).coords
        ):
            raise ValueError(
                f"The {layout} has no positions to shuffle. Use null='images', or give it the "
                "coordinates 'x' and 'y' before mapping."
            )
        if "images" in nulls and max(len(same) for same in _repeat_blocks(mapping)) < 2:
            raise ValueError(
                "Stimuli are re-paired whole, but no two have equally many trials. Average the "
                "repeats before mapping."
            )
        responses = {
            side: _as_mapped(mapping, given, side, progress)
            for side, given in zip(SIDES, (source, target), strict=True)
        }
        _require_same_correlations(mapping, responses)
        return cls(mapping, responses, layout, seed)

    def replicate(self, null: str, index: int, *, progress: bool = False) -> xr.Dataset:
        rng = np.random.default_rng([self.seed, NULLS.index(null), index])
        if null == "images":
            result = self._map_with("source", self._images_repaired(rng), progress)
        elif self.mapping.attrs["algorithm"] == "assign":
            # This algorithm never looks at positions, so it would find the very same pairs.
            places = self._places_shuffled(rng).items()
            result = self.mapping.assign_coords(
                {f"{self.layout}_{name}": (self.layout, values) for name, values in places}
            )
        else:
            own = self.responses[self.layout]
            places = self._places_shuffled(rng).items()
            moved = own.assign_coords({name: (own.dims[0], values) for name, values in places})
            result = self._map_with(self.layout, moved, progress)
        return result.assign_attrs(null=null, null_index=int(index), null_seed=int(self.seed))

    def _images_repaired(self, rng: np.random.Generator) -> xr.DataArray:
        order = np.arange(self.mapping.sizes["image"])
        for blocks in _repeat_blocks(self.mapping):
            order[blocks] = rng.permutation(blocks)
        source = self.responses["source"]
        return source.copy(deep=False, data=source.values[:, order])

    def _places_shuffled(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        own = self.responses[self.layout]
        by_label = np.argsort(self.mapping[self.layout].values)
        movable = by_label[took_part(self.mapping, self.layout)[by_label]]
        order = np.arange(len(own))
        order[movable] = rng.permutation(movable)
        return {
            name: own[name].values[order]
            for name in _PLACE
            if name in own.coords and own[name].ndim
        }

    def _map_with(self, side: Side, scrambled: xr.DataArray, progress: bool) -> xr.Dataset:
        sides = self.responses | {side: scrambled}
        if self.mapping.attrs["algorithm"] == "assign":
            return assign(sides["source"], sides["target"], progress=progress)
        options = {name: self.mapping.attrs[name] for name in _SMOOTH_OPTIONS}
        return assign_smooth(sides["source"], sides["target"], **options, progress=progress)


def _repeat_blocks(mapping: xr.Dataset) -> list[np.ndarray]:
    """For each number of trials, the (stimulus, trial) indices of the stimuli with that many.

    Repeats resemble each other on both sides even if the sides are unrelated, so they move as one.
    """
    shown = mapping[shown_by(mapping)].values
    _, codes, counts = np.unique(shown, return_inverse=True, return_counts=True)
    trials = np.argsort(codes, kind="stable")
    return [trials[counts[codes[trials]] == n].reshape(-1, n) for n in np.unique(counts)]


def _require_whole(mapping: xr.Dataset) -> None:
    if mapping.attrs.get("algorithm") not in ("assign", "assign_smooth") or "image" not in mapping:
        raise ValueError(
            "This mapping does not record its algorithm and images, so it cannot be run again. "
            "Give it as nt.assign or nt.assign_smooth returned it."
        )
    n_pairs = min(np.count_nonzero(took_part(mapping, side)) for side in SIDES)
    if mapping.sizes["pair"] != n_pairs:
        raise ValueError(
            f"This mapping has {mapping.sizes['pair']:,} of its {n_pairs:,} pairs. Give the whole "
            "one, and select pairs inside the metric, so that the nulls are treated alike."
        )


def _as_mapped(mapping: xr.Dataset, given: xr.DataArray, side: Side, show: bool) -> xr.DataArray:
    """The mapping's own coordinates go on the responses, with any that were added to it later."""
    given = single_subject(given, side)
    points = side_of(mapping, side).drop_vars("left_out", errors="ignore")
    rows = rows_of(mapping, given, side, mapping[side].values)
    columns = find_labels(
        mapping["image"].values,
        given["image"].values,
        lambda absent: (
            f"The {side} lacks {len(absent):,} of the mapping's images ({examples(absent)}). "
            "Give source and target as they were mapped."
        ),
    )
    for dim, found in zip(given.dims, (rows, columns), strict=True):
        if not np.array_equal(found, np.arange(given.sizes[dim])):
            given = given.isel({dim: found})
    responses = xr.DataArray(
        in_memory(given, f"the {side}", show).values, points.coords, given.dims
    )
    responses.coords.update({"image": mapping["image"].variable, **image_coords(mapping)})
    return mark_simulated(responses, mapping)


def _require_same_correlations(mapping: xr.Dataset, responses: dict[Side, xr.DataArray]) -> None:
    """Subjects can share their labels, so only the values can tell that these are the data."""
    some = slice(None, None, 1 + mapping.sizes["pair"] // _PAIRS_CHECKED)
    images = np.arange(mapping.sizes["image"])
    rows = [
        standardize_rows(responses[side].values, pair_indices(mapping, side)[some], images)
        for side in SIDES
    ]
    if not np.allclose(np.einsum("ij,ij->i", *rows), mapping["r"].values[some], atol=1e-3):
        raise ValueError(
            "source and target do not give the correlations that the mapping records. Give the "
            "responses it was fitted on, in the same order."
        )
