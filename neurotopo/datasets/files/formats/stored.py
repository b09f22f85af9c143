"""Values that are still in their file, read in one pass in the order in which they lie there."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import dask.array as da
import numpy as np

from neurotopo.datasets.files.parsing import reading
from neurotopo.datasets.lazy import lazy_blocks
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.store.digests import digest

_BYTES_PER_READ, _BYTES_PER_CHUNK = 2**21, 2**26


@dataclass(frozen=True)
class Stored:
    path: Path
    axes: tuple[int, ...]  # the slowest first; the frames are the first or the last
    by_frame: bool
    dtype: np.dtype  # that values are given in
    blocks: Callable[[list[slice]], Iterator[np.ndarray]]  # of the slowest axis
    can_seek: bool = False
    stride: int = 1  # of the slowest axis, which are compressed together
    reads_anew: bool = False  # a block is an array of its own, which need not be copied
    loaded: np.ndarray | None = None

    @classmethod
    def of_array(cls, path: Path, values: np.ndarray) -> Self:
        """From (..., frame) values in memory."""
        by_frame = not values.flags.c_contiguous
        lines = values.T if by_frame else values
        dtype = values.dtype.newbyteorder("=")
        return cls(path, lines.shape, by_frame, dtype, partial(spans_of, lines), loaded=values)

    @property
    def n_frames(self) -> int:
        return self.axes[0 if self.by_frame else -1]

    @property
    def space(self) -> tuple[int, ...]:
        return self.axes[:0:-1] if self.by_frame else self.axes[:-1]

    @property
    def n_points(self) -> int:
        return math.prod(self.space)

    def is_in_order(self) -> bool:
        """Whether its rows are those of a (point, frame) array reshaped in NumPy's order."""
        return not self.by_frame or max(self.space) == self.n_points

    def rows_in_volume(self, indices: tuple[np.ndarray, ...]) -> np.ndarray:
        return np.ravel_multi_index(indices, self.space, order="F" if self.by_frame else "C")  # type: ignore[return-value]

    def fill(self, out: np.ndarray, rows: np.ndarray, first: int = 0, show: bool = False) -> None:
        """Read (row, frame) values, from the frame `first` on. Unless `by_frame`, rows ascend."""
        width = math.prod(self.axes[1:])
        step = self.stride * (1 + _BYTES_PER_READ // (self.stride * width * self.dtype.itemsize))
        per_line = 1 if self.by_frame else self.n_points // self.axes[0]
        if self.by_frame:
            stop = first + out.shape[1]
            spans = [slice(k, min(k + step, stop)) for k in range(first, stop, step)]
        else:
            starts = np.flatnonzero(np.bincount(rows // (step * per_line))) * step
            spans = [slice(k, min(k + step, self.axes[0])) for k in starts.tolist()]
        is_whole = is_every_row(rows, self.n_points)
        bar = progress_bar(f"Reading {self.path.name}", len(spans), unit="block", show=show)
        with bar, reading(self.path):
            for span, block in zip(spans, self.blocks(spans), strict=True):
                if self.by_frame:
                    block = block.reshape(-1, self.n_points)
                    picked = block if is_whole else block.take(rows, axis=1, mode="clip")
                    out[:, span.start - first : span.stop - first] = picked.T
                else:
                    block, offset = block.reshape(-1, self.n_frames), span.start * per_line
                    own = slice(*np.searchsorted(rows, [offset, offset + len(block)]))
                    out[own] = block if is_whole else block[rows[own] - offset]
                bar.update()

    def read(self) -> np.ndarray:
        return gather([[(self, np.arange(self.n_points))]], lazy=False)

    def lazy(self, rows: np.ndarray) -> da.Array:
        """In chunks that each lie together in the file, so that any selection reads it once."""
        version = _version(self.path), self.axes, repr(self.blocks)
        n_values = _BYTES_PER_CHUNK // self.dtype.itemsize
        if not self.by_frame:
            read = partial(self._chunk, version[0], frames=np.arange(self.n_frames))
            step = 1 + n_values // self.n_frames
            return lazy_blocks(read, rows, step, (self.n_frames,), self.dtype, version)
        read = partial(self._transposed_chunk, version[0], rows)
        step = self.stride * (1 + n_values // (self.stride * len(rows)))
        frames, version_of_rows = np.arange(self.n_frames), (version, digest([rows]))
        return lazy_blocks(read, frames, step, rows.shape, self.dtype, version_of_rows).T

    def _chunk(self, version: tuple, rows: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if _version(self.path) != version:
            raise OSError(f"{self.path} has changed since it was opened. Open it again.")
        out = np.empty((len(rows), len(frames)), self.dtype, "F" if self.by_frame else "C")
        self.fill(out, rows, int(frames[0]))
        return out

    def _transposed_chunk(self, version: tuple, rows: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return self._chunk(version, rows, frames).T


def spans_of(lines: Any, spans: list[slice]) -> Iterator[np.ndarray]:
    return (lines[span] for span in spans)


def is_every_row(rows: np.ndarray, count: int) -> bool:
    return len(rows) == count and bool((rows[1:] > rows[:-1]).all())


def gather(runs: Sequence[Sequence[tuple[Stored, np.ndarray]]], *, lazy: bool) -> Any:
    """(point, frame) values: the rows of a run's files below each other, and run after run."""
    runs = [[(stored, rows) for stored, rows in run if len(rows)] for run in runs]
    if lazy:
        return da.block([[run[k][0].lazy(run[k][1]) for run in runs] for k in range(len(runs[0]))])
    (first, rows), *others = [part for run in runs for part in run]
    dtype = np.result_type(first.dtype, *(stored.dtype for stored, _ in others))
    is_whole = not others and first.is_in_order() and is_every_row(rows, first.n_points)
    if is_whole and first.loaded is not None:
        return np.require(first.loaded, dtype, "W").reshape(len(rows), -1)
    shape = sum(len(rows) for _, rows in runs[0]), sum(run[0][0].n_frames for run in runs)
    require_memory(
        dtype.itemsize * (math.prod(shape) + 2 * first.stride * math.prod(first.axes[1:])),
        task=f"Reading {shape[0]:,} points by {shape[1]:,} frames of {first.path.name}",
        way_out="Give a smaller mask, or unpack the file so that it can be read lazily.",
    )
    if is_whole and first.reads_anew:
        with reading(first.path):
            (block,) = first.blocks([slice(None)])
        return (block.T if first.by_frame else block).astype(dtype, copy=False).reshape(shape)
    out, frame = np.empty(shape, dtype, "F" if first.by_frame else "C"), 0
    for run in runs:
        point, frames = 0, slice(frame, frame := frame + run[0][0].n_frames)
        for stored, rows in run:
            stored.fill(out[point : (point := point + len(rows)), frames], rows, show=True)
    return out


def _version(path: Path) -> tuple:
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns
