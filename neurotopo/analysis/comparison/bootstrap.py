"""Intervals and tests that hold for new images and new subjects alike.

Nothing is fitted again: each score comes with how it would move if the images were drawn anew.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import special

from neurotopo.schema.independence.scrambles import bootstrap_counts
from neurotopo.schema.options import require_count, require_fraction

_MIN_BLOCKS = 3
_TOO_FEW = "too few independent images or stretches of time for an interval"


@dataclass(frozen=True)
class Bootstrap:
    counts: np.ndarray  # (bootstrap, image): how often each is drawn
    n_blocks: int
    level: float
    rng: np.random.Generator

    @classmethod
    def of(cls, blocks: np.ndarray, n_bootstraps: int, level: float, seed: int) -> Self:
        """`blocks` has a code for each image, and those of one code are drawn together."""
        require_count("n_bootstraps", n_bootstraps, minimum=100)
        require_fraction("level", level)
        rng, codes = np.random.default_rng([seed, 1]), np.unique(blocks, return_inverse=True)[1]
        counts = bootstrap_counts(np.zeros(len(codes), bool), codes, n_bootstraps, rng)
        return cls(counts.astype(np.float32), int(codes.max()) + 1, level, rng)

    def moves(self, influences: np.ndarray) -> np.ndarray:
        """(..., bootstrap) from each (..., image)'s part in a score, which add up to 0."""
        return influences @ self.counts.T

    def table(
        self, scores: np.ndarray, moves: np.ndarray, dims: Sequence[str], least_error: Any = 0.0
    ) -> xr.Dataset:
        """From (group, entrant, subject) scores, and their moves in each bootstrap."""
        is_known, count = np.isfinite(scores), scores.shape[-1]
        drawn = self.rng.multinomial(count, np.full(count, 1 / count), len(self.counts)).T
        weights = is_known[..., None] * drawn
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.nansum(scores, axis=-1) / is_known.sum(axis=-1)
            replicates = np.nansum(weights * (scores[..., None] + moves), axis=-2) / weights.sum(-2)
            n_subjects = is_known.sum(axis=-1).min(axis=-1)
            # The scarcer factor sets the degrees of freedom. One subject is no sample of subjects.
            n = np.where(n_subjects > 1, np.minimum(n_subjects, self.n_blocks), self.n_blocks)
            n = np.where(self.n_blocks < _MIN_BLOCKS, np.nan, n)[:, None, None]
            centred = np.nan_to_num(replicates - means[..., None])
            centred -= centred.mean(axis=-1, keepdims=True)
            covariance = centred @ centred.swapaxes(1, 2) * n / (n - 1)
            covariance /= np.isfinite(replicates).sum(axis=-1).min(axis=-1)[:, None, None] - 1
            variance = np.diagonal(covariance, axis1=1, axis2=2)
            spread = (variance[:, :, None] + variance[:, None] - 2 * covariance).clip(0) ** 0.5
            least = np.broadcast_to(least_error, len(scores))[:, None]
            error, spread = np.maximum(variance**0.5, least), np.maximum(spread, least[..., None])
            differences = means[:, :, None] - means[:, None]
            p = 2 * special.stdtr(n - 1, -np.where(differences == 0, 0, abs(differences) / spread))
        margin = special.stdtrit(n - 1, (1 + self.level) / 2)
        p[:, np.eye(scores.shape[1], dtype=bool)] = np.nan
        each, pairs = tuple(dims), (*dims, f"other_{dims[1]}")
        reason = np.where(
            np.isnan(means), "nothing to score", _TOO_FEW * (self.n_blocks < _MIN_BLOCKS)
        )
        return xr.Dataset(
            {
                "score": (each, means),
                "low": (each, means - margin[..., 0] * error),
                "high": (each, means + margin[..., 0] * error),
                "difference": (pairs, differences),
                "difference_low": (pairs, differences - margin * spread),
                "difference_high": (pairs, differences + margin * spread),
                "p": (pairs, p),
                "p_corrected": (pairs, _holm(p)),
            },
            {"df": (dims[0], n.ravel() - 1), "reason": (each, reason)},
            {"level": self.level, "n_bootstraps": len(self.counts)},
        )


def _holm(p: np.ndarray) -> np.ndarray:
    """Over all groups and pairs, each of which a (group, entrant, entrant) table has twice."""
    tested = np.flatnonzero(np.isfinite(p) & np.triu(np.ones(p.shape[1:], bool)))
    tested = tested[np.argsort(p.flat[tested])]
    corrected = np.full(p.shape, np.nan)
    corrected.flat[tested] = np.maximum.accumulate(p.flat[tested] * np.arange(len(tested), 0, -1))
    return np.fmin(corrected, corrected.swapaxes(1, 2)).clip(max=1)
