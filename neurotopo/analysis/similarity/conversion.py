"""RDMs to and from rsatoolbox's."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.options import examples
from neurotopo.schema.rdms import PAIR_DIMS, rdm_images, read_matrices, stack_of
from neurotopo.schema.responses import image_coords

if TYPE_CHECKING:
    from rsatoolbox.rdm import RDMs

_DIMS_KEY = "neurotopo_dims"


def to_rsatoolbox(rdm: xr.DataArray) -> "RDMs":
    """These RDMs as `rsatoolbox.rdm.RDMs`, with their coordinates as descriptors.

    The images keep their order. rsatoolbox compares RDMs by position, so give two that are to be
    compared there the same order first, as `.sortby("image")` does.
    """
    from rsatoolbox.rdm import RDMs

    images, stack = rdm_images(rdm), stack_of(rdm)
    stack = stack.assign_coords({dim: stack[dim].values for dim in stack.dims})
    constants = {name: c.item() for name, c in stack.coords.items() if not c.ndim}
    return RDMs(
        read_matrices(rdm, images),
        dissimilarity_measure=rdm.attrs.get("measure"),
        descriptors={**constants, _DIMS_KEY: ",".join(map(str, stack.dims))},
        rdm_descriptors={
            name: coord.variable.set_dims(stack.sizes).values.ravel().tolist()
            for name, coord in stack.coords.items()
            if coord.ndim
        },
        pattern_descriptors={"image": images.tolist()}
        | {name: coord.values.tolist() for name, coord in image_coords(rdm).items()},
    )


def from_rsatoolbox(
    rdms: "RDMs", *, image: str | None = None, dims: str | Sequence[str] | None = None
) -> xr.DataArray:
    """`rsatoolbox.rdm.RDMs` as a DataArray, with its descriptors as coordinates.

    Parameters
    ----------
    image
        The pattern descriptor that labels the images. It is needed only if none is called "image"
        and several could be.
    dims
        RDM descriptors to stack on, such as "subject"; they must give each combination of values
        once. By default RDMs from `to_rsatoolbox` get their dimensions back, and others lie on the
        dimension `rdm`.
    """
    if not hasattr(rdms, "pattern_descriptors"):
        raise TypeError(f"rdms must be rsatoolbox.rdm.RDMs, but is a {type(rdms).__name__}.")
    patterns, described = _columns(rdms.pattern_descriptors), _columns(rdms.rdm_descriptors)
    labels = _image_labels(patterns, image, rdms.pattern_descriptors["index"])
    constants = {
        name: value
        for name, value in rdms.descriptors.items()
        if np.isscalar(value) and name != _DIMS_KEY
    }
    coords: dict[str, Any] = {name: ("image", values) for name, values in patterns.items()}
    coords = constants | coords | dict.fromkeys(PAIR_DIMS, labels)
    if dims is None:
        recorded = [dim for dim in rdms.descriptors.get(_DIMS_KEY, "").split(",") if dim]
        dims = recorded if _grid(described, recorded) is not None else []
    dims = [dims] if isinstance(dims, str) else list(dims)
    if not dims:
        dims = ["rdm"] if rdms.n_rdm > 1 else []
        rows = np.arange(rdms.n_rdm).reshape([rdms.n_rdm] * len(dims))
    elif (grid := _grid(described, dims)) is not None:
        rows = grid
    else:
        raise ValueError(
            f"dims must be RDM descriptors ({examples(described, 20)}) that give each combination "
            f"of their values once, but got {examples(dims)}. Omit it to stack on 'rdm'."
        )
    for name, values in described.items():
        coords[name] = xr.Variable(dims, values[rows])
        if name in dims:
            coords[name] = coords[name].isel({dim: 0 for dim in dims if dim != name})
    attrs = {"measure": rdms.dissimilarity_measure} if rdms.dissimilarity_measure else {}
    result = xr.DataArray(
        rdms.get_matrices()[rows], coords, (*dims, *PAIR_DIMS), name="dissimilarity", attrs=attrs
    )
    rdm_images(result, "rdms")
    return result


def _columns(descriptors: dict[str, Any]) -> dict[str, np.ndarray]:
    """The descriptors that hold one plain value for each pattern or RDM."""
    return {
        name: np.array(list(values))
        for name, values in descriptors.items()
        if name != "index" and all(np.isscalar(value) for value in values)
    }


def _image_labels(patterns: dict[str, np.ndarray], image: str | None, index: Any) -> np.ndarray:
    distinct = [name for name, values in patterns.items() if pd.Index(values).is_unique]
    if image is None and ("image" in patterns or len(distinct) < 2):
        image = "image" if "image" in patterns else [*distinct, "index"][0]
    if image not in [*distinct, "index"]:
        raise ValueError(
            f"image must name a pattern descriptor with a distinct value for each image "
            f"({examples([*distinct, 'index'], 20)}), but got {image!r}."
        )
    labels = np.asarray(index) if image == "index" else patterns[image]
    is_whole = labels.dtype.kind == "f" and (labels % 1 == 0).all()
    return labels.astype(np.int64) if is_whole else labels


def _grid(described: dict[str, np.ndarray], dims: list[str]) -> np.ndarray | None:
    """Which RDM belongs in each cell of these dimensions; None unless each has exactly one."""
    if not dims or not set(dims) <= set(described):
        return None
    codes = tuple(pd.factorize(described[dim], use_na_sentinel=False)[0] for dim in dims)
    rows = np.full([code.max() + 1 for code in codes], -1)
    rows[codes] = np.arange(len(codes[0]))
    return rows if rows.size == len(codes[0]) and (rows >= 0).all() else None
