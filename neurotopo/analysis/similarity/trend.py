"""Does the difference between two categories grow along a hierarchy of regions or layers?"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.nulls.p_values import permutation_p
from neurotopo.analysis.similarity.categories import checked_settings, two_categories
from neurotopo.analysis.similarity.resampling import (
    EFFECTS,
    MIN_BOOTSTRAP_IMAGES,
    bootstrap_p_values,
    percentile_interval,
)
from neurotopo.schema.labels import Labels
from neurotopo.schema.options import examples
from neurotopo.schema.rdms import stack_of


def category_trend(
    rdm: xr.DataArray,
    labels: Labels,
    *,
    stages: Sequence[Any],
    categories: Sequence[Any] | None = None,
    n_permutations: int = 10_000,
    n_bootstraps: int = 2_000,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Test whether the effects of `category_contrast` grow over `stages`, given from early to late.

    `stages` are labels of one of the RDMs' dimensions, such as `["V1", "V2", "V4", "LatOcc"]`. The
    other arguments are those of `category_contrast`.

    Returns
    -------
    A Dataset on `effect` and any remaining dimensions, each row with a test of its own. The effect
    "d" is the size of d, whatever its sign; the other is "separation".

    slope, slope_low, slope_high
        The least-squares growth for each stage, with its bootstrap interval over images.
    p
        One-sided, and the larger of the next two, since growth must survive both explanations.
    p_permutation
        That the labels mean nothing, and |d| is larger at late stages only by chance.
    p_bootstrap
        That there is an effect, but one that does not grow.

    Examples
    --------
    >>> rdms = nt.rdm(nt.simulate(n_subjects=1, n_images=40).squeeze(), by="roi")
    >>> labels = xr.DataArray(["natural"] * 25 + ["manmade"] * 15, {"image": range(40)})
    >>> nt.category_trend(rdms, labels, stages=["parietal", "lateral", "ventral"]).effect.values
    array(['d', 'separation'], dtype='<U10')
    """
    counts = {"n_permutations": n_permutations, "n_bootstraps": n_bootstraps}
    settings = checked_settings(**counts, confidence=confidence, seed=seed, min_bootstraps=1)
    chosen = two_categories(rdm, labels, categories, min_images=MIN_BOOTSTRAP_IMAGES)
    order = np.asarray(stages, object).ravel().tolist()
    dim = _stage_dim(stack_of(rdm), stages)
    rdm = rdm.sel({dim: order}).transpose(dim, ...)
    stack, (_, design, effects) = stack_of(rdm), chosen.resampled(rdm, settings, progress)

    slope, reference, permuted, bootstrapped = (_slopes(values, stack.shape) for values in effects)
    low, high = percentile_interval(bootstrapped, confidence, design.n_blocks)
    p_permutation = permutation_p(reference, permuted)
    p_bootstrap = bootstrap_p_values(bootstrapped, design.n_blocks)
    columns = {
        "slope": slope,
        "slope_low": low,
        "slope_high": high,
        "p": np.maximum(p_permutation, p_bootstrap),
        "p_permutation": p_permutation,
        "p_bootstrap": p_bootstrap,
    }
    like = stack.isel({dim: 0}, drop=True).expand_dims(effect=len(EFFECTS))
    like.coords["effect"] = list(EFFECTS)
    return chosen.labelled(columns, like, settings | {"stages": order})


def _stage_dim(stack: xr.DataArray, stages: Sequence[Any]) -> Hashable:
    given = np.asarray(stages, object)
    order = pd.Index(given if given.ndim == 1 else [])
    options = {dim: stack[dim].values for dim in stack.dims if dim != "subject"}
    fitting = [dim for dim, values in options.items() if order.isin(values).all()]
    if len(order) < 2 or not order.is_unique or len(fitting) != 1:
        found = "; ".join(f"{dim} has {examples(values, 20)}" for dim, values in options.items())
        raise ValueError(
            f"stages must list two or more different labels of just one dimension of rdm, but got "
            f"{stages!r}, and {found or 'it has no regions or layers: compute it with by=...'}."
        )
    return fitting[0]


def _slopes(effects: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(effect, rdm, ...) to the slope over the first dimension of the stack."""
    d, separation = effects.reshape(len(EFFECTS), *shape, *effects.shape[2:])
    steps = np.arange(shape[0]) - (shape[0] - 1) / 2
    return np.tensordot(steps / (steps @ steps), np.stack([np.abs(d), separation]), (0, 1))
