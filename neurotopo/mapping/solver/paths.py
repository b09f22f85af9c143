"""Shortest augmenting paths, which make the assignment exact.

Every matched row holds a column of least value. Dijkstra's search from a free row finds the
cheapest chain of exchanges that ends in a free column, and raises prices so that this stays true.
A row offers its shortlist first, and the rest only if the search gets as far as its bound.
Where no values are held, the search then stops instead, keeps its progress in the prices, and is
made again once that row has been rescanned with others.

The SPARE columns of a rectangle act as if held by one extra row that costs nothing anywhere, which
keeps them the cheapest columns, as optimality requires.
"""

from typing import Any, NamedTuple

import numpy as np

from neurotopo.mapping.bitsets import PIECE
from neurotopo.mapping.costs.entries import (
    SPAN,
    Entries,
    are_twins,
    cost_at,
    read_likely,
    read_span,
)
from neurotopo.mapping.costs.shortlists import Scratch, Shortlists, rescan, scan_work
from neurotopo.mapping.solver.matching import FREE, SPARE, Matching
from neurotopo.runtime.kernels import kernel

_BLOCK = PIECE
_WAITING = -3
_UNORDERED_MINIMUM = {"nnan", "nsz", "reassoc"}  # not all of fastmath: infinities must survive
_RESCANS_TO_SKIP = 16  # once even a fresh shortlist has proved too short for a row


class Search(NamedTuple):
    """Working arrays. Slot j is column j until that is settled, and then the rest of its row.

    The queue is `key` with a minimum per block: unlike a heap, it takes whole rows at vector speed.
    """

    key: np.ndarray  # (slot,) the slot after the last column is the root's
    block_key: np.ndarray  # (block,)
    distance: np.ndarray  # (slot,) -inf once settled
    via: np.ndarray  # (slot,) the slot whose row reached this column
    settled_at: np.ndarray  # (slot,)
    settled: np.ndarray  # (slot,) list
    touched: np.ndarray  # (slot,) list
    is_fresh: np.ndarray  # (slot,) the row was rescanned in this search
    rescans_to_skip: np.ndarray  # (row,)
    is_waiting: np.ndarray  # (row,)


def new_search(n_columns: int) -> Search:
    n_blocks = n_columns // _BLOCK + 1
    n_slots = n_blocks * _BLOCK
    return Search(
        np.full(n_slots, np.inf),
        np.full(n_blocks, np.inf),
        np.full(n_slots, np.inf),
        np.zeros(n_slots, np.int32),
        np.zeros(n_slots),
        np.zeros(n_slots, np.int64),
        np.zeros(n_slots, np.int64),
        np.zeros(n_slots, np.bool_),
        np.zeros(n_columns, np.int8),
        np.zeros(n_columns, np.bool_),
    )


@kernel()
def augment_rows(
    entries: Entries,
    lists: Shortlists,
    matching: Matching,
    scratch: Scratch,
    search: Search,
    rows: np.ndarray,
    max_work: int,
) -> int:
    """Search from `rows` in turn until `max_work` is spent. Return how many, or -1 if one fails."""
    work = 0
    for n_done, root in enumerate(rows):
        if work >= max_work:
            return n_done
        end, length, n_settled, n_touched, spent = _search(
            entries, lists, matching, scratch, search, root
        )
        if end == FREE:
            return -1
        work += spent
        _exchange(entries, matching, search, root, end, length, n_settled)
        _reset(search, n_settled, n_touched)
    return len(rows)


@kernel(inner=True)
def _search(
    entries: Entries,
    lists: Shortlists,
    matching: Matching,
    scratch: Scratch,
    search: Search,
    root: int,
) -> tuple[int, float, int, int, int]:
    """Return the nearest free column, its distance, the two lists' lengths and the work done."""
    _, row_of, held_cost, prices = matching
    list_columns, list_costs, list_length, list_bound = lists
    key, block_key, distance, via, settled_at, settled, touched, is_fresh, rescans_to_skip, _ = (
        search
    )
    root_slot = n_columns = len(prices)
    end: Any = np.int64(FREE)  # as a literal, it would have `_offer_all` compiled twice
    length = np.inf
    n_settled = n_touched = work = 0

    slot, reach = root_slot, 0.0
    last_read, last_offset = end, np.inf  # a copy of the row last read whole has nothing to add
    while True:
        is_new = distance[slot] > -np.inf
        if is_new:
            distance[slot], settled_at[slot] = -np.inf, reach
            settled[n_settled] = slot
            n_settled += 1
        row = root if slot == root_slot else row_of[slot]
        key[slot] = np.inf

        offset, reads_all = 0.0, True
        if row == SPARE:
            offset = reach - prices[slot]
            for column in range(n_columns):
                if row_of[column] == SPARE and column != slot:
                    distance[column], settled_at[column], key[column] = -np.inf, reach, np.inf
                    settled[n_settled] = column
                    n_settled += 1
        else:
            if slot != root_slot:
                offset = settled_at[slot] - (held_cost[row] + prices[slot])
            if is_fresh[slot]:
                rescans_to_skip[row] = _RESCANS_TO_SKIP
            elif rescans_to_skip[row] and not is_new:
                # Counting down in a search that may be made again would never let it end.
                rescans_to_skip[row] -= len(entries.values) > 0
            elif not is_new and not len(entries.values):
                search.is_waiting[row] = True
                return _WAITING, reach, n_settled, n_touched, work
            else:
                reads_all = False
                if not is_new:
                    rescan(entries, prices, lists, scratch, row)
                    is_fresh[slot] = True
                    work += scan_work(n_columns)

        is_copy = False
        if reads_all and offset >= last_offset and not entries.allowed.penalty:
            if len(entries.values):
                is_copy = are_twins(entries.values, row, last_read)
            else:
                is_copy = are_twins(entries.rows, row, last_read)
        if is_copy:
            _renew_block(key, block_key, slot)
            work += scan_work(n_columns) // 4
        elif reads_all:
            last_read, last_offset = row, offset
            end, length = _offer_all(
                entries, matching, scratch, search, row, slot, offset, reach, end, length
            )
            n_touched = -1
            work += scan_work(n_columns) * (1 + entries.rows.shape[1] // 4)
        else:
            for k in range(list_length[row]):
                column = list_columns[row, k]
                through = offset + (list_costs[row, k] + prices[column])
                if through < min(length, distance[column]):
                    if n_touched >= 0 and distance[column] == np.inf:
                        touched[n_touched] = column
                        n_touched += 1
                    distance[column], via[column] = through, slot
                    if row_of[column] == FREE:
                        end, length = column, through
                    else:
                        key[column] = through
                        block_key[column // _BLOCK] = min(block_key[column // _BLOCK], through)
            key[slot] = offset + list_bound[row]
            work += 1
            _renew_block(key, block_key, slot)

        reach = _least(block_key, 0, len(block_key))
        if not reach < length:
            return end, length, n_settled, n_touched, work
        # On a plateau of ties, the rest of this row is the shortest way to a free column.
        if key[slot] > reach:
            block = _find(block_key, 0, len(block_key), reach)
            slot = _find(key, block * _BLOCK, _BLOCK, reach)


@kernel(inner=True)
def _offer_all(
    entries: Entries,
    matching: Matching,
    scratch: Scratch,
    search: Search,
    row: int,
    slot: int,
    offset: float,
    reach: float,
    end: int,
    length: float,
) -> tuple[int, float]:
    """Reach every column through `row`, or under a prior its likely ones for as long as those do.

    Return the nearest free column and its distance.
    """
    n_columns, span, key = len(matching.prices), scratch.span, search.key
    if entries.allowed.penalty and row != SPARE:
        words, costs = scratch.piece_words, scratch.piece_costs
        for piece in range(read_likely(entries, row, n_columns, words, costs)):
            start, part = words[piece] * PIECE, costs[piece * PIECE : (piece + 1) * PIECE]
            end, length = _offer(part, start, matching, search, slot, offset, end, length)
            _renew_block(key, search.block_key, start)
        beyond = offset + entries.allowed.beyond[row]
        if reach < beyond:
            key[slot] = beyond
            _renew_block(key, search.block_key, slot)
            return end, length
    if row == SPARE:
        span[:] = 0.0
    for start in range(0, n_columns, SPAN):
        if row != SPARE:
            read_span(entries, row, start, min(SPAN, n_columns - start), span)
        end, length = _offer(span, start, matching, search, slot, offset, end, length)
    _renew_blocks(key, search.block_key)
    return end, length


@kernel(inline="always")
def _offer(
    costs: np.ndarray,
    start: int,
    matching: Matching,
    search: Search,
    slot: int,
    offset: float,
    end: int,
    length: float,
) -> tuple[int, float]:
    """Reach the columns from `start` on, at these costs."""
    stop = start + len(costs)
    prices, row_of = matching.prices[start:stop], matching.row_of[start:stop]
    distance, key, via = search.distance[start:stop], search.key[start:stop], search.via[start:stop]
    has_nearer = False
    for k in range(len(prices)):
        through = offset + (costs[k] + prices[k])
        if through < distance[k]:
            distance[k], key[k], via[k] = through, through, slot
        has_nearer |= (through < length) & (row_of[k] == FREE)
    if has_nearer:
        for k in range(len(prices)):
            if distance[k] < length and row_of[k] == FREE:
                end, length = start + k, distance[k]
    return end, length


@kernel(inner=True)
def _exchange(
    entries: Entries,
    matching: Matching,
    search: Search,
    root: int,
    end: int,
    length: float,
    n_settled: int,
) -> None:
    column_of, row_of, held_cost, prices = matching
    for slot in search.settled[1:n_settled]:
        prices[slot] += max(length - search.settled_at[slot], 0.0)
    column = end
    while column not in (len(prices), _WAITING):
        slot = search.via[column]
        row = root if slot == len(prices) else row_of[slot]
        row_of[column] = row
        if row != SPARE:
            column_of[row], held_cost[row] = column, cost_at(entries, row, column)
        column = slot


@kernel(inner=True)
def _reset(search: Search, n_settled: int, n_touched: int) -> None:
    key, block_key, distance, _, _, settled, touched, is_fresh, _, _ = search
    block_key[:] = np.inf
    for slot in settled[:n_settled]:
        key[slot], distance[slot], is_fresh[slot] = np.inf, np.inf, False
    if n_touched < 0:
        key[:] = np.inf
        distance[:] = np.inf
    else:
        for slot in touched[:n_touched]:
            key[slot], distance[slot] = np.inf, np.inf


@kernel(inline="always")
def _renew_block(key: np.ndarray, block_key: np.ndarray, slot: int) -> None:
    block_key[slot // _BLOCK] = _least(key, slot // _BLOCK * _BLOCK, _BLOCK)


@kernel(inner=True, fastmath=_UNORDERED_MINIMUM)
def _renew_blocks(key: np.ndarray, block_key: np.ndarray) -> None:
    for block in range(len(block_key)):
        least = np.inf
        for k in range(_BLOCK):
            value = key[np.uint64(block * _BLOCK + k)]
            least = value if value < least else least
        block_key[block] = least


@kernel(inner=True, fastmath=_UNORDERED_MINIMUM)
def _least(values: np.ndarray, start: int, count: int) -> float:
    least = np.inf
    for k in range(np.uint64(start), np.uint64(start + count)):
        least = values[k] if values[k] < least else least
    return least


@kernel(inner=True)
def _find(values: np.ndarray, start: int, count: int, wanted: float) -> int:
    """The last place that holds `wanted`. Without an early exit, the loop vectorises."""
    found = 0
    for k in range(np.uint64(start), np.uint64(start + count)):
        found = max(found, np.int64(k) if values[k] == wanted else 0)  # type: ignore[assignment]
    return found
