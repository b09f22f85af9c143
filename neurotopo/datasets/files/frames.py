"""What each frame of some files showed, and which run it is of."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.datasets.files.formats.scan import Scan
from neurotopo.datasets.trials import label_trials

Labels = Sequence[int | str] | np.ndarray


def with_frames(
    responses: xr.DataArray,
    files: list[list[Scan]],
    images: Labels | None,
    runs: Labels | None,
    conditions: Any,
) -> xr.DataArray:
    """`files` has each run's hemispheres. What the user gives outranks what they say."""
    scans = [run[0] for run in files]
    for first, *others in files:
        for scan in others:
            names = first.frames.keys() | scan.frames.keys()
            if not all(np.array_equal(first.frames.get(n), scan.frames.get(n)) for n in names):  # type: ignore[arg-type]
                raise ValueError(f"{first.name} and {scan.name} are not of the same trials.")
    if images is not None and conditions is not None:
        raise ValueError("Give conditions= for each column of the design, or images=, not both.")
    if runs is None:
        runs = _runs(scans)
    elif np.size(runs) != responses.sizes["image"]:
        raise ValueError(f"runs has {np.size(runs):,} entries for {responses.shape[1]:,} frames.")
    if len(scans) == 1 and scans[0].n_conditions is None and images is None:
        stated = {name: ("image", values) for name, values in scans[0].frames.items()}
        responses = label_trials(responses, None).assign_coords(stated)
    else:
        responses = label_trials(responses, _shown(scans, conditions) if images is None else images)
    if len(scans) > 1 and scans[0].n_conditions is not None:
        responses.coords["session"] = ("image", _file_numbers(scans))
    return responses if runs is None else responses.assign_coords(run=("image", np.ravel(runs)))


def _file_numbers(scans: list[Scan]) -> np.ndarray:
    return np.repeat(np.arange(1, len(scans) + 1), [scan.values.n_frames for scan in scans])


def _runs(scans: list[Scan]) -> np.ndarray | None:
    if len(scans) == 1:
        return scans[0].frames.get("run")
    if all(scan.values.n_frames == 1 for scan in scans):
        return None
    runs: list[np.ndarray] = []
    for scan in scans:
        own = pd.factorize(scan.frames.get("run", np.zeros(scan.values.n_frames)))[0]
        runs.append(own + 1 + (runs[-1].max() if runs else 0))
    return np.concatenate(runs)


def _shown(scans: list[Scan], conditions: Any) -> np.ndarray | None:
    shown = [scan.frames.get("stimulus", scan.frames.get("image")) for scan in scans]
    unknown = [scan for scan, own in zip(scans, shown, strict=True) if own is None]
    if scans[0].n_conditions is None:
        if 0 < len(unknown) < len(scans):
            raise ValueError(f"Unlike the others, {unknown[0].name} has no labels. Give images=.")
        return None if unknown else np.concatenate(shown)  # type: ignore[arg-type]
    if unknown:
        raise ValueError(
            f"There is no DESIGNINFO file beside {unknown[0].name} to give the order of its "
            "trials. Put it there, or say what each trial showed with images=."
        )
    if conditions is None:
        if len(scans) > 1:
            raise ValueError(
                "Each of GLMsingle's sessions numbers its own conditions. Say what they showed "
                "with conditions=: one list for all, or a list for each."
            )
        return shown[0]
    if isinstance(conditions, str) or np.ndim(np.asarray(conditions, object)) == 0:
        raise TypeError(f"conditions must be a list of labels, but got {conditions!r}.")
    is_nested = np.ndim(next(iter(conditions), 0)) > 0
    lists = [np.ravel(each) for each in (conditions if is_nested else [conditions] * len(scans))]
    expected = [scan.n_conditions for scan in scans]
    if (given := list(map(len, lists))) != expected:
        raise ValueError(
            f"conditions needs a label for each column of the design: {expected}, but has {given}. "
            "For a label for each trial, use images=."
        )
    return np.concatenate([labels[own] for labels, own in zip(lists, shown, strict=True)])
