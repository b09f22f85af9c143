"""Rows scaled so that their dot products are Pearson correlations. NumPy in, NumPy out."""

import numpy as np

from neurotopo.runtime.threads import map_ranges

USABLE, CONSTANT, MISSING = "", "constant", "missing values"
_VALUES_PER_STEP = 2**19


def standardize(values: np.ndarray, image_order: np.ndarray) -> np.ndarray:
    """Centre each row and give it length 1, as float32. Rows without a correlation become NaN.

    The centring is done in float64, so a mean far larger than the variation costs no accuracy.
    """
    rows = values[:, image_order].astype(np.float64, order="C")
    with np.errstate(invalid="ignore", divide="ignore"):
        # Subtracting one of its own values makes a constant row exactly zero, as its mean may not.
        rows -= rows[:, :1].copy()
        rows /= np.abs(rows).max(axis=1, keepdims=True)
        rows -= rows.mean(axis=1, keepdims=True)
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows.astype(np.float32)


def reasons_unusable(values: np.ndarray) -> np.ndarray:
    """For each row, why it has no correlation with anything; USABLE if it has."""
    low, high = values.min(axis=1), values.max(axis=1)
    is_complete = np.isfinite(low) & np.isfinite(high)
    return np.where(is_complete, np.where(low == high, CONSTANT, USABLE), MISSING)


def standardize_rows(
    values: np.ndarray,
    rows: np.ndarray,
    image_order: np.ndarray,
    *,
    out: np.ndarray | None = None,
    at: np.ndarray | None = None,
) -> np.ndarray:
    """`standardize(values[rows])`, without temporaries of that size; into `out[at]`, if given."""
    result = np.empty((len(rows), len(image_order)), np.float32) if out is None else out
    places = np.arange(len(rows)) if at is None else at

    def fill(start: int, stop: int) -> None:
        result[places[start:stop]] = standardize(values[rows[start:stop]], image_order)

    map_ranges(fill, len(rows), step=1 + _VALUES_PER_STEP // len(image_order))
    return result


def correlation_block(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(first, second) correlations of standardised rows."""
    block = first @ second.T
    return np.clip(block, -1, 1, out=block)
