"""Costs without a matrix: products of the two sides, made again in blocks when rows need them.

Blocks only *screen* columns. Their products round otherwise than single ones, on which the solver
relies, so each listed cost is then made singly, and each bound is lowered by what rounding allows.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from neurotopo.mapping.bitsets import PIECE
from neurotopo.mapping.costs.entries import NO_PRIOR, Allowed, Entries, as_entries, fill_costs
from neurotopo.mapping.costs.seam import Costs, permuted, scan_on_threads
from neurotopo.mapping.costs.shortlists import DEEP, Shortlists, empty_shortlists
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.threads import map_ranges

_PRODUCTS_PER_STEP = 2**35
_SINGLE_PRODUCT_COST = 6  # for each column of a likely piece, in block products
_SPARSE_ROWS_PER_STEP = 2048


class Screened(NamedTuple):
    """Shortlists that lack their costs."""

    columns: np.ndarray
    length: np.ndarray
    bound: np.ndarray


class Recomputed(Costs):
    capacity = DEEP
    least_batch = 48  # fewer take as long, since all the columns must be read

    def __init__(self, rows: np.ndarray, columns: np.ndarray, block_rows: int) -> None:
        self.rows, self.columns, self.shape = rows, columns, (len(rows), len(columns))
        self.step = block_rows
        # Either way of summing errs by at most 2⁻²⁴ for each image, as both sides have length 1.
        self.rounding = (rows.shape[1] + 8) * 2.0**-23

    @property
    def entries(self) -> Entries:
        return as_entries(rows=self.rows, columns=self.columns, allowed=self.allowed)

    def scan(
        self, rows: np.ndarray, prices: np.ndarray, lists: Shortlists, progress: bool = False
    ) -> None:
        with progress_bar("Correlating", len(rows), unit="row", show=progress) as bar:
            if self.allowed.penalty:
                ranges = self.allowed.ranges[rows]
                n_likely = PIECE * (ranges[..., 1] - ranges[..., 0]).sum(axis=1)
                is_sparse = n_likely * _SINGLE_PRODUCT_COST < len(prices)
                for part in self.blocks(rows[is_sparse], _SPARSE_ROWS_PER_STEP):
                    scan_on_threads(self.entries, part, prices, lists)
                    bar.update(len(part))
                rows = rows[~is_sparse]
                found = self.screen_here(rows, prices)
            else:
                found = self.screen(rows, prices)
            for part, screened in found:
                self._settle(part, screened, lists)
                bar.update(len(part))

    def screen(self, rows: np.ndarray, prices: np.ndarray) -> Iterator[tuple[np.ndarray, Screened]]:
        """Blocks of these rows, in any order, each with its cheapest columns. There is no prior."""
        return self.screen_here(rows, prices)

    def screen_here(
        self, rows: np.ndarray, prices: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Screened]]:
        block = np.empty((min(self.step, len(rows)), len(prices)), np.float32)
        for part in self.blocks(rows):
            allowed = self.allowed
            if allowed.penalty:
                allowed = allowed._replace(ranges=allowed.ranges[part], beyond=allowed.beyond[part])
            self.multiply(part, block[: len(part)])
            yield part, screen_block(block[: len(part)], prices, allowed)

    def multiply(self, rows: np.ndarray, out: np.ndarray) -> None:
        np.matmul(self.rows[rows], self.columns.T, out=out)

    def matrix(self, progress: bool) -> np.ndarray:
        """Filled in place: gathering dask's blocks would hold it twice."""
        r = np.empty(self.shape, np.float32)
        step = max(256, _PRODUCTS_PER_STEP // self.columns.size)
        with progress_bar("Correlating", len(r), unit="row", show=progress) as bar:
            for part in self.blocks(np.arange(len(r)), step):
                self.multiply(part, block := r[part[0] : part[-1] + 1])
                np.clip(block, -1, 1, out=block)
                bar.update(len(part))
        return r

    def blocks(self, rows: np.ndarray, step: int | None = None) -> list[np.ndarray]:
        return np.array_split(rows, -(-len(rows) // (step or self.step))) if len(rows) else []

    def sums(self) -> np.ndarray:
        sides = self.columns, self.rows
        totals = [side.sum(axis=0, dtype=np.float64) for side in sides[::-1]]
        return np.concatenate(
            [np.einsum("ij,j->i", side, total) for side, total in zip(sides, totals, strict=True)]
        )

    def reordered(self, rows: np.ndarray, columns: np.ndarray, *, in_place: bool) -> Self:
        other, images = copy(self), np.arange(self.rows.shape[1])
        other.rows = permuted(self.rows, rows, images, in_place)
        other.columns = permuted(self.columns, columns, images, in_place)
        return other

    def _settle(self, rows: np.ndarray, screened: Screened, lists: Shortlists) -> None:
        lists.columns[rows, : screened.columns.shape[1]] = screened.columns
        lists.length[rows], lists.bound[rows] = screened.length, screened.bound - self.rounding
        arrays = lists.columns, lists.length, lists.costs
        map_ranges(lambda a, b: fill_costs(self.entries, rows[a:b], *arrays), len(rows), step=128)


def screen_block(block: np.ndarray, prices: np.ndarray, allowed: Allowed = NO_PRIOR) -> Screened:
    lists = empty_shortlists(len(block), DEEP)
    scan_on_threads(as_entries(block, allowed=allowed), np.arange(len(block)), prices, lists)
    return Screened(lists.columns, lists.length, lists.bound)
