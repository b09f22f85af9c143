"""A private pycortex subject, built from fsaverage meshes and used in a process of its own.

Importing pycortex writes a settings file and fixes process-wide state, so neurotopo never does.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import nibabel as nib
import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from neurotopo.fsaverage import (
    AMBIGUOUSLY_ORDERED,
    HEMISPHERES,
    N_VERTICES,
    Template,
    template_for,
    with_geometry,
)
from neurotopo.geometry import SPHERE_AXES
from neurotopo.runtime.extras import require_extra
from neurotopo.runtime.paths import PathLike

SUBJECT = "neurotopo_fsaverage"
_SURFACES = {"wm": "white", "pia": "pial", "inflated": "infl"}


def surface_of(points: xr.Dataset) -> str:
    """The resolution of these vertices: as recorded, or else the coarsest that has them all."""
    if "surface" in points.coords:
        return str(points["surface"].item())
    if not {"hemi", "vertex"} <= set(points.coords) or "space" in points.coords:
        raise ValueError(
            "A flat map needs vertices of fsaverage, with the coordinates 'hemi' and 'vertex'. "
            "For other points with 'x' and 'y', use nt.plot_sheet."
        )
    last = int(points["vertex"].max())
    return next((s for s in ("fsaverage5", "fsaverage6") if last < N_VERTICES[s]), "fsaverage")


def point_at_vertices(points: xr.Dataset, template: Template, hemi: str) -> np.ndarray:
    """For each vertex of the template's mesh, the index of the point shown there, or -1."""
    surface = surface_of(points)
    sphere = template.mesh("sphere", hemi)[0]
    count = N_VERTICES[surface]
    here = np.flatnonzero(np.broadcast_to(points["hemi"].values, points["vertex"].shape) == hemi)
    vertices = points["vertex"].values[here]
    if len(sphere) < count or (vertices >= count).any():
        raise ValueError(f"The meshes in {template.folder} lack vertices of these {surface} data.")
    if surface in AMBIGUOUSLY_ORDERED and len(here):
        placed = with_geometry(points)
        positions = np.stack([placed[axis].values[here] for axis in SPHERE_AXES], axis=1)
        vertices = KDTree(sphere[:count]).query(positions)[1]
    point_of = np.full(count, -1)
    point_of[vertices] = here
    return point_of if count == len(sphere) else point_of[KDTree(sphere[:count]).query(sphere)[1]]


def drawing_template(points: xr.Dataset, folder: PathLike | None) -> Template:
    return template_for(surface_of(points), folder)


def curvature(template: Template, hemi: str) -> np.ndarray:
    """Positive on gyri, as pycortex has it; zero if the folder has none."""
    if (archive := template.folder / "curvature.npz").exists():
        with np.load(archive) as arrays:
            return arrays["left" if hemi == "lh" else "right"]
    if path := template.find("curv", hemi):
        is_gifti = ".gii" in path.suffixes
        read = nib.GiftiImage.from_filename(path).agg_data() if is_gifti else None
        return -(nib.freesurfer.read_morph_data(path) if read is None else read)
    return np.zeros(template.n_vertices(hemi), np.float32)


@contextmanager
def pycortex_workspace(
    template: Template, *, purpose: str, for_webgl: bool = False
) -> Iterator[Path]:
    """A temporary folder that holds pycortex's settings and our subject."""
    require_extra("viewer", "cortex", purpose=purpose)
    with tempfile.TemporaryDirectory(prefix="neurotopo-") as folder:
        _write_subject(template, Path(folder) / "filestore" / SUBJECT, for_webgl)
        yield Path(folder)


def run_pycortex(workspace: Path, job: str, **arguments: Any) -> None:
    """Run a function of pycortex_script.py."""
    private = dict.fromkeys(("XDG_CONFIG_HOME", "HOME", "LOCALAPPDATA"), str(workspace))
    # The moved home would hide a user's own packages, and have matplotlib list its fonts anew.
    kept = {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "MPLCONFIGDIR": mpl.get_cachedir(),
    }
    script = Path(__file__).with_name("pycortex_script.py")
    finished = subprocess.run(
        [sys.executable, "-P", script, job, SUBJECT],
        input=json.dumps(arguments),
        cwd=workspace,
        env=os.environ | private | kept | {"MPLBACKEND": "Agg"},
        capture_output=True,
        text=True,
    )
    if finished.returncode:
        raise RuntimeError(f"pycortex failed:\n{finished.stderr[-3000:]}")


def _write_subject(template: Template, folder: Path, for_webgl: bool) -> None:
    for name in ("surfaces", "surface-info", "transforms", "anatomicals", "cache", "views"):
        (folder / name).mkdir(parents=True)
    for hemi in HEMISPHERES:
        surfaces = folder / "surfaces"
        for name, part in _SURFACES.items():
            # A folder of just flat and sphere meshes still makes flat maps.
            mesh = template.mesh(part if template.find(part, hemi) else "sphere", hemi)
            _write_mesh(surfaces / f"{name}_{hemi}.gii", *mesh)
        flat = template.flat(hemi)
        # pycortex measures the map over all vertices, so park the cut ones inside it.
        flat = np.where(np.isnan(flat), np.nanmean(flat, axis=0), flat)
        triangles = template.mesh("flat", hemi)[1]
        if for_webgl:
            triangles = _without_bridges(triangles, template.mesh("sphere", hemi)[1])
        _write_mesh(surfaces / f"flat_{hemi}.gii", np.pad(flat, ((0, 0), (0, 1))), triangles)
    left, right = (curvature(template, hemi) for hemi in HEMISPHERES)
    for name in ("curvature", "sulcaldepth"):
        np.savez(folder / "surface-info" / f"{name}.npz", left=left, right=right)
    np.savez(folder / "surface-info" / "thickness.npz", left=left * 0 + 2.5, right=right * 0 + 2.5)


def _without_bridges(flat: np.ndarray, full: np.ndarray) -> np.ndarray:
    """Drop a corner of each triangle that spans a cut, which WebGL would draw as a long sliver."""
    on_map = {frozenset(corners) for corners in flat.tolist()}
    candidates = full[np.isin(full, flat).all(axis=1)].tolist()
    dropped = [min(corners) for corners in candidates if frozenset(corners) not in on_map]
    return flat[~np.isin(flat, dropped).any(axis=1)]


def _write_mesh(path: Path, points: np.ndarray, triangles: np.ndarray) -> None:
    arrays = [
        nib.gifti.GiftiDataArray(points.astype(np.float32), "pointset", encoding="B64BIN"),
        nib.gifti.GiftiDataArray(triangles.astype(np.int32), "triangle", encoding="B64BIN"),
    ]
    nib.GiftiImage(darrays=arrays).to_filename(path)
