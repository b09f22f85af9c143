"""Correlation distances between patterns, gathered a few voxels at a time. NumPy in, NumPy out."""

import numpy as np

ROWS_PER_STEP = 2048


class PatternSums:
    """Running sums over voxels, from which the correlation of every two images follows.

    `products`, an (image, image) float64 array of zeros, ends up holding the distances.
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
            shifted = values.astype(np.float64)
            shifted -= self.origin
            self.products += shifted.T @ shifted
            self.totals += shifted.sum(axis=0)
            self.n_used += len(values)
        return is_usable

    def constant_images(self) -> np.ndarray:
        return self.products.diagonal() == 0

    def finish(self) -> None:
        """Turn `products` into one minus the Pearson correlations."""
        matrix = self.products
        root_mean = self.totals / np.sqrt(self.n_used)
        matrix -= np.outer(root_mean, root_mean)
        lengths = np.sqrt(matrix.diagonal())
        matrix /= np.outer(lengths, lengths)
        np.subtract(1, matrix, out=matrix)
        np.clip(matrix, 0, 2, out=matrix)
        np.fill_diagonal(matrix, 0)
