"""Bertsekas's auction, which finds nearly optimal prices quickly."""

import numpy as np

from neurotopo.mapping.costs.entries import Entries
from neurotopo.mapping.costs.shortlists import Scratch, Shortlists, rescan, scan_work
from neurotopo.mapping.solver.matching import FREE, Matching
from neurotopo.runtime.kernels import kernel

# A row whose second choice costs 1e300 must not set such a price: it would swamp the real costs.
_MAX_RAISE_IN_EPSILONS = 1024.0


@kernel()
def bid(
    entries: Entries,
    lists: Shortlists,
    matching: Matching,
    scratch: Scratch,
    epsilon: float,
    lag: float,
    n_may_remain: int,
    max_work: int,
    is_batched: bool,
) -> tuple[int, int, np.ndarray]:
    """Let free rows bid until `n_may_remain` are left, or until `max_work` is spent.

    A shortlist has run out once its best is `lag` beyond its bound: most of that is a rise that
    all prices share. If `is_batched`, its row then waits to be rescanned with others.
    Return the number of free rows, the work done and, if no other can bid, the rows that wait.
    """
    column_of, row_of, held_cost, prices = matching
    list_columns, list_costs, list_length, list_bound = lists
    queue = np.flatnonzero(column_of == FREE)
    waiting = np.empty_like(queue)
    head, n_queued, n_waiting = 0, len(queue), 0
    work = 0
    is_fresh = False
    while n_queued and n_queued + n_waiting > n_may_remain and work < max_work:
        row = queue[head]
        best, second, choice = np.inf, np.inf, 0
        for k in range(list_length[row]):
            value = list_costs[row, k] + prices[list_columns[row, k]]
            second = min(second, max(best, value))
            choice = k if value < best else choice
            best = min(best, value)
        bound = list_bound[row] + lag
        if best > bound and not is_fresh and not is_batched:
            rescan(entries, prices, lists, scratch, row)
            work += scan_work(len(prices))
            is_fresh = True
            continue
        is_fresh = False
        work += 1

        outbid = FREE
        if best > bound + epsilon and is_batched:
            waiting[n_waiting] = row
            n_waiting += 1
        else:
            column = list_columns[row, choice]
            margin = max(min(second, bound) - best, 0.0)
            prices[column] += min(margin, _MAX_RAISE_IN_EPSILONS * epsilon) + epsilon
            outbid = row_of[column]
            row_of[column], column_of[row], held_cost[row] = row, column, list_costs[row, choice]
        if outbid >= 0:
            column_of[outbid] = FREE
            queue[(head + n_queued) % len(queue)] = outbid
        else:
            n_queued -= 1
        head = head + 1 if head + 1 < len(queue) else 0
    return n_queued + n_waiting, work, waiting[: 0 if n_queued else n_waiting]
