"""NIfTI, Analyze, MGH and AFNI files, which hold volumes or lists of vertices."""

import math
import re
import warnings
from collections.abc import Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.brikhead import AFNIImageError
from nibabel.openers import ImageOpener

from neurotopo.datasets.files.formats.cifti import cifti_scan
from neurotopo.datasets.files.formats.scan import Hints, Scan
from neurotopo.datasets.files.formats.stored import Stored
from neurotopo.datasets.files.parsing import UnsupportedError, reading
from neurotopo.datasets.files.surfaces import hemisphere_in_name
from neurotopo.fsaverage import N_VERTICES
from neurotopo.schema.grids import ALIGNED, Grid

_MM_PER_UNIT = {"meter": 1e3, "micron": 1e-3}
_SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_WIDEST_VOLUME = 1_500  # voxels along an axis
_LONGEST_NIFTI_1 = 2**15 - 1
_CIFTI_NAME = re.compile(r"\.[dp](tseries|scalar|label|conn)\.nii")


def read_image(path: Path, hints: Hints) -> Scan:
    with reading(path):
        try:
            image: Any = nib.load(path)
        except (KeyError, AFNIImageError) as error:
            if not re.search(r"\.(head|brik)", path.name, re.IGNORECASE):
                raise
            raise UnsupportedError(
                f"nibabel does not read AFNI datasets such as {path.name} ({error}). Convert it "
                "with 3dAFNItoNIFTI."
            ) from error
    if isinstance(image, nib.Cifti2Image):
        return cifti_scan(image, path, _stored(image, (image.shape[0], image.shape[1]), 1))
    if _CIFTI_NAME.search(path.name.lower()) or _is_wrapped_cifti(image):
        raise UnsupportedError(
            f"{path.name} is named or shaped as CIFTI, but is no uncompressed CIFTI-2 file. Unpack "
            "it, convert it with 'wb_command -file-convert -cifti-version-convert', or rename it."
        )
    shape = tuple(map(int, (*image.shape, 1, 1, 1)[: max(4, len(image.shape))]))
    # AFNI puts the sub-bricks of a bucket on the fifth axis.
    if len(longer := [axis for axis in range(3, len(shape)) if shape[axis] > 1]) > 1:
        raise UnsupportedError(
            f"{path.name} has shape {shape}: several values for each voxel and frame. Save one of "
            "them as a 4-D file."
        )
    values = _stored(image, (*shape[:3], math.prod(shape[3:])), longer[0] if longer else None)
    has_hemi = bool(hints.hemi or hemisphere_in_name(path.name) or isinstance(image, nib.MGHImage))
    is_scaled = image.get_data_dtype().kind in "iu" and image.dataobj.slope != 1
    facts = {"scale": abs(float(image.dataobj.slope)) * is_scaled, "t_r": _t_r(image, shape)}
    if _lists_vertices(shape[:3], has_hemi):
        return Scan(path, "surface", values, **facts)  # type: ignore[arg-type]
    return Scan(path, "volume", values, grid_of(image), **facts)  # type: ignore[arg-type]


def grid_of(image: Any) -> Grid:
    affine, code = image.affine.astype(float), ALIGNED
    if isinstance(image.header, nib.Nifti1Header):
        affine[:3] *= _MM_PER_UNIT.get(_units(image)[0], 1)
        code = int(image.header["sform_code"] or image.header["qform_code"] or ALIGNED)
    return Grid(tuple(map(int, (*image.shape, 1, 1)[:3])), affine, code)


def write_nifti(path: Path, values: np.ndarray, grid: Grid, note: str) -> None:
    """(x, y, z, frame) values; on a surface, (vertex, 1, 1, frame)."""
    is_long = max(values.shape[grid.affine is None :]) > _LONGEST_NIFTI_1
    with warnings.catch_warnings(action="ignore"):  # of FreeSurfer's way to store many vertices
        image = (nib.Nifti2Image if is_long else nib.Nifti1Image)(*_with_affine(values, grid))
    image.set_sform(image.affine, grid.code)
    image.set_qform(image.affine, grid.code)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = note.encode("ascii", "replace")[:79]
    if values.dtype.kind == "i":
        image.header.set_intent("label")
    image.to_filename(path)


def write_mgh(path: Path, values: np.ndarray, grid: Grid, note: str) -> None:
    nib.MGHImage(*_with_affine(values, grid)).to_filename(path)


def _with_affine(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    affine = np.eye(4) if grid.affine is None else grid.affine
    return values[..., 0] if values.shape[3] == 1 else values, affine


def _lists_vertices(shape: tuple[int, ...], has_hemi: bool) -> bool:
    """FreeSurfer puts them along one axis, or folds them over two."""
    least, middle, most = sorted(shape)
    is_no_grid = most > _WIDEST_VOLUME or math.prod(shape) in N_VERTICES.values()
    return least == 1 and (is_no_grid or (has_hemi and middle <= 6))


def _is_wrapped_cifti(image: Any) -> bool:
    return len(image.shape) == 6 and tuple(image.shape[:4]) == (1, 1, 1, 1)


def _units(image: Any) -> tuple:
    code = int(image.header["xyzt_units"])
    return tuple(nib.nifti1.unit_codes.label.get(code & bits) for bits in (0o7, 0o70))


def _t_r(image: Any, shape: tuple[int, ...]) -> float | None:
    if isinstance(image, nib.MGHImage):
        return float(image.header["tr"]) / 1000 or None
    if isinstance(image.header, nib.Nifti1Header) and shape[3] > 1:
        return float(image.header["pixdim"][4]) * _SECONDS_PER_UNIT.get(_units(image)[1], 0) or None
    return None


def _stored(image: Any, shape: tuple[int, ...], slowest: int | None) -> Stored:
    """`shape` has the fastest axis first, and `slowest` is the last of them in the image."""
    proxy, path = image.dataobj, Path(image.file_map["image"].filename)
    if proxy.dtype.kind not in "biuf" or not math.prod(shape):
        raise UnsupportedError(f"{path.name} holds no real numbers, but {shape} of {proxy.dtype}.")
    if isinstance(image, nib.MGHImage):  # whose shape is in int32, which overflows beyond 2 GB
        proxy = ArrayProxy(path, (tuple(map(int, image.shape)), proxy.dtype, proxy.offset))
    is_packed = path.suffix.lower() in ImageOpener.compress_ext_map
    needed = proxy.offset + math.prod(shape) * proxy.dtype.itemsize
    with reading(path):
        if not is_packed and (size := path.stat().st_size) < needed:
            raise EOFError(f"it has {size:,} bytes of {needed:,}")
    dtype = np.promote_types(proxy.dtype.newbyteorder("="), np.float32)
    blocks = partial(_blocks, proxy, path, slowest, is_packed)
    return Stored(path, shape[::-1], len(shape) > 2, dtype, blocks, can_seek=not is_packed)


def _blocks(
    proxy: Any, path: Path, slowest: int | None, is_packed: bool, spans: list[slice]
) -> Iterator[np.ndarray]:
    with ImageOpener(str(path)) as stream:
        proxy = copy(proxy)
        proxy.file_like = stream.fobj
        for span in spans:
            yield proxy[(...,) if slowest is None else (*[slice(None)] * slowest, span)].T
        if is_packed:
            stream.read()  # gzip verifies its checksum at the end
