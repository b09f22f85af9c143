"""From labelled responses to costs, and from their solution to a labelled mapping."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.mapping.costs.budget import Engine, Needs
from neurotopo.mapping.costs.entries import NO_PRIOR, Allowed
from neurotopo.mapping.costs.seam import Costs
from neurotopo.mapping.population import (
    SLAB_BYTES,
    Population,
    read_population,
    reading_bytes,
    slabs_of,
)
from neurotopo.mapping.prior.candidates import UNMATCHED
from neurotopo.mapping.solver.solve import solve
from neurotopo.mapping.solver.transport import transport
from neurotopo.runtime.progress import in_memory
from neurotopo.schema.independence.dependence import WHEN, Dependence, on_images, sample_of
from neurotopo.schema.independence.splits import recorded
from neurotopo.schema.mappings import SIDES
from neurotopo.schema.responses import image_order, is_simulated, points_of


@dataclass(frozen=True)
class Problem:
    """An assignment, `source_of`, gives each used target's used source, or UNMATCHED."""

    source: Population
    target: Population
    images: xr.Dataset
    costs: Costs
    source_order: np.ndarray  # the used points, as they lie in the costs
    target_order: np.ndarray

    @classmethod
    def of(cls, source: Population, target: Population, images: xr.Dataset, costs: Costs) -> Self:
        return cls(
            source, target, images, costs, *(np.arange(len(s.used)) for s in (source, target))
        )

    def in_order(self, sources: np.ndarray, targets: np.ndarray, *, in_place: bool) -> Self:
        """With its costs permuted from the order of the labels, as by `Costs.reordered`."""
        costs = self.costs.reordered(*self._oriented(targets, sources), in_place=in_place)
        return replace(self, costs=costs, source_order=sources, target_order=targets)

    def solve(self, allowed: Allowed = NO_PRIOR, *, progress: bool = False) -> np.ndarray:
        columns = solve(self.costs.under(allowed), progress=progress).column_of
        targets, sources = self._oriented(np.arange(len(columns)), columns)
        source_of = np.full(len(self.target_order), UNMATCHED)
        source_of[self.target_order[targets]] = self.source_order[sources]
        return source_of

    def cells(self, source_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each pair, in the order of the target labels."""
        targets = np.flatnonzero(source_of != UNMATCHED)
        target_at, source_at = np.argsort(self.target_order), np.argsort(self.source_order)
        return self._oriented(target_at[targets], source_at[source_of[targets]])

    def _oriented(self, targets: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(rows, columns), and back again."""
        are_rows = len(self.target_order) == self.costs.shape[0]
        return (targets, sources) if are_rows else (sources, targets)

    def as_mapping(
        self, source_of: np.ndarray, attrs: dict[str, Any], variables: dict | None = None
    ) -> xr.Dataset:
        """Pairs are in the order of their target labels."""
        targets = np.flatnonzero(source_of != UNMATCHED)
        r = self.costs.at(*self.cells(source_of))
        return self._labelled(
            source_of[targets], targets, {"r": ("pair", r), **(variables or {})}, attrs
        )

    def soft_mapping(self, progress: bool) -> xr.Dataset:
        """The costs must be in the order of the labels."""
        rows, columns, weights, _ = transport(self.costs, progress=progress)
        targets, sources = self._oriented(rows, columns)
        order = np.lexsort((sources, targets))
        values = {"r": self.costs.at(rows[order], columns[order]), "weight": weights[order]}
        variables = {name: ("pair", each) for name, each in values.items()}
        return self._labelled(
            sources[order], targets[order], variables, {"algorithm": "soft_match"}
        )

    def _labelled(
        self, sources: np.ndarray, targets: np.ndarray, variables: dict, attrs: dict[str, Any]
    ) -> xr.Dataset:
        coords, attrs = dict(self.images.variables), attrs | self.images.attrs
        indexes = dict(self.images.xindexes)
        for side, paired in zip(SIDES, (sources, targets), strict=True):
            population = getattr(self, side)
            own = population.coords
            coords |= own.variables
            indexes |= own.xindexes
            labels = own.variables[side].values
            coords[f"pair_{side}"] = xr.Variable("pair", labels[population.used[paired]])
            attrs[f"{side}_dim"] = population.dim
        if is_simulated(self.source.points, self.target.points):
            coords["simulated"] = xr.Variable((), True)
        return xr.Dataset(variables, xr.Coordinates(coords, indexes), attrs)


def needs_of(source: xr.DataArray, target: xr.DataArray, prior: float = 0.0) -> Needs:
    reading = max(reading_bytes(source), reading_bytes(target))
    return Needs(len(source), len(target), source.sizes["image"], prior, reading)


def build_problem(
    source: xr.DataArray,
    target: xr.DataArray,
    images: pd.Index,
    engine: Engine,
    *,
    is_placed: tuple[np.ndarray | bool, np.ndarray | bool] = (True, True),
    progress: bool,
) -> Problem:
    read, samples = [], []
    for side, responses, placed in zip(SIDES, (source, target), is_placed, strict=True):
        if responses.nbytes <= SLAB_BYTES or len((responses.chunks or [()])[0]) == 1:
            responses = in_memory(responses, f"the {side}", progress)
        slabs, order = slabs_of(responses, side, progress), image_order(responses, images)
        read.append(read_population(points_of(responses), slabs, order, side, placed))
        samples.append(sample_of(responses))
    fitted = xr.Dataset(coords={"image": np.array(images.tolist())})
    for name in ("stimulus", *WHEN):
        for values in on_images(name, samples):
            fitted.coords[name] = ("image", values)
    fitted.attrs = recorded(Dependence.of(*samples))
    (sources, source_rows), (targets, target_rows) = read
    return Problem.of(sources, targets, fitted, engine.costs(source_rows, target_rows, progress))
