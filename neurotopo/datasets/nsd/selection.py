"""What a user asked for, resolved into files, points and trials. Only small files are read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.datasets.files.formats.images import grid_of
from neurotopo.datasets.files.regions import in_regions
from neurotopo.datasets.files.surfaces import fsaverage_resolution
from neurotopo.datasets.files.volumes import voxel_points
from neurotopo.datasets.nsd.atlases import (
    Atlas,
    Wanted,
    choose_atlas,
    read_small_image,
    read_vertex_values,
)
from neurotopo.datasets.nsd.design import Design
from neurotopo.datasets.nsd.session_files import (
    SessionFile,
    check_mgh_headers,
    describe_file,
    find_sessions,
)
from neurotopo.datasets.roots import Root
from neurotopo.fsaverage import hemispheres
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import require_choice
from neurotopo.store.digests import short_digest

SPACES = ("fsaverage", "func1pt8mm")


@dataclass(frozen=True)
class Part:
    """The chosen points of one series of files: a hemisphere's, or the volume's."""

    name: str
    files: tuple[SessionFile, ...]
    shown: np.ndarray  # (session, trial) nsdId
    points: xr.Dataset
    zscore: bool

    @property
    def indices(self) -> np.ndarray:
        return self.points["vertex" if "vertex" in self.points.coords else "voxel"].values

    def images(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted images, and each (session, trial)'s position among them."""
        images, position = np.unique(self.shown, return_inverse=True)
        return images, position.reshape(self.shown.shape)

    def settings_key(self) -> str:
        return short_digest(self.zscore, [file.root.url(file.relative) for file in self.files])

    def contents_key(self) -> str:
        return short_digest(
            [(file.size, file.modified) for file in self.files], self.shown.tobytes()
        )


def select(
    root: Root,
    layout: dict[str, Any],
    design: Design,
    subject: int,
    *,
    hemi: str | None,
    roi: Wanted,
    atlas: PathLike | None,
    sessions: Sequence[int] | None,
    betas: str,
    space: str,
    zscore: bool,
) -> tuple[list[Part], list[int]]:
    """The parts that have any chosen point, and the session numbers."""
    sides = hemispheres(hemi)
    require_choice("space", space, SPACES)
    version = layout["versions"].get(betas, betas)
    require_choice("betas", betas, [*layout["versions"], *layout["versions"].values()])
    atlas, regions, is_restricted = choose_atlas(atlas, roi, layout["atlases"])
    if space != "fsaverage" and hemi and not is_restricted:
        raise ValueError("In the volume, only regions have a hemisphere. Give roi= with hemi=.")

    folder = layout["betas"].format(subject=subject, space=space, version=version)
    listing = root.listing(folder)
    if space == "fsaverage":
        choices = [{side: f"{side}.betas_session{{:02}}.mgh" for side in sides}]
    else:
        choices = [{"volume": f"betas_session{{:02}}.{kind}"} for kind in ("nii.gz", "hdf5")]
    counts = layout["sessions"][subject - 1], layout["withheld_sessions"]
    found = [find_sessions(set(listing), list(c.values()), *counts, sessions) for c in choices]
    patterns, (numbers, missing) = min(
        zip(choices, found, strict=True), key=lambda option: (len(option[1][1]), -len(option[1][0]))
    )
    if missing:
        more = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise FileNotFoundError(
            f"{root.url(f'{folder}/{missing[0]}')} is missing{more}. Download it, or choose the "
            "sessions that you have with sessions=."
        )

    labels = Atlas(root, layout, subject, atlas)
    parts = []
    known: dict[str, None] = {}
    for name, pattern in patterns.items():
        if name == "volume":
            points, grid, names = _volume_points(root, folder, labels, hemi)
        else:
            points, grid, names = _surface_points(root, folder, labels, name)
        known |= dict.fromkeys(names)
        files = tuple(
            describe_file(root, f"{folder}/{file}", listing[file], design.trials_per_session, grid)
            for file in map(pattern.format, numbers)
        )
        if name != "volume":
            check_mgh_headers(files)
        shown = design.shown[subject - 1, np.array(numbers) - 1]
        parts.append(Part(f"subj{subject:02}.{version}.{name}", files, shown, points, zscore))
    if is_restricted:
        parts = [_restricted(part, regions, list(known)) for part in parts]
    if not (parts := [part for part in parts if len(part.indices)]):
        raise ValueError(f"Subject {subject} has no vertex or voxel in roi={roi!r}.")
    return parts, numbers


def keep_points(part: Part, is_kept: np.ndarray) -> Part:
    return replace(part, points=part.points.isel(voxel=is_kept))


def _restricted(part: Part, wanted: Wanted, known: list[str]) -> Part:
    regions = part.points["roi"].values
    return keep_points(
        part, regions != "" if wanted is None else in_regions(regions, wanted, known)
    )


def _surface_points(
    root: Root, folder: str, atlas: Atlas, hemi: str
) -> tuple[xr.Dataset, tuple[int, ...], list[str]]:
    ncsnr = read_vertex_values(root, f"{folder}/{hemi}.ncsnr.mgh")
    count = len(ncsnr)
    regions, names = atlas.on_surface(hemi, count)
    coords: dict[str, Any] = {
        "voxel": np.arange(count) + count * (hemi == "rh"),
        "hemi": ("voxel", np.full(count, hemi)),
        "vertex": ("voxel", np.arange(count)),
        "roi": ("voxel", regions),
        "ncsnr": ("voxel", ncsnr),
    }
    if surface := fsaverage_resolution(count):
        coords["surface"] = surface
    return xr.Dataset(coords=coords), (count,), names


def _volume_points(
    root: Root, folder: str, atlas: Atlas, hemi: str | None
) -> tuple[xr.Dataset, tuple[int, ...], list[str]]:
    ncsnr = read_small_image(root, f"{folder}/ncsnr.nii.gz")
    grid = grid_of(ncsnr)
    regions, names, is_cortex = atlas.in_volume(hemi, grid)
    cortex = np.flatnonzero(is_cortex)
    points = voxel_points(grid, cortex, np.unravel_index(cortex, grid.shape)).assign_coords(
        roi=("voxel", regions[is_cortex]),
        ncsnr=("voxel", ncsnr.get_fdata(dtype=np.float32).ravel()[is_cortex]),
    )
    return points, grid.shape, names
