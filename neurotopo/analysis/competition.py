"""The task competition: several networks' units compete for one brain's voxels."""

import zlib
from collections.abc import Mapping

import numpy as np
import xarray as xr

from neurotopo.mapping.assign import assign
from neurotopo.runtime.progress import in_memory
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.labels import region_names, region_order
from neurotopo.schema.mappings import (
    SIDES,
    check_mapping,
    other_side,
    pair_indices,
    regions_of,
    took_part,
)
from neurotopo.schema.options import examples, require_count
from neurotopo.schema.responses import image_order, mark_simulated, same_images, single_subject
from neurotopo.schema.standardize import USABLE, reasons_unusable
from neurotopo.schema.weights import group_means, weights_of

_UNIT_COORDS = ("layer", "channel", "row", "col")


def compete(
    networks: Mapping[str, xr.DataArray],
    brain: xr.DataArray,
    *,
    n_units: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Pool equal samples of several networks' units, and map a brain onto them with `assign`.

    By default the samples together are as large as the brain's usable voxels, rounded down, as in
    the paper. For a control, give untrained networks under the same names. The brain is the source
    of the mapping, and the result of `pool_units` its target.

    Examples
    --------
    >>> networks = {"related": nt.simulate("model"), "unrelated": nt.simulate("model", seed=1)}
    >>> nt.network_shares(nt.compete(networks, nt.simulate(n_subjects=1))).dims
    ('roi', 'network')
    """
    checked, brain = _checked(networks), single_subject(brain, "brain")
    same_images(brain=brain, **_named(checked))
    brain = in_memory(brain, "the brain", progress)
    if n_units is None:
        n_usable = np.count_nonzero(reasons_unusable(brain.values) == USABLE)
        n_units = max(1, int(n_usable) // len(checked))
    pooled = pool_units(checked, n_units, seed=seed, progress=progress)
    return assign(brain, pooled, progress=progress).assign_attrs(pooled.attrs)


def pool_units(
    networks: Mapping[str, xr.DataArray], n_units: int, *, seed: int = 0, progress: bool = True
) -> xr.DataArray:
    """`n_units` random responsive units of each network, as one array with `network` on `unit`.

    A responsive unit varies over these images and has no missing value. A network's sample depends
    only on its name, its labels and the seed, and only candidates for it are read. Labels become
    "network:label". Positions are dropped, since different networks share no sheet.

    Examples
    --------
    >>> networks = {"a": nt.simulate("model"), "b": nt.simulate("model", seed=1)}
    >>> nt.pool_units(networks, 2).network.values
    array(['a', 'a', 'b', 'b'], dtype='<U1')
    """
    checked = _checked(networks)
    require_count("n_units", n_units)
    require_count("seed", seed, minimum=0)
    images = same_images(**_named(checked))
    kept = [name for name in _UNIT_COORDS if all(name in n.coords for n in checked.values())]
    samples = []
    for name, responses in checked.items():
        chosen, values = _responsive_sample(responses, name, n_units, seed, progress)
        coords = {
            "unit": [f"{name}:{label}" for label in responses["unit"].values[chosen]],
            "network": ("unit", np.full(n_units, name)),
            "image": np.array(images.tolist()),
        }
        for coord in kept:
            coords[coord] = ("unit", np.broadcast_to(responses[coord], len(responses))[chosen])
        order = image_order(responses, images)
        if "stimulus" in responses.coords:
            coords["stimulus"] = ("image", responses["stimulus"].values[order])
        samples.append(xr.DataArray(values[:, order], coords, ("unit", "image")))
    pooled = xr.concat(samples, "unit", coords="minimal", compat="override", join="exact")
    return mark_simulated(pooled.assign_attrs(n_units=n_units, seed=seed), *checked.values())


def network_shares(mapping: xr.Dataset) -> xr.DataArray:
    """For each region, the fraction of its matched voxels that took a unit of each network.

    Returns
    -------
    A `(roi, network)` table whose rows add up to 1. `chance` is each network's share of the pool,
    `n_matched` each row's denominator, and `reason` explains a row of NaN.
    """
    check_mapping(mapping)
    sides = [s for s in SIDES if f"{s}_network" in mapping and mapping[f"{s}_network"].ndim]
    if not sides:
        raise ValueError(
            "Neither side of this mapping has a 'network' for each unit. Make it with "
            "nt.compete(networks, brain)."
        )
    side = sides[-1]
    network_of = region_names(mapping[f"{side}_network"].values)
    regions = regions_of(mapping, other_side(side))
    names, networks = region_order(regions), list(dict.fromkeys(network_of.tolist()))
    voxels, chosen = (
        pair_indices(mapping, other_side(side)),
        network_of[pair_indices(mapping, side)],
    )
    shares = group_means(regions[voxels], names, weights_of(mapping), chosen[:, None] == networks)
    matched_roi = regions[np.unique(voxels)]
    n_matched = np.array([np.count_nonzero(matched_roi == name) for name in names])
    pool = network_of[took_part(mapping, side)]
    coords = {
        "roi": names,
        "network": networks,
        "n_matched": ("roi", n_matched),
        "reason": ("roi", np.where(n_matched > 0, "", "no matched point")),
        "chance": ("network", [np.mean(pool == name) for name in networks]),
    }
    return mark_simulated(xr.DataArray(shares, coords, ("roi", "network"), name="share"), mapping)


def _checked(networks: Mapping[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    if not isinstance(networks, Mapping) or not all(isinstance(n, str) and n for n in networks):
        raise TypeError("networks must be a dict from each network's name to its responses.")
    if len(networks) < 2:
        raise ValueError(
            f"A competition needs two or more networks, but got [{examples(networks)}]."
        )
    checked = {name: single_subject(data, f"networks[{name!r}]") for name, data in networks.items()}
    for name, responses in checked.items():
        if "unit" not in responses.dims:
            raise ValueError(f"networks[{name!r}] must be on 'unit', but has {responses.dims}.")
    return checked


def _named(networks: dict[str, xr.DataArray]) -> dict:
    return {f"networks[{name!r}]": responses for name, responses in networks.items()}


def _responsive_sample(
    responses: xr.DataArray, name: str, n_units: int, seed: int, show: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The first responsive units in a random order: their indices, and their values."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    candidates = rng.permutation(np.argsort(responses["unit"].values))
    step = max(2 * n_units, 1024)
    require_memory(
        3 * min(step, len(responses)) * responses.shape[1] * responses.dtype.itemsize,
        task=f"Sampling {n_units:,} units of {name!r}",
        way_out="Lower n_units, or use fewer images.",
    )
    indices, values = [], []
    n_found = 0
    for start in range(0, len(candidates), step):
        batch = candidates[start : start + step]
        stored, position = np.unique(batch, return_inverse=True)
        block = in_memory(responses[stored], name, show).values
        wanted = np.flatnonzero(reasons_unusable(block)[position] == USABLE)[: n_units - n_found]
        indices.append(batch[wanted])
        values.append(block[position[wanted]])
        n_found += len(wanted)
        if n_found == n_units:
            return np.concatenate(indices), np.concatenate(values)
    raise ValueError(
        f"Each network must give {n_units:,} units, but only {n_found:,} of the "
        f"{len(responses):,} of {name!r} are responsive. Lower n_units, or use a larger layer."
    )
