"""Recomputed costs whose blocks are made, and screened, by torch on a device."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch

from neurotopo.mapping.costs.recomputed import Recomputed, Screened

_LISTED = 256


def usable_device(device: Any) -> torch.device:
    try:
        return torch.ones(1, device=device).cpu().new_empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device must be one that torch can use here, but {device!r} is not: "
            f"{str(error).splitlines()[0].split('. ')[0]}. Leave it out to use the cores."
        ) from None


class OnDevice(Recomputed):
    def __init__(self, rows: np.ndarray, columns: np.ndarray, block_rows: int, device: Any) -> None:
        super().__init__(rows, columns, block_rows)
        self.device = usable_device(device)
        self._columns: torch.Tensor | None = None

    def reordered(self, rows: np.ndarray, columns: np.ndarray, *, in_place: bool) -> Self:
        self._columns = None
        return super().reordered(rows, columns, in_place=in_place)

    def multiply(self, rows: np.ndarray, out: np.ndarray) -> None:
        torch.from_numpy(out).copy_(self._products(rows))

    def screen(self, rows: np.ndarray, prices: np.ndarray) -> Iterator[tuple[np.ndarray, Screened]]:
        single = torch.from_numpy(prices.astype(np.float32)).to(self.device)
        rounding = 2.0**-22 * (1 + prices.max())  # of the prices, and of adding them
        count = min(_LISTED, len(prices))
        for part in self.blocks(rows):
            values = self._products(part).neg_().add_(single)
            least, columns = (each.cpu().numpy() for each in values.topk(count, largest=False))
            bound = least[:, -1].astype(float) - rounding if count < len(prices) else np.inf
            yield part, Screened(columns, np.full(len(part), count), np.full(len(part), bound))

    def _products(self, rows: np.ndarray) -> torch.Tensor:
        """In full single precision: the bounds would not hold with TF32 or half precision."""
        if self._columns is None:
            self._columns = torch.asarray(self.columns, device=self.device)
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")
        try:
            with torch.autocast(self.device.type, enabled=False):
                return torch.from_numpy(self.rows[rows]).to(self.device) @ self._columns.T
        finally:
            torch.set_float32_matmul_precision(precision)
