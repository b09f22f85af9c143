"""The solver behind SciPy's interface."""

import numpy as np
from numpy.typing import ArrayLike

from neurotopo.runtime.resources import require_memory
from neurotopo.runtime.threads import map_ranges

_TILE = 256


def linear_sum_assignment(
    cost: ArrayLike, maximize: bool = False, *, progress: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the linear assignment problem exactly; a drop-in for SciPy's function of this name.

    Minimises (or maximises) `cost[rows, cols].sum()` over one-to-one pairings that use all of the
    shorter side. Where several are optimal, the one returned may differ from SciPy's.

    Parameters
    ----------
    cost : (n_rows, n_cols) real numbers
        `inf` (`-inf` when maximising) forbids a pair. A C-ordered float32 or float64 matrix with no
        more rows than columns is used in place; anything else is copied once.

    Returns
    -------
    rows, cols : (min(n_rows, n_cols),) integers, with `rows` ascending.

    Examples
    --------
    >>> nt.linear_sum_assignment([[4, 1, 3], [2, 0, 5], [3, 2, 2]])
    (array([0, 1, 2]), array([1, 0, 2]))
    """
    from neurotopo.mapping.costs.held import Held
    from neurotopo.mapping.costs.seam import InvalidCostError
    from neurotopo.mapping.solver.solve import InfeasibleError, solve

    if np.ma.is_masked(cost):
        raise ValueError("cost has masked entries. Forbid those pairs with cost.filled(np.inf).")
    matrix = np.asarray(cost)
    if matrix.ndim != 2:
        raise ValueError(f"cost must be a matrix (2-D array), but has shape {matrix.shape}.")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"cost must hold real numbers, but has dtype {matrix.dtype}.")
    if matrix.size == 0:
        return np.empty(0, np.int64), np.empty(0, np.int64)

    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = _as_float_rows(matrix.T if is_tall else matrix)
    forbidden = "-inf" if maximize else "inf"
    try:
        partners = solve(Held(wide, maximize=maximize), progress=progress).column_of
    except InvalidCostError as error:
        line = wide[error.row]
        other = int(np.argmax(np.isnan(line) | (line == -float(forbidden))))
        i, j = (other, error.row) if is_tall else (error.row, other)
        raise ValueError(
            f"matrix contains invalid numeric entries: cost[{i}, {j}] is {matrix[i, j]}. "
            f"Drop that row or column, or forbid the pair with {forbidden}."
        ) from None
    except InfeasibleError:
        raise ValueError(
            f"cost matrix is infeasible: every complete assignment includes a pair of cost "
            f"{forbidden}. Allow more pairs, or give the unwanted ones a large finite cost."
        ) from None
    if is_tall:
        order = np.argsort(partners)
        return partners[order], order
    return np.arange(len(partners)), partners


def _as_float_rows(matrix: np.ndarray) -> np.ndarray:
    dtype = np.dtype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64)
    if matrix.dtype == dtype and matrix.flags.c_contiguous and matrix.flags.aligned:
        return matrix
    require_memory(
        matrix.size * dtype.itemsize,
        task=f"Copying a {matrix.shape[0]:,} × {matrix.shape[1]:,} cost matrix",
        way_out="A C-ordered float32 matrix with no more rows than columns needs no copy.",
    )
    copy = np.empty(matrix.shape, dtype)
    # In tiles, a transposition stays in cache.
    width = len(copy.T) if matrix.flags.c_contiguous else max(_TILE, _TILE**2 // len(copy))

    def copy_rows(start: int, stop: int) -> None:
        for left in range(0, copy.shape[1], width):
            tile = np.s_[start:stop, left : left + width]
            copy[tile] = matrix[tile]

    map_ranges(copy_rows, len(copy), step=_TILE)
    return copy
