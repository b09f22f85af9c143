"""Users' own files as labelled responses."""

import os
from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
import xarray as xr

from neurotopo.datasets.files import surfaces, volumes
from neurotopo.datasets.files.arrays import ARRAY_SUFFIXES, read_array
from neurotopo.datasets.files.regions import (
    Names,
    in_regions,
    name_codes,
    names_beside,
    read_surface_regions,
)
from neurotopo.datasets.trials import label_trials
from neurotopo.fsaverage import AMBIGUOUSLY_ORDERED, N_VERTICES, hemispheres, with_geometry
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples
from neurotopo.schema.responses import POINT_DIMS, point_dim

Paths = PathLike | Sequence[PathLike]
Runs = list[np.ndarray]  # each (point, image)

_SUFFIXES = (".mgh", ".mgz", ".gii", ".gii.gz", ".nii", ".nii.gz", *ARRAY_SUFFIXES)


def open_responses(
    path: Paths,
    *,
    images: Sequence[int | str] | np.ndarray | None = None,
    runs: Sequence[int | str] | np.ndarray | None = None,
    hemi: str | None = None,
    surface: str | None = None,
    geometry: PathLike | bool = True,
    mask: PathLike | None = None,
    atlas: Paths | None = None,
    names: Names | None = None,
    roi: str | Sequence[str] | None = None,
    variable: str | None = None,
    dims: tuple[str, str] | None = None,
) -> xr.DataArray:
    """Read surface, NIfTI, CIFTI, NumPy or MATLAB files into memory as (voxel or unit, image).

    Parameters
    ----------
    path
        One file, or a list: of runs, which are joined in order, and of both hemispheres.
    images
        What each frame shows; by default 0, 1, 2, ... If labels repeat, the frames are single
        trials, ready for `zscore_runs` and `average_repeats`.
    runs
        Each frame's run; by default the number of its file.
    hemi, surface
        For surface data: "lh" or "rh" where the file does not say, and the fsaverage resolution
        where the number of vertices leaves doubt.
    geometry
        A folder of fsaverage meshes, or False to put off attaching positions.
    mask
        For volumes: a file whose voxels above zero are kept. By default, those of the atlas.
    atlas, names
        A label file (one for each hemisphere) that gives the coordinate `roi`, and the names of
        its codes if neither it nor a .ctab file beside it has them.
    roi
        The regions to keep.
    variable, dims
        For array files: which array, and its axes, such as `("image", "voxel")`.
    """
    paths, atlases = _as_paths(path), _as_paths(atlas) if atlas is not None else []
    hemispheres(hemi)
    kinds = {_kind(each) for each in paths}
    if len(kinds) != 1:
        raise ValueError(
            f"path must name one or more files of one kind, but got {examples(paths)}."
        )
    kind = kinds.pop()
    applies = {
        "mask": (mask, kind == "volume"),
        "variable": (variable, kind == "array"),
        "dims": (dims, kind == "array"),
        "hemi": (hemi, kind in ("surface", "array")),
        "surface": (surface, kind == "surface" or (kind == "array" and hemi is not None)),
        "atlas": (atlas, kind in ("surface", "volume") or (kind == "array" and hemi is not None)),
        "names": (names, atlas is not None),
    }
    for option, (value, is_used) in applies.items():
        if value is not None and not is_used:
            raise ValueError(f"{option}= does not apply to {paths[0].name} with these options.")

    if kind == "volume":
        parts, points = _open_volumes(paths, mask, atlases, names)
    elif kind == "cifti":
        parts, points = _open_cifti(paths)
    elif kind == "array" and hemi is None:
        parts = [_read_matrix(each, variable, dims) for each in paths]
        dim = "unit" if "unit" in (dims or ()) else "voxel"
        points = xr.Dataset(coords={dim: np.arange(len(parts[0]))})
    else:
        if kind == "array":
            sides = {str(hemi): [_read_matrix(each, variable, dims) for each in paths]}
        else:
            sides = _by_hemisphere(paths, hemi)
        parts, points = _on_surface(sides, paths[0], surface, geometry)
        if atlases:
            points.coords["roi"] = ("voxel", _surface_regions(sides, atlases, names))

    responses = _join_runs(parts, points, paths, runs)
    responses = label_trials(responses, images)
    if roi is not None:
        if "roi" not in responses.coords:
            raise ValueError("roi= needs regions to choose from. Give a label file as atlas=.")
        regions = responses["roi"].values
        responses = responses[in_regions(regions, roi, np.unique(regions).tolist())]
    point_dim(responses, paths[0].name)
    return responses.assign_attrs(made_by="open_responses", files=[each.name for each in paths])


def _as_paths(given: Paths) -> list[Path]:
    paths = [local_path(p) for p in ([given] if isinstance(given, str | os.PathLike) else given)]
    for each in paths:
        if not each.exists():
            raise FileNotFoundError(f"There is no file {each}.")
    if len(set(paths)) < len(paths):
        raise ValueError(f"A file is named twice among {examples(p.name for p in paths)}.")
    return paths


def _kind(path: Path) -> str:
    name = path.name.lower()
    if path.is_dir() or not name.endswith(_SUFFIXES):
        raise ValueError(
            f"{path} must be a file ending in {', '.join(_SUFFIXES)}. For a store, use nt.load."
        )
    if name.endswith(ARRAY_SUFFIXES):
        return "array"
    if ".gii" in name:
        return "surface"
    image = volumes.load_image(path)
    if isinstance(image, nib.Cifti2Image):
        return "cifti"
    is_surface = isinstance(image, nib.MGHImage) and min(image.shape[:3]) == 1
    return "surface" if is_surface else "volume"


def _by_hemisphere(paths: list[Path], hemi: str | None) -> dict[str, Runs]:
    sides: dict[str, Runs] = {}
    for path in paths:
        values, found = surfaces.read_surface(path)
        if found and hemi and found != hemi:
            raise ValueError(f"{path.name} is of {found}, but hemi={hemi!r} was given.")
        if not (side := found or hemi):
            raise ValueError(
                f"Nothing says which hemisphere {path.name} is. Give hemi='lh' or 'rh', or put "
                "'lh.' or 'rh.' before its name."
            )
        sides.setdefault(side, []).append(values)
    lengths = {side: [run.shape[1] for run in parts] for side, parts in sides.items()}
    if len(sides) == 2 and lengths["lh"] != lengths["rh"]:
        raise ValueError(f"The hemispheres' files have different numbers of frames: {lengths}.")
    return dict(sorted(sides.items()))


def _on_surface(
    sides: dict[str, Runs], path: Path, surface: str | None, geometry: PathLike | bool
) -> tuple[Runs, xr.Dataset]:
    counts = {side: len(parts[0]) for side, parts in sides.items()}
    count = min(counts.values()) if len(set(counts.values())) == 1 else -1
    folder = None if isinstance(geometry, bool) else geometry
    if surface is not None and N_VERTICES.get(surface) != count:
        raise ValueError(f"surface={surface!r} does not fit {counts} vertices: see {N_VERTICES}.")
    resolution = surface or surfaces.fsaverage_resolution(count, path)
    if resolution in AMBIGUOUSLY_ORDERED and surface is None and folder is None:
        raise ValueError(
            f"{path.name} is on {resolution}, whose vertices FreeSurfer and nilearn number "
            f"differently. Give geometry= the folder with its lh.sphere and rh.sphere, or "
            f"surface={resolution!r} if they are the first {count:,} vertices of fsaverage."
        )
    points = surfaces.surface_points(counts, resolution)
    if geometry is not False:
        points = with_geometry(points, folder=folder)
    runs = zip(*sides.values(), strict=True)
    return [run[0] if len(run) == 1 else np.vstack(run) for run in runs], points


def _surface_regions(
    sides: dict[str, Runs], atlases: list[Path], names: Names | None
) -> np.ndarray:
    files = {surfaces.hemisphere_in_name(path): path for path in atlases}
    if len(sides) == 1 and list(files) == [None]:
        files = dict.fromkeys(sides, atlases[0])
    if missing := [side for side in sides if side not in files]:
        raise ValueError(f"atlas needs a file for {missing[0]}, with '{missing[0]}' in its name.")
    return np.concatenate(
        [read_surface_regions(files[side], len(parts[0]), names) for side, parts in sides.items()]
    )


def _open_volumes(
    paths: list[Path], mask: PathLike | None, atlases: list[Path], names: Names | None
) -> tuple[Runs, xr.Dataset]:
    images = [volumes.load_image(path) for path in paths]
    grid, grid_name = images[0], paths[0].name
    for image, path in zip(images, paths, strict=True):
        volumes.require_same_grid(image, path.name, grid, grid_name)
    if len(atlases) > 1:
        raise ValueError(f"A volume takes one atlas, but got {len(atlases)}.")
    is_selected, regions = np.ones(grid.shape[:3], bool), None
    if atlases:
        codes = volumes.volume_on_grid(atlases[0], grid, grid_name)
        regions = name_codes(codes, names or names_beside(atlases[0]), atlases[0])
        is_selected = regions != ""
    if mask is not None:
        is_selected = volumes.volume_on_grid(_as_paths(mask)[0], grid, grid_name) > 0
    if not is_selected.any():
        raise ValueError(f"{mask or atlases[0]} selects no voxel: none is above zero.")
    points = volumes.voxel_points(grid, is_selected)
    if regions is not None:
        points.coords["roi"] = ("voxel", regions[is_selected])
    pairs = zip(images, paths, strict=True)
    return [volumes.read_voxels(image, path, is_selected) for image, path in pairs], points


def _open_cifti(paths: list[Path]) -> tuple[Runs, xr.Dataset]:
    opened = [volumes.read_cifti(volumes.load_image(path), path) for path in paths]
    for (_, points), path in zip(opened, paths, strict=True):
        if not points.equals(opened[0][1]):
            raise ValueError(f"{path.name} and {paths[0].name} cover different grayordinates.")
    return [values for values, _ in opened], opened[0][1]


def _read_matrix(path: Path, variable: str | None, dims: tuple[str, str] | None) -> np.ndarray:
    values = read_array(path, variable)
    if values.ndim != 2:
        raise ValueError(f"{path.name} must hold a 2-D array, but has shape {values.shape}.")
    if dims is None or sorted(dims) not in (["image", dim] for dim in POINT_DIMS):
        raise ValueError(
            f"{path.name} has shape {values.shape}, and does not say which axis is which. Give "
            f"dims=('image', 'voxel') or ('voxel', 'image'), or 'unit' for a network; got {dims}."
        )
    return values.T if dims[0] == "image" else values


def _join_runs(
    parts: Runs,
    points: xr.Dataset,
    paths: list[Path],
    runs: Sequence[int | str] | np.ndarray | None,
) -> xr.DataArray:
    if len({len(part) for part in parts}) > 1:
        sizes = examples(len(part) for part in parts)
        raise ValueError(f"{examples(p.name for p in paths)} differ in their points: {sizes}.")
    values = parts[0] if len(parts) == 1 else np.hstack(parts)
    responses = xr.DataArray(values, points.coords, (*points.dims, "image"), name="responses")
    if runs is None and len(parts) > 1:
        runs = np.repeat(np.arange(1, len(parts) + 1), [part.shape[1] for part in parts])
    if runs is not None:
        if np.size(runs) != values.shape[1]:
            raise ValueError(f"runs has {np.size(runs):,} entries for {values.shape[1]:,} frames.")
        responses.coords["run"] = ("image", np.ravel(runs))
    return responses
