"""Which images a study fits on and tests on. It is decided, or refused, in planning."""

from typing import Any

import numpy as np
import xarray as xr

from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.splits import hold_out, require_apart
from neurotopo.schema.responses import MIN_IMAGES, image_order, same_images
from neurotopo.study.engine.tasks import Task, job
from neurotopo.study.responses import Responses, Subject


def plan_splits(responses: Responses, subject: Subject | None = None) -> list[Task]:
    """Of one subject's images, or of those that all saw. Each `shape` is (fitted, held out)."""
    study, subjects = responses.study, list(responses.brains) if subject is None else [subject]
    images = responses.common_images(subjects)
    samples = [responses.brains[each].sample for each in subjects]
    samples = [sample.isel(image=np.isin(sample["image"], images)) for sample in samples]
    same_images(sample=samples[0])
    dependence = Dependence.of(*samples)
    is_shared = np.zeros(len(images), bool)
    if subject is not None and "shared" in samples[0].coords:
        is_shared = samples[0]["shared"].values[image_order(samples[0], dependence.images)] != 0
    splits: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
    rule = study.hold_out_rule()
    if MIN_IMAGES <= is_shared.sum() <= len(images) - MIN_IMAGES:
        require_apart(dependence, ~is_shared, is_shared)
        splits, which = {None: (~is_shared, is_shared)}, "the shared ones"
    else:
        for number in range(study.n_splits):
            seed = number if rule == "last" else study.seed + number
            splits[seed] = hold_out(dependence, study.test_fraction, seed, rule=rule)
        which = "the last by label" if rule == "last" else "at random"
        if dependence.is_serial or (rule == "last" and study.n_splits > 1):
            which = "a block of frames"
    tasks = []
    for number, masks in enumerate(splits.values()):
        fit, test = (dependence.images[mask].tolist() for mask in masks)
        parameters = {"fit": fit, "test": test, "serial": dependence.is_serial}
        task = Task(split, "hold out images", parameters, shape=(len(fit), len(test)))
        tags = {"subjects": ", ".join(map(str, subjects)), "split": number, "fitted": len(fit)}
        tags |= {"held_out": len(test), "which": which, "assumed": dependence.describe()}
        tasks.append(responses.plan.add(task, tags))
    return tasks


@job(revision=1)
def split(fit: list, test: list, serial: bool) -> xr.DataArray:
    """Frames in a gap between the two are absent."""
    is_test = np.repeat([False, True], [len(fit), len(test)])
    coords = {"image": np.array(fit + test), "serial": serial}
    return xr.DataArray(is_test, coords, "image", "is_test")


def only_images(responses: xr.DataArray, is_kept: xr.DataArray) -> xr.DataArray:
    """Part of a split. A mask keeps the stored order, in which dask also selects cheaply."""
    kept = responses.isel(image=np.isin(responses["image"], is_kept["image"][is_kept]))
    return kept.assign_coords(serial=is_kept["serial"].item())
