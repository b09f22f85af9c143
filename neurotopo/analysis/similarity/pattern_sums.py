"""Correlation distances between patterns, gathered a few voxels at a time. NumPy in, NumPy out."""

import numpy as np
from scipy.linalg.blas import dsyrk

ROWS_PER_STEP = 2048
_BAND = 64  # rows that are finished and mirrored at once, which fit the cache


class PatternSums:
    """Running sums over voxels, from which the correlation of every two images follows.

    `products`, a contiguous (image, image) float64 array of zeros, ends up holding the distances.
    """

    def __init__(self, products: np.ndarray, *, keep_constant: bool) -> None:
        self.products, self.keep_constant = products, keep_constant
        self.totals = np.zeros(len(products))
        self.origin: np.ndarray | None = None
        self.n_used = 0
        self.n_missing = np.zeros(len(products), np.int64)

    def add(self, values: np.ndarray) -> np.ndarray:
        """Add the usable rows of a (voxel, image) block, and return which those are."""
        finite = np.isfinite(values)
        is_usable = finite.all(axis=1)
        if not is_usable.all():
            self.n_missing += np.count_nonzero(~finite, axis=0)
        if not self.keep_constant:
            is_usable &= values.min(axis=1) < values.max(axis=1)
        values = values if is_usable.all() else values[is_usable]
        if len(values):
            # Measuring each pattern from one of its own values keeps a large mean from costing
            # accuracy, and makes a constant pattern exactly zero.
            if self.origin is None:
                self.origin = values[0].astype(np.float64)
            shifted = values - self.origin
            # Adds shiftedᵀ × shifted to the lower triangle, in place.
            is_by_voxel = shifted.flags.c_contiguous
            columns = shifted.T if is_by_voxel else shifted
            dsyrk(1, columns, beta=1, c=self.products.T, trans=not is_by_voxel, overwrite_c=True)
            self.totals += shifted.sum(axis=0)
            self.n_used += len(values)
        return is_usable

    def constant_images(self) -> np.ndarray:
        return self.products.diagonal() == 0

    def finish(self) -> None:
        """Turn `products` into one minus the Pearson correlations."""
        matrix = self.products
        root_mean = self.totals / np.sqrt(self.n_used)
        lengths = np.sqrt(matrix.diagonal() - root_mean**2)
        for start in range(0, len(matrix), _BAND):
            rows, left = slice(start, start + _BAND), slice(start + _BAND)
            band = matrix[rows, left]
            band -= np.outer(root_mean[rows], root_mean[left])
            band /= np.outer(-lengths[rows], lengths[left])
            band += 1
            np.clip(band, 0, 2, out=band)
            corner = np.tril(matrix[rows, rows], -1)
            matrix[rows, rows] = corner + corner.T
            matrix[:start, rows] = band[:, :start].T
