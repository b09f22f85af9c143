"""Algorithm 1 of Finzi et al. (2022): the best one-to-one mapping."""

import xarray as xr

from neurotopo.mapping.problem import build_problem, require_memory_to_map
from neurotopo.schema.responses import same_images, single_subject


def assign(source: xr.DataArray, target: xr.DataArray, *, progress: bool = True) -> xr.Dataset:
    """Pair sources with targets one to one, so that the sum of 1 − r is exactly the least.

    Parameters
    ----------
    source, target : responses, (voxel or unit, image)
        Of one subject each, with the same image labels. Either may be the larger. A voxel or unit
        that is constant or has a missing value is left out, and the reason recorded.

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
    require_memory_to_map(source, target)
    problem = build_problem(source, target, images, progress=progress)
    return problem.as_mapping(problem.solve(progress=progress), {"algorithm": "assign"})
