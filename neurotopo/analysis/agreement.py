"""Agreement by region: correspondence, its chance level, and held-out correlation."""

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.labels import region_order
from neurotopo.schema.mappings import (
    SIDES,
    Side,
    brain_side,
    check_mapping,
    pair_indices,
    places_of_pairs,
    regions_of,
    took_part,
)
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.responses import mark_simulated
from neurotopo.schema.weights import group_means, weights_of


def correspondence(mapping: xr.Dataset) -> xr.DataArray:
    """For each target region, the fraction of its matched points whose partner is in that region.

    The coordinate `n_matched` is the denominator, and `n_total` the size of the region. A region
    with no matched point has NaN, and so has one that the source lacks. Under a soft mapping, it
    is the fraction of their weight.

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
    targets = pair_indices(mapping, "target")
    agrees = target_roi[targets] == source_roi[pair_indices(mapping, "source")]
    matched_roi = target_roi[np.unique(targets)]
    coords = {
        "roi": names,
        "n_matched": ("roi", [np.count_nonzero(matched_roi == name) for name in names]),
        "n_total": ("roi", [np.count_nonzero(target_roi == name) for name in names]),
    }
    fraction = group_means(target_roi[targets], names, weights_of(mapping), agrees)
    fraction[~np.isin(names, source_roi[took_part(mapping, "source")])] = np.nan
    return mark_simulated(xr.DataArray(fraction, coords, "roi", name="correspondence"), mapping)


def correspondence_chance(mapping: xr.Dataset) -> xr.DataArray:
    """The exact mean of `correspondence` over all one-to-one pairings, on `roi`.

    It is each region's share of the sources that took part, so a third only for equal regions.
    It is no null: each side has a structure of its own, so unrelated brains can exceed it. Test
    `correspondence` with `null_mappings`.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=20)
    >>> mapping = nt.assign(study.sel(subject=1), study.sel(subject=2))
    >>> round(float(nt.correspondence_chance(mapping).sum()), 6)
    1.0
    """
    names = correspondence(mapping)["roi"].values
    sources = regions_of(mapping, "source")[took_part(mapping, "source")]
    shares = [np.mean(sources == name) or np.nan for name in names]
    return mark_simulated(xr.DataArray(shares, {"roi": names}, "roi", name="chance"), mapping)


def score_by_roi(
    mapping: xr.Dataset, scores: xr.Dataset, *, side: Side | None = None
) -> xr.Dataset:
    """The mean held-out correlation of each region's pairs, raw and over the noise ceiling.

    Parameters
    ----------
    scores
        What `score` gave for this mapping.
    side
        Whose regions: by default those of the side with voxels, else the target's.

    Returns
    -------
    A Dataset on `roi`: `r` and, given a ceiling, `r_normalized`. Pairs with NaN are skipped and
    nothing is clipped; `n_r` and `n_r_normalized` count the pairs used, and `reason` explains NaN.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> mapping = nt.assign(brain[:, :400], model[:, :400])
    >>> by_roi = nt.score_by_roi(mapping, nt.score(mapping, brain[:, 400:], model[:, 400:]))
    >>> bool((by_roi.r_normalized > by_roi.r).all())
    True
    """
    check_mapping(mapping)
    require_choice("side", side, (*SIDES, None))
    side = side or brain_side(mapping)
    regions = regions_of(mapping, side)
    names = region_order(regions)
    if not isinstance(scores, xr.Dataset) or "n_images" not in scores.attrs:
        raise TypeError("scores must be the Dataset that nt.score gives on held-out images.")
    pairs = places_of_pairs(mapping, scores)
    region, weights = regions[pair_indices(mapping, side)[pairs]], weights_of(mapping)[pairs]

    result = xr.Dataset(coords={"roi": names}, attrs=scores.attrs | {"side": side})
    reason = np.where(np.isin(names, region), "", "no matched point")
    for name, why in (("r", "no correlation is defined"), ("r_normalized", "zero ceiling")):
        if name in scores:
            groups = pd.Series(scores[name].values).groupby(region)
            counts = groups.count().reindex(names, fill_value=0).to_numpy()
            result[name] = ("roi", group_means(region, names, weights, scores[name].values))
            result.coords[f"n_{name}"] = ("roi", counts)
            reason = np.where((reason == "") & (counts == 0), why, reason)
    return mark_simulated(result.assign_coords(reason=("roi", reason)), mapping, scores)
