"""The table of readers."""

from collections.abc import Callable
from pathlib import Path

from neurotopo.datasets.files.formats import glmsingle
from neurotopo.datasets.files.formats.arrays import ARRAY_SUFFIXES, Variables
from neurotopo.datasets.files.formats.freesurfer import read_annot, read_label
from neurotopo.datasets.files.formats.gifti import read_gifti
from neurotopo.datasets.files.formats.images import read_image
from neurotopo.datasets.files.formats.scan import Hints, Scan
from neurotopo.schema.grids import Grid
from neurotopo.schema.responses import POINT_DIMS


def _read_arrays(path: Path, hints: Hints) -> Scan:
    variables, dims = Variables(path), hints.dims
    if dims is not None and sorted(dims) not in (["image", dim] for dim in POINT_DIMS):
        raise ValueError(f"dims must be 'image' and 'voxel' or 'unit' in order, but got {dims!r}.")
    betas = glmsingle.betas_among(variables, hints.variable)
    frames_first = dims is not None and dims[0] == "image"
    values = variables.stored(betas or hints.variable, frames_first=frames_first)
    shape = (*values.space, values.n_frames)
    if len(shape) not in (2, 4) or (len(shape) == 4 and dims):
        raise ValueError(
            f"{path.name} must hold a 2-D array, or x × y × z × image without dims=, but has shape "
            f"{shape[::-1] if frames_first else shape}."
        )
    if len(shape) == 2 and not (dims or betas):
        raise ValueError(
            f"{path.name} has shape {shape}, and does not say which axis is which. Give "
            "dims=('image', 'voxel') or ('voxel', 'image'), or 'unit' for a network."
        )
    design = glmsingle.design_beside(path, values.n_frames) if betas and not dims else {}
    if max(values.space) == values.n_points:
        return Scan(path, "array", values, **design)
    return Scan(path, "volume", values, Grid(values.space), **design)


READERS: dict[tuple[str, ...], Callable[[Path, Hints], Scan]] = {
    (".nii", ".nii.gz", ".img", ".img.gz", ".hdr", ".hdr.gz"): read_image,
    (".mgh", ".mgz", ".head", ".brik", ".brik.gz"): read_image,
    (".gii", ".gii.gz", ".gii.dset"): read_gifti,
    (".annot",): read_annot,
    (".label",): read_label,
    ARRAY_SUFFIXES: _read_arrays,
}


def read_scan(path: Path, hints: Hints | None = None) -> Scan:
    """Only the header is read, where the format allows."""
    for suffixes, read in READERS.items():
        if path.name.lower().endswith(suffixes) and not path.is_dir():
            return read(path, hints or Hints())
    known = ", ".join(suffix for suffixes in READERS for suffix in suffixes)
    raise ValueError(f"{path} must be a file ending in {known}. For a store, use nt.load.")
