"""Where costs come from, as the memory budget and the hardware decide."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from neurotopo.mapping.costs.held import Held
from neurotopo.mapping.costs.recomputed import Recomputed
from neurotopo.mapping.costs.seam import Costs
from neurotopo.mapping.costs.shortlists import DEEP, SHALLOW
from neurotopo.runtime.extras import require_extra
from neurotopo.runtime.resources import WORTH_CHECKING, available_memory, require_memory
from neurotopo.schema.options import as_bytes

Memory: TypeAlias = str | float | None

_BYTES_PER_POINT, _BYTES_PER_LISTED = 600, 12
_BYTES_PER_SOFT_ROW = 4_000  # for the network simplex and its pairs
_BYTES_PER_IMAGE = 20_000  # to measure, on a sample of points, whether the images are a time series
_LEAST_BLOCK_ROWS, _BLOCK_ROWS = 32, 512


@dataclass(frozen=True)
class Needs:
    """The peak bytes of one mapping, beyond the responses that it is given."""

    n_sources: int
    n_targets: int
    n_images: int
    prior: float = 0.0  # its candidate sets; 0 without one
    reading: float = 0.0
    is_soft: bool = False  # which makes the larger side the rows

    @property
    def matrix(self) -> float:
        return 4.0 * self.n_sources * self.n_targets

    @property
    def sides(self) -> float:
        return 4.0 * (self.n_sources + self.n_targets) * self.n_images

    @property
    def block_row(self) -> float:
        """Its products, and the copy of its responses that they are made from."""
        return 4.0 * (max(self.n_sources, self.n_targets) + self.n_images)

    @property
    def held(self) -> float:
        solving = self.matrix + max(self.sides, self._solving(SHALLOW))
        return max(self.sides + self._preparing(), solving)

    def recomputed(self, block_rows: int = _BLOCK_ROWS) -> float:
        solving = self._solving(DEEP) + block_rows * self.block_row
        return self.sides + max(self._preparing(), solving)

    def _preparing(self) -> float:
        return max(self.reading, _BYTES_PER_IMAGE * self.n_images)

    def _solving(self, capacity: int) -> float:
        n_rows = (max if self.is_soft else min)(self.n_sources, self.n_targets)
        lists = (_BYTES_PER_LISTED * capacity + _BYTES_PER_SOFT_ROW * self.is_soft) * n_rows
        return lists + _BYTES_PER_POINT * (self.n_sources + self.n_targets) + self.prior


@dataclass(frozen=True)
class Engine:
    holds: bool
    block_rows: int
    device: Any
    is_soft: bool = False

    def costs(self, source: np.ndarray, target: np.ndarray, progress: bool) -> Costs:
        """−r of standardised sides. Of equal sides, the targets are the rows."""
        rows, columns = sorted([target, source], key=len, reverse=self.is_soft)
        products = Recomputed(rows, columns, self.block_rows)
        if self.device is not None:
            from neurotopo.mapping.costs.device import OnDevice

            products = OnDevice(rows, columns, self.block_rows, self.device)
        elif not self.holds:
            from neurotopo.mapping.costs.cluster import OnCluster, current_client

            if client := current_client():
                products = OnCluster(rows, columns, self.block_rows, client)
        return Held(products.matrix(progress), maximize=True) if self.holds else products


@dataclass(frozen=True)
class Budget:
    limit: float = np.inf
    device: Any = None

    @classmethod
    def of(cls, memory: Memory, device: Any) -> Self:
        if device is not None:
            require_extra("models", "torch", purpose="Mapping on a device")
            from neurotopo.mapping.costs.device import usable_device

            usable_device(device)
        return cls(np.inf if memory is None else as_bytes("memory", memory), device)

    def free(self) -> float:
        return min(self.limit, available_memory())

    def engine(self, needs: Needs, *, n_matrices: int = 1) -> Engine:
        """Refuses what cannot fit. A matrix is held if there is room for `n_matrices`."""
        free = self.limit if needs.held < WORTH_CHECKING else self.free()
        is_roomy = needs.held + (n_matrices - 1) * needs.matrix <= free
        if not needs.prior:
            # One solve reads the products only once or twice, so holding them saves little.
            is_roomy &= self.device is None and needs.matrix <= free / 2
        if not is_roomy:
            require_memory(
                min(needs.recomputed(_LEAST_BLOCK_ROWS), needs.held),
                task=f"Mapping {needs.n_sources:,} sources onto {needs.n_targets:,} targets over "
                f"{needs.n_images:,} images",
                way_out="Allow more memory, or map fewer points or images"
                + (", or use smaller radii." if needs.prior > needs.sides else "."),
                budget=self.limit,
            )
            # With many images for few points, the matrix is the smaller.
            is_roomy = needs.held <= free < needs.recomputed(_LEAST_BLOCK_ROWS)
        n_rows = (free - needs.recomputed(0)) / max(needs.block_row, 1)
        block_rows = int(np.clip(n_rows, _LEAST_BLOCK_ROWS, _BLOCK_ROWS))
        return Engine(bool(is_roomy), block_rows, self.device, needs.is_soft)
