"""How alike RDMs are, and how alike the differences between subjects let them be."""

from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from tqdm import tqdm

from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.runtime.threads import map_ranges, n_threads
from neurotopo.schema.options import require_choice
from neurotopo.schema.rdms import (
    VOXEL_COUNTS,
    describe,
    distinct_pairs,
    rdm_images,
    read_matrices,
    stack_of,
)
from neurotopo.schema.responses import mark_simulated, same_images

Method = Literal["spearman", "pearson"]

_BYTES_TO_RANK = 72  # for each pair


def compare_rdms(
    a: xr.DataArray, b: xr.DataArray, *, method: Method = "spearman", progress: bool = True
) -> xr.DataArray:
    """The rank correlation of every RDM in `a` with every RDM in `b`, over the pairs of images.

    Images are matched by label. Ties get their mean rank; `method="pearson"` does not rank.

    Returns
    -------
    A DataArray on the other dimensions of `a`, then those of `b`: (roi, layer) for regions and
    layers. Where both use a name, `b`'s gets the prefix `other_`.

    Given two or more subjects, the coordinates `ceiling_lower` and `ceiling_upper` bound what the
    true model would reach in the result's `.mean("subject")`. They are the subjects' mean
    correlation with the pooled RDM of the other subjects, and with that of all subjects.

    Examples
    --------
    >>> brains = nt.rdm(nt.simulate(n_images=30), by="roi")
    >>> model = nt.rdm(nt.simulate("model", n_images=30), by="roi")
    >>> table = nt.compare_rdms(brains, model).mean("subject")
    >>> table.dims, table.ceiling_lower.dims
    (('roi', 'other_roi'), ('roi',))
    """
    require_choice("method", method, ("spearman", "pearson"))
    sides = {"a": a, "b": b}
    for name, rdm in sides.items():
        rdm_images(rdm, name)
    images = same_images(a=a, b=b)

    stacks = {name: stack_of(rdm) for name, rdm in sides.items()}
    n_steps = sum(stack.size * (1 + _has_subjects(stack)) for stack in stacks.values())
    with progress_bar("Comparing RDMs", n_steps, unit="RDM", show=progress) as bar:
        patterns = {name: _pairs(rdm, images, name) for name, rdm in sides.items()}
        vectors = [*patterns["a"], *patterns["b"]]

        def normalize(position: int, _: int) -> None:
            vectors[position][:] = _unit_vector(vectors[position], method)
            bar.update()

        require_memory(
            _BYTES_TO_RANK * len(vectors[0]) * min(n_threads(), len(vectors)),
            task=f"Comparing RDMs of {len(images):,} images",
            way_out="Select fewer images, or fewer threads with OMP_NUM_THREADS.",
        )
        map_ranges(normalize, len(vectors), step=1)
        for name, stack in stacks.items():
            if _has_subjects(stack):
                stacks[name] = _with_ceilings(stack, patterns[name], method, bar)

    first, second = (
        stack.drop_vars([*VOXEL_COUNTS, "simulated"], errors="ignore") for stack in stacks.values()
    )
    second = _named_apart(second, first)
    result = xr.DataArray(
        (patterns["a"] @ patterns["b"].T).clip(-1, 1).reshape(first.shape + second.shape),
        {**first.coords.variables, **second.coords.variables},
        first.dims + second.dims,
        name="r",
        attrs={"method": method, "n_images": len(images)},
    )
    return mark_simulated(result, a, b)


def noise_ceilings(subjects: np.ndarray, method: Method) -> tuple[float, float]:
    """The lower and upper bound (Nili et al., 2014), from (subject, pair) unit vectors."""
    total = subjects.sum(axis=0)
    lower = np.mean([own @ _unit_vector(total - own, method) for own in subjects])
    upper = np.mean(subjects @ _unit_vector(total, method))
    return float(lower), float(upper)


def mean_ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's rank, from −0.5 to 0.5, and its place among the distinct values."""
    # Equal distances, and equal sums of ranks, must tie whatever order they were added in.
    rounded = (values / (np.abs(values).max() or 1)).round(12)
    _, places, counts = np.unique(rounded, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values) - 0.5)[places], places


def _unit_vector(values: np.ndarray, method: Method) -> np.ndarray:
    scores = mean_ranks(values)[0] if method == "spearman" else values
    centred = scores - scores.mean()
    return centred / (np.linalg.norm(centred) or 1)


def _pairs(rdm: xr.DataArray, images: pd.Index, name: str) -> np.ndarray:
    """(rdm, pair) distances."""
    matrices = read_matrices(rdm, images, name)
    vectors = np.empty((len(matrices), len(images) * (len(images) - 1) // 2))
    for position, pairs in enumerate(map(distinct_pairs, matrices)):
        if pairs.min() == pairs.max():
            raise ValueError(
                f"{name}{describe(stack_of(rdm), position)} is {pairs[0]:.6g} for every pair of "
                "images, so it has no correlation with anything. Leave it out."
            )
        vectors[position] = pairs
    return vectors


def _has_subjects(stack: xr.DataArray) -> bool:
    return stack.sizes.get("subject", 1) > 1


def _with_ceilings(
    stack: xr.DataArray, vectors: np.ndarray, method: Method, bar: tqdm
) -> xr.DataArray:
    rows = xr.Variable(stack.dims, np.arange(stack.size).reshape(stack.shape))
    rows = rows.transpose(..., "subject")
    bounds = np.empty((*rows.shape[:-1], 2))
    for index in np.ndindex(rows.shape[:-1]):
        bounds[index] = noise_ceilings(vectors[rows.values[index]], method)
        bar.update(stack.sizes["subject"])
    dims = rows.dims[:-1]
    return stack.assign_coords(
        ceiling_lower=(dims, bounds[..., 0]), ceiling_upper=(dims, bounds[..., 1])
    )


def _named_apart(second: xr.DataArray, first: xr.DataArray) -> xr.DataArray:
    taken, own = ({*stack.dims, *stack.coords} for stack in (first, second))
    clashes = taken & own
    if "subject" in clashes:
        clashes |= own & {"ceiling_lower", "ceiling_upper"}
    return second.rename({name: f"other_{name}" for name in clashes})
