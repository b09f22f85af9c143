"""Intervals and tests that hold for new images and new subjects alike.

Nothing is fitted again: each score comes with how it would move if the images were drawn anew.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import special

from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.scrambles import bootstrap_counts, independent_blocks
from neurotopo.schema.options import require_count, require_fraction

_MIN_BLOCKS = 3
_TOO_FEW = "too few independent images or stretches of time for an interval"


@dataclass(frozen=True)
class Bootstrap:
    """Arrays are (group, entrant, subject, ...), and entrants are compared within each group."""

    counts: np.ndarray  # (bootstrap, image): how often each is drawn
    n_blocks: int
    dependence: Dependence
    chosen: np.ndarray
    level: float
    rng: np.random.Generator

    @classmethod
    def of(
        cls, dependence: Dependence, chosen: np.ndarray, n_bootstraps: int, level: float, seed: int
    ) -> Self:
        require_count("n_bootstraps", n_bootstraps, minimum=100)
        require_fraction("level", level)
        rng, factors = np.random.default_rng([seed, 1]), [independent_blocks(dependence, chosen)]
        stimuli = np.unique(dependence.stimulus[chosen], return_inverse=True)[1]
        if dependence.is_serial and stimuli.max() + 1 < len(chosen):
            factors.append(stimuli)  # which cut across the stretches of time, so both are drawn
        drawn = [
            bootstrap_counts(np.zeros(len(chosen), bool), each, n_bootstraps, rng)
            for each in factors
        ]
        counts, n_blocks = np.prod(drawn, axis=0, dtype=np.float32), 1 + min(map(max, factors))
        return cls(counts, int(n_blocks), dependence, chosen, level, rng)

    def of_predictions(
        self, scores: np.ndarray, parts: np.ndarray, dims: Sequence[str], least_error: Any = 0.0
    ) -> xr.Dataset:
        """`parts` has each score's influences and shifted scores, on its last two axes.

        Few images, or rare events, can by luck agree closely on a wrong score. So no error is taken
        to be less than chance gives, which is the spread of the scores at other lags.
        """
        n, own = len(self.chosen), self.dependence
        n_removed = (
            len(set(own.run[self.chosen])) * (1 + own.drifts)
            if own.has_offsets or own.drifts
            else 1
        )
        parts = parts * np.sqrt((n - 1) / (n - n_removed)) if n > n_removed else parts * np.nan
        is_far = np.minimum(np.arange(n), n - np.arange(n)) > own.gap
        if not own.is_serial:  # so that repeats still meet repeats
            is_far &= np.arange(n) % round(n / self.n_blocks) == 0
        shifted = parts[..., 1, is_far].sum(axis=2) / np.isfinite(scores).sum(
            axis=2, keepdims=True
        ).clip(1)
        # As in Pearson's test, chance has only the variance that the best entrant leaves.
        unexplained = 1 - np.nan_to_num(parts[..., 1, 0].mean(axis=2) ** 2).max(axis=1).clip(max=1)
        by_chance = _errors(shifted * np.sqrt(unexplained / max(is_far.sum(), 1))[:, None, None])
        least = np.maximum(by_chance, np.reshape(least_error, (-1, 1, 1)))
        return self.table(scores, parts[..., 0, :] @ self.counts.T, dims, least)

    def table(
        self, scores: np.ndarray, moves: np.ndarray, dims: Sequence[str], least_error: Any = 0.0
    ) -> xr.Dataset:
        """From the scores, and their moves in each bootstrap."""
        is_known, count = np.isfinite(scores), scores.shape[-1]
        drawn = self.rng.multinomial(count, np.full(count, 1 / count), len(self.counts)).T
        weights, n_subjects = is_known[..., None] * drawn, is_known.sum(axis=-1).min(axis=-1)
        # The scarcer factor sets the degrees of freedom. One subject is no sample of subjects.
        n = np.where(n_subjects > 1, np.minimum(n_subjects, self.n_blocks), self.n_blocks)
        n = np.where(self.n_blocks < _MIN_BLOCKS, np.nan, n)[:, None, None]
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.nansum(scores, axis=-1) / is_known.sum(axis=-1)
            replicates = np.nansum(weights * (scores[..., None] + moves), axis=-2) / weights.sum(-2)
            centred = np.nan_to_num(replicates - means[..., None])
            centred -= centred.mean(axis=-1, keepdims=True)
            scale = n / (n - 1) / (np.isfinite(replicates).sum(axis=-1, keepdims=True) - 1)
            errors = np.maximum(_errors(centred * np.sqrt(scale)), least_error)
            differences = means[:, :, None] - means[:, None]
            p = 2 * special.stdtr(n - 1, -np.where(differences == 0, 0, abs(differences) / errors))
        margins, is_own = (
            special.stdtrit(n - 1, (1 + self.level) / 2) * errors,
            np.eye(p.shape[1], dtype=bool),
        )
        margin, p[:, is_own], margins[:, is_own] = margins[:, is_own], np.nan, np.nan
        each, pairs = tuple(dims), (*dims, f"other_{dims[1]}")
        is_constant = (margin == 0) & (means == 0)
        reasons = ["nothing to score", _TOO_FEW, "constant on the test images"]
        reason = np.select([np.isnan(means), np.isnan(margin), is_constant], reasons, "")
        margin[is_constant] = np.nan
        return xr.Dataset(
            {
                "score": (each, means),
                "low": (each, (means - margin).clip(-1)),
                "high": (each, (means + margin).clip(max=1)),
                "difference": (pairs, differences),
                "difference_low": (pairs, (differences - margins).clip(-2)),
                "difference_high": (pairs, (differences + margins).clip(max=2)),
                "p": (pairs, p),
                "p_corrected": (pairs, _holm(p)),
            },
            {"df": (dims[0], n.ravel() - 1), "reason": (each, reason)},
            {"level": self.level, "n_bootstraps": len(self.counts)},
        )


def _errors(deviations: np.ndarray) -> np.ndarray:
    """(group, entrant, entrant): the norms of differences, and on the diagonal each one's own."""
    products = deviations @ deviations.swapaxes(1, 2)
    own = np.diagonal(products, axis1=1, axis2=2)
    between = (own[:, :, None] + own[:, None] - 2 * products).clip(0)
    return np.sqrt(np.where(np.eye(own.shape[1]), products, between))


def _holm(p: np.ndarray) -> np.ndarray:
    """Over all groups and pairs, each of which a (group, entrant, entrant) table has twice."""
    tested = np.flatnonzero(np.isfinite(p) & np.triu(np.ones(p.shape[1:], bool)))
    tested = tested[np.argsort(p.flat[tested])]
    corrected = np.full(p.shape, np.nan)
    corrected.flat[tested] = np.maximum.accumulate(p.flat[tested] * np.arange(len(tested), 0, -1))
    return np.fmin(corrected, corrected.swapaxes(1, 2)).clip(max=1)
