"""Swap optimisation: exchange units' positions so that those that respond alike lie close."""

from dataclasses import replace

import numpy as np

from neurotopo.models.sheets.sheet import MAX_NEIGHBORS, Seed, Sheet, Windows
from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.progress import progress_bar
from neurotopo.schema.options import require_count
from neurotopo.schema.standardize import standardize_rows

N_ATTEMPTS = 50_000_000
ATTEMPTS_PER_WINDOW = 500
MIN_UNITS = 5
_MAX_SPARSE_WINDOWS = 10_000


def swap_optimize(
    sheet: Sheet,
    responses: np.ndarray,
    *,
    n_attempts: int = N_ATTEMPTS,
    seed: Seed = 0,
    progress: bool = True,
) -> Sheet:
    """Rearrange a sheet's units over its positions, given their (unit, stimulus) responses.

    In one random window after another, 500 random pairs are tried. A swap is kept only if it
    strictly lowers the spatial loss of the two units against all units of the window.
    """
    if responses.ndim != 2 or len(responses) != len(sheet.positions):
        raise ValueError(
            f"responses must be (unit, stimulus) for the sheet's {len(sheet.positions):,} units, "
            f"but has shape {responses.shape}."
        )
    require_count("n_attempts", n_attempts, minimum=0)
    patterns = _unit_length_patterns(responses)
    rng = np.random.default_rng(seed)
    windows = Windows(sheet)
    site_x, site_y = np.ascontiguousarray(sheet.positions.T, np.float32)
    # The sites stay where they are and the units move, so windows need indexing only once.
    unit_at = np.arange(len(patterns))
    with progress_bar("Swapping units", n_attempts, unit="swap", show=progress) as bar:
        for done in range(0, n_attempts, ATTEMPTS_PER_WINDOW):
            sites = _draw_sites(windows, rng)
            units = unit_at[sites]
            pairs = _draw_pairs(len(sites), min(ATTEMPTS_PER_WINDOW, n_attempts - done), rng)
            local = patterns[units]
            moved_to = try_swaps(local @ local.T, site_x[sites], site_y[sites], pairs)
            unit_at[sites[moved_to]] = units
            bar.update(len(pairs))
    positions = np.empty_like(sheet.positions)
    positions[unit_at] = sheet.positions
    return replace(sheet, positions=positions, neighborhoods=None)


def _unit_length_patterns(responses: np.ndarray) -> np.ndarray:
    """Rows whose dot products are correlations, and zero for constant units."""
    if not np.isfinite(responses).all():
        raise ValueError("responses must be finite, but has NaN or infinite values.")
    return np.nan_to_num(standardize_rows(responses, *map(np.arange, responses.shape)), copy=False)


def _draw_sites(windows: Windows, rng: np.random.Generator) -> np.ndarray:
    for _ in range(_MAX_SPARSE_WINDOWS):
        sites = windows.members(windows.draw_corner(rng))
        if len(sites) > MAX_NEIGHBORS:
            return rng.choice(sites, MAX_NEIGHBORS, replace=False, shuffle=False)
        if len(sites) >= MIN_UNITS:
            return sites
    raise ValueError(f"The sheet's windows hold fewer than {MIN_UNITS} units. Widen them.")


def _draw_pairs(n_units: int, count: int, rng: np.random.Generator) -> np.ndarray:
    first = rng.integers(n_units, size=count)
    return np.column_stack([first, (first + rng.integers(1, n_units, size=count)) % n_units])


@kernel(fastmath=True, error_model="numpy")
def try_swaps(
    correlations: np.ndarray, x: np.ndarray, y: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Try each pair of units in turn. Return, for each unit, the one whose position it now has.

    A swap only reorders the two units' closenesses, so the means and variances in the loss's
    correlation stay as they are: it falls exactly when the sum of products rises.
    """
    x, y = x.copy(), y.copy()
    moved_to = np.arange(len(x))
    difference = np.empty(len(x), np.float32)
    one = np.float32(1)
    for attempt in range(len(pairs)):
        i, j = pairs[attempt, 0], pairs[attempt, 1]
        for k in range(len(x)):
            difference[k] = correlations[i, k] - correlations[j, k]
        difference[i] = difference[j] = 0  # a swap moves neither relative to itself or the other
        xi, yi, xj, yj = x[i], y[i], x[j], y[j]
        gain = np.float32(0)
        for k in range(len(x)):
            to_i = np.sqrt((x[k] - xi) * (x[k] - xi) + (y[k] - yi) * (y[k] - yi))
            to_j = np.sqrt((x[k] - xj) * (x[k] - xj) + (y[k] - yj) * (y[k] - yj))
            gain += difference[k] * (to_i - to_j) / ((one + to_i) * (one + to_j))
        if gain > 0:
            x[i], y[i], x[j], y[j] = xj, yj, xi, yi
            moved_to[i], moved_to[j] = moved_to[j], moved_to[i]
    return moved_to
