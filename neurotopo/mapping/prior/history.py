"""The iterations of a smooth mapping: when to stop, and how to carry on after a kill."""

import zipfile
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from neurotopo.geometry import Space
from neurotopo.mapping.prior.candidates import UNMATCHED
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.store.atomic import drafted
from neurotopo.store.digests import digest

_PLATEAU_LENGTH = 10


@dataclass
class History:
    assignments: np.ndarray  # (1 + iteration, target); the first is unconstrained
    forced: np.ndarray  # (pair,) of the latest
    movement: np.ndarray
    n_forced: np.ndarray

    @classmethod
    def starting_from(cls, source_of: np.ndarray) -> "History":
        forced = np.zeros(np.count_nonzero(source_of != UNMATCHED), bool)
        return cls(source_of[None], forced, np.empty(0), np.empty(0, int))

    def add(self, source_of: np.ndarray, forced: np.ndarray, sources: Space) -> None:
        previous = self.assignments[-1]
        matched = np.flatnonzero(source_of != UNMATCHED)
        both = matched[previous[matched] != UNMATCHED]
        moves = sources.distances(previous[both], source_of[both])
        moves = moves[np.isfinite(moves)]
        self.assignments = np.vstack([self.assignments, source_of])
        self.forced = forced
        self.movement = np.append(self.movement, moves.mean() if len(moves) else np.nan)
        self.n_forced = np.append(self.n_forced, self.forced.sum())

    def n_new_pairs(self) -> int:
        previous, latest = self.assignments[-2:]
        return int(np.count_nonzero((latest != previous) & (latest != UNMATCHED)))

    def stop_reason(self, max_iter: int, plateau: float | None) -> str | None:
        if (self.assignments[:-1] == self.assignments[-1]).all(axis=1).any():
            return "repeated"
        recent = self.movement[-_PLATEAU_LENGTH:]
        is_judged = len(recent) == _PLATEAU_LENGTH
        if plateau and is_judged and (np.abs(recent - recent[-1]) < plateau * recent[-1]).all():
            return "plateau"
        return "max_iter" if len(self.movement) >= max_iter else None

    def as_variables(self) -> dict[str, tuple[str, np.ndarray]]:
        return {
            "forced": ("pair", self.forced),
            "iteration": ("iteration", np.arange(1, len(self.assignments))),
            "movement": ("iteration", self.movement),
            "n_changed": ("iteration", np.count_nonzero(np.diff(self.assignments, axis=0), axis=1)),
            "n_forced": ("iteration", self.n_forced),
        }


class Checkpoint:
    """A history on disk, valid for one problem only."""

    def __init__(
        self, path: PathLike, sums: np.ndarray, settings: list, layout: np.ndarray, *spaces: Space
    ) -> None:
        self.path = local_path(path)
        places = [array for space in spaces for array in (space.points, space.sheet)]
        self.key = digest([repr(settings), layout, *places])
        # Of the correlations. Compared with a tolerance, as another processor may round otherwise.
        self.sums = sums

    def read(self) -> History | None:
        """Another problem's is set aside, so that one mistyped option loses no work."""
        aside = self.path.with_name(f"{self.path.name}.previous")
        if history := self._own(self.path):
            return history
        history = self._own(aside)
        if self.path.exists():
            self.path.replace(aside)
        if history:
            self.write(history)
        return history

    def _own(self, path: Path) -> History | None:
        if not path.exists():
            return None
        stored = {}
        if zipfile.is_zipfile(path):
            with np.load(path) as arrays:
                stored = dict(arrays)
        if "assignments" not in stored:
            raise FileExistsError(
                f"{path} exists and is no checkpoint, or a damaged one. Choose another path."
            )
        if stored["key"] != self.key or not np.allclose(stored["sums"], self.sums, 0, 1e-3):
            return None
        return History(*(stored[field.name] for field in fields(History)))

    def write(self, history: History) -> None:
        with drafted(self.path) as draft, draft.open("wb") as file:
            np.savez(file, key=self.key, sums=self.sums, **vars(history))
