"""Algorithm 1 of Finzi et al. (2022): the best one-to-one mapping."""

from typing import Any

import xarray as xr

from neurotopo.mapping.costs.budget import Budget, Memory
from neurotopo.mapping.problem import build_problem, needs_of
from neurotopo.schema.responses import same_images, single_subject


def assign(
    source: xr.DataArray,
    target: xr.DataArray,
    *,
    memory: Memory = None,
    device: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Pair sources with targets one to one, so that the sum of 1 − r is exactly the least.

    Parameters
    ----------
    source, target : responses, (voxel or unit, image)
        Of one subject each, with the same image labels. Either may be the larger. A voxel or unit
        that is constant or has a missing value is left out, and the reason recorded.
    memory
        The most that the mapping may allocate, such as "2GB"; by default, what is free. If the
        correlations do not fit with room to spare, they are recomputed in blocks, on the current
        `distributed.Client` if there is one. The result is as exact.
    device
        A torch device, such as "cuda", on which to compute the correlations.

    Returns
    -------
    A mapping, with `pair_source`, `pair_target` and `r` on the dimension `pair`. This `r` is
    optimistic, as the pairs were chosen for it: `score` gives the held-out value.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=100)
    >>> mapping = nt.assign(study.sel(subject=1), study.sel(subject=2))
    >>> mapping.sizes["pair"] == study.sizes["voxel"]
    True
    """
    source, target = single_subject(source, "source"), single_subject(target, "target")
    images = same_images(source=source, target=target)
    engine = Budget.of(memory, device).engine(needs_of(source, target))
    problem = build_problem(source, target, images, engine, progress=progress)
    return problem.as_mapping(problem.solve(progress=progress), {"algorithm": "assign"})
