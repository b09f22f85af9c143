"""The mappings that are tested together, and what they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.runtime.progress import in_memory
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.independence.dependence import Dependence, sample_of
from neurotopo.schema.labels import find_labels
from neurotopo.schema.mappings import SIDES, Side, check_mapping, dim_of, rows_of, took_part
from neurotopo.schema.options import examples
from neurotopo.schema.responses import image_coords, single_subject
from neurotopo.schema.weights import weights_of
from neurotopo.store.digests import digest

Mappings: TypeAlias = xr.Dataset | Sequence[xr.Dataset]
Sides: TypeAlias = xr.DataArray | Sequence[xr.DataArray]


@dataclass(frozen=True)
class Member:
    """`responses` are in memory, with just the mapping's points, in its order, and its images."""

    mapping: xr.Dataset
    responses: dict[Side, xr.DataArray]
    dependence: Dependence


@dataclass(frozen=True)
class Role:
    """A mapping's part in a group, all of whose members must be scrambled as one."""

    subjects: Sequence[str] | None = None  # in pairs, each has a scramble of its own
    seen_by: Sequence[int] | None = None  # for each image, a code for the members that have it


def read_group(mapping: Mappings, source: Sides, target: Sides, progress: bool) -> list[Member]:
    mappings = as_group(mapping)
    given = [
        [side] * len(mappings) if isinstance(side, xr.DataArray) else list(side)
        for side in (source, target)
    ]
    if {len(each) for each in given} != {len(mappings)}:
        raise ValueError(
            f"For {len(mappings)} mappings, source and target must each be one array or a list of "
            f"as many, but there are {len(given[0])} and {len(given[1])}."
        )
    read: dict[tuple, xr.DataArray] = {}
    responses: list[dict[Side, xr.DataArray]] = []
    by_images: dict[str, dict[int, xr.DataArray]] = {}
    for own, *sides in zip(mappings, *given, strict=True):
        _require_whole(own)
        responses.append(
            {
                s: _as_mapped(own, data, s, read, progress)
                for s, data in zip(SIDES, sides, strict=True)
            }
        )
        by_images.setdefault(_images_key(own), {}).update(
            {id(r): r for r in responses[-1].values()}
        )
    # Decided once for all that share their images, or they could not share a scramble.
    found = {key: _dependence(list(arrays.values())) for key, arrays in by_images.items()}
    return [Member(m, r, found[_images_key(m)]) for m, r in zip(mappings, responses, strict=True)]


def as_group(mapping: Mappings) -> list[xr.Dataset]:
    mappings = list(mapping) if isinstance(mapping, list | tuple) else [mapping]
    if not mappings:
        raise ValueError("mapping must be a mapping or a list of them, but is an empty list.")
    for each in mappings:
        check_mapping(each)  # type: ignore[arg-type]
    return mappings  # type: ignore[return-value]


def roles_in(members: list[Member]) -> list[Role]:
    """If no source is also a target, all sources get one scramble. Otherwise these are pairs."""
    if len(members) == 1:
        return [Role()]
    names = [(_name(m.responses["source"]), _name(m.responses["target"])) for m in members]
    sources, targets = map(set, zip(*names, strict=True))
    dims = {dim_of(m.mapping, side) for m in members for side in SIDES}
    are_pairs = sources & targets and len(dims) == 1 and all(a != b for a, b in names)
    codes = seen_by([member.dependence.images for member in members])
    return [Role(own if are_pairs else None, code) for own, code in zip(names, codes, strict=True)]


def seen_by(images: Sequence[pd.Index]) -> list[Any]:
    """`Role.seen_by` for each member's sorted images; None for one that shares all or none."""
    distinct = list({digest(map(str, own)): own for own in images}.values())
    codes = [
        np.unique([own.isin(other) for other in distinct], axis=1, return_inverse=True)[1].ravel()
        for own in images
    ]
    is_shared = [sum(own.isin(other).any() for other in distinct) > 1 for own in images]
    return [code if shares else None for code, shares in zip(codes, is_shared, strict=True)]


def _name(responses: xr.DataArray) -> str:
    if "subject" in responses.coords:
        return str(responses["subject"].item())
    return digest([sample_of(responses).sortby("image").values])


def _images_key(mapping: xr.Dataset) -> str:
    return digest(map(repr, np.sort(mapping["image"].values).tolist()))


def _dependence(responses: list[xr.DataArray]) -> Dependence:
    network = next((each for each in responses if "unit" in each.dims), None)
    dependence = Dependence.of(*responses, same_pictures=network)
    # In a time series, frames with identical responses are blanks or still pictures, not repeats.
    is_stated = any("stimulus" in each.coords for each in responses)
    if dependence.is_serial and not is_stated:
        return replace(dependence, stimulus=np.arange(len(dependence.images)))
    return dependence


def _as_mapped(
    mapping: xr.Dataset,
    given: xr.DataArray,
    side: Side,
    read: dict[tuple, xr.DataArray],
    show: bool,
) -> xr.DataArray:
    """The images stay in their stored order, which may be that of time. Each array is read once."""
    responses = single_subject(given, side)
    rows = rows_of(mapping, responses, side, mapping[side].values)
    columns = find_labels(
        mapping["image"].values,
        responses["image"].values,
        lambda absent: (
            f"The {side} lacks {len(absent):,} of the mapping's images ({examples(absent)}). "
            "Give source and target as they were mapped."
        ),
    )
    if (key := (id(given), digest([rows, columns]))) not in read:
        responses = responses.assign_coords({dim: responses[dim].values for dim in responses.dims})
        for dim, found in zip(responses.dims, (rows, np.sort(columns)), strict=True):
            if not np.array_equal(found, np.arange(responses.sizes[dim])):
                responses = responses.isel({dim: found})
        require_memory(
            2 * responses.nbytes * bool(responses.chunks),
            task=f"Holding another {side} for its nulls",
            way_out="Test fewer mappings together, or run them as a study.",
        )
        fitted = {
            name: mapping[name] for name in image_coords(mapping) if name not in responses.coords
        }
        on_image = {
            n: ("image", c.sel(image=responses["image"].values).values) for n, c in fitted.items()
        }
        read[key] = in_memory(responses.assign_coords(on_image), f"the {side}", show)
    return read[key]


def _require_whole(mapping: xr.Dataset) -> None:
    algorithm = mapping.attrs.get("algorithm")
    if algorithm not in ("assign", "assign_smooth", "soft_match") or "image" not in mapping:
        raise ValueError(
            "This mapping does not record its algorithm and images, so it cannot be run again. "
            "Give it as nt.assign, nt.assign_smooth or nt.soft_match returned it."
        )
    n_pairs = min(np.count_nonzero(took_part(mapping, side)) for side in SIDES)
    total = weights_of(mapping).sum()
    if abs(total - (1 if algorithm == "soft_match" else n_pairs)) > 1e-12:
        whole = "weight" if algorithm == "soft_match" else f"{n_pairs:,} pairs"
        raise ValueError(
            f"This mapping has {total:,.12g} of its {whole}. Give the whole "
            "one, and select pairs inside the metric, so that the nulls are treated alike."
        )
