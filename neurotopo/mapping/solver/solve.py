"""The solver's stages in order: scan, auction, exact finish.

The auction only supplies good prices. The answer is exact because the last stage frees every row
that does not hold a best column and matches it by a shortest path, so no tuning constant here can
change the optimum. Kernels return to Python often, which is what lets Ctrl-C through.
"""

from collections.abc import Callable

import numpy as np

from neurotopo.mapping.costs.seam import Costs
from neurotopo.mapping.costs.shortlists import (
    empty_shortlists,
    least_values,
    new_scratch,
    sample_of_values,
    scan_work,
)
from neurotopo.mapping.solver.auction import bid
from neurotopo.mapping.solver.matching import (
    FREE,
    SPARE,
    Matching,
    empty_matching,
    release_overpaying,
)
from neurotopo.mapping.solver.paths import Search, augment_rows, new_search
from neurotopo.runtime.progress import progress_bar

_WORK_PER_CALL = 500_000  # about a tenth of a second
_LEAST_AUCTION = 100  # columns
_EPSILON_RATIO = 6.0
_FIRST_EPSILON = 1 / 6  # of a typical shortlist's spread
_N_REFINEMENTS = 4
_LAG_IN_EPSILONS = 7.0
_MAX_ESCALATIONS = 13
_SCANS_PER_ROW_IN_A_PHASE = 4
_MAX_PRICE_TO_COST = 2.0**20
_BATCH_GROWTH = 1.3
_FEWEST_TO_BATCH = 300  # free rows; with more, rescans of a held matrix are shared among threads


class InfeasibleError(ValueError):
    """No complete assignment has a finite cost."""


def solve(costs: Costs, *, progress: bool = False) -> Matching:
    """An assignment of least total cost, with prices at which every row holds a best column."""
    n_rows = costs.shape[0]
    with progress_bar("Solving", n_rows, unit="pair", show=progress) as bar:

        def report(n_free: int) -> None:
            bar.update(n_rows - n_free - bar.n)  # which falls as each round frees pairs again

        is_priced = bool(costs.allowed.prices.any())
        solver = _Solver(costs, report, progress)
        has_bid = solver.run_auction()
        solver.finish(from_cold=not (has_bid or is_priced))
        if has_bid and solver.prices_swamp_costs():
            solver = _Solver(costs, report, progress)
            solver.finish(from_cold=not is_priced)
    return solver.matching


class _Solver:
    def __init__(self, costs: Costs, report: Callable[[int], None], progress: bool) -> None:
        n_rows, n_columns = costs.shape
        self.costs, self.entries = costs, costs.entries
        self.report, self.progress = report, progress
        self.rows = np.arange(n_rows)
        self.n_spare = n_columns - n_rows
        self.lists = empty_shortlists(n_rows, costs.capacity)
        self.matching = empty_matching(n_rows, n_columns)
        self.scratch = new_scratch(n_columns)
        if self.entries.allowed.penalty:
            self.matching.prices[:] = self.entries.allowed.prices
        costs.scan(self.rows, self.matching.prices, self.lists, progress)
        if not self.lists.length.all():
            raise InfeasibleError

    def _rescan(self, waiting: np.ndarray, n_further: int) -> np.ndarray:
        """Rescan with them the matched rows that are nearest to their bounds. Return all."""
        column_of, _, held_cost, prices = self.matching
        slack = np.where(
            column_of == FREE, np.inf, self.lists.bound - held_cost - prices[column_of]
        )
        slack[waiting] = -np.inf
        count = min(len(slack), max(len(waiting) + n_further, self.costs.least_batch))
        rows = np.sort(np.argpartition(slack, count - 1)[:count])
        self.costs.scan(rows, prices, self.lists, self.progress)
        return rows

    def run_auction(self) -> bool:
        """Return False, having done nothing, if columns are few or mostly tie: paths suit that."""
        if self.costs.shape[1] < _LEAST_AUCTION:
            return False
        first = self._typical_spread() * _FIRST_EPSILON
        if not max(1e-200, 2 * self.costs.rounding) < first < 1e200:
            return False
        # A phase that overruns is a price war: prices have much further to go than epsilon.
        n_escalations = 0
        while not self._phase(first * _EPSILON_RATIO**n_escalations, is_war=n_escalations > 0):
            if n_escalations == _MAX_ESCALATIONS:
                break
            n_escalations += 1
        for power in range(n_escalations - 1, -_N_REFINEMENTS - 1, -1):
            if (epsilon := first * _EPSILON_RATIO**power) > self.costs.rounding / 4:
                self._phase(epsilon, is_war=n_escalations > 0, patience=4)
        return True

    def _typical_spread(self) -> float:
        """The median range of values in a shortlist, counting as 0 where most of them tie."""
        values = sample_of_values(self.lists, self.matching.prices)
        with np.errstate(over="ignore"):
            steps = np.diff(np.sort(values, axis=1), axis=1)
            is_mostly_ties = (steps == 0).sum(axis=1) > 3 * (steps > 0).sum(axis=1)
            return float(np.median(np.where(is_mostly_ties, 0, np.nansum(steps, axis=1))))

    def _phase(self, epsilon: float, *, is_war: bool, patience: int = 1) -> bool:
        """Bid until nearly all rows are within `epsilon` of their best; False if that drags on."""
        matching = self.matching
        # The last few rows take the most bids, and later stages settle them anyway.
        n_may_remain = len(self.rows) // 1000
        # In a war, bids on stale shortlists overshoot, and rescanned ones are soon stale again.
        lag = 0.0 if is_war else _LAG_IN_EPSILONS * epsilon
        per_scan = scan_work(len(matching.prices))
        budget = patience * _SCANS_PER_ROW_IN_A_PHASE * per_scan * len(self.rows)
        release_overpaying(self.lists, matching, self.rows, epsilon)
        state = self.entries, self.lists, matching, self.scratch
        n_free = int(np.count_nonzero(matching.column_of == FREE))
        while budget > 0:
            allowance = min(budget, _WORK_PER_CALL)
            is_batched = not len(self.entries.values) or (n_free >= _FEWEST_TO_BATCH and not is_war)
            n_free, work, waiting = bid(*state, epsilon, lag, n_may_remain, allowance, is_batched)
            budget -= work + 500 + 20 * per_scan
            self.report(n_free)
            if n_free > n_may_remain and len(waiting):
                budget -= per_scan * len(self._rescan(waiting, 0))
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
        n_further = float(self.costs.least_batch)
        while len(free := np.flatnonzero(column_of == FREE)):
            self._search_from(free, search)
            if len(waiting := np.flatnonzero(search.is_waiting)):
                # If rows keep running out, all prices are rising, and the others soon will too.
                rows = self._rescan(waiting, int(n_further))
                n_further = min(n_further * _BATCH_GROWTH, len(self.rows) / 32)
                # Where a fresh list ends among ties, only reading the whole row gets further.
                slack = self.lists.bound[rows] - least_values(self.lists, prices, rows)
                search.rescans_to_skip[rows] = slack <= self.costs.rounding
                search.is_waiting[waiting] = False

    def _search_from(self, free: np.ndarray, search: Search) -> None:
        state = self.entries, self.lists, self.matching, self.scratch, search
        while len(free):
            if (n_done := augment_rows(*state, free, _WORK_PER_CALL)) < 0:
                raise InfeasibleError
            free = free[n_done:]
            self.report(len(free))

    def prices_swamp_costs(self) -> bool:
        """Whether prices grew so large that adding them may have rounded away the costs."""
        _, _, held_cost, prices = self.matching
        return bool(prices.max() / _MAX_PRICE_TO_COST > np.abs(held_cost / len(held_cost)).sum())
