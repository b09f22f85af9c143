"""Representational dissimilarity matrices (RDMs) of responses."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from tqdm import tqdm

from neurotopo.analysis.similarity.pattern_sums import ROWS_PER_STEP, PatternSums
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.labels import region_order
from neurotopo.schema.options import examples
from neurotopo.schema.rdms import PAIR_DIMS, describe
from neurotopo.schema.responses import MIN_IMAGES, image_coords, point_dim

_MIN_VOXELS = 3  # over two voxels, every correlation is +1 or -1
_VALUES_PER_READ = 2**27


def rdm(responses: xr.DataArray, *, by: str | None = None, progress: bool = True) -> xr.DataArray:
    """For every two images, one minus the Pearson correlation of their response patterns.

    Parameters
    ----------
    responses
        Lazy responses are read a block at a time, so they need not fit in memory.
    by
        A coordinate of the voxels or units, such as "roi" or "layer": each of its values gets an
        RDM, and points without a value are in none. Each subject always gets its own.

    Returns
    -------
    A float64 DataArray on (`by`, `subject`, `image`, `other_image`), without the first two where
    they do not apply. A voxel or unit with a missing or infinite value is left out of that
    subject's RDM, and so is a voxel that never varies, which was not measured. A dead unit stays,
    as it is part of the network's pattern. The coordinates `n_used` and `n_left_out` count them for
    each RDM, and the attribute `left_out` lists the labels of all that were left out of any.

    Examples
    --------
    >>> rdms = nt.rdm(nt.simulate(n_subjects=2, n_images=10), by="roi")
    >>> dict(rdms.sizes)
    {'roi': 3, 'subject': 2, 'image': 10, 'other_image': 10}
    """
    dim = point_dim(responses)
    images = pd.Index(responses["image"].values)
    if len(images) < MIN_IMAGES or not responses.size:
        raise ValueError(
            f"responses must have some {dim}s and at least {MIN_IMAGES} images, but has "
            f"{dict(responses.sizes)}."
        )
    by = None if by == "subject" and "subject" in responses.coords.keys() | responses.dims else by
    names, membership = _groups(responses, dim, by)
    if "absent" in responses.coords:
        absent = responses["absent"].variable.transpose("subject", dim, missing_dims="ignore")
        membership = np.where(absent.values, -1, membership)
    stack = _stack(responses, by, names)
    require_memory(
        8 * len(images) * (stack.size * len(images) + 2 * ROWS_PER_STEP),
        task=f"Computing {stack.size:,} RDMs of {len(images):,} images",
        way_out="Select fewer images, regions or subjects with .sel().",
    )

    n_subjects = len(membership)
    matrices = np.zeros((len(names), n_subjects, len(images), len(images)))
    n_used, n_left_out = np.zeros((2, len(names), n_subjects), np.int64)
    is_left_out = np.zeros(responses.sizes[dim], bool)
    with progress_bar("RDMs", int((membership >= 0).sum()), unit=dim, show=progress) as bar:
        for subject, groups in enumerate(membership):
            own = responses.variable.isel(subject=subject, missing_dims="ignore")
            sums = [
                PatternSums(matrix, keep_constant=dim == "unit") for matrix in matrices[:, subject]
            ]
            is_left_out |= _gather(own.transpose(dim, "image"), groups, sums, bar)
            for group, total in enumerate(sums):
                n_members = int(np.count_nonzero(groups == group))
                where = describe(stack, group * n_subjects + subject)
                _require_correlations(total, n_members, images, dim, where)
                total.finish()
                n_used[group, subject] = total.n_used
                n_left_out[group, subject] = n_members - total.n_used

    coords: dict[Any, Any] = {
        **stack.coords,
        **dict.fromkeys(PAIR_DIMS, responses["image"].values),
        **image_coords(responses),
        "n_used": (stack.dims, n_used.reshape(stack.shape)),
        "n_left_out": (stack.dims, n_left_out.reshape(stack.shape)),
    }
    return xr.DataArray(
        matrices.reshape(*stack.shape, len(images), len(images)),
        coords,
        (*stack.dims, *PAIR_DIMS),
        name="dissimilarity",
        attrs={"measure": "correlation", "left_out": responses[dim].values[is_left_out].tolist()},
    )


def _groups(responses: xr.DataArray, dim: str, by: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The values of `by`, and each (subject, point)'s position among them, or -1 if it has none."""
    sizes = {"subject": responses.sizes.get("subject", 1), dim: responses.sizes[dim]}
    if by is None:
        return np.array([""]), np.zeros(tuple(sizes.values()), np.intp)
    allowed = [
        name
        for name, coord in responses.coords.items()
        if coord.dims in ((), (dim,), (dim, "subject"), ("subject", dim)) and name != dim
    ]
    if by not in allowed:
        raise ValueError(
            f"by must be None or a coordinate of the {dim}s ({examples(allowed, 20) or 'none'}), "
            f"but got {by!r}. Add one with .assign_coords(name=('{dim}', values))."
        )
    values = responses[by].variable.set_dims(sizes).transpose(*sizes).values
    flat = pd.Series(values.ravel(), dtype=object)
    # Layers stay in the network's order; the order of voxels says nothing about regions.
    names = flat[flat.notna() & (flat != "")].unique().tolist()
    if not names:
        raise ValueError(f"No {dim} has a value of {by!r}. Use by=None for one RDM of them all.")
    if by == "roi":
        is_text = all(isinstance(name, str) for name in names)
        names = region_order(np.array(names)) if is_text else sorted(names)
    return np.array(names), pd.Index(names, dtype=object).get_indexer(flat).reshape(values.shape)


def _stack(responses: xr.DataArray, by: str | None, names: np.ndarray) -> xr.DataArray:
    sizes = {by: len(names)} if by else {}
    coords = {
        name: coord.variable.compute()
        for name, coord in responses.coords.items()
        if coord.dims in ((), ("subject",))
    }
    if by:
        coords[by] = xr.Variable(by, names)
    if "subject" in responses.dims:
        sizes["subject"] = responses.sizes["subject"]
    return xr.DataArray(np.zeros(tuple(sizes.values())), coords, tuple(sizes))


def _gather(
    responses: xr.Variable, groups: np.ndarray, sums: list[PatternSums], bar: tqdm
) -> np.ndarray:
    """Add each point to its group's sums, and return which points had missing values."""
    is_left_out = np.zeros(len(groups), bool)
    for span in _spans(responses):
        if (groups[span] < 0).all():
            continue
        values = responses[span].values
        for group, total in enumerate(sums):
            members = np.flatnonzero(groups[span] == group)
            for start in range(0, len(members), ROWS_PER_STEP):
                rows = members[start : start + ROWS_PER_STEP]
                is_run = rows[-1] - rows[0] == len(rows) - 1
                block = values[rows[0] : rows[-1] + 1] if is_run else values[rows]
                is_left_out[span.start + rows] = ~total.add(block)
                bar.update(len(rows))
    return is_left_out


def _spans(responses: xr.Variable) -> Iterator[slice]:
    """Runs of points to read at once. They end where chunks do, so that none is read twice."""
    n_points, n_images = responses.shape
    edges = np.cumsum(responses.chunks[0] if responses.chunks else n_points)
    start, limit = 0, max(1, _VALUES_PER_READ // n_images)
    while start < n_points:
        within = edges[(edges > start) & (edges <= start + limit)]
        stop = int(within[-1]) if len(within) else start + limit
        yield slice(start, stop)
        start = stop


def _require_correlations(
    total: PatternSums, n_members: int, images: pd.Index, dim: str, where: str
) -> None:
    if total.n_used < _MIN_VOXELS:
        way_out = f"Select regions or layers with more {dim}s."
        if (most := total.n_missing.max()) and n_members >= _MIN_VOXELS:
            way_out = (
                f"The images {examples(images[total.n_missing == most])} are missing in {most:,} "
                "of them; leave such images out with .drop_sel(image=...)."
            )
        raise ValueError(
            f"An RDM needs at least {_MIN_VOXELS} {dim}s that can be used, but{where} there "
            f"are {total.n_used} among {n_members:,}. {way_out}"
        )
    if (is_constant := total.constant_images()).any():
        raise ValueError(
            f"The images {examples(images[is_constant])} give the same response in every {dim}"
            f"{where}, so they have no correlation. Leave them out with .drop_sel(image=...)."
        )
