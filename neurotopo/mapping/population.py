"""One side of a mapping: which points take part, and their standardised responses."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from neurotopo.runtime.progress import progress_bar
from neurotopo.schema.mappings import Side, prefixed
from neurotopo.schema.standardize import USABLE, reasons_unusable, standardize_rows

NO_POSITION = "no position"
SLAB_BYTES = 2**28
_ROWS_PER_MOVE = 1024


@dataclass(frozen=True)
class Population:
    """All its points, and those that take part, as indices in the order of the labels."""

    side: Side
    points: xr.Dataset
    left_out: np.ndarray
    used: np.ndarray

    @property
    def dim(self) -> str:
        return str(next(iter(self.points.dims)))

    @cached_property
    def coords(self) -> xr.Coordinates:
        """As a mapping holds them."""
        left_out = {f"{self.side}_left_out": xr.Variable(self.side, self.left_out)}
        return xr.Coordinates(prefixed(self.points, self.side) | left_out)


def read_population(
    points: xr.Dataset,
    slabs: Iterable[np.ndarray],
    image_order: np.ndarray,
    side: Side,
    is_placed: np.ndarray | bool,
) -> tuple[Population, np.ndarray]:
    """From the (point, image) values, slab after slab. Also gives the used points' rows."""
    (dim,) = points.dims
    by_label = np.argsort(points[dim].values)
    rank, rows = np.argsort(by_label), np.empty((len(by_label), len(image_order)), np.float32)
    found, start = [np.empty(0, str)], 0
    for values in slabs:
        found.append(reasons_unusable(values))
        places = rank[start : (start := start + len(values))]
        standardize_rows(values, np.arange(len(values)), image_order, out=rows, at=places)
    reasons = np.concatenate(found)
    reasons = np.where((reasons == USABLE) & np.logical_not(is_placed), NO_POSITION, reasons)
    kept = np.flatnonzero(reasons[by_label] == USABLE)
    if not len(kept):
        counts = zip(*np.unique(reasons, return_counts=True), strict=True)
        listed = ", ".join(f"{reason}: {count:,}" for reason, count in counts) or "it is empty"
        raise ValueError(
            f"No {dim} of the {side} can be mapped ({listed}). If some images are missing "
            "everywhere, drop them with .dropna('image', how='all')."
        )
    if len(kept) < len(rows):
        for start in range(0, len(kept), _ROWS_PER_MOVE):
            moved = kept[start : start + _ROWS_PER_MOVE]
            rows[start : start + len(moved)] = rows[moved]
    return Population(side, points, reasons, by_label[kept]), rows[: len(kept)]


def slabs_of(responses: xr.DataArray, side: Side, progress: bool) -> Iterator[np.ndarray]:
    """A lazy side is never held whole beside its standardised copy."""
    with progress_bar(f"Reading the {side}", len(responses), unit="point", show=progress) as bar:
        for start, stop in itertools.pairwise(_slab_edges(responses)):
            yield responses.variable[start:stop].values
            bar.update(stop - start)


def reading_bytes(responses: xr.DataArray) -> float:
    """A slab, the chunks that it is made of, and the slab before it."""
    if not responses.chunks:
        return 0.0
    slab = (
        np.diff(_slab_edges(responses)).max(initial=0) * responses.nbytes / max(len(responses), 1)
    )
    return float(min(3 * slab, 2 * responses.nbytes))


def _slab_edges(responses: xr.DataArray) -> list[int]:
    edges, row_bytes = [0], responses.dtype.itemsize * responses.shape[1]
    for stop in np.cumsum(responses.chunks[0] if responses.chunks else [len(responses)]).tolist():
        if (stop - edges[-1]) * row_bytes >= SLAB_BYTES or stop == len(responses) > edges[-1]:
            edges.append(stop)
    return edges
