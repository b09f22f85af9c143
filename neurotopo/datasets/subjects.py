"""Several subjects in one array."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.labels import labels_of
from neurotopo.schema.mappings import PLACE
from neurotopo.schema.options import examples
from neurotopo.schema.responses import same_images, shared_images, single_subject
from neurotopo.schema.stacking import blank_of

Subjects = int | Iterable[int]


def subject_numbers(subject: Subjects, n_subjects: int) -> list[int]:
    is_list = isinstance(subject, Iterable) and not isinstance(subject, str)
    numbers = list(subject) if is_list else [subject]  # type: ignore[arg-type]
    is_valid = all(isinstance(n, Integral) and 1 <= int(n) <= n_subjects for n in numbers)
    if not numbers or not is_valid or len(set(numbers)) < len(numbers):
        raise ValueError(
            f"subject must be a number from 1 to {n_subjects}, or a list of different ones, "
            f"but got {subject!r}."
        )
    return [int(number) for number in numbers]  # type: ignore[arg-type]


def open_subjects(
    subject: Subjects, n_subjects: int, open_one: Callable[[int], xr.DataArray]
) -> xr.DataArray:
    """One subject as (voxel, image); a list as (voxel, image, subject)."""
    numbers = subject_numbers(subject, n_subjects)
    parts = [open_one(number).assign_coords(subject=number) for number in numbers]
    if not isinstance(subject, Iterable):
        return parts[0]
    return stack_subjects(dict(zip(numbers, shared_images(*parts), strict=True)))


def stack_subjects(subjects: Mapping[int | str, xr.DataArray]) -> xr.DataArray:
    """One (voxel, image, subject) array, from each subject's name and responses.

    The images must be the same; `shared_images` cuts arrays to the common ones. The voxels need not
    be: one that a subject lacks is NaN there and marked `absent`, and every analysis leaves it
    out. Coordinates that differ between the subjects get the dimension `subject`. Voxels of one
    label are the same place only where the subjects share a template. No response is read.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=20)
    >>> both = nt.stack_subjects({"ann": study[:50, :, 0], "bo": study[:60, :, 1]})
    >>> both.isel(image=0).count("voxel").values
    array([50, 60])
    """
    if not isinstance(subjects, Mapping) or not subjects:
        raise TypeError("subjects must be a dict from each subject's name to its responses.")
    names = xr.Dataset(coords={"subject": np.array(list(subjects), object)})
    labels_of(names, "subject", "subjects")
    parts = {
        f"subjects[{name!r}]": single_subject(own, f"subjects[{name!r}]")
        for name, own in subjects.items()
    }
    same_images(1, **parts)
    first, dim = next(iter(parts.values())), str(next(iter(parts.values())).dims[0])
    labels = [labels_of(own, str(own.dims[0])) for own in parts.values()]
    layouts = {own.dims for own in parts.values()}
    if len(layouts) > 1 or len({each.inferred_type for each in labels}) > 1:
        raise ValueError(
            "The subjects' points must all be voxels or all units, and labelled alike."
        )
    points = np.array(reduce(pd.Index.union, labels).tolist())
    wanted = {dim: points, "image": first["image"].values}
    aligned = [_reindexed(own, wanted) for own in parts.values()]
    coords: dict[Any, Any] = {**wanted, "subject": np.array(list(subjects))}
    is_present = np.array([each.get_indexer(points) >= 0 for each in labels])
    for name in dict.fromkeys(name for own in aligned for name in own.coords if name not in coords):
        coords[name] = _joined(str(name), aligned, is_present, list(subjects))
    if not is_present.all():
        coords["absent"] = xr.Variable(("subject", dim), ~is_present) | coords.get("absent", False)
    values = xr.Variable.concat(
        [own.variable for own in aligned], "subject", combine_attrs="drop_conflicts"
    )
    values = values.transpose(dim, "image", "subject")
    return xr.DataArray(values, coords, name=first.name, attrs=values.attrs)


def _reindexed(responses: xr.DataArray, labels: dict[str, np.ndarray]) -> xr.DataArray:
    responses = responses.assign_coords({dim: responses[dim].values for dim in labels})
    blanks = {name: blank_of(coord) for name, coord in responses.coords.items()}
    unnamed = responses.drop_vars("subject", errors="ignore").rename(None)
    return unnamed.reindex(labels, fill_value=blanks, copy=False)


def _joined(
    name: str, aligned: list[xr.DataArray], is_present: np.ndarray, subjects: list
) -> xr.Variable:
    """One coordinate of all the subjects."""
    given = [own[name].variable if name in own.coords else None for own in aligned]
    example = next(each for each in given if each is not None)
    dim = aligned[0].dims[0]
    if lacking := [subject for subject, each in zip(subjects, given, strict=True) if each is None]:
        if example.dims != (dim,) and name not in ("simulated", "grid"):
            raise ValueError(
                f"The subjects {examples(lacking)} lack the coordinate {name!r}, which the others "
                "have. Give it to all, or drop it."
            )
        example = example.copy(data=np.full(example.shape, blank_of(example)))
    variables = [example if each is None else each for each in given]
    if all(each.equals(variables[0]) for each in variables):
        return variables[0]
    sizes = {key: size for each in variables for key, size in each.sizes.items()}
    joined = xr.Variable.concat([each.set_dims(sizes) for each in variables], "subject")
    if name in PLACE and joined.dims == ("subject", dim) and not lacking:
        # On a template, these say where a label lies, whether or not a subject has it.
        known = joined.values[is_present.argmax(axis=0), np.arange(is_present.shape[1])]
        if ((joined.values == known) | (pd.isna(joined.values) & pd.isna(known)))[is_present].all():
            return xr.Variable(dim, np.array(known.tolist(), int if name == "vertex" else None))
    return joined
