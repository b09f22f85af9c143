"""Simulated maps with known answers, for the tests and for calibration.py."""

import numpy as np
import xarray as xr


def scattered(rng, count, side):
    return rng.uniform(0, side, (2, count))


def on_sheet(values, x, y, dims="unit", **coords):
    return xr.DataArray(values, {"x": ("unit", x), "y": ("unit", y), **coords}, dims)


def as_degrees(field):
    return np.angle(field, deg=True) / 2 % 180


def lattice(x, y, spacing):
    """Four pinwheels in each square of the spacing, at its odd quarters."""
    return as_degrees(np.cos(2 * np.pi * x / spacing) + 1j * np.cos(2 * np.pi * y / spacing))


def random_waves(rng, x, y, spacing, width=0.0, n_waves=200):
    """A band-limited random field, which has π pinwheels in a square of the spacing."""
    turns = 2 * np.pi * (np.arange(n_waves) + rng.random(n_waves)) / n_waves
    k = 2 * np.pi / spacing * (1 + width * rng.uniform(-1, 1, n_waves))
    phases = np.outer(x, k * np.cos(turns)) + np.outer(y, k * np.sin(turns))
    return np.exp(1j * phases) @ (rng.normal(size=n_waves) + 1j * rng.normal(size=n_waves))


def disc(x, y, centre, radius):
    return np.hypot(x - centre[0], y - centre[1]) < radius


def tiled(rng, n_tiles, n_channels, side):
    """A convolutional layer's x and y, and its coordinates `row` and `col`."""
    row, col, _ = np.indices((n_tiles, n_tiles, n_channels)).reshape(3, -1)
    x, y = (np.array([col, row]) + rng.uniform(0, 1.3, (2, len(row)))) * side / (n_tiles + 0.3)
    return x, y, {"row": ("unit", row), "col": ("unit", col)}
