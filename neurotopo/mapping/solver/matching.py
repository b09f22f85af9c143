"""A partial assignment with its prices, which the auction and the path search both advance."""

from typing import NamedTuple

import numpy as np

from neurotopo.mapping.costs.shortlists import Shortlists, least_value
from neurotopo.runtime.kernels import kernel

FREE = -1
SPARE = -2  # a column set aside as one of those that a rectangle leaves over


class Matching(NamedTuple):
    column_of: np.ndarray  # (row,) a column or FREE
    row_of: np.ndarray  # (column,) a row, FREE or SPARE
    held_cost: np.ndarray  # (row,) the cost of the row's pair
    prices: np.ndarray  # (column,)


def empty_matching(n_rows: int, n_columns: int) -> Matching:
    return Matching(
        np.full(n_rows, FREE, np.int64),
        np.full(n_columns, FREE, np.int32),
        np.zeros(n_rows),
        np.zeros(n_columns),
    )


@kernel()
def release_overpaying(
    lists: Shortlists, matching: Matching, rows: np.ndarray, slack: float
) -> None:
    """Free each of these rows unless its column is provably within `slack` of its best."""
    column_of, row_of, held_cost, prices = matching
    for row in rows:
        column = column_of[row]
        if column == FREE:
            continue
        best = min(lists.bound[row], least_value(lists, prices, row))
        if held_cost[row] + prices[column] > best + slack:
            column_of[row] = FREE
            row_of[column] = FREE
