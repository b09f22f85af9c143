"""Scattered points on a grid of square pixels. NumPy in, NumPy out."""

from functools import cached_property

import numpy as np
from scipy import ndimage

_MAX_PIXELS = 2048  # a side
_WIDEST_GAP = 3  # a hole of this radius, in spacings, is no longer a chance gap between points


class Raster:
    """Its arrays are indexed [x, y], and just cover the points' bounding box."""

    def __init__(self, points: np.ndarray, pixel: float, spacing: float) -> None:
        size = np.ptp(points, axis=0)
        self.pixel, self.spacing = max(pixel, size.max() / _MAX_PIXELS), spacing
        counts = np.maximum(np.round(size / self.pixel), 2).astype(int)
        self.shape = (int(counts[0]), int(counts[1]))
        self.corner = points.min(axis=0) + (size - counts * self.pixel) / 2
        cells = np.clip((points - self.corner) // self.pixel, 0, counts - 1).astype(np.intp)
        self.pixel_of = np.ravel_multi_index(tuple(cells.T), self.shape)

    def positions(self, indices: np.ndarray) -> np.ndarray:
        """Of (..., 2) indices, which need not be whole."""
        return self.corner + (indices + 0.5) * self.pixel

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top."""
        far = self.corner + np.array(self.shape) * self.pixel
        return (self.corner[0], far[0], self.corner[1], far[1])

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """Of the values in each pixel; by default, the number of points."""
        if values is not None and np.iscomplexobj(values):
            return self.sums(values.real) + 1j * self.sums(values.imag)
        sums = np.bincount(self.pixel_of, values, self.shape[0] * self.shape[1])
        return sums.reshape(self.shape).astype(float, copy=False)

    def blurred(self, image: np.ndarray, sigma: float) -> np.ndarray:
        return ndimage.gaussian_filter(image, sigma / self.pixel, mode="constant")

    def mean(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """With Gaussian weights; NaN off the map."""
        weights = self.blurred(self.sums(), sigma)
        with np.errstate(invalid="ignore"):
            return self.blurred(self.sums(values), sigma) / np.where(self.covered, weights, np.nan)

    @cached_property
    def covered(self) -> np.ndarray:
        """The pixels on the map, whatever its outline: the points', with the gaps closed."""
        radius = max(_WIDEST_GAP * self.spacing / self.pixel, 1.5)
        margin = int(radius) + 2
        grown = ndimage.distance_transform_edt(np.pad(self.sums(), margin) == 0) <= radius
        return (ndimage.distance_transform_edt(grown) > radius)[margin:-margin, margin:-margin]
