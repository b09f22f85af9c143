"""Reading NSD's raw files once, into Zarr.

A raw file holds one session of all points; a chunk must hold all sessions of some points. So each
file is first read from start to end into a staging file, cut into blocks of points, and then each
block is averaged over the staging files. Memory depends on neither the sessions nor the points.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from neurotopo.catalog import catalog_entry
from neurotopo.datasets.nsd.atlases import Atlas, Wanted, read_vertex_values
from neurotopo.datasets.nsd.averaging import average_sessions, prepare_session
from neurotopo.datasets.nsd.copies import BLOCK, copy_path, find_copy, stale_copies
from neurotopo.datasets.nsd.design import read_design
from neurotopo.datasets.nsd.selection import Part, select
from neurotopo.datasets.roots import Root, any_root
from neurotopo.datasets.subjects import Subjects, subject_numbers
from neurotopo.fsaverage import hemispheres
from neurotopo.runtime.paths import PathLike
from neurotopo.runtime.progress import dask_progress
from neurotopo.runtime.threads import n_threads
from neurotopo.store import BlockTarget, resumable_store
from neurotopo.store.atomic import discard_drafts, drafted

_MEMORY_FOR_TASKS = 1.3e9
_DIFFERS = "  DIFFERS"


def ingest_nsd(
    subject: Subjects,
    *,
    root: PathLike | None = None,
    hemi: str | None = None,
    roi: Wanted = None,
    sessions: Sequence[int] | None = None,
    atlas: PathLike | None = None,
    betas: str = "b3",
    space: str = "fsaverage",
    zscore: bool = True,
    storage_options: dict[str, Any] | None = None,
    progress: bool = True,
) -> str:
    """Make the Zarr copy that `open_nsd` then uses, and return a report with sanity figures.

    The options are those of `open_nsd`. Copies go to the cache folder (`NEUROTOPO_CACHE`). After a
    kill, the same call carries on; if the copy is there and current, it does nothing.
    """
    place, layout = any_root("nsd", root, storage_options), catalog_entry("nsd").layout
    design = read_design(place, layout)
    options: dict[str, Any] = {"hemi": hemi, "roi": roi, "atlas": atlas, "sessions": sessions}
    options |= {"betas": betas, "space": space, "zscore": zscore}
    selections = {
        number: select(place, layout, design, number, **options)[0]
        for number in subject_numbers(subject, len(layout["sessions"]))
    }
    lines = []
    for number, parts in selections.items():
        lines += _counts(number, parts[0], layout)
        if (
            space == "fsaverage"
            and layout["versions"].get(betas, betas) == layout["versions"]["b3"]
        ):
            lines.append(_ncsnr_line(place, layout, number))
        for part in parts:
            if find_copy(part) is None:
                _ingest(part, progress)
            path, stored = find_copy(part)  # type: ignore[misc]
            gaps = stored["n_missing_sessions"].values
            lines += [
                f"  {part.name}: {len(gaps):,} points; {np.count_nonzero(gaps):,} lack data in "
                f"some session ({gaps.sum():,} point-sessions)",
                f"    {path}",
            ]
    return "\n".join(lines)


def _ingest(part: Part, progress: bool) -> None:
    images, image_of = part.images()
    n_points, path = len(part.indices), copy_path(part)
    template = xr.DataArray(
        da.empty((len(images), n_points), dtype=np.float32, chunks=(-1, BLOCK)),
        {
            "image": images,
            "point": part.indices,
            "n_missing_sessions": ("point", np.zeros(n_points, int)),
        },
        ("image", "point"),
        attrs={
            "files": [file.root.url(file.relative) for file in part.files],
            "zscore": part.zscore,
        },
    )
    for stale in stale_copies(part):
        shutil.rmtree(stale)
    with resumable_store(template, path, fingerprint=path.name, overwrite=True) as target:
        staging = _Staging(part, image_of, target.workspace, target)
        sessions = [k for k in range(len(part.files)) if not staging.file(k).exists()]
        blocks = [s for s in range(0, n_points, BLOCK) if not target.is_written(_columns(s))]
        session_bytes = 4 * image_of.shape[1] * n_points
        block_bytes = 4 * len(images) * min(BLOCK, n_points)
        _require_disk(path, len(sessions) * session_bytes + len(blocks) * block_bytes)
        _run(staging.stage, sessions, session_bytes + 1.5e8, f"Reading {part.name}", progress)
        _run(staging.average, blocks, 3.5 * block_bytes, f"Averaging {part.name}", progress)
        gaps = sum(staging.is_missing(k).astype(int) for k in range(len(part.files)))
        target.set_coordinate("n_missing_sessions", "point", np.asarray(gaps))


@dataclass(frozen=True)
class _Staging:
    """A staging file holds (trial, point) blocks of float32, and then a byte for each point."""

    part: Part
    image_of: np.ndarray
    folder: Path
    target: BlockTarget

    def file(self, session: int) -> Path:
        return self.folder / f"session{session}.staged"

    def stage(self, session: int) -> None:
        betas = self.part.files[session].read(self.part.indices)
        is_missing = []
        discard_drafts(self.file(session))
        with drafted(self.file(session)) as draft, draft.open("wb") as file:
            for start in range(0, betas.shape[1], BLOCK):
                block = np.ascontiguousarray(betas[:, start : start + BLOCK])
                prepare_session(block, self.part.zscore)
                is_missing.append(np.isnan(block[0]))
                file.write(block.data)
            file.write(np.concatenate(is_missing).data)

    def average(self, start: int) -> None:
        n_images, n_points = self.target.shape
        width = min(BLOCK, n_points - start)
        averages = average_sessions(self._blocks(start, width), self.image_of, n_images, width)
        self.target.write(_columns(start), averages)

    def is_missing(self, session: int) -> np.ndarray:
        offset = 4 * self.image_of.shape[1] * self.target.shape[1]
        return np.fromfile(self.file(session), bool, offset=offset)

    def _blocks(self, start: int, width: int) -> Iterator[np.ndarray]:
        n_sessions, n_trials = self.image_of.shape
        for session in range(n_sessions):
            values = np.fromfile(
                self.file(session), np.float32, n_trials * width, offset=4 * n_trials * start
            )
            yield values.reshape(n_trials, width)


def _columns(start: int) -> tuple[slice, slice]:
    return np.s_[:, start : start + BLOCK]


def _run(
    task: Callable[[int], None], items: list[int], n_bytes: float, title: str, show: bool
) -> None:
    n_workers = int(np.clip(_MEMORY_FOR_TASKS // n_bytes, 1, n_threads()))
    calls = [dask.delayed(task, pure=False)(item) for item in items]
    with dask_progress(title, show=show):
        dask.compute(*calls, num_workers=n_workers)


def _require_disk(path: Path, n_bytes: int) -> None:
    if n_bytes > (free := shutil.disk_usage(path.parent).free):
        raise OSError(
            f"Ingesting needs {n_bytes / 1e9:,.1f} GB in {path.parent}, which has "
            f"{free / 1e9:,.1f} GB free. Choose regions, or set NEUROTOPO_CACHE to a larger disk."
        )


def _counts(subject: int, part: Part, layout: dict[str, Any]) -> list[str]:
    repeats = np.bincount(part.images()[1].ravel())
    found = {
        "sessions": len(part.files),
        "images": len(repeats),
        "images_seen_thrice": int(np.count_nonzero(repeats == 3)),
    }
    return [f"{f'Subject {subject}':<30}{'found':>8}{'published':>11}"] + [
        f"  {key.replace('_', ' '):<28}{count:>8,}{layout[key][subject - 1]:>11,}"
        + _DIFFERS * (count != layout[key][subject - 1])
        for key, count in found.items()
    ]


def _ncsnr_line(root: Root, layout: dict[str, Any], subject: int) -> str:
    folder = layout["betas"].format(
        subject=subject, space="fsaverage", version=layout["versions"]["b3"]
    )
    title, published = "median ncsnr in nsdgeneral", layout["median_ncsnr"][subject - 1]
    inside = []
    try:
        for hemi in hemispheres(None):
            ncsnr = read_vertex_values(root, f"{folder}/{hemi}.ncsnr.mgh")
            regions, _ = Atlas(root, layout, subject, "nsdgeneral").on_surface(hemi, len(ncsnr))
            inside.append(ncsnr[regions != ""])
    except FileNotFoundError as error:
        return f"  {title:<28}{'-':>8}{published:>11.3f}  needs both hemispheres. {error}"
    median = float(np.nanmedian(np.concatenate(inside)))
    return f"  {title:<28}{median:>8.3f}{published:>11.3f}" + _DIFFERS * (
        abs(median - published) > 0.005
    )
