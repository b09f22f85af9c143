"""Users' own files as labelled responses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.datasets.files.formats.arrays import ARRAY_SUFFIXES
from neurotopo.datasets.files.formats.readers import read_scan
from neurotopo.datasets.files.formats.scan import Hints, Scan
from neurotopo.datasets.files.formats.stored import Stored, gather
from neurotopo.datasets.files.frames import Labels, with_frames
from neurotopo.datasets.files.layouts import Layout, as_listed, in_volume, on_surface
from neurotopo.datasets.files.parsing import Paths, existing_files, one_file
from neurotopo.datasets.files.region_names import GivenNames
from neurotopo.datasets.files.regions import Regions, in_regions, mask_at, regions_at
from neurotopo.datasets.files.sidecar import read_sidecar
from neurotopo.datasets.files.surfaces import hemisphere_in_name, hemisphere_of
from neurotopo.fsaverage import AMBIGUOUSLY_ORDERED, HEMISPHERES, N_VERTICES, with_geometry
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.responses import point_dim

_LAZY_BYTES = 2**28


def open_responses(
    path: Paths,
    *,
    images: Labels | None = None,
    runs: Labels | None = None,
    conditions: Labels | Sequence[Labels] | None = None,
    hemi: str | Sequence[str] | None = None,
    surface: str | None = None,
    geometry: PathLike | bool = True,
    reference: PathLike | None = None,
    mask: Paths | None = None,
    atlas: Paths | None = None,
    names: GivenNames | None = None,
    roi: str | Sequence[str] | None = None,
    variable: str | None = None,
    dims: tuple[str, str] | None = None,
    lazy: bool | None = None,
) -> xr.DataArray:
    """Open surface, volume, CIFTI, GLMsingle or array files as (voxel or unit, image) responses.

    Parameters
    ----------
    path
        One file, or a list: of runs, which are joined in order, and of both hemispheres. Files of
        one frame each, such as SPM's betas, make one run.
    images
        What each frame shows; by default 0, 1, 2, ... If labels repeat, the frames are single
        trials, ready for `zscore_runs` and `average_repeats`.
    runs
        Each frame's run; by default the number of its file.
    conditions
        For GLMsingle: what each column of the design showed; by default its number, from 0. Several
        sessions may have a list each.
    hemi, surface
        For surface data: "lh" or "rh" (or one for each file) where the files do not say, and the
        fsaverage resolution where the number of vertices leaves doubt.
    geometry
        A folder of fsaverage meshes, or False to put off attaching positions.
    reference
        For GLMsingle's volumes and other 4-D arrays: an image on their grid, such as a BOLD run.
    mask
        A file (one for each hemisphere) whose points above zero are kept. By default a volume
        keeps the voxels of its atlas, and other data keep all.
    atlas, names
        A label file (one for each hemisphere) that gives the coordinate `roi`, and the names of
        its codes: a dict, a list, a pandas Series or table, or a file such as BIDS's dseg.tsv.
    roi
        The regions to keep.
    variable, dims
        For array files: which array, and its axes, such as `("image", "voxel")`.
    lazy
        Whether to leave the values in their files until they are used. By default that is done
        above 256 MB, where the format allows it.
    """
    paths = existing_files(path)
    hemis = _hemispheres(hemi, paths)
    require_choice("surface", surface, (*N_VERTICES, None))
    scans = [read_scan(p, Hints(h, variable, dims)) for p, h in zip(paths, hemis, strict=True)]
    notes = [read_sidecar(s.path, (s.values.n_points, s.values.n_frames)) for s in scans]
    scans = [_as_noted(scan, note) for scan, note in zip(scans, notes, strict=True)]
    kind = _kind(scans, is_placed=any(x is not None for x in (hemi, surface, atlas, mask)))
    is_array = all(each.suffix.lower() in ARRAY_SUFFIXES for each in paths)
    applies = {
        "variable": (variable, is_array),
        "dims": (dims, is_array and (kind == "array" or "unit" not in (dims or ()))),
        "conditions": (conditions, all(scan.n_conditions is not None for scan in scans)),
        "reference": (reference, is_array and kind == "volume"),
        "hemi": (hemi, kind == "surface"),
        "surface": (surface, kind == "surface"),
        "names": (names, atlas is not None),
    }
    for option, (value, is_used) in applies.items():
        if value is not None and not is_used:
            raise ValueError(f"{option}= does not apply to {scans[0].name} with these options.")

    if kind == "surface":
        surface = surface or notes[0].get("surface")
        sides = [_side(scan, given) for scan, given in zip(scans, hemis, strict=True)]
        layout = on_surface(scans, sides, surface)
    elif kind == "volume":
        layout = in_volume(scans, None if reference is None else one_file(reference, "reference"))
    else:
        layout = as_listed(scans, "unit" if "unit" in (dims or ()) else "voxel")
    if atlas is None and all(scan.table for scan in scans):
        atlas = paths
    kept, regions = _selection(layout, mask, atlas, names, roi)
    points, rows = layout.select(kept)
    if regions is not None:
        points = points.assign_coords(roi=("voxel", regions.of(kept)))
    points = _placed(_with_notes(points, notes, kept), scans[0], surface, geometry)
    values = gather(rows, lazy=_is_lazy(lazy, len(kept), layout))
    responses = xr.DataArray(values, points.coords, (*points.dims, "image"), name="responses")
    responses = with_frames(responses, layout.runs, images, runs, conditions)
    point_dim(responses, paths[0].name)
    firsts = [run[0] for run in layout.runs]
    facts = {
        "files": [each.name for each in paths],
        "run_files": [paths.index(scan.path) for scan in firsts],
        "run_lengths": [scan.values.n_frames for scan in firsts],
        "run_t_r": [scan.t_r or 0.0 for scan in firsts],  # by the header; 0 if it does not say
    }
    return responses.assign_attrs(facts, made_by="open_responses")


def _hemispheres(hemi: str | Sequence[str] | None, paths: list[Path]) -> list[str | None]:
    hemis: list = list(hemi) if isinstance(hemi, list | tuple) else [hemi] * len(paths)
    for each in hemis:
        require_choice("hemi", each, (*HEMISPHERES, None))
    if len(hemis) != len(paths):
        raise ValueError(f"hemi has {len(hemis)} entries for {len(paths)} files.")
    return hemis


def _as_noted(scan: Scan, note: dict[str, Any]) -> Scan:
    if not note:
        return scan
    kind = "surface" if "hemi" in note else scan.kind
    mesh, hemi = note.get("space", scan.mesh), scan.hemi or note.get("hemi")
    return replace(scan, kind=kind, hemi=hemi, mesh=mesh, frames=note["frames"])


def _kind(scans: list[Scan], *, is_placed: bool) -> str:
    """An array lies on a surface if the call or its name says so."""
    if len(kinds := {scan.kind for scan in scans}) != 1:
        found = examples(f"{scan.name} ({scan.kind})" for scan in scans)
        raise ValueError(f"path must name files of one kind, but got {found}.")
    (kind,) = kinds
    has_both = {hemisphere_in_name(scan.name) for scan in scans} >= set(HEMISPHERES)
    if kind == "array":
        is_marked = scans[0].n_conditions is not None and hemisphere_in_name(scans[0].name)
        return "surface" if is_placed or has_both or is_marked else kind
    if has_both and kind != "surface":
        raise ValueError(
            f"{examples(scan.name for scan in scans)} are named for both hemispheres, but would "
            f"be joined as runs, since they are {kind} files. Open them one at a time."
        )
    return kind


def _side(scan: Scan, given: str | None) -> str:
    if not (side := hemisphere_of(scan, given)):
        raise ValueError(
            f"Nothing says which hemisphere {scan.name} is. Give hemi='lh' or 'rh', or put "
            "'lh.' or 'rh.' before its name."
        )
    return side


def _selection(
    layout: Layout,
    mask: Paths | None,
    atlas: Paths | None,
    names: GivenNames | None,
    roi: str | Sequence[str] | None,
) -> tuple[np.ndarray, Regions | None]:
    """The points to keep, and the atlas's regions."""
    places, first = layout.places, layout.runs[0][0]
    is_kept, regions = np.ones(places.count, bool), None
    if atlas is not None:
        regions = regions_at(places, existing_files(atlas, "atlas"), names)
        if not regions.codes.any():
            raise ValueError(f"The atlas selects no point of {first.name}: no code is above zero.")
        if first.kind == "volume":
            is_kept = regions.codes > 0
    if mask is not None:
        is_kept = mask_at(places, existing_files(mask, "mask"))
    if roi is not None:
        own = regions
        if own is None and first.points is not None:
            own = Regions(*np.unique(first.points["roi"].values, return_inverse=True)[::-1])
        if own is None:
            raise ValueError("roi= needs regions to choose from. Give a label file as atlas=.")
        present = own.names[np.unique(own.codes[is_kept])].tolist()
        is_kept &= in_regions(own.names, roi, sorted(present))[own.codes]
    if not is_kept.any():
        raise ValueError(f"roi={roi!r} selects nothing.")
    return np.flatnonzero(is_kept), regions


def _with_notes(points: xr.Dataset, notes: list[dict[str, Any]], kept: np.ndarray) -> xr.Dataset:
    if any(note.get("simulated") for note in notes):
        points = points.assign_coords(simulated=True)
    if len(declared := {note.get("serial") for note in notes}) == 1 and None not in declared:
        points = points.assign_coords(serial=declared.pop())
    if "voxel" in notes[0]:  # a CIFTI file holds only the points that were exported
        points = points.assign_coords(voxel=np.array(notes[0]["voxel"])[kept])
    if "surface" in notes[0] and "space" in points.coords:
        points = points.drop_vars("space").assign_coords(surface=notes[0]["surface"])
    return points


def _placed(
    points: xr.Dataset, scan: Scan, surface: str | None, geometry: PathLike | bool
) -> xr.Dataset:
    folder = None if isinstance(geometry, bool) else geometry
    if "surface" not in points.coords:
        if folder is not None:
            raise ValueError(f"geometry= does not apply to {scan.name}, which is not on fsaverage.")
        return points
    resolution = points["surface"].item()
    if resolution in AMBIGUOUSLY_ORDERED and scan.kind != "cifti" and not (surface or folder):
        raise ValueError(
            f"{scan.name} is on {resolution}, whose vertices FreeSurfer and nilearn number "
            f"differently. Give geometry= the folder with its lh.sphere and rh.sphere, or "
            f"surface={resolution!r} if they are the first {N_VERTICES[resolution]:,} vertices of "
            "fsaverage."
        )
    return points if geometry is False else with_geometry(points, folder=folder)


def _is_lazy(asked: bool | None, n_points: int, layout: Layout) -> bool:
    files: list[Stored] = [scan.values for run in layout.runs for scan in run]
    packed = [each.path.name for each in files if not each.can_seek]
    if asked and packed:
        raise ValueError(
            f"{examples(packed, 3)} cannot be read lazily. That needs an uncompressed NIfTI, MGH "
            "or CIFTI file, a plain .npy, or HDF5."
        )
    n_frames = sum(run[0].values.n_frames for run in layout.runs)
    is_large = n_points * n_frames * files[0].dtype.itemsize > _LAZY_BYTES
    return is_large and not packed if asked is None else bool(asked)
