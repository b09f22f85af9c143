"""How good a mapping is: held-out correlation, and agreement of regions."""

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.mapping.correlation import image_order
from neurotopo.runtime.progress import dask_progress
from neurotopo.schema.ceilings import has_ceiling, noise_ceiling
from neurotopo.schema.responses import (
    SIDES,
    Side,
    check_mapping,
    examples,
    labels_of,
    mark_simulated,
    pair_indices,
    region_names,
    region_order,
    same_images,
    shown_by,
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
    source, target : responses to the held-out images
    ceiling
        The side whose noise ceiling normalises r: by default the target if it has `ncsnr`, else
        the source.

    Returns
    -------
    A Dataset on `pair`. `r` is NaN where a partner is constant or has a missing value on these
    images. Given `ncsnr`, `r_normalized` is r over the square root of the noise ceiling, not
    clipped, and NaN where the ceiling is zero.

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
    paired = {side: _paired_rows(mapping, sides[side], side) for side in SIDES}
    for responses in sides.values():
        _require_held_out(mapping, responses)
    with_ncsnr = [side for side in SIDES if has_ceiling(sides[side])]
    if ceiling is not None and ceiling not in with_ncsnr:
        raise ValueError(f"ceiling must be a side with 'ncsnr' {with_ncsnr}, but got {ceiling!r}.")

    rows = []
    for side in SIDES:
        # Reading in stored order, and only what is paired, keeps dask's selection cheap.
        needed, position = np.unique(paired[side], return_inverse=True)
        with dask_progress(f"Reading the {side}", show=progress):
            values = sides[side][needed].values
        rows.append(standardize_rows(values, position, image_order(sides[side], images)))
    r = np.einsum("ij,ij->i", rows[0], rows[1], dtype=np.float64).clip(-1, 1)

    coords = {f"pair_{side}": mapping[f"pair_{side}"].variable for side in SIDES}
    scores = xr.Dataset({"r": ("pair", r)}, coords, {"n_images": len(images)})
    if with_ncsnr:
        side = ceiling or with_ncsnr[-1]
        limit = np.sqrt(noise_ceiling(sides[side]).values[paired[side]])
        scores["r_normalized"] = ("pair", r / np.where(limit > 0, limit, np.nan))
        scores.attrs["ceiling"] = side
    return mark_simulated(scores, mapping, source, target)


def correspondence(mapping: xr.Dataset) -> xr.DataArray:
    """For each target region, the fraction of its matched points whose partner is in that region.

    The coordinate `n_matched` is the denominator, and `n_total` the size of the region. A region
    with no matched point has NaN.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=100)
    >>> nt.correspondence(nt.assign(study.sel(subject=1), study.sel(subject=2))).roi.values
    array(['ventral', 'lateral', 'parietal'], dtype='<U8')
    """
    check_mapping(mapping)
    source_roi, target_roi = (regions_of(mapping, side) for side in SIDES)
    names = region_order(target_roi)
    if not set(names) & set(source_roi.tolist()):
        raise ValueError(
            f"The two sides have no region name in common: the source has "
            f"{examples(region_order(source_roi))} and the target {examples(names)}."
        )
    own = target_roi[pair_indices(mapping, "target")]
    agrees = own == source_roi[pair_indices(mapping, "source")]
    n_matched = np.array([np.count_nonzero(own == name) for name in names])
    n_agreeing = np.array([np.count_nonzero(agrees[own == name]) for name in names])
    coords = {
        "roi": names,
        "n_matched": ("roi", n_matched),
        "n_total": ("roi", [np.count_nonzero(target_roi == name) for name in names]),
    }
    fraction = n_agreeing / np.where(n_matched > 0, n_matched, np.nan)
    return mark_simulated(xr.DataArray(fraction, coords, "roi", name="correspondence"), mapping)


def regions_of(mapping: xr.Dataset, side: Side) -> np.ndarray:
    """The region of every point of one side, `""` where it has none."""
    if f"{side}_roi" not in mapping.variables:
        raise ValueError(
            f"The mapping's {side} has no regions. Give it the coordinate 'roi' before mapping, "
            f"or use mapping.assign_coords({side}_roi=('{side}', names))."
        )
    return region_names(np.broadcast_to(mapping[f"{side}_roi"].values, mapping.sizes[side]))


def _paired_rows(mapping: xr.Dataset, responses: xr.DataArray, side: Side) -> np.ndarray:
    """Labels alone cannot tell one subject from another, or from a network, so check those too."""
    dim = str(responses.dims[0])
    identity = [("kind", mapping.attrs.get(f"{side}_dim", dim), dim)] + [
        (name, mapping[f"{side}_{name}"].item(), responses[name].item())
        for name in ("subject", "network", "surface")
        if name in responses.coords and f"{side}_{name}" in mapping.coords
        if responses[name].ndim == mapping[f"{side}_{name}"].ndim == 0
    ]
    for name, fitted, given in identity:
        if fitted != given:
            raise ValueError(
                f"The mapping's {side} was of {name} {fitted!r}, but this one is of {name} "
                f"{given!r}. Give source and target in the order in which they were mapped."
            )
    wanted = pd.Index(mapping[f"pair_{side}"].values)
    rows = labels_of(responses, dim, side).get_indexer(wanted)
    if (rows < 0).any():
        raise ValueError(
            f"The {side} lacks {np.count_nonzero(rows < 0):,} of the {dim}s that the mapping pairs "
            f"({examples(wanted[rows < 0])}). Give source and target as they were mapped."
        )
    return rows


def _require_held_out(mapping: xr.Dataset, responses: xr.DataArray) -> None:
    if "image" not in mapping.coords:
        raise ValueError("This mapping has lost 'image', the record of what it was fitted on.")
    # Trials have labels of their own; what must be new is the stimulus that they show.
    fitted, given = (pd.Index(data[shown_by(data)].values) for data in (mapping, responses))
    seen = given[given.isin(fitted)]
    if len(seen):
        hint = "" if "image" in responses.coords else " Label the images before splitting them."
        raise ValueError(
            f"{len(seen):,} of these {len(given):,} images ({examples(seen)}) were used to fit the "
            f"mapping, which would inflate r. Score on held-out images only, such as "
            f"responses.drop_sel(image=mapping.image). Independent runs of the same conditions "
            f"need labels of their own.{hint}"
        )
