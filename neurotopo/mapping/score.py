"""How good a mapping is on images that it was not fitted on."""

import numpy as np
import xarray as xr

from neurotopo.runtime.progress import in_memory
from neurotopo.schema.ceilings import has_ceiling, noise_ceiling
from neurotopo.schema.independence.splits import of_held_out
from neurotopo.schema.mappings import SIDES, Side, check_mapping, rows_of
from neurotopo.schema.responses import (
    image_order,
    mark_simulated,
    same_images,
    single_subject,
)
from neurotopo.schema.standardize import standardize_rows


def score(
    mapping: xr.Dataset,
    source: xr.DataArray,
    target: xr.DataArray,
    *,
    ceiling: Side | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Each pair's correlation over images that the mapping was not fitted on.

    Parameters
    ----------
    source, target : responses to the held-out images, as from `split_images`
        Frames of a time series that lie between the fitted ones are refused. Offsets between runs,
        and drifts, are removed where both sides have them.
    ceiling
        The side whose noise ceiling normalises r: by default the target if it has one, else the
        source.

    Returns
    -------
    A Dataset on `pair`. `r` is NaN where a partner is constant or has a missing value on these
    images. Given `ncsnr` and `n_repeats`, `r_normalized` is r over the square root of the noise
    ceiling, not clipped, and NaN where the ceiling is zero. A soft mapping's `weight` comes along,
    for `mean_r`.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=100)
    >>> fit, test = study.isel(image=slice(80)), study.isel(image=slice(80, None))
    >>> mapping = nt.assign(fit.sel(subject=1), fit.sel(subject=2))
    >>> scores = nt.score(mapping, test.sel(subject=1), test.sel(subject=2))
    >>> bool(0 < scores.r.mean() < mapping.r.mean())
    True
    """
    check_mapping(mapping)
    sides = {"source": single_subject(source, "source"), "target": single_subject(target, "target")}
    images = same_images(source=sides["source"], target=sides["target"])
    paired = {s: rows_of(mapping, sides[s], s, mapping[f"pair_{s}"].values) for s in SIDES}
    dependence = of_held_out(mapping, *sides.values())
    with_ncsnr = [side for side in SIDES if has_ceiling(sides[side])]
    if ceiling is not None and ceiling not in with_ncsnr:
        raise ValueError(
            f"ceiling must be a side with 'ncsnr' and 'n_repeats' {with_ncsnr}, but got "
            f"{ceiling!r}."
        )

    rows, in_order = [], np.arange(len(images))
    for side in SIDES:
        # Reading in stored order, and only what is paired, keeps dask's selection cheap.
        needed, position = np.unique(paired[side], return_inverse=True)
        values = in_memory(sides[side][needed], f"the {side}", progress).values
        values = dependence.without_nuisance(values[:, image_order(sides[side], images)], in_order)
        rows.append(standardize_rows(values, position, in_order))
    r = np.einsum("ij,ij->i", rows[0], rows[1], dtype=np.float64).clip(-1, 1)

    coords = {f"pair_{side}": mapping[f"pair_{side}"].variable for side in SIDES}
    scores = xr.Dataset(
        {"r": ("pair", r)}, coords, {"n_images": len(images), "assumed": dependence.describe()}
    )
    if "weight" in mapping:
        scores["weight"] = mapping["weight"].variable
    if with_ncsnr:
        side = ceiling or with_ncsnr[-1]
        limit = np.sqrt(noise_ceiling(sides[side]).values[paired[side]])
        scores["r_normalized"] = ("pair", r / np.where(limit > 0, limit, np.nan))
        scores.attrs["ceiling"] = side
    return mark_simulated(scores, mapping, source, target)
