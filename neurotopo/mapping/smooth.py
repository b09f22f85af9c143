"""Algorithm 2 of Finzi et al. (2022): the mapping under a smoothness prior."""

import math
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from neurotopo.fsaverage import with_geometry
from neurotopo.geometry import Space, layout_of, sheets_of, space_of
from neurotopo.mapping.prior.candidates import candidate_sets, neighbourhoods
from neurotopo.mapping.prior.history import Checkpoint, History
from neurotopo.mapping.problem import Problem, build_problem, require_memory_to_map
from neurotopo.runtime.paths import PathLike
from neurotopo.runtime.progress import progress_bar
from neurotopo.schema.mappings import Side
from neurotopo.schema.options import require_count
from neurotopo.schema.responses import same_images, single_subject

Points: TypeAlias = xr.DataArray | xr.Dataset

BRAIN_RADIUS = 5.0
SHEET_RADIUS_PER_DIAMETER = 5 / 237
_SUGGESTED_NEIGHBOURS = 8


def assign_smooth(
    source: xr.DataArray,
    target: xr.DataArray,
    *,
    source_radius: float | None = None,
    target_radius: float | None = None,
    cutoff: float = 2**0.5,
    max_iter: int = 25,
    plateau: float | None = 0.025,
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Map one to one, favouring partners that lie near the partners of a target's neighbours.

    Starts from `assign`. Each iteration works out every target's candidates from the previous
    mapping, adds 1000 to the cost 1 − r of every other source, and solves exactly again.
    The prior makes clusters even out of noise, so judge them against a null that is mapped too.

    Parameters
    ----------
    source, target : responses, (voxel or unit, image)
        As for `assign`, with positions. Points that lack one are left out and recorded.
    source_radius, target_radius : mm
        The reach of a neighbourhood: by default 5 in a brain, and 5/237 of a sheet's diameter.
    cutoff
        Candidates lie below this Mahalanobis distance from their pool's centre. The default is
        that of the authors' code; their printed pseudo-code has 2.
    max_iter
        The most iterations after the first, unconstrained, solve.
    plateau
        Stop once the last ten mean movements are within this fraction of the newest; None never.
    checkpoint
        A file to write after each iteration. A call on the same problem carries on from it, with
        the result of an undisturbed run. Delete it afterwards.

    Returns
    -------
    A mapping. `forced` marks the pairs that paid the penalty; `movement`, `n_changed` and
    `n_forced` are on `iteration`; the attribute `stop_reason` is "repeated", "plateau" or
    "max_iter".

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=100)
    >>> mapping = nt.assign_smooth(study.sel(subject=1), study.sel(subject=2), max_iter=3)
    >>> mapping.sizes["iteration"], mapping.attrs["stop_reason"]
    (3, 'max_iter')
    """
    _check_options(cutoff, max_iter, plateau)
    source, target = single_subject(source, "source"), single_subject(target, "target")
    images = same_images(source=source, target=target)
    require_memory_to_map(source, target)
    source, target = with_geometry(source), with_geometry(target)
    options = {"source_radius": source_radius, "target_radius": target_radius}
    prior = Prior(source, target, **options, cutoff=cutoff, max_iter=max_iter, plateau=plateau)
    problem = build_problem(source, target, images, is_placed=prior.is_placed, progress=progress)
    return prior.solve(problem, checkpoint, progress)


class Prior:
    """Both sides' places and the options, which serve any responses of these points."""

    OPTIONS = ("source_radius", "target_radius", "cutoff", "max_iter", "plateau")

    def __init__(self, source: Points, target: Points, **options: Any) -> None:
        self.sources, self.layout, source_placed = _positions(source, "source")
        self.targets, _, target_placed = _positions(target, "target")
        self.is_placed = source_placed, target_placed
        self.layer = sheets_of(source, ("network", "layer"))
        self.options = {
            "source_radius": _radius(options["source_radius"], source, self.sources, "source"),
            "target_radius": _radius(options["target_radius"], target, self.targets, "target"),
            "cutoff": float(options["cutoff"]),
            "max_iter": int(options["max_iter"]),
            "plateau": options["plateau"],
        }
        self._latest: dict[Side, tuple[np.ndarray, np.ndarray]] = {}

    def solve(
        self, problem: Problem, checkpoint: PathLike | None = None, progress: bool = False
    ) -> xr.Dataset:
        *_, cutoff, max_iter, plateau = settings = list(self.options.values())
        used = problem.source.used
        sources, targets = self.sources.take(used), self.targets.take(problem.target.used)
        layout, layer = self.layout[used], self.layer[used]
        around_sources = self._neighbourhoods("source", sources, used)
        around_targets = self._neighbourhoods("target", targets, problem.target.used)
        saved = None
        if checkpoint is not None:
            saved = Checkpoint(checkpoint, problem.r, settings, layout, sources, targets)
        with progress_bar("Smoothing", max_iter, unit="iteration", show=progress) as bar:
            history = (saved and saved.read()) or History.starting_from(problem.solve())
            bar.update(len(history.movement))
            while not (stop_reason := history.stop_reason(max_iter, plateau)):
                last = history.assignments[-1]
                allowed = candidate_sets(
                    last, around_targets, around_sources, layout, cutoff, layer
                )
                history.add(problem.solve(candidates=allowed, previous=last), allowed, sources)
                if saved:
                    saved.write(history)
                bar.set_postfix(movement=f"{history.movement[-1]:.3g}", refresh=False)
                bar.update()
        attrs = {"algorithm": "assign_smooth", **self.options, "stop_reason": stop_reason}
        return problem.as_mapping(history.assignments[-1], attrs, history.as_variables())

    def _neighbourhoods(self, side: Side, space: Space, used: np.ndarray) -> np.ndarray:
        """Kept for the next problem, since null replicates mostly use the same points."""
        latest = self._latest.get(side)
        if latest is None or not np.array_equal(latest[0], used):
            radius = self.options[f"{side}_radius"]
            _require_neighbours(space, radius, f"{side}_radius")
            latest = self._latest[side] = used, neighbourhoods(space, radius)
        return latest[1]


def check_radius(points: Points, radius: float | None, name: str) -> None:
    """Refuse beforehand a radius, or the default one, that `assign_smooth` would refuse."""
    if (space := space_of(with_geometry(points))) is not None:  # type: ignore[type-var]
        placed = space.take(np.flatnonzero(np.isfinite(space.points).all(axis=1)))
        _require_neighbours(placed, _radius(radius, points, placed, "target"), name)


def _check_options(cutoff: float, max_iter: int, plateau: float | None) -> None:
    if not (isinstance(cutoff, Real) and cutoff > 0):
        raise ValueError(f"cutoff must be a positive number, but got {cutoff!r}.")
    require_count("max_iter", max_iter, minimum=0)
    if not (plateau is None or (isinstance(plateau, Real) and 0 <= plateau < 1)):
        raise ValueError(f"plateau must be a fraction below 1, or None, but got {plateau!r}.")


def _positions(responses: Points, side: Side) -> tuple[Space, np.ndarray, np.ndarray]:
    """The space, the layout, and which points have a place in both."""
    space, layout = space_of(responses), layout_of(responses)
    if layout is None and space is not None and side == "target":
        layout = space.points
    if space is None or layout is None:
        raise ValueError(
            f"The smoothness prior needs positions, but the {side} has no coordinates 'x' and 'y' "
            f"on '{next(iter(responses.dims))}'. Add them with .assign_coords(), or use nt.assign."
        )
    is_placed = np.isfinite(np.hstack([space.points, layout])).all(axis=1)
    if is_placed.sum() < max(1, len(is_placed) / 2):
        raise ValueError(
            f"The smoothness prior needs positions, but only {is_placed.sum():,} of the {side}'s "
            f"{len(is_placed):,} points have one. Select those, or use nt.assign."
        )
    return space, layout, is_placed


def _radius(given: float | None, responses: Points, space: Space, side: Side) -> float:
    if given is not None:
        if not (isinstance(given, Real) and 0 < given < np.inf):
            raise ValueError(f"{side}_radius must be a positive number of mm, but got {given!r}.")
        return float(given)
    if "voxel" in responses.dims:
        return BRAIN_RADIUS
    if not (diameter := space.diameter()):
        raise ValueError(f"The {side}'s units all have one position, so the prior cannot apply.")
    return SHEET_RADIUS_PER_DIAMETER * diameter


def _require_neighbours(space: Space, radius: float, name: str) -> None:
    n_alone = np.count_nonzero(space.distance_to_neighbour(1) >= radius)
    if n_alone <= len(space) / 2:
        return
    enough = 1.01 * float(np.median(space.distance_to_neighbour(_SUGGESTED_NEIGHBOURS)))
    way_out = "There are too few for the prior; use nt.assign."
    if np.isfinite(enough):
        digit = 10.0 ** (math.floor(math.log10(enough)) - 1)
        way_out = f"Try {name}={math.ceil(enough / digit) * digit:.6g}."
    raise ValueError(
        f"With {name}={radius:.3g}, {n_alone:,} of the {len(space):,} points have no "
        f"neighbour. {way_out}"
    )
