"""Permutation p-values. NumPy in, NumPy out; replicates lie along the last axis."""

import numpy as np


def permutation_p(
    observed: np.ndarray, replicates: np.ndarray, alternative: str = "greater"
) -> np.ndarray:
    """(1 + the replicates at least as extreme) / (1 + the replicates), or twice the smaller tail.

    A replicate that is NaN is left out: the observed value is defined, so it is exchangeable with
    those that are too. p is NaN if the observed value is, or every replicate.
    """
    observed = np.asarray(observed, float)
    if alternative == "two-sided":
        tails = [permutation_p(observed, replicates, tail) for tail in ("less", "greater")]
        return np.minimum(2 * np.minimum(*tails), 1)
    with np.errstate(invalid="ignore"):
        excess = (replicates - observed[..., None]) * (-1 if alternative == "less" else 1)
    # Values that differ by rounding alone are ties.
    spread = np.nan_to_num(np.abs(excess), posinf=0).max(axis=-1, initial=0)
    rounding = 1e-9 * spread + 1e-12 * np.nan_to_num(np.abs(observed), posinf=0)
    is_extreme = (excess >= -rounding[..., None]) | (replicates == observed[..., None])
    n_valid = np.count_nonzero(~np.isnan(replicates), axis=-1)
    p = (1 + is_extreme.sum(axis=-1)) / (1 + n_valid)
    return np.where(np.isnan(observed) | (n_valid == 0), np.nan, p)


def largest_statistic_p(
    observed: np.ndarray, replicates: np.ndarray, family: tuple[int, ...] = (0,)
) -> np.ndarray:
    """Westfall and Young's corrected p: against each replicate's largest over the family's axes."""
    return permutation_p(observed, np.fmax.reduce(replicates, axis=family, keepdims=True))


def standardized(values: np.ndarray) -> np.ndarray:
    """In SDs from the mean along the last axis, leaving out NaN; 0 where nothing varies."""
    known = np.ma.masked_invalid(values)
    centred = known - known.mean(axis=-1, keepdims=True)
    spread = centred.std(axis=-1, keepdims=True)
    is_constant = spread <= 1e-12 * abs(known).max(axis=-1, keepdims=True)
    return (centred / np.ma.where(is_constant, np.inf, spread)).filled(np.nan)
