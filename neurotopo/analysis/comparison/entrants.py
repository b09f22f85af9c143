"""The networks and brains of a comparison, however they were given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.schema.labels import region_names
from neurotopo.schema.options import examples
from neurotopo.schema.rdms import PAIR_DIMS, rdm_images
from neurotopo.schema.responses import point_dim, single_subject

Networks = Mapping[str, xr.DataArray] | xr.DataArray
Brains = Mapping[Any, xr.DataArray] | Sequence[xr.DataArray] | xr.DataArray


def is_rdm(data: Any) -> bool:
    return "other_image" in getattr(data, "dims", ())


def named_networks(networks: Networks) -> dict[str, xr.DataArray]:
    """Each layer competes on its own."""
    given = {"": networks} if isinstance(networks, xr.DataArray) else networks
    if not isinstance(given, Mapping) or not given:
        raise TypeError("networks must be a dict from each network's name to its responses.")
    found = {}
    for name, data in given.items():
        for part, own in _layers(data, f"networks[{name!r}]").items():
            title = ", ".join(filter(None, [str(name), part])) or "network"
            if title in found:
                raise ValueError(f"Two networks or layers are named {title!r}.")
            found[title] = own
    return found


def _layers(data: xr.DataArray, name: str) -> dict[str, xr.DataArray]:
    if is_rdm(data):
        rdm_images(data, name)
        data = data.squeeze(drop=True)
        if len(stacked := [dim for dim in data.dims if dim not in PAIR_DIMS]) > 1:
            raise ValueError(
                f"{name} may stack its RDMs on one dimension, not {examples(stacked)}."
            )
        labels: Any = data[stacked[0]].values if stacked else []
        return {str(key): data.isel({stacked[0]: k}) for k, key in enumerate(labels)} or {"": data}
    data = single_subject(data, name)
    keys = [region_names(data[key].values) for key in ("network", "layer") if _varies(data, key)]
    titles = np.array([", ".join(each) for each in zip(*keys, strict=True)])
    return {str(title): data[titles == title] for title in dict.fromkeys(titles)} or {"": data}


def _varies(data: xr.DataArray, name: str) -> bool:
    return name in data.coords and len(set(np.ravel(data[name].values).tolist())) > 1


def named_brains(brains: Brains) -> dict[Any, xr.DataArray]:
    """One subject each."""
    if isinstance(brains, xr.DataArray):
        rdm_images(brains, "brains") if is_rdm(brains) else point_dim(brains, "brains")
        if "subject" not in brains.dims:
            return {brains["subject"].item() if "subject" in brains.coords else 1: brains}
        names = brains["subject"].values.tolist()
        return {name: brains.isel(subject=k) for k, name in enumerate(names)}
    if isinstance(brains, list | tuple):
        stated = [getattr(own, "coords", {}).get("subject") for own in brains]
        names = [
            k + 1 if each is None or each.size > 1 else each.item() for k, each in enumerate(stated)
        ]
        if len(set(names)) < len(names):
            raise ValueError(f"brains must be of different subjects, but has {examples(names)}.")
        brains = dict(zip(names, brains, strict=True))
    if not isinstance(brains, Mapping) or not brains:
        raise TypeError("brains must be responses or RDMs, or a dict or list of each subject's.")
    return dict(brains)
