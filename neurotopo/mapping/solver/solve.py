"""The solver's stages in order: scan, auction, exact finish.

The auction only supplies good prices. The answer is exact because the last stage frees every row
that does not hold a best column and matches it by a shortest path, so no tuning constant here can
change the optimum. Kernels return to Python often, which is what lets Ctrl-C through.
"""

from collections.abc import Callable

import numpy as np

from neurotopo.mapping.costs.entries import Costs
from neurotopo.mapping.costs.shortlists import (
    CAPACITY,
    empty_shortlists,
    new_scratch,
    rescan_rows,
    scan_work,
)
from neurotopo.mapping.prior.contested import contested_columns
from neurotopo.mapping.solver.auction import bid
from neurotopo.mapping.solver.matching import FREE, SPARE, empty_matching, release_overpaying
from neurotopo.mapping.solver.paths import augment_rows, new_search
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.resources import map_ranges

_WORK_PER_CALL = 500_000  # about a tenth of a second
_EPSILON_RATIO = 5.0
_FIRST_EPSILON = 1 / 8  # of a typical shortlist's spread
_N_REFINEMENTS = 4
_MAX_ESCALATIONS = 14
_SCANS_PER_ROW_IN_A_PHASE = 4
_MAX_PRICE_TO_COST = 2.0**20


class InvalidCostError(ValueError):
    def __init__(self, row: int) -> None:
        super().__init__(f"row {row} of the costs holds NaN or an infinitely good entry")
        self.row = row


class InfeasibleError(ValueError):
    """No complete assignment has a finite cost."""


def solve(
    costs: Costs, *, previous: np.ndarray | None = None, progress: bool = False
) -> np.ndarray:
    """Return each row's column in an assignment of least total cost.

    `previous`, the answer for other allowed pairs, saves time and never changes the result. Its
    prices would not: starting from them is slower than starting from none.
    """
    n_rows, n_columns = costs.values.shape
    with progress_bar("Solving", n_rows, unit="pair", show=progress) as bar:

        def report(n_free: int) -> None:
            bar.update(max(0, n_rows - n_free - bar.n))

        prices = np.zeros(n_columns)
        if len(costs.allowed):
            prices = costs.penalty * contested_columns(costs.allowed, n_columns, previous)
        solver = _Solver(costs, prices, report)
        used_prices = solver.run_auction() or prices.any()
        solver.finish(from_cold=not used_prices)
        if used_prices and solver.prices_swamp_costs():
            solver = _Solver(costs, np.zeros(n_columns), report)
            solver.finish(from_cold=True)
    return solver.matching.column_of


class _Solver:
    def __init__(self, costs: Costs, prices: np.ndarray, report: Callable[[int], None]) -> None:
        n_rows, n_columns = costs.values.shape
        self.costs, self.report = costs, report
        self.rows = np.arange(n_rows)
        self.n_spare = n_columns - n_rows
        self.lists = empty_shortlists(n_rows)
        self.matching = empty_matching(n_rows, n_columns)
        self.scratch = new_scratch(n_columns)
        self.matching.prices[:] = prices
        self._scan_all()

    def _scan_all(self) -> None:
        prices = self.matching.prices

        def scan(start: int, stop: int) -> int:
            scratch = new_scratch(len(prices))
            return rescan_rows(self.costs, prices, self.lists, scratch, self.rows[start:stop])

        for row in map_ranges(scan, len(self.rows), step=1 + 2**23 // len(prices)):
            if row >= 0:
                raise InvalidCostError(row)
        if not self.lists.length.all():
            raise InfeasibleError

    def run_auction(self) -> bool:
        """Return False, having done nothing, if most rows' best columns tie: paths suit that."""
        first = self._typical_spread() * _FIRST_EPSILON
        if not 1e-200 < first < 1e200:
            return False
        # A phase that overruns is a price war: prices have much further to go than epsilon.
        n_escalations = 0
        while not self._phase(first * _EPSILON_RATIO**n_escalations):
            if n_escalations == _MAX_ESCALATIONS:
                break
            n_escalations += 1
        for power in range(n_escalations - 1, -_N_REFINEMENTS - 1, -1):
            self._phase(first * _EPSILON_RATIO**power, patience=4)
        return True

    def _typical_spread(self) -> float:
        """The median range of values in a shortlist, counting as 0 where most of them tie."""
        sample = slice(None, None, 1 + len(self.rows) // 256)
        in_use = np.arange(CAPACITY) < self.lists.length[sample, None]
        columns = np.where(in_use, self.lists.columns[sample], 0)
        values = np.where(in_use, self.lists.costs[sample], np.nan) + self.matching.prices[columns]
        with np.errstate(over="ignore"):
            steps = np.diff(np.sort(values, axis=1), axis=1)
            is_mostly_ties = (steps == 0).sum(axis=1) > 3 * (steps > 0).sum(axis=1)
            return float(np.median(np.where(is_mostly_ties, 0, np.nansum(steps, axis=1))))

    def _phase(self, epsilon: float, *, patience: int = 1) -> bool:
        """Bid until nearly all rows are within `epsilon` of their best; False if that drags on."""
        matching = self.matching
        # The last few rows take the most bids, and later stages settle them anyway.
        n_may_remain = len(self.rows) // 1000
        per_scan = scan_work(len(matching.prices))
        budget = patience * _SCANS_PER_ROW_IN_A_PHASE * per_scan * len(self.rows)
        release_overpaying(self.lists, matching, self.rows, epsilon)
        while budget > 0:
            allowance = min(budget, _WORK_PER_CALL)
            n_free, work = bid(
                self.costs, self.lists, matching, self.scratch, epsilon, n_may_remain, allowance
            )
            budget -= work + 500 + 20 * per_scan
            self.report(n_free)
            if n_free <= n_may_remain and not self._raise_floor(epsilon, n_may_remain):
                return True
        return False

    def _raise_floor(self, epsilon: float, n_may_remain: int) -> bool:
        """If left-over columns are not the cheapest, as they must end up, raise the cheapest.

        This is the bid of all the dummy rows of a padded square at once, without their price war.
        """
        if not self.n_spare:
            return False
        _, row_of, _, prices = self.matching
        floor = np.partition(prices, self.n_spare)[self.n_spare] + epsilon
        if np.count_nonzero((row_of == FREE) & (prices > floor)) <= n_may_remain:
            return False
        raised = self.rows[row_of[(prices < floor) & (row_of >= 0)]]
        np.maximum(prices, floor, out=prices)
        release_overpaying(self.lists, self.matching, raised, epsilon)
        return True

    def finish(self, *, from_cold: bool) -> None:
        """From cold, free columns all cost nothing, so any of them may be left over."""
        column_of, row_of, _, prices = self.matching
        if self.n_spare and not from_cold:
            unheld = np.flatnonzero(row_of == FREE)
            spare = unheld[np.argsort(prices[unheld], kind="stable")[: self.n_spare]]
            row_of[spare] = SPARE
            np.maximum(prices, prices[spare].max(), out=prices)
        release_overpaying(self.lists, self.matching, self.rows, 0.0)
        search = new_search(len(prices))
        free = np.flatnonzero(column_of == FREE)
        while len(free):
            n_done = augment_rows(
                self.costs, self.lists, self.matching, self.scratch, search, free, _WORK_PER_CALL
            )
            if n_done < 0:
                raise InfeasibleError
            free = free[n_done:]
            self.report(len(free))

    def prices_swamp_costs(self) -> bool:
        """Whether prices grew so large that adding them may have rounded away the costs."""
        _, _, held_cost, prices = self.matching
        return bool(prices.max() / _MAX_PRICE_TO_COST > np.abs(held_cost / len(held_cost)).sum())
