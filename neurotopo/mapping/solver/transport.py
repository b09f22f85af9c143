"""The exact transport plan between rows of equal mass and columns of equal mass.

POT's network simplex solves it on a few pairs for each row. Its prices then show whether any other
pair would do better, and such pairs are added until none is left. So the answer is exact, and the
prices that Sinkhorn's iteration gives beforehand only make it likely that the first pairs will do.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from neurotopo.mapping.costs.seam import Costs
from neurotopo.mapping.costs.shortlists import (
    SHALLOW,
    Shortlists,
    empty_shortlists,
    least_values,
    sample_of_values,
)
from neurotopo.mapping.solver.solve import solve
from neurotopo.runtime.kernels import kernel
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.threads import map_ranges

_TOLERANCE = 1e-9
# Each is a temperature, as a share of a shortlist's spread, and a number of iterations.
_COARSE, _FINE = (0.25, 12), ((0.1, 20), (0.05, 30), (0.025, 50), (0.012, 80))
_MOST_COARSE_SCANS = 16
_REACH = 12.0  # in temperatures; a pair beyond it carries no mass to speak of
_OVERRELAXATION = 1.6
_FIRST_MARGIN, _LATER_MARGIN = 0.33, 0.05  # of the spread
_PAIRS_PER_ROW = 36


class Plan(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray  # which add up to 1
    prices: np.ndarray  # (column,) at which every pair is a best one of its row


def transport(costs: Costs, *, progress: bool = False) -> Plan:
    """The rows must be the larger side, so that each needs few columns."""
    n_rows, n_columns = costs.shape
    if n_rows == n_columns:
        columns, _, _, prices = solve(costs, progress=progress)
        return Plan(np.arange(n_rows), columns, np.full(n_rows, 1 / n_rows), prices)
    rows, lists = np.arange(n_rows), empty_shortlists(n_rows, costs.capacity)
    with progress_bar("Matching", None, unit="scan", show=progress) as bar:

        def scan(prices: np.ndarray) -> np.ndarray:
            costs.scan(rows, prices, lists, progress)
            bar.update()
            return least_values(lists, prices, rows)

        prices = np.zeros(n_columns)
        scan(prices)
        spread = _spread(lists, prices)
        if spread > 10 * _TOLERANCE:
            for _ in range(_MOST_COARSE_SCANS):
                moves = _balance(lists, prices, spread, *_COARSE)
                scan(prices)
                spread = max(_spread(lists, prices), spread / 2)
                if np.ptp(np.quantile(moves, [0.002, 0.998])) < spread / 2:
                    break
            for stage in _FINE:
                _balance(lists, prices, spread, *stage)
        least = least_values(lists, prices, rows)
        pairs = _cheapest(lists, prices, least + _FIRST_MARGIN * spread)
        pairs = np.union1d(pairs, _staircase(n_rows, n_columns))
        while True:
            plan, paid = _simplex(costs, pairs)
            least = scan(plan.prices)
            better = _cheapest(lists, plan.prices, paid - _TOLERANCE)
            # Where a list ends among ties, only reading the whole row can rule the others out.
            unsure = rows[(lists.bound < paid - _TOLERANCE) & (least >= paid - _TOLERANCE)]
            if not len(better := np.setdiff1d(better, pairs)):
                better = np.setdiff1d(_best_of_whole_rows(costs, plan.prices, paid, unsure), pairs)
            if not len(better):
                return plan
            near = _cheapest(lists, plan.prices, paid + _LATER_MARGIN * spread)
            pairs = np.unique(np.concatenate([pairs, better, near]))


def _spread(lists: Shortlists, prices: np.ndarray) -> float:
    """How far above its least value a typical row's fiftieth lies."""
    cheapest = np.sort(sample_of_values(lists, prices), axis=1)[:, :50]
    return float(np.median(np.nanmax(cheapest, axis=1) - cheapest[:, 0]))


def _balance(
    lists: Shortlists, prices: np.ndarray, spread: float, share: float, n_iterations: int
) -> np.ndarray:
    """Move the prices so that all columns are in about equal demand. Return the moves."""
    temperature = share * spread
    least = least_values(lists, prices, np.arange(len(lists.length)))
    starts, columns, excess = _below(lists, prices, least + _REACH * temperature, SHALLOW)
    liking = np.exp(-(excess / temperature + _REACH)).astype(np.float32)
    scales = _sinkhorn(starts, columns, liking, len(prices), n_iterations)
    moves = -temperature * np.log(scales / np.median(scales))
    # Beyond this, the lists no longer say what the rows would take.
    prices += moves.clip(-spread / 2, spread / 2)
    prices -= prices.min()
    return moves


def _cheapest(lists: Shortlists, prices: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Pairs are numbered as the entries of the matrix are."""
    starts, columns, _ = _below(lists, prices, limits, _PAIRS_PER_ROW)
    return np.repeat(np.arange(len(limits)) * len(prices), np.diff(starts)) + columns


def _staircase(n_rows: int, n_columns: int) -> np.ndarray:
    """Pairs that can carry all the mass, whatever the others are."""
    edges = np.union1d(np.arange(n_rows) * n_columns, np.arange(n_columns) * n_rows)
    return edges // n_columns * n_columns + edges // n_rows


def _simplex(costs: Costs, pairs: np.ndarray) -> tuple[Plan, np.ndarray]:
    """The best plan on these pairs, and the value that each row pays in it."""
    import ot

    (n_rows, n_columns), unit = costs.shape, math.gcd(*costs.shape)
    rows, columns = np.divmod(pairs, n_columns)
    # Whole masses keep the flows exact. POT wants costs above zero.
    masses = np.full(n_rows, n_columns / unit), np.full(n_columns, n_rows / unit)
    shifted = 2 + costs.entries.sign * costs.at(rows, columns).astype(float)
    matrix = scipy.sparse.coo_array((shifted, (rows, columns)), costs.shape)
    flows, log = ot.emd(*masses, matrix, numItermax=2**62, log=True)
    if log["warning"]:
        raise RuntimeError(f"POT's network simplex failed: {log['warning']}")
    is_used, highest = flows.data > 0.5, log["v"].max()
    weights = flows.data[is_used].round() / masses[0].sum()
    plan = Plan(
        flows.row[is_used].astype(int), flows.col[is_used].astype(int), weights, highest - log["v"]
    )
    return plan, log["u"] + highest - 2


def _best_of_whole_rows(
    costs: Costs, prices: np.ndarray, paid: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    columns = np.arange(len(prices))

    def read(start: int, stop: int) -> list[int]:
        found = []
        for row in rows[start:stop]:
            values = costs.entries.sign * costs.at(np.full_like(columns, row), columns) + prices
            better = np.flatnonzero(values < paid[row] - _TOLERANCE)
            # Identical rows must not all take the same few.
            found += (row * len(prices) + np.roll(better, row)[:_PAIRS_PER_ROW]).tolist()
        return found

    return np.array([pair for part in map_ranges(read, len(rows), step=64) for pair in part], int)


@kernel()
def _below(
    lists: Shortlists, prices: np.ndarray, limits: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's cheapest listed columns within its limit, and their values less that limit."""
    starts, size = np.zeros(len(limits) + 1, np.int64), np.minimum(lists.length, most).sum()
    columns, excess = np.empty(size + 1, np.uint32), np.empty(size + 1)
    own, values = (
        np.empty(lists.columns.shape[1] + 1, np.uint32),
        np.empty(lists.costs.shape[1] + 1),
    )
    for row in range(len(limits)):
        count, first = 0, starts[row]
        for k in range(lists.length[row]):
            own[count] = lists.columns[row, k]
            values[count] = lists.costs[row, k] + prices[own[count]] - limits[row]
            count += values[count] <= 0
        while count > most:
            dearest, count = 0, count - 1
            for k in range(count + 1):
                dearest = k if values[k] >= values[dearest] else dearest
            own[dearest], values[dearest] = own[count], values[count]
        for k in range(count):
            columns[first + k], excess[first + k] = own[k], values[k]
        starts[row + 1] = first + count
    return starts, columns[: starts[-1]], excess[: starts[-1]]


@kernel(fastmath=True)
def _sinkhorn(
    starts: np.ndarray, columns: np.ndarray, liking: np.ndarray, n_columns: int, n_iterations: int
) -> np.ndarray:
    """The factor on each column's appeal that evens out the demand."""
    n_rows = len(starts) - 1
    scales, demand = np.ones(n_columns, np.float32), np.empty(n_columns, np.float32)
    for _ in range(n_iterations):
        demand[:] = 1e-30
        for row in range(n_rows):
            total = np.float32(1e-30)
            for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                total += liking[k] * scales[columns[k]]
            for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                demand[columns[k]] += liking[k] / total
        for column in range(n_columns):
            change = min(n_rows / n_columns / demand[column] / scales[column], 1e6)
            scales[column] = min(max(scales[column] * change**_OVERRELAXATION, 1e-6), 1e6)
    return scales
