"""CIFTI-2 files: vertices of several meshes and voxels of a volume, or parcels of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.datasets.files.formats.scan import VOLUME, Scan, Sheet
from neurotopo.datasets.files.formats.stored import Stored
from neurotopo.datasets.files.parsing import UnsupportedError
from neurotopo.datasets.files.region_names import color_of, unless_no_region
from neurotopo.schema.grids import Grid

CORTEX = {"cortex_left": "lh", "cortex_right": "rh"}
INTENTS = {
    ".dscalar.nii": "ConnDenseScalar",
    ".dtseries.nii": "ConnDenseSeries",
    ".dlabel.nii": "ConnDenseLabel",
    ".pscalar.nii": "ConnParcelScalr",
    ".ptseries.nii": "ConnParcelSries",
}
_PREFIX = "CIFTI_STRUCTURE_"
_PLACES = ("BRAIN_MODELS", "PARCELS")


def cifti_scan(image: Any, path: Path, values: Stored) -> Scan:
    frames, places = maps = [image.header.get_index_map(axis) for axis in (0, 1)]
    if [_kind(each) in _PLACES for each in maps] == [True, False]:
        frames, places, values = places, frames, replace(values, by_frame=True)
    if _kind(frames) in _PLACES or _kind(places) not in _PLACES or len(image.shape) != 2:
        raise UnsupportedError(
            f"{path.name} is a CIFTI matrix of connections, not a series, maps or labels."
        )
    table = t_r = None
    if _kind(frames) == "LABELS":
        labels = next(frames.named_maps).label_table
        table = {
            key: unless_no_region(each.label, is_clear=not (key or each.alpha))
            for key, each in labels.items()
        }
    elif _kind(frames) == "SERIES" and frames.series_unit.upper() == "SECOND":
        t_r = frames.series_step * 10.0**frames.series_exponent
    if _kind(places) == "PARCELS":
        names = np.array([parcel.name for parcel in places.parcels])
        points = xr.Dataset(coords={"voxel": names, "roi": ("voxel", names)})
        return Scan(path, "cifti", values, points=points, table=table, t_r=t_r)
    grid, points, sheets = _dense_points(places, values.n_points)
    return Scan(path, "cifti", values, grid, points=points, sheets=sheets, table=table, t_r=t_r)


def _kind(index_map: Any) -> str:
    return index_map.indices_map_to_data_type.removeprefix("CIFTI_INDEX_TYPE_")


def _dense_points(places: Any, count: int) -> tuple[Grid, xr.Dataset, dict[str, Sheet]]:
    models, sheets, n_vertices = list(places.brain_models), {}, {}
    names = [model.brain_structure.removeprefix(_PREFIX).lower() for model in models]
    structure, vertex, voxel = np.zeros(count, int), np.full(count, -1), np.zeros((3, count), int)
    for k, (name, model) in enumerate(zip(names, models, strict=True)):
        own = slice(model.index_offset, model.index_offset + model.index_count)
        structure[own] = k
        if model.model_type == "CIFTI_MODEL_TYPE_SURFACE":
            vertex[own] = np.fromiter(model.vertex_indices[:], int, model.index_count)
            sheets[CORTEX.get(name, name)] = Sheet(own, vertex[own])
            n_vertices[CORTEX.get(name, name)] = model.surface_number_of_vertices
        else:
            voxel[:, own] = np.array(list(model.voxel_indices_ijk)).T
    coords: dict[str, Any] = {
        "voxel": np.arange(count),
        **dict.fromkeys(("roi", "structure"), ("voxel", np.array(names)[structure])),
        "hemi": ("voxel", np.array([CORTEX.get(name, "") for name in names])[structure]),
        "vertex": ("voxel", vertex),
        "space": "not fsaverage",
    }
    grid = Grid(n_vertices=n_vertices)
    if (is_voxel := vertex < 0).any():
        transform = places.volume.transformation_matrix_voxel_indices_ijk_to_xyz
        affine = transform.matrix * np.c_[[10.0 ** (transform.meter_exponent + 3)] * 3 + [1]]
        grid = replace(grid, shape=tuple(places.volume.volume_dimensions), affine=affine)
        mm = np.where(is_voxel, grid.positions(voxel), np.nan)
        coords |= {axis: ("voxel", mm[k]) for k, axis in enumerate("xyz")}
        at = np.ravel_multi_index(tuple(voxel[:, is_voxel]), grid.shape)
        sheets[VOLUME] = Sheet(np.flatnonzero(is_voxel), np.asarray(at))
    return grid, xr.Dataset(coords=coords), sheets


def dense_axis(structures: np.ndarray, vertex: np.ndarray, voxel: np.ndarray, grid: Grid) -> Any:
    """For points that come structure by structure. A voxel has the vertex -1."""
    codes, distinct = pd.factorize(structures)
    names = np.array([_PREFIX + name.upper() for name in distinct])
    n_vertices = {
        names[code]: grid.n_vertices[CORTEX.get(distinct[code], distinct[code])]
        for code in np.unique(codes[vertex >= 0])
    }
    has_voxels = (vertex < 0).any()
    shared = (grid.affine, grid.shape, n_vertices) if has_voxels else (None, None, n_vertices)
    # Giving the constructor all the names would check each, which takes seconds.
    parts = [
        nib.cifti2.BrainModelAxis(str(name), voxel[codes == k], vertex[codes == k], *shared)
        for k, name in enumerate(names)
    ]
    return sum(parts[1:], parts[0])


def write_cifti(
    path: Path,
    values: np.ndarray,
    places: Any,
    titles: list[str],
    table: dict[int, str] | None,
    t_r: float,
) -> None:
    """(point, frame) values."""
    suffix = "".join(path.suffixes[-2:]).lower()
    frames: Any = nib.cifti2.ScalarAxis(titles)
    if table is not None:
        colored = {code: (name or "???", color_of(code)) for code, name in table.items()}
        frames = nib.cifti2.LabelAxis(titles, [colored])
    elif "tseries" in suffix:
        frames = nib.cifti2.SeriesAxis(0, t_r, values.shape[1])
    image = nib.Cifti2Image(values.T, (frames, places))
    image.nifti_header.set_intent(INTENTS[suffix])
    image.to_filename(path)
