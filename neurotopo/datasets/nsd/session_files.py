"""The files of betas, one for each scan session: finding them, checking them and reading them."""

import gzip
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import h5py
import nibabel as nib
import numpy as np

from neurotopo.datasets.files.parsing import reading
from neurotopo.datasets.roots import Root

_MGH_HEADER = 284
_MGH_FLOAT32 = 3
_VOLUME_GAIN = 300  # volumes store percent signal change times this; fsaverage files do not
_SLAB_BYTES = 2**26
_REQUEST_BYTES = 2**27  # a request costs as much time as some megabytes, so ranges are wide


@dataclass(frozen=True)
class SessionFile:
    root: Root
    relative: str
    n_trials: int
    grid: tuple[int, ...]  # (vertices,) or (X, Y, Z)
    size: int
    modified: str

    @property
    def is_sequential(self) -> bool:
        return self.relative.endswith(".gz")

    def read(self, indices: np.ndarray) -> np.ndarray:
        """(trial, point) float32 percent signal change, at ascending flat indices of the grid."""
        values = np.empty((self.n_trials, len(indices)), np.float32)
        if self.relative.endswith(".mgh"):
            self._read_mgh(indices, values)
            return values
        voxels = np.unravel_index(indices, self.grid)
        (self._read_nifti if self.is_sequential else self._read_hdf5)(voxels, values)
        values /= _VOLUME_GAIN
        return values

    def _read_mgh(self, indices: np.ndarray, out: np.ndarray) -> None:
        path, row_bytes = self.root.path(self.relative), 4 * self.grid[0]
        first, last = int(indices[0]), int(indices[-1]) + 1
        step = max(1, (_SLAB_BYTES if self.root.is_local else _REQUEST_BYTES) // row_bytes)
        for start in range(0, self.n_trials, step):
            count, offset = min(step, self.n_trials - start), _MGH_HEADER + start * row_bytes
            if self.root.is_local:
                # Mapping a slab at a time keeps the resident memory small.
                with reading(path):
                    slab = np.memmap(path, np.uint32, "r", offset, (count, self.grid[0]))
                picked = slab.take(indices, axis=1)
            else:
                stop = offset + row_bytes * (count - 1) + 4 * last
                content = self.root.fs.cat_file(path, start=offset + 4 * first, end=stop)
                with reading(self.root.url(self.relative)):
                    spans = np.ndarray((count, last - first), np.uint32, content, 0, (row_bytes, 4))
                picked = spans[:, indices - first]
            out[start : start + count] = picked.view(">f4")

    def _open(self, cache_type: str) -> Any:
        remote = {"block_size": _REQUEST_BYTES, "cache_type": cache_type}
        return self.root.fs.open(
            self.root.path(self.relative), **{} if self.root.is_local else remote
        )

    def _read_nifti(self, voxels: tuple[np.ndarray, ...], out: np.ndarray) -> None:
        with self._open("readahead") as file, gzip.open(file) as stream:
            with reading(self.root.url(self.relative)):
                image = nib.Nifti1Image.from_stream(stream)  # type: ignore[arg-type]
            self.require_shape(image.shape, (*self.grid, self.n_trials))
            with reading(self.root.url(self.relative)):
                for trial in range(self.n_trials):
                    out[trial] = image.dataobj[..., trial][voxels]
                stream.read()  # gzip verifies its checksum at the end

    def _read_hdf5(self, voxels: tuple[np.ndarray, ...], out: np.ndarray) -> None:
        x, y, z = voxels
        with self._open("mmap") as file:  # which fetches each block once, to a temporary file
            with reading(self.root.url(self.relative)):
                betas = h5py.File(file)["betas"]
            with betas.file:
                self.require_shape(betas.shape, (self.n_trials, *self.grid[::-1]))
                # Each voxel is a chunk of its own, so read only the stretch of each row in use.
                lines = z * self.grid[1] + y
                order = np.argsort(lines, kind="stable")
                for members in np.split(order, np.flatnonzero(np.diff(lines[order])) + 1):
                    low, high = x[members].min(), x[members].max() + 1
                    stretch = betas[:, z[members[0]], y[members[0]], low:high]
                    out[:, members] = stretch[:, x[members] - low]

    def require_shape(self, found: Sequence[int], expected: tuple[int, ...]) -> None:
        if (shape := tuple(map(int, found))) != expected:
            raise ValueError(
                f"{self.root.url(self.relative)} should have shape {expected}, but has {shape}."
            )


def find_sessions(
    present: set[str], patterns: list[str], expected: int, withheld: int, asked: object
) -> tuple[list[int], list[str]]:
    """The sessions to read, and the names of the files that they need but lack.

    Each pattern has a place for the session number. Without a request, a copy must be complete,
    or else lack exactly the sessions that were withheld at first.
    """
    if asked is None:
        late = range(expected - withheld + 1, expected + 1)
        is_recent = any(pattern.format(n) in present for pattern in patterns for n in late)
        sessions = list(range(1, (expected if is_recent else expected - withheld) + 1))
    else:
        # A bare number could as well mean "the first so many".
        numbers = list(asked) if isinstance(asked, Iterable) else []
        if not numbers or not all(
            isinstance(n, Integral) and 1 <= int(n) <= expected for n in numbers
        ):
            raise ValueError(
                f"sessions must list session numbers from 1 to {expected}, such as range(1, 11), "
                f"but got {asked!r}."
            )
        sessions = sorted(set(map(int, numbers)))
    names = [pattern.format(session) for session in sessions for pattern in patterns]
    return sessions, [name for name in names if name not in present]


def describe_file(
    root: Root, relative: str, details: dict[str, object], n_trials: int, grid: tuple[int, ...]
) -> SessionFile:
    if root.is_local:
        status = Path(root.path(relative)).stat()  # of the file itself, where this is a link
        size, modified = status.st_size, str(status.st_mtime_ns)
    else:
        size = int(str(details["size"]))
        modified = " ".join(str(details.get(key)) for key in ("ETag", "LastModified", "mtime"))
    return SessionFile(root, relative, n_trials, grid, size, modified)


def check_mgh_headers(files: Sequence[SessionFile]) -> None:
    root = files[0].root
    paths = [root.path(file.relative) for file in files]
    for file, header in zip(files, root.fs.cat_ranges(paths, 0, 24), strict=True):
        if isinstance(header, Exception):
            raise header
        if len(header) == 24:
            _, *sides, n_frames, data_type = struct.unpack(">6i", header)
            file.require_shape((math.prod(sides), n_frames), (file.grid[0], file.n_trials))
            if data_type != _MGH_FLOAT32:
                raise ValueError(f"{root.url(file.relative)} should hold float32, but does not.")
        if file.size < (needed := _MGH_HEADER + 4 * file.grid[0] * file.n_trials):
            raise ValueError(
                f"{root.url(file.relative)} is truncated: it has {file.size:,} bytes of "
                f"{needed:,}. Download it again."
            )
