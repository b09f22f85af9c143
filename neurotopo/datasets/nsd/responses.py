"""NSD's betas as lazy responses."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.catalog import catalog_entry
from neurotopo.datasets.lazy import lazy_blocks
from neurotopo.datasets.nsd.atlases import Wanted
from neurotopo.datasets.nsd.copies import BLOCK, find_copy
from neurotopo.datasets.nsd.design import read_design
from neurotopo.datasets.nsd.selection import Part, keep_points, select
from neurotopo.datasets.nsd.session_files import SessionFile
from neurotopo.datasets.roots import any_root
from neurotopo.datasets.subjects import Subjects, open_subjects
from neurotopo.datasets.trials import trial_labels
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.ceilings import noise_ceiling
from neurotopo.store.digests import short_digest

_WIDE_BLOCK, _REMOTE_BLOCK = 16_384, 32_768


def open_nsd(
    subject: Subjects,
    *,
    root: PathLike | None = None,
    hemi: str | None = None,
    roi: Wanted = None,
    sessions: Sequence[int] | None = None,
    min_repeats: int = 1,
    atlas: PathLike | None = None,
    min_ceiling: float | None = None,
    trials: bool = False,
    betas: str = "b3",
    space: str = "fsaverage",
    zscore: bool = True,
    storage_options: dict[str, Any] | None = None,
) -> xr.DataArray:
    """The Natural Scenes Dataset as lazy (voxel, image) responses; `image` is the 0-based nsdId.

    Betas are z-scored per vertex within each scan session, and the repeats of each image are
    averaged. Opening reads only headers and small tables. Values come from the copy that
    `ingest_nsd` made, if it is current, and otherwise from the raw files.

    Parameters
    ----------
    subject
        1 to 8. A list adds the dimension `subject`, and keeps the images that all of them saw.
    root
        The folder or fsspec URL that holds `nsddata`; by default `NSD_ROOT`, or the catalog's.
    hemi
        "lh" or "rh"; by default both.
    roi, atlas
        The regions to keep, and the atlas that gives the coordinate `roi`: one of NSD's by name
        (by default "streams"), or a label file. An atlas given as `roi` keeps all its regions.
    sessions
        Session numbers, from 1, for a partial copy.
    min_repeats
        Keep the images shown at least this often in those sessions.
    min_ceiling
        Keep the vertices whose noise ceiling, a fraction of variance, is at least this.
    trials
        Single trials in the order shown, labelled like "2950#1", with `stimulus` and `session`.
    betas, space, zscore
        "b1", "b2" or "b3"; "fsaverage" or "func1pt8mm"; False for percent signal change.
    storage_options
        For fsspec.
    """
    if min_ceiling is not None and not 0 <= min_ceiling <= 1:
        raise ValueError(f"min_ceiling must be a fraction, 0.1 for 10%, but got {min_ceiling}.")
    if space != "fsaverage" and isinstance(subject, Iterable):
        raise ValueError("Each subject's volume has a grid of its own. Open them one at a time.")
    place, layout = any_root("nsd", root, storage_options), catalog_entry("nsd").layout
    design = read_design(place, layout)
    options: dict[str, Any] = {"hemi": hemi, "betas": betas, "space": space, "zscore": zscore}

    def open_one(number: int) -> xr.DataArray:
        parts, numbers = select(
            place, layout, design, number, roi=roi, atlas=atlas, sessions=sessions, **options
        )
        frames = _frames(parts[0], numbers, design.shared, trials)
        is_kept = frames["n_shown"].values >= min_repeats
        if not is_kept.any():
            raise ValueError(f"No image was shown {min_repeats} times in these sessions.")
        frames = frames.drop_vars("n_shown").isel(image=is_kept)
        if min_ceiling is not None:
            parts = _above_ceiling(parts, frames, min_ceiling)
        blocks = [_single_trials(part) if trials else _averages(part) for part in parts]
        values = da.concatenate(blocks)
        values = values if is_kept.all() else values[:, np.flatnonzero(is_kept)]
        points = xr.concat(
            [part.points for part in parts], "voxel", coords="minimal", compat="override"
        )
        attrs = {
            "made_by": "open_nsd",
            "sessions": numbers,
            "min_repeats": min_repeats,
            "min_ceiling": min_ceiling,
            "source_files": short_digest([part.contents_key() for part in parts]),
            **options,
        }
        coords = {**points.coords, **frames.coords}
        return xr.DataArray(values, coords, ("voxel", "image"), "betas", attrs)

    return open_subjects(subject, len(layout["sessions"]), open_one)


def _frames(part: Part, sessions: list[int], shared: np.ndarray, trials: bool) -> xr.Dataset:
    images, image_of = part.images()
    counts = np.bincount(image_of.ravel())
    if not trials:
        on_image = {"image": images, "n_repeats": counts, "n_shown": counts}
    else:
        images = part.shown.ravel()
        on_image = {
            "image": trial_labels(images),
            "stimulus": images,
            "frame": np.arange(len(images)),
            "session": np.repeat(sessions, part.shown.shape[1]),
            "n_repeats": np.ones(len(images), int),
            "n_shown": counts[image_of.ravel()],
        }
    on_image["shared"] = pd.Index(images).isin(shared)
    return xr.Dataset(coords={name: ("image", values) for name, values in on_image.items()})


def _above_ceiling(parts: list[Part], frames: xr.Dataset, least: float) -> list[Part]:
    kept = []
    for part in parts:
        shape = len(part.indices), frames.sizes["image"]
        coords = {**part.points.coords, **frames.coords}
        shell = xr.DataArray(np.broadcast_to(0.0, shape), coords, ("voxel", "image"))
        if (is_kept := noise_ceiling(shell).values >= least).any():
            kept.append(keep_points(part, is_kept))
    if not kept:
        raise ValueError(f"No vertex or voxel has a noise ceiling of {least} or more.")
    return kept


def _block_width(part: Part, usual: int) -> int:
    """A remote or gzipped file is fetched or unpacked anew for each block, so it gets few."""
    if not part.files[0].root.is_local:
        return _REMOTE_BLOCK
    return _WIDE_BLOCK if part.files[0].is_sequential else usual


def _averages(part: Part) -> da.Array:
    if copy := find_copy(part):
        return copy[1].data.T
    images, image_of = part.images()
    width = _block_width(part, BLOCK)
    read = partial(_read_averages, part.files, part.zscore, image_of)
    version = part.settings_key(), part.contents_key()
    return lazy_blocks(read, part.indices, width, images.shape, np.float32, version)


def _single_trials(part: Part) -> da.Array:
    sessions, shape, keys = [], part.shown.shape[1:], (part.settings_key(), part.contents_key())
    for file in part.files:
        read, version = partial(_read_trials, file, part.zscore), (*keys, file.relative)
        sessions.append(
            lazy_blocks(
                read, part.indices, _block_width(part, _WIDE_BLOCK), shape, np.float32, version
            )
        )
    return da.concatenate(sessions, axis=1)


def _read_trials(file: SessionFile, zscore: bool, indices: np.ndarray) -> np.ndarray:
    return next(_sessions([file], zscore, indices)).T


def _read_averages(
    files: Sequence[SessionFile], zscore: bool, image_of: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    from neurotopo.datasets.nsd.averaging import average_sessions

    sessions = _sessions(files, zscore, indices)
    return average_sessions(sessions, image_of, image_of.max() + 1, len(indices)).T


def _sessions(files: Sequence[SessionFile], zscore: bool, indices: np.ndarray) -> Iterator:
    from neurotopo.datasets.nsd.averaging import prepare_session

    n_missing = 0
    for file in files:
        betas = file.read(indices)
        n_missing += prepare_session(betas, zscore)
        if n_missing and file is files[-1]:
            warnings.warn(
                f"{n_missing:,} vertex-sessions in a block of {len(indices):,} vertices have "
                "no data. Their trials are missing, and averages use the other repeats.",
                stacklevel=1,
            )
        yield betas


def raw_bytes(responses: xr.DataArray) -> float:
    """Roughly how much of the raw files these responses are read from."""
    n_files = len(responses.attrs["sessions"]) * len(set(responses["hemi"].values))
    return 4.0 * 750 * n_files * responses["vertex"].max().item()
