"""The subject-to-subject ceiling: how well other brains predict a brain."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from neurotopo.analysis.encoding.voxelwise import encode, warn_if_mostly_at_edge
from neurotopo.runtime.progress import in_memory, progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.labels import region_names, region_order
from neurotopo.schema.responses import mark_simulated, point_dim
from neurotopo.schema.standardize import USABLE, reasons_unusable


def subject_ceiling(
    brains: xr.DataArray,
    *,
    test: Any,
    by: str | None = "roi",
    alphas: ArrayLike | None = None,
    n_components: int | None = None,
    folds: int | str = 5,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """`encode` each subject's voxels from all the other subjects' voxels in the same region.

    Parameters
    ----------
    brains : responses, (subject, voxel, image)
        To the images that all saw. Voxels that a subject lacks may be NaN.
    by
        The coordinate on `voxel` that names the regions; None predicts from all voxels.
    test, alphas, n_components, folds, seed
        As for `encode`. Every subject has the same split.

    Returns
    -------
    The variables of `encode`, on `(subject, voxel)`.

    Examples
    --------
    >>> ceiling = nt.subject_ceiling(nt.simulate(n_subjects=2, n_images=200), test=0.2)
    >>> ceiling.r.dims
    ('subject', 'voxel')
    """
    dim = point_dim(brains, "brains")
    if (n_subjects := brains.sizes.get("subject", 1)) < 2:
        raise ValueError(
            f"A subject-to-subject ceiling needs two or more subjects, but brains has {n_subjects}."
        )
    if by is not None and (by not in brains.coords or "image" in brains[by].dims):
        raise ValueError(f"by must be a coordinate on '{dim}', or None, but got {by!r}.")
    require_memory(
        (1 + bool(brains.chunks)) * brains.nbytes,
        task=f"Predicting {n_subjects} subjects from each other",
        way_out="Select the shared images, and one region at a time.",
    )
    brains = in_memory(brains.transpose("subject", dim, "image"), "the brains", progress)
    brains = brains.assign_coords({name: brains[name].values for name in ("subject", dim)})
    dependence = Dependence.of(brains)  # decided once, so that every subject has the same split
    declared = brains.assign_coords(serial=dependence.is_serial)
    template = brains.isel(image=0, drop=True)
    names = xr.DataArray("all") if by is None else brains[by]
    regions = region_names(names.broadcast_like(template).transpose(*template.dims).values.ravel())
    regions = regions.reshape(template.shape)
    unusable = np.array([reasons_unusable(own) for own in brains.values])
    reason = np.where((regions == "") & (unusable == USABLE), "no region", unusable).astype(object)
    usable = reason == USABLE

    found: dict[str, np.ndarray] = {}
    attrs: dict[str, Any] = {}
    jobs = [(s, name) for s in range(n_subjects) for name in region_order(regions[s][usable[s]])]
    with progress_bar("Subject ceiling", len(jobs), unit="region", show=progress) as bar:
        for subject, name in jobs:
            others = usable & (regions == name)
            own = np.flatnonzero(others[subject])
            others[subject] = False
            reason[subject, own] = "no other subject has this region"
            if others.any():
                scores = encode(
                    _as_features(brains, others),
                    declared[subject, own],
                    test=test,
                    alphas=alphas,
                    n_components=n_components,
                    folds=folds,
                    seed=seed,
                    best_layer=None,
                    warn=False,
                    progress=False,
                )
                attrs = scores.attrs
                reason[subject, own] = scores["reason"].values
                for key, values in scores.drop_vars("reason").items():
                    blank = np.full(template.shape, False if values.dtype == bool else np.nan)
                    found.setdefault(str(key), blank)[subject, own] = values
            bar.update()
    if not found:
        raise ValueError(
            "No region has usable voxels in two subjects. Keep only the images that all saw, as "
            "with .dropna('image')."
        )
    found["reason"] = reason.astype(str)
    result = xr.Dataset({key: (template.dims, v) for key, v in found.items()}, template.coords)
    result.attrs = attrs | {
        "by": by,
        "n_components": n_components,
        "assumed": dependence.describe(),
    }
    warn_if_mostly_at_edge(result)
    return mark_simulated(result, brains)


def _as_features(brains: xr.DataArray, chosen: np.ndarray) -> xr.DataArray:
    coords = {"image": brains["image"].values} if "image" in brains.coords else {}
    return xr.DataArray(brains.values[chosen], coords, ("unit", "image"))
