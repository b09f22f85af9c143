"""Z-scoring a session and averaging repeats. Arrays here are (trial or image, point)."""

from collections.abc import Iterable

import numpy as np

from neurotopo.runtime.kernels import kernel


def average_sessions(
    sessions: Iterable[np.ndarray], image_of: np.ndarray, n_images: int, n_points: int
) -> np.ndarray:
    """Each image's mean over the trials that have data. `image_of` is (session, trial)."""
    totals = np.zeros((n_images, n_points), np.float32)
    counts = np.zeros((n_images, n_points), np.uint8)
    for betas, images in zip(sessions, image_of, strict=True):
        _accumulate(betas, images, totals, counts)
    with np.errstate(invalid="ignore"):
        return np.divide(totals, counts, out=totals)


@kernel(error_model="numpy")
def prepare_session(betas: np.ndarray, zscore: bool) -> int:
    """Z-score in place. Return the number of points without data, which are now NaN throughout.

    NSD marks them with NaN on fsaverage, and with zeros in volumes.
    """
    n_trials, n_points = betas.shape
    # Sums about the first trial stay accurate, and are exactly zero for a constant point.
    origin = betas[0].astype(np.float64)
    total, squares = np.zeros(n_points), np.zeros(n_points)
    for trial in range(n_trials):
        row = betas[trial]
        for point in range(n_points):
            offset = row[point] - origin[point]
            total[point] += offset
            squares[point] += offset * offset
    n_missing = 0
    shift, scale = np.zeros(n_points), np.ones(n_points)
    for point in range(n_points):
        mean = total[point] / n_trials
        variance = squares[point] / n_trials - mean * mean
        if not 0 < variance < np.inf:
            scale[point] = np.nan
            n_missing += 1
        elif zscore:
            shift[point], scale[point] = origin[point] + mean, 1 / np.sqrt(variance)
    for trial in range(n_trials):
        row = betas[trial]
        for point in range(n_points):
            row[point] = (row[point] - shift[point]) * scale[point]
    return n_missing


@kernel()
def _accumulate(
    betas: np.ndarray, images: np.ndarray, totals: np.ndarray, counts: np.ndarray
) -> None:
    for trial in range(len(betas)):
        row, total, count = betas[trial], totals[images[trial]], counts[images[trial]]
        for point in range(len(row)):
            has_data = row[point] == row[point]
            total[point] += row[point] if has_data else np.float32(0)
            count[point] += has_data
