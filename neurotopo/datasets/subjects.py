"""Several subjects in one array."""

from collections.abc import Callable, Iterable
from functools import reduce
from numbers import Integral

import numpy as np
import xarray as xr

from neurotopo.schema.responses import shared_images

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
    return stack_subjects(parts) if isinstance(subject, Iterable) else parts[0]


def stack_subjects(parts: list[xr.DataArray]) -> xr.DataArray:
    """On their common images. Voxels meet by label; one that a subject lacks is NaN there."""
    parts = list(shared_images(*parts))
    voxels = reduce(np.union1d, (part["voxel"].values for part in parts))
    places = [name for name in ("hemi", "vertex") if all(name in part.coords for part in parts)]
    identity = xr.concat(
        [part.coords.to_dataset().reset_coords()[[*places, "voxel"]] for part in parts], "voxel"
    )
    identity = identity.drop_duplicates("voxel").sel(voxel=voxels)
    fixed = {name: identity[name].variable for name in places}
    parts = [
        part.reindex(voxel=voxels, fill_value={"roi": ""}).assign_coords(fixed) for part in parts
    ]
    stacked = xr.concat(
        parts, "subject", coords="different", compat="equals", combine_attrs="drop_conflicts"
    )
    return stacked.transpose("voxel", "image", "subject")
