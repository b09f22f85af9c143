"""Maps, regions and responses as files that brain viewers open."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.datasets.files.formats import cifti
from neurotopo.datasets.files.formats.gifti import write_gifti
from neurotopo.datasets.files.formats.images import write_mgh, write_nifti
from neurotopo.datasets.files.formats.readers import read_scan
from neurotopo.datasets.files.parsing import one_file
from neurotopo.datasets.files.region_names import color_table_of, format_color_table, is_exported
from neurotopo.datasets.files.sidecar import describe, format_sidecar, read_sidecar, sidecar_of
from neurotopo.datasets.files.surfaces import hemisphere_in_name
from neurotopo.fsaverage import HEMISPHERES, N_VERTICES
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.progress import in_memory
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.grids import Grid
from neurotopo.schema.labels import find_labels, region_names, region_order
from neurotopo.schema.mappings import Side, as_map
from neurotopo.schema.options import examples
from neurotopo.schema.responses import is_simulated, points_of
from neurotopo.store.atomic import drafted

SUFFIXES = (*cifti.INTENTS, ".gii", ".mgh", ".mgz", ".nii", ".nii.gz")
_LABEL_SUFFIXES = (".label.gii", ".dlabel.nii")
_VALUE_SUFFIXES = (".func.gii", ".shape.gii", *(s for s in cifti.INTENTS if "label" not in s))


def export_map(
    values: xr.DataArray,
    path: PathLike,
    *,
    mapping: xr.Dataset | None = None,
    side: Side | None = None,
    like: PathLike | None = None,
    overwrite: bool = False,
) -> Path | list[Path]:
    """Write a map, regions or responses in the format that the suffix names. Return the path.

    Points without a value are NaN, or for regions 0. GIFTI, MGH and NIfTI hold one hemisphere, so
    values on both give two files, with "lh." and "rh." before the name, and a list of paths.
    `<file>.json` keeps the labels that a format has no place for, and `open_responses` reads it.

    Parameters
    ----------
    values
        On `voxel`, with at most one further dimension, such as `image`. Text is written as a label
        file, whose names go into `<file>.ctab` where the format has no table.
    path
        Ending in .func.gii, .label.gii, .mgh, .mgz, .nii, .nii.gz, .dscalar.nii, .dtseries.nii,
        .dlabel.nii, .pscalar.nii or .ptseries.nii.
    mapping, side
        For values on `pair`, such as `score`'s r: their mapping, and the side to write them on.
        By default that is the side with voxels, else the target.
    like
        A file on the same grid, mesh or parcels, for values that do not remember theirs.
    """
    path = local_path(path)
    if (suffix := next((s for s in SUFFIXES if path.name.lower().endswith(s)), None)) is None:
        raise ValueError(f"path must end in one of {', '.join(SUFFIXES)}, but is {path.name}.")
    content = _Content.of(as_map(values, mapping, side), path, suffix)
    reference = None if like is None else one_file(like, "like")
    if suffix in cifti.INTENTS:
        files = [_as_cifti(content, path, suffix, reference)]
    elif "vertex" in content.points.coords and (content.points["vertex"] >= 0).any():
        files = list(_by_hemisphere(content, path, suffix, reference))
    else:
        files = [_as_volume(content, path, suffix, reference)]
    _write(files, content, overwrite)
    return files[0].path if len(files) == 1 else [file.path for file in files]


@dataclass(frozen=True)
class _Content:
    source: xr.DataArray
    points: xr.Dataset
    values: np.ndarray  # (point, frame)
    titles: list[str]
    table: dict[int, str] | None

    @classmethod
    def of(cls, data: xr.DataArray, path: Path, suffix: str) -> "_Content":
        is_text, name = data.dtype.kind in "OUST", path.name.lower()
        if name.endswith(_VALUE_SUFFIXES if is_text else _LABEL_SUFFIXES):
            raise ValueError(
                f"{path.name} is named for {'numbers' if is_text else 'labels'}, but these "
                f"values are {data.dtype}. Regions are text, and go to {examples(_LABEL_SUFFIXES)}."
            )
        if data.dims[0] != "voxel" or data.ndim > 2 - is_text or not data.size:
            raise ValueError(
                "values must be on 'voxel', and numbers may have one further dimension, but these "
                f"have {dict(data.sizes)}. Select or average over the others."
            )
        if varying := [n for n in ("grid", "hemi", "vertex", "x") if _varies(data, n)]:
            raise ValueError(
                f"{varying[0]!r} differs along {data.dims[1]!r}. Export one at a time."
            )
        require_memory(3 * data.nbytes, task=f"Writing {path.name}", way_out="Select fewer images.")
        values, table = in_memory(data, "the values", True).values.reshape(len(data), -1), None
        if is_text:
            names = region_names(values[:, 0])
            table = dict(enumerate(["", *region_order(names)]))
            values = pd.Index(table.values()).get_indexer(names).astype(np.int32)[:, None]
        else:
            values = _as_floats(values, is_single="nii" not in suffix, path=path)
        frames = data[data.dims[1]].values.tolist() if data.ndim > 1 else [data.name or "map"]
        titles = [f"{frame}{' (simulated)' * is_simulated(data)}" for frame in frames]
        return cls(data, points_of(data), values, titles, table)

    def placed(self, is_placed: np.ndarray, what: str) -> "_Content":
        """Points without a place may be dropped only if they have no value."""
        if is_placed.all():
            return self
        rest = self.values[~is_placed]
        if n_lost := int((rest > 0 if self.table else ~np.isnan(rest)).any(axis=1).sum()):
            raise ValueError(
                f"{n_lost:,} points with a value are not {what}. Select the others, or use CIFTI."
            )
        return self.part(np.flatnonzero(is_placed))

    def part(self, kept: np.ndarray) -> "_Content":
        return replace(self, points=self.points.isel(voxel=kept), values=self.values[kept])

    def spread(self, at: np.ndarray, count: int) -> np.ndarray:
        """(place, frame) values, frame after frame in memory, as the files have them."""
        if len(np.unique(at)) < len(at):
            raise ValueError("Several points lie at one place. Select one subject's or layer's.")
        shape, dtype = (count, self.values.shape[1]), self.values.dtype
        require_memory(
            2 * count * shape[1] * dtype.itemsize, task="Exporting", way_out="Select fewer images."
        )
        whole = np.full(shape, 0 if self.table else np.nan, dtype, "F")
        whole[at] = self.values
        return whole

    def coordinate(self, name: str) -> np.ndarray:
        return np.broadcast_to(self.points[name].values, len(self.values))


@dataclass(frozen=True)
class _File:
    path: Path
    values: np.ndarray  # (place, frame)
    write: Any  # (path)
    facts: dict[str, Any]  # for the sidecar
    has_table: bool


def _varies(data: xr.DataArray, name: str) -> bool:
    return name in data.coords and bool(set(data[name].dims) - {"voxel"})


def _as_floats(values: np.ndarray, *, is_single: bool, path: Path) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"values must be real numbers or text, but are {values.dtype}.")
    is_double = values.dtype == np.float64 and not is_single
    if values.dtype.kind in "iu" and (values.astype(np.float32) != values).any():
        if is_single:
            raise ValueError(
                f"{path.name} holds single precision, which would round these integers."
            )
        is_double = True
    return values.astype(np.float64 if is_double else np.float32, copy=False)


def _grid(content: _Content, like: Path | None) -> Grid:
    own = Grid.of(content.points)
    if "surface" in content.points.coords:
        size = N_VERTICES[content.points["surface"].item()]
        own = Grid(n_vertices=dict.fromkeys(HEMISPHERES, size))
    if like is None:
        return own
    scan = read_scan(like)
    grid = scan.grid
    if scan.kind == "surface":
        grid = Grid(n_vertices=dict.fromkeys(HEMISPHERES, scan.values.n_points))
    if any(grid.n_vertices.get(key) != size for key, size in own.n_vertices.items()):
        raise ValueError(f"{like.name} is not on the mesh of these values, {own.n_vertices}.")
    return grid


def _require_mesh(grid: Grid, key: str, vertices: np.ndarray) -> int:
    if vertices.max() >= (size := grid.n_vertices.get(key, 0)):
        raise ValueError(
            f"These values do not say how many vertices the mesh of {key} has. Give like= a file "
            "with a value for each."
        )
    return size


def _voxel_indices(content: _Content, grid: Grid) -> np.ndarray:
    if grid.affine is None or "z" not in content.points.coords:
        raise ValueError(
            "These values do not say where their points lie. A surface needs 'hemi' and 'vertex'; "
            "a volume needs 'x', 'y' and 'z', and its grid, which like= or open_responses' "
            "reference= gives. Parcels go to .pscalar.nii, and a network's units to nt.save."
        )
    return grid.indices(content.points)


def _as_image(
    content: _Content, path: Path, suffix: str, whole: np.ndarray, grid: Grid, facts: dict
) -> _File:
    write = write_nifti if "nii" in suffix else write_mgh
    shaped = whole.reshape(*(grid.shape or (len(whole), 1, 1)), -1, order="F")
    note = (
        content.titles[0]
        if len(content.titles) == 1
        else "simulated" * is_simulated(content.source)
    )
    return _File(path, whole, lambda to: write(to, shaped, grid, note), facts, False)


def _as_volume(content: _Content, path: Path, suffix: str, like: Path | None) -> _File:
    if "z" in content.points.coords:
        content = content.placed(np.isfinite(content.coordinate("z")), "voxels of a volume")
    indices = _voxel_indices(content, grid := _grid(content, like))
    if suffix == ".gii":
        raise ValueError("GIFTI holds surfaces, and these values are of a volume. Use .nii.gz.")
    at = np.asarray(np.ravel_multi_index(tuple(indices), grid.shape, order="F"))
    return _as_image(content, path, suffix, content.spread(at, int(np.prod(grid.shape))), grid, {})


def _by_hemisphere(
    content: _Content, path: Path, suffix: str, like: Path | None
) -> Iterator[_File]:
    if "hemi" not in content.points.coords:
        raise ValueError("These vertices have no 'hemi'. Add it: .assign_coords(hemi='lh').")
    is_cortex = np.isin(region_names(content.coordinate("hemi")), HEMISPHERES)
    content = content.placed(is_cortex & (content.coordinate("vertex") >= 0), "cortical vertices")
    hemis, grid = content.coordinate("hemi"), _grid(content, like)
    sides = [side for side in HEMISPHERES if (hemis == side).any()]
    if (named := hemisphere_in_name(path.name)) and [named] != sides:
        raise ValueError(
            f"{path.name} is named as {named}, but the values are of {' and '.join(sides)}."
        )
    for side in sides:
        own = content.part(np.flatnonzero(hemis == side))
        vertices = own.coordinate("vertex").astype(int)
        whole = own.spread(vertices, _require_mesh(grid, side, vertices))
        file = path if len(sides) == 1 else path.with_name(f"{side}.{path.name}")
        if suffix == ".gii":
            arguments = whole, side, own.titles, own.table
            yield _File(file, whole, lambda to, a=arguments: write_gifti(to, *a), {}, True)
        else:
            yield _as_image(own, file, suffix, whole, Grid(), {"hemi": side})


def _as_cifti(content: _Content, path: Path, suffix: str, like: Path | None) -> _File:
    if suffix.startswith(".p"):
        places: Any = like and nib.load(like)
        places = isinstance(places, nib.Cifti2Image) and places.header.get_axis(1)
        if not isinstance(places, nib.cifti2.ParcelsAxis):
            raise ValueError(f"{path.name} needs the parcels' vertices. Give like= a file of them.")
        at = find_labels(
            content.points["voxel"].values,
            places.name,
            lambda absent: f"like= has no parcels named {examples(absent)}.",
        )
        values, facts = content.spread(at, len(places)), {}
    else:
        content, places = _dense(content, _grid(content, like))
        values, labels = content.values, content.points["voxel"].values.tolist()
        facts = {} if labels == list(range(len(labels))) else {"voxel": labels}
    t_r = content.source.attrs.get("run_t_r", [0])[0] or 1.0
    arguments = values, places, content.titles, content.table, t_r
    return _File(path, values, lambda to: cifti.write_cifti(to, *arguments), facts, True)


def _dense(content: _Content, grid: Grid) -> tuple[_Content, Any]:
    """The points, structure by structure, and their axis."""
    coords, count = content.points.coords, len(content.values)
    vertex, structures = np.full(count, -1), np.full(count, "other", object)
    if {"vertex", "hemi"} <= set(coords):
        vertex = np.nan_to_num(content.coordinate("vertex"), nan=-1).astype(int)
        for name, side in cifti.CORTEX.items():
            structures[content.coordinate("hemi") == side] = name
    if "structure" in coords:
        structures = region_names(content.coordinate("structure")).astype(object)
    is_voxel = (vertex < 0) & (np.isfinite(content.coordinate("z")) if "z" in coords else False)
    is_placed, voxel = is_voxel | (vertex >= 0), np.full((count, 3), -1)
    if is_voxel.any() or not is_placed.any():
        voxel[is_voxel] = _voxel_indices(content.part(np.flatnonzero(is_voxel)), grid).T
    content.placed(is_placed, "vertices or voxels")
    for name in pd.unique(structures[vertex >= 0]):
        _require_mesh(grid, cifti.CORTEX.get(name, name), vertex[structures == name])
    order = np.flatnonzero(is_placed)
    order = order[np.argsort(pd.factorize(structures[order])[0], kind="stable")]
    axis = cifti.dense_axis(structures[order], vertex[order], voxel[order], grid)
    return content.part(order), axis


def _write(files: list[_File], content: _Content, overwrite: bool) -> None:
    """All or nothing, and nothing of an earlier export stays beside the new one."""
    texts: dict[Path, str] = {}
    for file in files:
        facts = describe(content.source, file.facts)
        if any(facts.values()):
            texts[sidecar_of(file.path)] = format_sidecar(facts, file.values.shape)  # type: ignore[arg-type]
        if content.table and not file.has_table:
            texts[color_table_of(file.path)] = format_color_table(content.table)
    paths = [file.path for file in files]
    stale = [sidecar_of(path) for path in paths if read_sidecar(path)]
    stale += filter(is_exported, map(color_table_of, paths))
    if not overwrite and (taken := [path for path in (*paths, *texts, *stale) if path.exists()]):
        raise FileExistsError(f"{taken[0]} exists. Choose another path, or give overwrite=True.")
    with ExitStack() as drafts:
        for file in files:
            file.write(drafts.enter_context(drafted(file.path)))
        for path, text in texts.items():
            drafts.enter_context(drafted(path)).write_text(text, encoding="utf-8")
    for path in set(stale) - set(texts):
        path.unlink()
