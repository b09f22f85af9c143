"""Algorithm 2 of Finzi et al. (2022): the mapping under a smoothness prior."""

import os
from numbers import Real
from typing import Any

import xarray as xr

from neurotopo.fsaverage import with_geometry
from neurotopo.mapping.costs.budget import Budget, Memory
from neurotopo.mapping.prior.iterations import Prior
from neurotopo.mapping.problem import build_problem, needs_of
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import require_count
from neurotopo.schema.responses import same_images, single_subject


def assign_smooth(
    source: xr.DataArray,
    target: xr.DataArray,
    *,
    source_radius: float | None = None,
    target_radius: float | None = None,
    cutoff: float = 2**0.5,
    max_iter: int = 25,
    plateau: float | None = 0.025,
    checkpoint: PathLike | None = None,
    memory: Memory = None,
    device: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Map one to one, favouring partners that lie near the partners of a target's neighbours.

    Starts from `assign`. Each iteration works out every target's candidates from the previous
    mapping, adds 1000 to the cost 1 − r of every other source, and solves exactly again.
    The prior makes clusters even out of noise, so judge them against a null that is mapped too.

    Parameters
    ----------
    source, target : responses, (voxel or unit, image)
        As for `assign`, with positions. Points that lack one are left out and recorded.
    source_radius, target_radius : mm
        The reach of a neighbourhood: by default 5 in a brain, and 5/237 of a sheet's diameter.
    cutoff
        Candidates lie below this Mahalanobis distance from their pool's centre. The default is
        that of the authors' code; their printed pseudo-code has 2.
    max_iter
        The most iterations after the first, unconstrained, solve.
    plateau
        Stop once the last ten mean movements are within this fraction of the newest; None never.
    checkpoint
        A file to write after each iteration. A call on the same problem carries on from it, with
        the result of an undisturbed run. Delete it afterwards.
    memory, device
        As for `assign`.

    Returns
    -------
    A mapping. `forced` marks the pairs that paid the penalty; `movement`, `n_changed` and
    `n_forced` are on `iteration`; the attribute `stop_reason` is "repeated", "plateau" or
    "max_iter", and `n_still_changing` counts the pairs that the last iteration made.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=100)
    >>> mapping = nt.assign_smooth(study.sel(subject=1), study.sel(subject=2), max_iter=3)
    >>> mapping.sizes["iteration"], mapping.attrs["stop_reason"]
    (3, 'max_iter')
    """
    _check_options(cutoff, max_iter, plateau)
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"checkpoint must be the path of a file, but got {checkpoint!r}.")
    source, target = single_subject(source, "source"), single_subject(target, "target")
    images = same_images(source=source, target=target)
    budget = Budget.of(memory, device)
    source, target = with_geometry(source), with_geometry(target)
    options = {"source_radius": source_radius, "target_radius": target_radius}
    prior = Prior(source, target, **options, cutoff=cutoff, max_iter=max_iter, plateau=plateau)
    engine = budget.engine(needs_of(source, target, prior.bytes_needed()))
    problem = build_problem(
        source, target, images, engine, is_placed=prior.is_placed, progress=progress
    )
    return prior.solve(problem, checkpoint, progress)


def _check_options(cutoff: float, max_iter: int, plateau: float | None) -> None:
    if not (isinstance(cutoff, Real) and cutoff > 0):
        raise ValueError(f"cutoff must be a positive number, but got {cutoff!r}.")
    require_count("max_iter", max_iter, minimum=0)
    if not (plateau is None or (isinstance(plateau, Real) and 0 <= plateau < 1)):
        raise ValueError(f"plateau must be a fraction below 1, or None, but got {plateau!r}.")
