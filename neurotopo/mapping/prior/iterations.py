"""The smooth mapping's iterations."""

from typing import Any, Self

import numpy as np
import xarray as xr

from neurotopo.geometry import Space, sheets_of
from neurotopo.mapping.bitsets import BYTES_PER_PIECE, PIECE, Sets, n_words
from neurotopo.mapping.costs.entries import Allowed, are_allowed
from neurotopo.mapping.prior.candidates import UNMATCHED, candidate_sets
from neurotopo.mapping.prior.contested import allowed_pairs
from neurotopo.mapping.prior.history import Checkpoint, History
from neurotopo.mapping.prior.neighbourhoods import Neighbourhoods, by_place
from neurotopo.mapping.prior.places import Points, positions_of, radius_for, require_neighbours
from neurotopo.mapping.prior.prices import with_starting_prices
from neurotopo.mapping.problem import Problem
from neurotopo.runtime.paths import PathLike
from neurotopo.runtime.progress import progress_bar
from neurotopo.schema.mappings import Side

_COPIES_OF_CANDIDATES = 3


class Prior:
    """Both sides' places and the options, which serve any responses of these points."""

    OPTIONS = ("source_radius", "target_radius", "cutoff", "max_iter", "plateau")

    def __init__(self, source: Points, target: Points, **options: Any) -> None:
        self.sources, self.layout, source_placed = positions_of(source, "source")
        self.targets, _, target_placed = positions_of(target, "target")
        self.is_placed = source_placed, target_placed
        self.layer = sheets_of(source, ("network", "layer"))
        self.options = {
            "source_radius": radius_for(options["source_radius"], source, self.sources, "source"),
            "target_radius": radius_for(options["target_radius"], target, self.targets, "target"),
            "cutoff": float(options["cutoff"]),
            "max_iter": int(options["max_iter"]),
            "plateau": options["plateau"],
        }
        self._latest: dict[Side, Neighbourhoods] = {}

    def for_shuffled(self, source: Points, target: Points) -> Self:
        """For the same places in another order, whose neighbourhoods are shared."""
        other = type(self)(source, target, **self.options)
        other._latest = self._latest
        return other

    def bytes_needed(self) -> float:
        """For the candidate sets at their largest, when neighbours' partners lie far apart."""
        n_pieces: float = n_words(len(self.sources))
        per_piece = _COPIES_OF_CANDIDATES * BYTES_PER_PIECE * len(self.targets)
        if n_pieces * per_piece > 2**24:
            around_source = self.sources.mean_neighbours(self.options["source_radius"])
            around_target = self.targets.mean_neighbours(self.options["target_radius"])
            n_pieces = min(n_pieces, around_target * (1 + (around_source / PIECE) ** 0.5) ** 2)
        return n_pieces * per_piece

    def solve(
        self,
        problem: Problem,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        *,
        first: np.ndarray | None = None,
    ) -> xr.Dataset:
        """This uses the problem's costs up, unless it is shared and its `first` solution given."""
        *_, max_iter, plateau = settings = list(self.options.values())
        used = problem.source.used
        sources, targets = self.sources.take(used), self.targets.take(problem.target.used)
        source_order, around_sources = self._neighbourhoods("source", sources)
        target_order, around_targets = self._neighbourhoods("target", targets)
        saved = None
        if checkpoint is not None:
            sums = problem.costs.sums()
            saved = Checkpoint(checkpoint, sums, settings, self.layout[used], sources, targets)
        with progress_bar("Smoothing", max_iter, unit="iteration", show=progress) as bar:
            if not (history := saved and saved.read()):
                history = History.starting_from(
                    problem.solve(progress=progress) if first is None else first
                )
                if saved:
                    saved.write(history)
            problem = problem.in_order(source_order, target_order, in_place=first is None)
            bar.update(len(history.movement))
            while not (stop_reason := history.stop_reason(max_iter, plateau)):
                last = history.assignments[-1]
                allowed = self._allowed(problem, last, around_targets, around_sources)
                source_of = problem.solve(allowed, progress=progress)
                history.add(source_of, ~are_allowed(allowed, *problem.cells(source_of)), sources)
                del allowed  # before the next are made
                if saved:
                    saved.write(history)
                bar.set_postfix(movement=f"{history.movement[-1]:.3g}", refresh=False)
                bar.update()
        attrs = {"algorithm": "assign_smooth", **self.options, "stop_reason": stop_reason}
        if len(history.movement):
            attrs["n_still_changing"] = history.n_new_pairs()
        return problem.as_mapping(history.assignments[-1], attrs, history.as_variables())

    def _allowed(
        self, problem: Problem, last: np.ndarray, around_targets: Sets, around_sources: Sets
    ) -> Allowed:
        source_at = np.append(np.argsort(problem.source_order), UNMATCHED)
        sources = problem.source.used[problem.source_order]
        candidates, is_free = candidate_sets(
            source_at[last[problem.target_order]],
            around_targets,
            around_sources,
            self.layout[sources],
            self.options["cutoff"],
            self.layer[sources],
        )
        rows, columns = problem.cells(last)
        contest = allowed_pairs(candidates, is_free, len(sources), columns[np.argsort(rows)])
        return with_starting_prices(*contest, problem.costs)

    def _neighbourhoods(self, side: Side, space: Space) -> tuple[np.ndarray, Sets]:
        """With their order. They are kept, since null replicates use the same places."""
        order = by_place(space)
        latest = self._latest.get(side)
        if latest is None or not latest.serves(space.take(order)):
            radius = self.options[f"{side}_radius"]
            require_neighbours(space, radius, f"{side}_radius")
            latest = self._latest[side] = Neighbourhoods.of(space.take(order), radius)
        return order[latest.order], latest.sets
