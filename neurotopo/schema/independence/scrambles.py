"""Scrambles of the images that keep whatever ties them together, for null distributions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.splits import NOT_SERIAL
from neurotopo.schema.responses import MIN_IMAGES

_WINDOW = 2 / 3


def exchangeable_sets(
    dependence: Dependence, cells: Sequence[int] | None = None
) -> list[np.ndarray]:
    """(stimulus, trial) indices, for each set of stimuli that may take each other's place.

    A stimulus's trials move as one, and each stays in its run and its cell.
    """
    strata = dependence.run if cells is None else dependence.run + np.array(cells) * len(cells)
    by_stimulus = np.lexsort((strata, dependence.stimulus))
    sets: dict[bytes, list[np.ndarray]] = {}
    for trials in np.split(by_stimulus, np.cumsum(np.bincount(dependence.stimulus))[:-1]):
        sets.setdefault(strata[trials].tobytes(), []).append(trials)
    found = [np.array(members) for members in sets.values()]
    if sum(each.size for each in found if len(each) > 1) < len(strata) / 2:
        raise ValueError(
            "Most images cannot be re-paired: a stimulus can only take the place of one with "
            "equally many trials, in the same runs. Use nt.zscore_runs and nt.average_repeats "
            "first."
        )
    return found


def permutation(sets: list[np.ndarray], rngs: Iterable[np.random.Generator]) -> np.ndarray:
    """An order of the images, drawn with one generator for each of `exchangeable_sets`."""
    order = np.arange(sum(each.size for each in sets))
    for members, rng in zip(sets, rngs, strict=False):
        order[members] = rng.permutation(members)
    return order


@dataclass(frozen=True)
class SlidingWindow:
    """The middle two thirds of each stretch of a time series, which can slide without wrapping.

    Shifting a whole series round a circle is no null: it gives the shifted side a jump that the
    other lacks. The idea is from Harris (2020), and assumes that the sliding side is stationary.
    """

    stretches: list[np.ndarray]
    margins: list[int]

    @classmethod
    def of(cls, dependence: Dependence) -> Self:
        stretches = dependence.stretches()
        window = cls(stretches, [round(len(each) * (1 - _WINDOW) / 2) for each in stretches])
        if not window.n_lags:
            raise ValueError(
                f"No stretch of this time series is long enough to slide. {NOT_SERIAL}"
            )
        # Repeats are alike on each side, related or not, so they must still meet after sliding.
        fixed = dependence.stimulus[window.at(0)]
        for lag in (1, window.n_lags // 2):
            n_pairings = len(set(zip(fixed, dependence.stimulus[window.at(lag)], strict=True)))
            if n_pairings > len(set(fixed)) + len(fixed) / 10:
                raise ValueError(
                    "These are a time series with repeated stimuli, and no null keeps both. "
                    f"Average the repeats first (nt.average_repeats). {NOT_SERIAL}"
                )
        return window

    @property
    def n_lags(self) -> int:
        return 2 * max(self.margins)

    def lags(self, rng: np.random.Generator) -> np.ndarray:
        """All but 0, in a random order."""
        longest = max(self.margins)
        return rng.permutation(np.r_[-longest:0, 1 : longest + 1])

    def at(self, lag: int) -> np.ndarray:
        """The window's images. A shorter stretch slides less far, in proportion."""
        parts = []
        for stretch, margin in zip(self.stretches, self.margins, strict=True):
            shift = int(np.sign(lag)) * -(-abs(lag) * margin // max(self.margins))
            parts.append(stretch[margin + shift : len(stretch) - margin + shift])
        return np.concatenate(parts)


def permuted_labels(
    is_first: np.ndarray, block: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """(count, image) labellings. Labels move within blocks, or if constant in each, as blocks."""
    share = np.bincount(block, is_first) / np.bincount(block)
    if are_pure(is_first, block):
        return rng.permuted(np.broadcast_to(share == 1, (count, len(share))), axis=1)[:, block]
    labellings = np.empty((count, len(block)), bool)
    for own in (block == code for code in range(len(share))):
        labellings[:, own] = rng.permuted(
            np.broadcast_to(is_first[own], (count, own.sum())), axis=1
        )
    return labellings


def bootstrap_counts(
    is_first: np.ndarray, block: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """(count, image): how often each is drawn with its block, by category if none has both."""
    share = np.bincount(block, is_first) / np.bincount(block)
    strata = [share == 1, share == 0] if are_pure(is_first, block) else [share >= 0]
    counts = np.empty((count, len(share)), int)
    for own in filter(np.any, strata):
        counts[:, own] = rng.multinomial(own.sum(), np.full(own.sum(), 1 / own.sum()), count)
    return counts[:, block]


def independent_blocks(dependence: Dependence, chosen: np.ndarray) -> np.ndarray:
    """Codes for these images, once runs' offsets are dealt with: stimuli, or stretches of time."""
    if not dependence.is_serial:
        return np.unique(dependence.stimulus[chosen], return_inverse=True)[1]
    run, time = dependence.run[chosen], dependence.time[chosen]
    length = np.inf if dependence.drifts else dependence.gap + 1
    # Equal stretches, since a stub at the end would count as a whole one.
    by_run = pd.Series(time).groupby(run)
    place, span = by_run.rank(method="first") - 1, by_run.transform("size")
    stretches = np.c_[run, place * (span // length).clip(lower=1) // span]
    return np.unique(stretches, axis=0, return_inverse=True)[1].ravel()


def unrelated_pairs(dependence: Dependence) -> np.ndarray:
    """(image, image): pairs that are not alike on both sides for their run, time or stimulus."""
    run, time, stimulus = dependence.run, dependence.time, dependence.stimulus
    reach = np.inf if dependence.drifts or dependence.has_offsets else dependence.gap or -1
    is_near = (run[:, None] == run) & (abs(time[:, None] - time) <= reach)
    if (is_unrelated := ~is_near & (stimulus[:, None] != stimulus)).sum() < 2 * MIN_IMAGES:
        raise ValueError(
            "These are one drifting time series, in which frames that are near in time are alike, "
            f"so any two RDMs of it would correlate. Estimate responses first. {NOT_SERIAL}"
        )
    return is_unrelated


@dataclass(frozen=True)
class PairDesign:
    """How to test two categories of an RDM's images. Arrays are on the `chosen` ones."""

    dependence: Dependence
    chosen: np.ndarray  # positions among all the images
    is_first: np.ndarray

    @cached_property
    def counted(self) -> np.ndarray | None:
        """1 for a pair that is not of one run, or close in time; None if all pairs count."""
        run, time = self.dependence.run[self.chosen], self.dependence.time[self.chosen]
        if np.ptp(run):
            return (run[:, None] != run).astype(float)
        gap = self.dependence.gap
        return (abs(time[:, None] - time) > gap).astype(float) if gap else None

    @cached_property
    def blocks(self) -> np.ndarray:
        """Codes of the units that are independent: runs, stretches of time, or single images."""
        run, time = self.dependence.run[self.chosen], self.dependence.time[self.chosen]
        if not self.dependence.is_serial and not np.ptp(run):
            return np.arange(len(run))
        length = np.inf if self.dependence.drifts else 2 * self.dependence.gap + 1
        return np.unique(run if np.ptp(run) else time // length, return_inverse=True)[1]

    @property
    def n_blocks(self) -> tuple[int, int]:
        """That have any image of each category."""
        return len(set(self.blocks[self.is_first])), len(set(self.blocks[~self.is_first]))

    @cached_property
    def strata(self) -> np.ndarray | None:
        """Codes for `permuted_labels`; None if labels cannot move, and a window must slide."""
        strata = self.dependence.run.copy()
        if self.dependence.is_serial:
            for code, stretch in enumerate(self.dependence.stretches()):
                strata[stretch] = code
        strata = np.unique(strata[self.chosen], return_inverse=True)[1]
        return None if self.dependence.is_serial and not are_pure(self.is_first, strata) else strata

    def slid(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
        """The chosen that lie in the window; and the images under them, at lag 0 and at others."""
        window = SlidingWindow.of(self.dependence)
        places = pd.Index(window.at(0)).get_indexer(self.chosen)
        inside = np.flatnonzero(places >= 0)
        return inside, [window.at(lag)[places[inside]] for lag in (0, *window.lags(rng)[:count])]


def are_pure(is_first: np.ndarray, block: np.ndarray) -> bool:
    return not set(block[is_first]) & set(block[~is_first])
