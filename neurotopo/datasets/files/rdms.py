"""RDMs that other programs saved."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import xarray as xr
from numpy.typing import ArrayLike

from neurotopo.datasets.files.formats.arrays import Variables, read_array
from neurotopo.datasets.files.parsing import reading
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.labels import labels_of
from neurotopo.schema.options import examples
from neurotopo.schema.rdms import PAIR_DIMS, rdm_images, read_matrices
from neurotopo.schema.responses import MIN_IMAGES


def open_rdms(
    path: PathLike,
    *,
    images: ArrayLike | None = None,
    dims: str | Sequence[str] | Mapping[str, ArrayLike] | None = None,
    variable: str | None = None,
) -> xr.DataArray:
    """Read RDMs from an .npy, .npz or .mat file.

    The file may hold square matrices (whole, or one triangle) or SciPy's and MATLAB's condensed
    vectors, alone or stacked on the first or last axes; or the MATLAB RSA toolbox's struct array,
    whose names become the coordinate `name`. Axes of length 1 are dropped.

    Parameters
    ----------
    images
        The label of each row, in the file's order. By default 0, 1, 2, ...
    dims
        What the RDMs are stacked on, in the file's order: "subject", ("subject", "session"), or
        with labels, {"roi": ["V1", "IT"]}. A single axis is called `rdm` by default.
    variable
        Needed where the file holds several.
    """
    path = local_path(path)
    labels = None if images is None else np.asarray(images)
    if labels is not None and labels.ndim != 1:
        raise ValueError(f"images must be a list of labels, one for each row, but got {images!r}.")
    values, names = _read(path, variable)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{path} must hold numbers, but holds {values.dtype}.")
    matrices = _as_matrices(values.squeeze(), None if labels is None else len(labels), path)
    for index in np.ndindex(matrices.shape[:-2]):
        _mirror_triangle(matrices[index])

    stack = _stack_labels(dims, matrices.shape[:-2], path)
    coords: dict[str, Any] = stack | dict.fromkeys(
        PAIR_DIMS, np.arange(matrices.shape[-1]) if labels is None else labels
    )
    if names is not None:
        coords["name"] = (tuple(stack), names.reshape(matrices.shape[:-2]))
    rdms = xr.DataArray(matrices, coords, (*stack, *PAIR_DIMS), name="dissimilarity")
    for dim in stack:
        labels_of(rdms, dim, path.name)
    # Images with missing values can still be dropped from the result, so only the rest is checked.
    is_measured = np.isfinite(matrices).all(axis=tuple(range(len(stack))))
    np.fill_diagonal(is_measured, True)
    complete = _mutually_measured(is_measured)
    own = rdm_images(rdms, path.name)
    if len(complete) >= MIN_IMAGES:
        read_matrices(rdms, own[complete], path.name)
    return rdms


def _mutually_measured(is_measured: np.ndarray) -> np.ndarray:
    """Images with a value for every pair, once those with none at all are set aside."""
    present = np.flatnonzero(is_measured.sum(axis=1) > 1)
    return present[is_measured[np.ix_(present, present)].all(axis=1)]


def _read(path: Path, variable: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The file's numbers, and the RDMs' names if it has them."""
    if path.suffix.lower() == ".mat":
        available = Variables(path).names
        name = available[0] if variable is None and len(available) == 1 else variable
        with reading(path):
            fields = _struct_fields(path, name) if name and name in available else {}
        if "RDM" in fields:
            cells = fields["RDM"]
            shapes = {cell.squeeze().shape for cell in cells.flat}
            if len(shapes) != 1:
                raise ValueError(f"The RDMs in {path} must have one shape, but have {shapes}.")
            values = np.stack([cell.squeeze() for cell in cells.flat])
            names = [_text(cell) for cell in fields["name"].flat] if "name" in fields else None
            return values.reshape(cells.shape + shapes.pop()), np.array(names) if names else None
    return read_array(path, variable), None


def _struct_fields(path: Path, name: str) -> dict[str, np.ndarray]:
    """A struct array's fields `RDM` and `name`, each as an array of arrays."""
    wanted = ("RDM", "name")
    if not h5py.is_hdf5(path):
        if (name, "struct") not in [(found, kind) for found, _, kind in scipy.io.whosmat(path)]:
            return {}
        struct = scipy.io.loadmat(path, variable_names=[name])[name]
        return {field: struct[field] for field in wanted if field in (struct.dtype.names or ())}
    fields = {}
    with h5py.File(path) as contents:
        struct = contents[name]
        for field in (f for f in wanted if isinstance(struct, h5py.Group) and f in struct):
            # Version 7.3 reverses the axes, and stores the elements of an array by reference.
            stored = struct[field]
            references = stored[()].T if stored.dtype == h5py.ref_dtype else np.array([stored.ref])
            fields[field] = np.empty(references.shape, object)
            for index, reference in np.ndenumerate(references):
                fields[field][index] = contents[reference][()].T
    return fields


def _text(cell: np.ndarray) -> str:
    return "".join(item if isinstance(item, str) else chr(item) for item in cell.ravel().tolist())


def _as_matrices(values: np.ndarray, n_images: int | None, path: Path) -> np.ndarray:
    """(..., image, image), from whichever axes hold the pairs of images."""
    shape = values.shape
    squares = [
        axes
        for axes in ([(-2, -1), (0, 1)] if len(shape) > 2 else [(0, 1)] * (len(shape) == 2))
        if shape[axes[0]] == shape[axes[1]] >= MIN_IMAGES
    ]
    fitting = [axes for axes in squares if n_images in (None, shape[axes[0]])]
    if fitting:
        options = [np.moveaxis(values, axes, (-2, -1)) for axes in fitting]
        # With as many RDMs as images, only the diagonal tells which axes are the images'.
        return np.array(min(options, key=_n_on_diagonal), np.float64, order="C")

    ends = {0, len(shape) - 1} if shape else set()
    counts = {axis: count for axis in ends if (count := _n_images_of_pairs(shape[axis]))}
    counts = {axis: count for axis, count in counts.items() if n_images in (None, count)}
    if len(counts) > 1:
        raise ValueError(
            f"{path} has shape {shape}, so its RDMs could be of "
            f"{' or '.join(map(str, counts.values()))} images. Say which with images=."
        )
    if not counts:
        wanted = "n" if n_images is None else f"the {n_images:,} given in images, n,"
        raise ValueError(
            f"{path} has shape {shape}, but RDMs of {wanted} images have two axes of length n, or "
            "one of length n(n - 1)/2, first or last. For responses, use nt.open_responses."
        )
    ((axis, count),) = counts.items()
    require_memory(16 * values.size, task=f"Opening {path}", way_out="Save fewer RDMs to a file.")
    pairs = np.moveaxis(values, axis, -1)
    matrices = np.zeros((*pairs.shape[:-1], count, count))
    rows, columns = np.triu_indices(count, 1)
    matrices[..., rows, columns] = matrices[..., columns, rows] = pairs
    return matrices


def _n_on_diagonal(matrices: np.ndarray) -> int:
    return int(np.count_nonzero(np.abs(matrices.diagonal(axis1=-2, axis2=-1)) > 1e-6))


def _n_images_of_pairs(n_pairs: int) -> int | None:
    count = math.isqrt(2 * n_pairs) + 1
    return count if count * (count - 1) == 2 * n_pairs and count >= MIN_IMAGES else None


def _mirror_triangle(matrix: np.ndarray) -> None:
    """Fill a triangle that was left as zeros or NaN from the other, and a NaN diagonal with 0."""
    upper = np.triu_indices(len(matrix), 1)
    for view in (matrix, matrix.T):
        if np.isnan(view[upper]).all() or not view[upper].any():
            view[upper] = view.T[upper]
            break
    np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))


def _stack_labels(
    dims: str | Sequence[str] | Mapping[str, ArrayLike] | None, shape: tuple[int, ...], path: Path
) -> dict[str, Any]:
    if dims is None:
        dims = ["rdm"] if len(shape) == 1 else []
    names = [dims] if isinstance(dims, str) else list(dims)
    if len(set(names) - set(PAIR_DIMS)) != len(shape) or len(names) != len(shape):
        raise ValueError(
            f"{path} stacks its RDMs on {len(shape)} axes {shape}, so dims must name {len(shape)}, "
            f"but got {examples(names) or 'none'}. Use names such as 'subject', 'session' or 'roi'."
        )
    labels = {}
    for name, size in zip(names, shape, strict=True):
        # Subjects are numbered from 1 throughout neurotopo.
        default = np.arange(size) + (name in ("subject", "session", "run"))
        labels[name] = np.asarray(dims[name]) if isinstance(dims, Mapping) else default
        if labels[name].shape != (size,):
            raise ValueError(
                f"dims gives {labels[name].size} labels for {name!r}, but {path} has {size}."
            )
    return labels
