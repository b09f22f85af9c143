"""The fsaverage template: its meshes, and each vertex's flat and sphere position."""

import os
from dataclasses import dataclass
from functools import lru_cache
from importlib import resources
from pathlib import Path

import nibabel as nib
import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from neurotopo.geometry import SPHERE_AXES
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.responses import Labelled

N_VERTICES = {
    "fsaverage3": 642,
    "fsaverage4": 2_562,
    "fsaverage5": 10_242,
    "fsaverage6": 40_962,
    "fsaverage": 163_842,
}
HEMISPHERES = ("lh", "rh")
# FreeSurfer numbers the vertices of these two otherwise than nilearn does.
AMBIGUOUSLY_ORDERED = ("fsaverage3", "fsaverage4")
POSITION_AXES = ("x", "y", *SPHERE_AXES)
_SIDE = {"lh": "left", "rh": "right"}
_FLAT_SHIFT = {"lh": -165.0, "rh": 165.0}  # mm; both are centred on 0 in the files


@dataclass(frozen=True)
class Template:
    """A folder of meshes. From fsaverage5 up, each resolution is the start of the next."""

    folder: Path

    def find(self, part: str, hemi: str) -> Path | None:
        names = [
            f"{part}_{side}.gii{suffix}" for side in (hemi, _SIDE[hemi]) for suffix in ("", ".gz")
        ]
        paths = (self.folder / name for name in [*names, f"{hemi}.{part}"])
        return next((path for path in paths if path.is_file()), None)

    def mesh(self, part: str, hemi: str) -> tuple[np.ndarray, np.ndarray]:
        """Points and triangles."""
        path = self.find(part, hemi)
        if path is None:
            raise FileNotFoundError(
                f"The fsaverage folder {self.folder} has no {part}_{hemi}.gii or "
                f"{part}_{_SIDE[hemi]}.gii.gz. It needs flat and sphere meshes of each hemisphere."
            )
        return _read_mesh(path, path.stat().st_mtime_ns)

    def n_vertices(self, hemi: str) -> int:
        return len(self.mesh("sphere", hemi)[0])

    def flat(self, hemi: str) -> np.ndarray:
        """(vertex, 2) positions, with the hemispheres side by side."""
        return flat_positions(*self.mesh("flat", hemi)) + np.array([_FLAT_SHIFT[hemi], 0.0])


def flat_positions(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """A vertex in no triangle was cut away: the file's position for it means nothing."""
    is_on_map = np.zeros(len(points), bool)
    is_on_map[triangles] = True
    return np.where(is_on_map[:, None], points[:, :2].astype(np.float64), np.nan)


def template_for(surface: str, folder: PathLike | None = None) -> Template:
    """The meshes that serve a resolution. Up to fsaverage5, these are always nilearn's own."""
    if _count(surface) <= N_VERTICES["fsaverage5"] and folder is None:
        return _from_nilearn("fsaverage5")
    if folder := folder or os.environ.get("NEUROTOPO_FSAVERAGE"):
        return Template(local_path(folder))
    try:
        return _from_nilearn("fsaverage")
    except OSError as error:
        raise OSError(
            f"Positions on {surface} need the full fsaverage meshes, which nilearn could not "
            "download. Set NEUROTOPO_FSAVERAGE to a folder with flat_lh.gii, flat_rh.gii, "
            "sphere_lh.gii and sphere_rh.gii, or to a copy of nilearn_data/fsaverage."
        ) from error


def _from_nilearn(surface: str) -> Template:
    # Importing nilearn's fetchers takes over a second, and meshes in its package need none.
    if (bundled := Path(str(resources.files("nilearn"))) / "datasets/data" / surface).is_dir():
        return Template(bundled)
    from nilearn.datasets import fetch_surf_fsaverage

    return Template(Path(fetch_surf_fsaverage(surface)["flat_left"]).parent)


def vertex_labels(surface: str, hemi: str | None = None) -> xr.Dataset:
    """`voxel`, `hemi`, `vertex` and `surface`, which name vertices without needing any mesh."""
    count, hemis = _count(surface), hemispheres(hemi)
    vertex = np.tile(np.arange(count), len(hemis))
    sides = np.repeat(hemis, count)
    return xr.Dataset(
        coords={
            "voxel": vertex + count * (sides == "rh"),
            "hemi": ("voxel", sides),
            "vertex": ("voxel", vertex),
            "surface": surface,
        }
    )


def hemispheres(hemi: str | None) -> tuple[str, ...]:
    require_choice("hemi", hemi, (*HEMISPHERES, None))
    return HEMISPHERES if hemi is None else (hemi,)


def fsaverage_geometry(
    surface: str = "fsaverage5", *, hemi: str | None = None, folder: PathLike | None = None
) -> xr.Dataset:
    """Every vertex's `x` and `y` on the flat map and its place on the sphere, in mm, on `voxel`.

    Vertices cut from the flat map have NaN for `x` and `y`. Up to fsaverage5 nothing is downloaded.
    Finer meshes come from `folder`, else from `NEUROTOPO_FSAVERAGE`, else through nilearn.

    Examples
    --------
    >>> int(nt.fsaverage_geometry(hemi="lh").x.count())
    9465
    """
    return with_geometry(vertex_labels(surface, hemi), folder=folder)


def with_geometry(data: Labelled, *, folder: PathLike | None = None) -> Labelled:
    """Attach flat and sphere positions to data that have `surface`, `hemi` and `vertex`.

    Other data, and data that have positions already, are returned as they are.
    """
    if "x" in data.coords or not {"surface", "hemi", "vertex"} <= set(data.coords):
        return data
    surface = str(data["surface"].item())
    vertex = data["vertex"].values
    sides = np.broadcast_to(data["hemi"].values, vertex.shape)
    positions, is_known = np.full((len(vertex), len(POSITION_AXES)), np.nan), vertex == vertex
    vertex, sides = vertex[is_known].astype(int), sides[is_known].astype(str)  # after an outer join
    if not np.isin(sides, HEMISPHERES).all() or ((vertex < 0) | (vertex >= _count(surface))).any():
        raise ValueError(
            f"On {surface}, hemi must be 'lh' or 'rh' and vertex below {_count(surface):,}, but "
            f"got {examples(np.unique(sides))} and vertices {vertex.min()} to {vertex.max()}."
        )
    template = template_for(surface, folder)
    for hemi in np.unique(sides).tolist():
        own = np.flatnonzero(is_known)[sides == hemi]
        positions[own] = _positions(template, surface, hemi)[vertex[sides == hemi]]
    dims = data["vertex"].dims
    return data.assign_coords(
        {axis: (dims, positions[:, k]) for k, axis in enumerate(POSITION_AXES)}
    )


def _positions(template: Template, surface: str, hemi: str) -> np.ndarray:
    sphere, count = template.mesh("sphere", hemi)[0], _count(surface)
    if len(sphere) < count:
        raise ValueError(
            f"The meshes in {template.folder} have {len(sphere):,} vertices, too few for "
            f"{surface}, which has {count:,}."
        )
    if surface in AMBIGUOUSLY_ORDERED and len(sphere) == count:
        finer = _positions(template_for("fsaverage5"), "fsaverage5", hemi)[:count]
        return finer[KDTree(finer[:, 2:]).query(sphere)[1]]
    return np.hstack([template.flat(hemi), sphere])[:count]


def _count(surface: str) -> int:
    require_choice("surface", surface, N_VERTICES)
    return N_VERTICES[surface]


@lru_cache(maxsize=16)
def _read_mesh(path: Path, modified: int) -> tuple[np.ndarray, np.ndarray]:
    if ".gii" not in path.suffixes:
        return nib.freesurfer.read_geometry(path)
    return nib.GiftiImage.from_filename(path).agg_data(("pointset", "triangle"))
