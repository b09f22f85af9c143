"""From labelled responses to a cost matrix, and from its solution to a labelled mapping."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.mapping import bitsets
from neurotopo.mapping.costs.entries import as_costs
from neurotopo.mapping.prior.candidates import UNMATCHED
from neurotopo.mapping.solver.solve import solve
from neurotopo.runtime.progress import in_memory, progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.independence.dependence import Dependence, on_images, sample_of
from neurotopo.schema.independence.splits import recorded
from neurotopo.schema.mappings import SIDES, Side, prefixed
from neurotopo.schema.responses import image_order, mark_simulated, points_of
from neurotopo.schema.standardize import USABLE, reasons_unusable, standardize_rows

PENALTY = 1000.0
NO_POSITION = "no position"
_PRODUCTS_PER_STEP = 2**35


@dataclass(frozen=True)
class Population:
    """One side: all its points, and those that take part, as indices in the order of the labels."""

    points: xr.Dataset
    left_out: np.ndarray
    used: np.ndarray

    @property
    def dim(self) -> str:
        return str(next(iter(self.points.dims)))


@dataclass(frozen=True)
class Problem:
    source: Population
    target: Population
    images: xr.Dataset
    r: np.ndarray  # the smaller side along the rows, as the solver needs

    @property
    def targets_are_rows(self) -> bool:
        return len(self.target.used) <= len(self.source.used)

    def solve(
        self,
        *,
        candidates: np.ndarray | None = None,
        previous: np.ndarray | None = None,
        progress: bool = False,
    ) -> np.ndarray:
        """Each used target's source, or UNMATCHED. Sources not among its candidates cost more."""
        if not self.targets_are_rows:
            if candidates is not None:
                candidates = bitsets.transposed(candidates, len(self.source.used))
            if previous is not None:
                previous = _inverse(previous, len(self.source.used))
        costs = as_costs(self.r, maximize=True, allowed=candidates, penalty=PENALTY)
        partners = solve(costs, previous=previous, progress=progress)
        return partners if self.targets_are_rows else _inverse(partners, len(self.target.used))

    def as_mapping(
        self, source_of: np.ndarray, attrs: dict[str, Any], variables: dict | None = None
    ) -> xr.Dataset:
        """Pairs are in the order of their target labels."""
        targets = np.flatnonzero(source_of != UNMATCHED)
        sources = source_of[targets]
        r = self.r[targets, sources] if self.targets_are_rows else self.r[sources, targets]
        coords, attrs = dict(self.images.variables), attrs | self.images.attrs
        for side, paired in zip(SIDES, (sources, targets), strict=True):
            population = getattr(self, side)
            labels = population.points[population.dim].values
            coords |= prefixed(population.points, side)
            coords[f"{side}_left_out"] = xr.Variable(side, population.left_out)
            coords[f"pair_{side}"] = xr.Variable("pair", labels[population.used[paired]])
            attrs[f"{side}_dim"] = population.dim
        mapping = xr.Dataset({"r": ("pair", r), **(variables or {})}, coords, attrs)
        return mark_simulated(mapping, self.source.points, self.target.points)


def memory_needed(n_sources: int, n_targets: int, n_images: int, *, itemsize: int = 4) -> float:
    """Peak bytes of a mapping: the larger of reading a side, and of correlating and solving."""
    n_points = n_sources + n_targets
    standardized = 4 * n_points * n_images
    reading = standardized + 2 * itemsize * max(n_sources, n_targets) * n_images
    solving = 4 * n_sources * n_targets + max(standardized, n_points**2 / 8) + 1500 * n_points
    return max(reading, solving)


def require_memory_to_map(source: xr.DataArray, target: xr.DataArray) -> None:
    (n_sources, n_images), n_targets = source.shape, len(target)
    itemsize = max(side.dtype.itemsize if side.chunks else 0 for side in (source, target))
    require_memory(
        memory_needed(n_sources, n_targets, n_images, itemsize=itemsize),
        task=f"Mapping {n_sources:,} sources onto {n_targets:,} targets over {n_images:,} images",
        way_out="Map one hemisphere, a region or a sample of units, or use a larger machine.",
    )


def build_problem(
    source: xr.DataArray,
    target: xr.DataArray,
    images: pd.Index,
    *,
    is_placed: tuple[np.ndarray | bool, np.ndarray | bool] = (True, True),
    progress: bool,
) -> Problem:
    populations, rows, samples = [], [], []
    for side, responses, placed in zip(SIDES, (source, target), is_placed, strict=True):
        responses = in_memory(responses, f"the {side}", progress)
        population = population_of(points_of(responses), responses.values, side, placed)
        rows.append(
            standardize_rows(responses.values, population.used, image_order(responses, images))
        )
        samples.append(sample_of(responses))
        populations.append(population)
    fitted = xr.Dataset(coords={"image": np.array(images.tolist())})
    for name in ("stimulus", "run", "frame"):
        for values in on_images(name, samples):
            fitted.coords[name] = ("image", values)
    fitted.attrs = recorded(Dependence.of(*samples))
    return Problem(
        populations[0], populations[1], fitted, correlations(rows[0], rows[1], show=progress)
    )


def population_of(
    points: xr.Dataset, values: np.ndarray, side: Side, is_placed: np.ndarray | bool
) -> Population:
    reasons, (dim,) = reasons_unusable(values), points.dims
    reasons = np.where((reasons == USABLE) & np.logical_not(is_placed), NO_POSITION, reasons)
    by_label = np.argsort(points[dim].values)
    used = by_label[reasons[by_label] == USABLE]
    if not len(used):
        counts = zip(*np.unique(reasons, return_counts=True), strict=True)
        found = ", ".join(f"{reason}: {count:,}" for reason, count in counts) or "it is empty"
        raise ValueError(
            f"No {dim} of the {side} can be mapped ({found}). If some images are missing "
            "everywhere, drop them with .dropna('image', how='all')."
        )
    return Population(points, reasons, used)


def correlations(source: np.ndarray, target: np.ndarray, *, show: bool = False) -> np.ndarray:
    """`Problem.r`, filled in place: gathering dask's blocks would hold the matrix twice."""
    rows, columns = sorted([target, source], key=len)
    r = np.empty((len(rows), len(columns)), np.float32)
    step = max(256, _PRODUCTS_PER_STEP // columns.size)
    with progress_bar("Correlating", len(rows), unit="row", show=show) as bar:
        for start in range(0, len(rows), step):
            block = np.matmul(rows[start : start + step], columns.T, out=r[start : start + step])
            np.clip(block, -1, 1, out=block)
            bar.update(len(block))
    return r


def _inverse(partner_of: np.ndarray, n_partners: int) -> np.ndarray:
    inverse = np.full(n_partners, UNMATCHED)
    matched = np.flatnonzero(partner_of != UNMATCHED)
    inverse[partner_of[matched]] = matched
    return inverse
