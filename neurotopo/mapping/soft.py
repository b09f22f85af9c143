"""Soft matching (Khosla and Williams, 2024), for sides of different sizes."""

from dataclasses import replace
from typing import Any

import xarray as xr

from neurotopo.mapping.costs.budget import Budget, Memory
from neurotopo.mapping.problem import build_problem, needs_of
from neurotopo.schema.responses import same_images, single_subject


def soft_match(
    source: xr.DataArray,
    target: xr.DataArray,
    *,
    memory: Memory = None,
    device: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Share every source out among the targets, so that the mean of 1 − r is exactly the least.

    Each of n sources has the mass 1/n, and each of m targets 1/m. So every point takes part, and a
    larger side cannot offer just its best. For n = m this is `assign`, whose options it has.

    Returns
    -------
    A mapping of at most n + m − 1 pairs, whose `weight` adds up to 1. A point may be in several.
    Average over its pairs with `mean_r`, since a plain mean would ignore their weights.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1, n_images=100), nt.simulate("model", n_images=100)
    >>> mapping = nt.soft_match(model[:300], brain[:200])
    >>> round(mapping.weight.sum().item(), 9), len(set(mapping.pair_source.values))
    (1.0, 300)
    """
    source, target = single_subject(source, "source"), single_subject(target, "target")
    images = same_images(source=source, target=target)
    engine = Budget.of(memory, device).engine(replace(needs_of(source, target), is_soft=True))
    return build_problem(source, target, images, engine, progress=progress).soft_mapping(progress)
