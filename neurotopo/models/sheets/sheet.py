"""Simulated cortical sheets: where each unit of a layer sits, and who its neighbours are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from neurotopo.store.digests import digest

Seed = int | np.random.Generator

MAX_NEIGHBORS = 500
MIN_NEIGHBORS = 25
N_NEIGHBORHOODS = 20_000


@dataclass(frozen=True, eq=False)
class Sheet:
    """The positions of one layer's units.

    Attributes
    ----------
    shape
        The layer's (channels, rows, columns). Units are numbered in that order.
    positions
        (unit, 2): x and y in mm.
    window
        The side of a neighbourhood, in mm.
    neighborhoods
        (neighbourhood, member) unit numbers for the spatial loss; None until they are drawn.
    placed_on
        Digests of the pictures on whose responses, with the same weights, the units were arranged.
    """

    shape: tuple[int, ...]
    positions: np.ndarray = field(repr=False)
    window: float
    neighborhoods: np.ndarray | None = field(default=None, repr=False)
    placed_on: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        n_units = math.prod(self.shape)
        if len(self.shape) != 3 or self.positions.shape != (n_units, 2):
            raise ValueError(
                "A sheet needs a shape (channels, rows, columns) and an (x, y) for each unit, but "
                f"got the shape {self.shape} and positions of shape {self.positions.shape}."
            )
        if not (np.isfinite(self.positions).all() and self.window > 0):
            raise ValueError("A sheet needs finite positions and a window wider than 0.")
        members = self.neighborhoods
        if members is not None and not (
            members.ndim == 2 and members.size and 0 <= members.min() <= members.max() < n_units
        ):
            raise ValueError(f"neighborhoods must be rows of unit numbers below {n_units:,}.")


def sheets_digest(sheets: Mapping[str, Sheet]) -> str:
    return digest(part for n, s in sheets.items() for part in (f"{n} {s.window}", s.positions))


def retinotopic_sheet(
    shape: tuple[int, ...], *, side: float, overlap: float, noise: float = 0.3, seed: Seed = 0
) -> Sheet:
    """Scatter each map location's channels over its own tile of a `side` × `side` mm sheet.

    Columns run along x and rows along y. Adjacent tiles share the fraction `overlap` of their
    width. Gaussian `noise` (mm) then blurs the tiles, and each axis is scaled back to its range.

    Examples
    --------
    >>> round(retinotopic_sheet((512, 7, 7), side=10, overlap=0.8).window, 3)
    4.545
    """
    if len(shape) != 3 or math.prod(shape) < 2:
        raise ValueError(f"shape must be (channels, rows, columns), but got {shape}.")
    if not (side > 0 and 0 <= overlap < 1 and noise >= 0):
        raise ValueError(
            "side must be above 0, overlap in [0, 1) and noise at least 0, but got "
            f"side={side}, overlap={overlap} and noise={noise}."
        )
    rng = np.random.default_rng(seed)
    _, rows, cols = np.indices(shape).reshape(3, -1)
    n_tiles = np.array([shape[2], shape[1]])
    width = side / (n_tiles - n_tiles * overlap + overlap)
    corners = np.column_stack([cols, rows]) * width * (1 - overlap)
    tiled = corners + rng.random(corners.shape) * width
    noisy = tiled + rng.normal(0, noise, tiled.shape)
    fraction = (noisy - noisy.min(axis=0)) / np.ptp(noisy, axis=0)
    positions = tiled.min(axis=0) + fraction * np.ptp(tiled, axis=0)
    return Sheet(tuple(map(int, shape)), positions, float(width.max()))


def channel_grid(n_channels: int) -> tuple[int, int]:
    """TopoLoss's rows and columns: as near a square as divides the channels."""
    n_rows = max(n for n in range(1, math.isqrt(n_channels) + 1) if not n_channels % n)
    return n_rows, n_channels // n_rows


def channel_sheet(sheet: Sheet) -> Sheet:
    """The same layer with its channels row by row on a grid of the same width. No retinotopy."""
    n_columns, side = channel_grid(sheet.shape[0])[1], np.ptp(sheet.positions, axis=0).max()
    row, column = np.divmod(np.indices(sheet.shape)[0].ravel(), n_columns)
    return Sheet(sheet.shape, (np.column_stack([column, row]) + 0.5) * side / n_columns, side)


def shuffle_locally(sheet: Sheet, *, seed: Seed = 0) -> Sheet:
    """Cut the sheet into window-sized cells, and shuffle the units within each."""
    rng = np.random.default_rng(seed)
    cell_x, cell_y = ((sheet.positions - sheet.positions.min(axis=0)) // sheet.window).T
    in_order = np.lexsort((cell_x, cell_y))
    shuffled = np.lexsort((rng.random(len(cell_x)), cell_x, cell_y))
    positions = np.empty_like(sheet.positions)
    positions[shuffled] = sheet.positions[in_order]
    return replace(sheet, positions=positions, neighborhoods=None)


class Windows:
    """Square windows that lie wholly inside a sheet."""

    def __init__(self, sheet: Sheet) -> None:
        self._by_x = np.argsort(sheet.positions[:, 0], kind="stable")
        self._x, self._y = np.ascontiguousarray(sheet.positions[self._by_x].T)
        self._low = sheet.positions.min(axis=0)
        self._room = np.maximum(np.ptp(sheet.positions, axis=0) - sheet.window, 0)
        self._width = sheet.window

    def draw_corner(self, rng: np.random.Generator) -> np.ndarray:
        return self._low + rng.random(2) * self._room

    def members(self, corner: np.ndarray) -> np.ndarray:
        start, stop = self._x.searchsorted((corner[0], corner[0] + self._width))
        y = self._y[start:stop]
        return self._by_x[start:stop].compress((y >= corner[1]) & (y < corner[1] + self._width))


def with_neighborhoods(sheet: Sheet, *, count: int = N_NEIGHBORHOODS, seed: Seed = 0) -> Sheet:
    """The sheet with neighbourhoods of one size, drawn from `count` windows if it has none."""
    if sheet.neighborhoods is not None:
        return sheet
    rng = np.random.default_rng(seed)
    windows = Windows(sheet)
    corners = np.array([windows.draw_corner(rng) for _ in range(count)])
    populations = np.array([len(windows.members(corner)) for corner in corners])
    size = int(np.clip(np.percentile(populations, 5), MIN_NEIGHBORS, MAX_NEIGHBORS))
    if populations.max() < size:
        raise ValueError(
            f"The spatial loss needs {MIN_NEIGHBORS} units in a window, but the {sheet.window:.3g} "
            f"mm windows of the {sheet.shape} sheet hold at most {populations.max()}. "
            "Raise its overlap, which widens them."
        )
    kept = corners[populations >= size]
    neighborhoods = np.empty((len(kept), size), np.int32)
    for row, corner in zip(neighborhoods, kept, strict=True):
        row[:] = rng.choice(windows.members(corner), size, replace=False, shuffle=False)
    return replace(sheet, neighborhoods=neighborhoods)
