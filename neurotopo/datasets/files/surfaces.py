"""FreeSurfer and GIFTI files of values on a cortical surface."""

import math
import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import xarray as xr

from neurotopo.datasets.files.parsing import reading
from neurotopo.fsaverage import N_VERTICES, vertex_labels
from neurotopo.runtime.resources import require_memory

_STRUCTURES = {"CortexLeft": "lh", "CortexRight": "rh"}
_SPELLINGS = {"l": "lh", "left": "lh", "lh": "lh", "r": "rh", "right": "rh", "rh": "rh"}


def read_surface(path: Path) -> tuple[np.ndarray, str | None]:
    """(vertex, frame) values in native byte order, and the hemisphere if the file says."""
    with reading(path):
        image = nib.load(path)
    if not isinstance(image, nib.GiftiImage):
        return mgh_values(image, path), hemisphere_in_name(path)
    if image.get_arrays_from_intent("pointset") or not image.darrays:
        raise ValueError(f"{path} holds a mesh, or nothing, rather than values on vertices.")
    values = np.column_stack([array.data for array in image.darrays])
    described = [
        part.meta.get("AnatomicalStructurePrimary", "") for part in (image, *image.darrays)
    ]
    inside = next((_STRUCTURES[name] for name in described if name in _STRUCTURES), None)
    named = hemisphere_in_name(path)
    if inside and named and inside != named:
        raise ValueError(f"{path} is named as {named}, but its header says {inside}. Fix either.")
    return values.astype(values.dtype.newbyteorder("="), copy=False), inside or named


def mgh_values(image: Any, name: object) -> np.ndarray:
    """(vertex, frame). Programs spread the vertices over the first three axes in various ways."""
    shape = [int(size) for size in image.shape]
    require_memory(
        8 * math.prod(shape), task=f"Reading {name}", way_out="Split it into shorter files."
    )
    with reading(name):
        values = np.asarray(image.dataobj)
    values = values.reshape(math.prod(shape[:3]), -1, order="F")
    return values.astype(values.dtype.newbyteorder("="))


def hemisphere_in_name(path: Path) -> str | None:
    """FreeSurfer's, BIDS's and Workbench's marks. A bare "left" may as well be a condition."""
    marks = re.findall(
        r"(?<![a-z0-9])(?:hemi-(left|right|lh|rh|l|r)|(lh|rh))(?![a-z0-9])|\.(l|r)(?=\.)",
        path.name.lower(),
    )
    found = {_SPELLINGS["".join(mark)] for mark in marks}
    return found.pop() if len(found) == 1 else None


def fsaverage_resolution(n_vertices: int, path: Path) -> str | None:
    """Other templates have the same vertex counts, so a name that gives another space wins."""
    if re.search(r"fs_?lr|onavg|civet|fsaverage_?sym|space-(?!fsaverage)", path.name.lower()):
        return None
    return next((name for name, count in N_VERTICES.items() if count == n_vertices), None)


def surface_points(n_vertices: dict[str, int], surface: str | None) -> xr.Dataset:
    """Labels for these hemispheres' vertices, left first."""
    if surface is not None:
        return vertex_labels(surface, next(iter(n_vertices)) if len(n_vertices) == 1 else None)
    vertex = np.concatenate([np.arange(count) for count in n_vertices.values()])
    hemi = np.repeat(list(n_vertices), list(n_vertices.values()))
    coords = {"hemi": ("voxel", hemi), "vertex": ("voxel", vertex), "space": "not fsaverage"}
    return xr.Dataset(coords={"voxel": np.arange(len(vertex)), **coords})
