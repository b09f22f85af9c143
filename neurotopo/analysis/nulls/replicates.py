"""Null replicates: the same mappings, run again on data that a null has scrambled."""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.analysis.nulls.groups import Mappings, Role, Sides, read_group, roles_in
from neurotopo.geometry import sheets_of
from neurotopo.mapping.costs.budget import Budget, Memory, Needs
from neurotopo.mapping.population import Population, read_population
from neurotopo.mapping.prior.iterations import Prior
from neurotopo.mapping.problem import Problem
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.scrambles import SlidingWindow, exchangeable_sets, permutation
from neurotopo.schema.independence.splits import NOT_SERIAL, recorded
from neurotopo.schema.mappings import (
    PLACE,
    SIDES,
    Side,
    dim_of,
    layout_side,
    pair_indices,
    side_of,
    took_part,
)
from neurotopo.schema.options import require_choice, require_count
from neurotopo.schema.responses import image_coords, image_order, mark_simulated
from neurotopo.schema.standardize import standardize_rows

NULLS = ("images", "positions")

_PAIRS_CHECKED = 100


def null_mapping(
    mapping: Mappings,
    source: Sides,
    target: Sides,
    *,
    null: str,
    index: int | None,
    seed: int = 0,
    layout: Side | None = None,
    windowed: bool = False,
    memory: Memory = None,
    device: Any = None,
    progress: bool = True,
) -> Any:
    """Replicate number `index` of `null_mappings`, on its own; for a group, a list of them.

    It is an ordinary mapping that depends on `null`, `index` and `seed` alone, which it records as
    attributes. Give a metric's values on many replicates to `compare_to_null`.

    The "images" replicates of a time series are fitted on a window of it, so they cannot be
    compared with the mapping itself. Confirm that with `windowed=True`, and compare them with
    `index=None`, which gives the mapping of that window without any scramble.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> mapping = nt.assign(brain, model)
    >>> bool(nt.null_mapping(mapping, brain, model, null="images", index=7).r.mean() < 0.2)
    True
    """
    models = null_models(
        mapping, source, target, [null], seed, layout, progress, budget=Budget.of(memory, device)
    )
    if index is not None:
        require_count("index", index, minimum=0)
        if null == "images" and not windowed and any(model.window for model in models):
            raise ValueError(
                "These are a time series, so replicates are fitted on a window of it, and cannot "
                "be compared with the whole mapping. Use nt.null_mappings; or give windowed=True, "
                f"and compare with index=None. {NOT_SERIAL}"
            )
        if index >= (limit := min(model.n_available(null) for model in models)):
            raise ValueError(f"index must be below {limit}: the window has no more lags.")
    found = [
        model.replicate(null, index, model.common_work(null, progress), progress)
        for model in models
    ]
    return found[0] if isinstance(mapping, xr.Dataset) else found


class NullModel:
    """A mapping, and the responses it came from, in memory and in the mapping's order."""

    def __init__(
        self,
        mapping: xr.Dataset,
        responses: dict[Side, xr.DataArray],
        dependence: Dependence,
        role: Role,
        nulls: Sequence[str],
        seed: int,
        layout: Side | None,
        budget: Budget,
    ) -> None:
        self.mapping, self.dependence, self.role, self.seed = mapping, dependence, role, seed
        self.layout = layout_side(mapping, layout)
        self.values = {side: _values_in_order(responses[side], dependence) for side in SIDES}
        _require_same_correlations(mapping, self.values)
        self.points = {side: mark_simulated(_points(mapping, side), mapping) for side in SIDES}
        self.images = _fitted_images(mapping, dependence)
        self.budget, self.prior = budget, None
        if mapping.attrs["algorithm"] == "assign_smooth":
            options = {name: mapping.attrs[name] for name in Prior.OPTIONS}
            self.prior = Prior(self.points["source"], self.points["target"], **options)
        sizes = [mapping.sizes[dim] for dim in (*SIDES, "image")]
        prior = self.prior.bytes_needed() if self.prior else 0
        self.needs = Needs(sizes[0], sizes[1], sizes[2], prior, is_soft="weight" in mapping)
        self.window, self.sets = None, []
        if "images" in nulls and dependence.is_serial:
            self.window = SlidingWindow.of(dependence)
        elif "images" in nulls:
            self.sets = exchangeable_sets(dependence, role.seen_by)
        if "positions" in nulls and not {"x", "sphere_x", "vertex"} & set(
            self.points[self.layout].coords
        ):
            raise ValueError(
                f"The {self.layout} has no positions to shuffle. Use null='images', or give it the "
                "coordinates 'x' and 'y' before mapping."
            )

    def n_available(self, null: str) -> float:
        return self.window.n_lags if self.window and null == "images" else np.inf

    def common_work(self, null: str, progress: bool = False) -> Any:
        """What a null's replicates share: the sides, or the correlations and their optimum."""
        if null == "images":
            return None if self.window else self._sides(self.values)
        if self.prior is None:
            return None
        problem = self._problem(self._sides(self.values), self.images, progress, n_matrices=2)
        return problem, problem.solve(progress=progress)

    def replicate(
        self, null: str, index: int | None, common: Any, progress: bool = False
    ) -> xr.Dataset:
        """Without an index, the mapping that this null's replicates are to be compared with."""
        if index is None and not (self.window and null == "images"):
            return self.mapping
        if null == "images":
            result = self._with_images_moved(index, common, progress)
        else:
            result = self._with_places_shuffled(int(index or 0), common, progress)
        return result.assign_attrs(null=null, null_index=index, null_seed=int(self.seed))

    def columns(self, side: Side, index: int | None) -> np.ndarray:
        """The images of one side, in the order in which they meet those of the other."""
        # A sheet keeps its images, whichever side it is on, as it may be shared with other brains.
        is_moved = index is not None and (self.role.subjects or side == _moved_side(self.mapping))
        if self.window:
            lags = self.window.lags(self._rng("images", 0, side))
            return self.window.at(int(lags[index]) if is_moved else 0)
        if not is_moved:
            return np.arange(len(self.dependence.images))
        if self.role.seen_by is None:
            return permutation(self.sets, itertools.repeat(self._rng("images", index, side)))
        # Members that share only some images must still move those alike.
        firsts = (self.dependence.images[members[0, 0]] for members in self.sets)
        return permutation(self.sets, (self._rng("images", index, side, first) for first in firsts))

    def _rng(self, null: str, index: int | None, side: Side, *names: object) -> np.random.Generator:
        names += (self.role.subjects[SIDES.index(side)],) if self.role.subjects else ()
        salts = [zlib.crc32(str(name).encode()) for name in names]
        return np.random.default_rng([self.seed, NULLS.index(null), index or 0, *salts])

    def _with_images_moved(self, index: int | None, sides: Any, progress: bool) -> xr.Dataset:
        columns, images = {side: self.columns(side, index) for side in SIDES}, self.images
        if self.window:  # in which a point may be constant that is not in the whole series
            sides = self._sides({side: self.values[side][:, columns[side]] for side in SIDES})
            images = images.isel(image=np.sort(self.columns("target", None)))
        else:
            sides = [  # copies even of a side that stays, since the prior rearranges its own
                (population, rows.take(order, axis=1))
                for (population, rows), order in zip(sides, columns.values(), strict=True)
            ]
        problem = self._problem(sides, images, progress)
        del sides
        if self.prior:
            return self.prior.solve(problem, progress=progress)
        if self.needs.is_soft:
            return problem.soft_mapping(progress)
        return problem.as_mapping(problem.solve(progress=progress), {"algorithm": "assign"})

    def _with_places_shuffled(self, index: int, common: Any, progress: bool) -> xr.Dataset:
        moved = list(SIDES) if self.role.subjects else [self.layout]
        places = {side: self._shuffled_places(side, index) for side in moved}
        if self.prior is None:
            # This algorithm never looks at positions, so it would find the very same pairs.
            result = self.mapping.assign_coords(
                {f"{s}_{name}": (s, values) for s in moved for name, values in places[s].items()}
            )
        else:
            points = dict(self.points)
            for side in moved:
                dim = dim_of(self.mapping, side)
                points[side] = points[side].assign_coords(
                    {n: (dim, v) for n, v in places[side].items()}
                )
            problem, first = common
            placed = {side: replace(getattr(problem, side), points=points[side]) for side in SIDES}
            prior = self.prior.for_shuffled(points["source"], points["target"])
            result = prior.solve(replace(problem, **placed), progress=progress, first=first)
        return result.assign_attrs(shuffled_places=moved)

    def _shuffled_places(self, side: Side, index: int) -> dict[str, np.ndarray]:
        """A region is a place, so it moves with the position. A noise ceiling stays behind."""
        points, rng = self.points[side], self._rng("positions", index, side)
        by_label, sheet = np.argsort(self.mapping[side].values), sheets_of(points)
        order = np.arange(len(sheet))
        for code in range(sheet.max() + 1):
            own = by_label[sheet[by_label] == code]
            order[own] = rng.permutation(own)
        # Skipping the points that took no part, rather than shuffling the others afresh, keeps one
        # shuffle of a sheet for subjects that left out different units.
        is_movable, drawn = took_part(self.mapping, side), order.copy()
        while (is_stuck := is_movable & ~is_movable[order]).any():
            order[is_stuck] = drawn[order[is_stuck]]
        order = np.where(is_movable, order, np.arange(len(order)))
        names = [name for name in (*PLACE, "roi") if name in points.coords and points[name].ndim]
        return {name: points[name].values[order] for name in names}

    def _sides(self, values: dict[Side, np.ndarray]) -> list[tuple[Population, np.ndarray]]:
        placed: Any = self.prior.is_placed if self.prior else (True, True)
        order = np.arange(values["source"].shape[1])
        return [
            read_population(self.points[side], [values[side]], order, side, is_placed)
            for side, is_placed in zip(SIDES, placed, strict=True)
        ]

    def _problem(
        self, sides: list, images: xr.Dataset, progress: bool, n_matrices: int = 1
    ) -> Problem:
        (source, source_rows), (target, target_rows) = sides
        engine = self.budget.engine(self.needs, n_matrices=n_matrices)
        return Problem.of(source, target, images, engine.costs(source_rows, target_rows, progress))


def null_models(
    mapping: Mappings,
    source: Sides,
    target: Sides,
    nulls: Sequence[str],
    seed: int,
    layout: Side | None,
    progress: bool,
    role: Role | None = None,
    budget: Budget | None = None,
) -> list[NullModel]:
    """One for each member of a group. `role` is for a member whose group is run elsewhere."""
    require_count("seed", seed, minimum=0)
    for null in nulls:
        require_choice("null", null, NULLS)
    members = read_group(mapping, source, target, progress)
    roles = [role] if role else roles_in(members)
    return [
        NullModel(
            m.mapping, m.responses, m.dependence, own, nulls, seed, layout, budget or Budget()
        )
        for m, own in zip(members, roles, strict=True)
    ]


def _moved_side(mapping: xr.Dataset) -> Side:
    is_from_sheet = (dim_of(mapping, "source"), dim_of(mapping, "target")) == ("unit", "voxel")
    return "target" if is_from_sheet else "source"


def _points(mapping: xr.Dataset, side: Side) -> xr.Dataset:
    """With any coordinates that were added to the mapping later."""
    return side_of(mapping, side).drop_vars("left_out", errors="ignore")


def _fitted_images(mapping: xr.Dataset, dependence: Dependence) -> xr.Dataset:
    images = xr.Dataset(coords={"image": mapping["image"].variable, **image_coords(mapping)})
    return images.sortby("image").assign_attrs(recorded(dependence))


def _values_in_order(responses: xr.DataArray, dependence: Dependence) -> np.ndarray:
    order = image_order(responses, dependence.images)
    return responses.values if (np.diff(order) > 0).all() else responses.values[:, order]


def _require_same_correlations(mapping: xr.Dataset, values: dict[Side, np.ndarray]) -> None:
    """Subjects can share their labels, so only the values can tell that these are the data."""
    some = slice(None, None, 1 + mapping.sizes["pair"] // _PAIRS_CHECKED)
    images = np.arange(mapping.sizes["image"])
    rows = [
        standardize_rows(values[side], pair_indices(mapping, side)[some], images) for side in SIDES
    ]
    if not np.allclose(np.einsum("ij,ij->i", *rows), mapping["r"].values[some], atol=1e-3):
        raise ValueError(
            "source and target do not give the correlations that the mapping records. Give the "
            "responses it was fitted on, in the same order."
        )
