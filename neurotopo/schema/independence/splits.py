"""Test sets and folds that do not leak into what is fitted."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.independence.dependence import WHEN, Dependence, declared_serial
from neurotopo.schema.independence.measures import MIN_FRAMES
from neurotopo.schema.options import examples, require_count, require_fraction
from neurotopo.schema.responses import MIN_IMAGES, point_dim, same_images, shown_by

NOT_SERIAL = (
    "If these are pictures that only look like a time series, as when they are sorted by category, "
    "say so with .assign_coords(serial=False); on the command line, --no-serial; in a study, "
    "serial: false under data."
)


def split_images(
    *responses: xr.DataArray, test: float = 0.2, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the images to fit on and to test on, which do not leak into each other.

    Independent images are drawn at random, and the repeats of a `stimulus` stay together. Of a time
    series, one block is held out: the last for seed 0, and an earlier one for each further seed.
    The frames that depend on it are in neither part. The scalar coordinate `serial` says whether
    the responses are a time series; without it, that is measured.

    Parameters
    ----------
    responses
        All that will be compared, with the same image labels. They may have subjects.
    test
        The share of the stimuli to hold out.

    Examples
    --------
    >>> study = nt.simulate(n_subjects=2, n_images=100)
    >>> fit, test = nt.split_images(study)
    >>> study.sel(image=fit).sizes["image"], len(test)
    (80, 20)
    """
    if not responses:
        raise TypeError("split_images takes one or more arrays of responses.")
    named = {f"array {number}": data for number, data in enumerate(responses, start=1)}
    dims = [point_dim(data, name) for name, data in named.items()]
    same_images(MIN_IMAGES, **named)
    require_count("seed", seed, minimum=0)
    network = responses[dims.index("unit")] if "unit" in dims else None
    dependence = Dependence.of(*responses, same_pictures=network)
    is_fit, is_test = hold_out(dependence, test, seed)
    labels = np.array(dependence.images.tolist())
    return labels[is_fit], labels[is_test]


def hold_out(
    dependence: Dependence,
    fraction: float,
    seed: int,
    rng: np.random.Generator | None = None,
    rule: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the images to fit on and to test on; by the rule "last" or "random", if given."""
    if dependence.is_serial and rule == "random":
        raise ValueError(
            "Images cannot be held out at random, since they are a time series: each would "
            f"resemble its fitted neighbours. {NOT_SERIAL}"
        )
    require_fraction("test", fraction)
    stimulus = dependence.stimulus
    n_stimuli, n_test = stimulus.max() + 1, round(fraction * (stimulus.max() + 1))
    if dependence.is_serial or rule == "last":
        n_blocks = max(2, round(1 / fraction))
        # Parts of an array keep no record of its stored order, so a hole in them would go unseen.
        block = seed % (2 if dependence.clock == "storage" else n_blocks)
        place = block if dependence.clock == "storage" else block / (n_blocks - 1)
        stop = n_stimuli - round(place * (n_stimuli - n_test))
        rank = _rank_in_time(dependence, np.ones(len(stimulus), bool))
        is_test = (stop - n_test <= rank) & (rank < stop)
    else:
        is_test = (rng or np.random.default_rng(seed)).permutation(n_stimuli)[stimulus] < n_test
    is_fit = ~is_test
    if dependence.is_serial and is_test.any():
        is_fit &= _is_clear_of(dependence, is_test)
    if min(len(set(stimulus[part])) for part in (is_fit, is_test)) < MIN_IMAGES:
        way_out = (
            f"Hold out between {MIN_IMAGES} and {n_stimuli - MIN_IMAGES:,} of them."
            if n_stimuli >= 2 * MIN_IMAGES
            else f"A split needs {2 * MIN_IMAGES}."
            + " Images to which a network responds identically count as one."
            * dependence.has_repeats
        )
        if min(n_test, n_stimuli - n_test) >= MIN_IMAGES:
            way_out = (
                "In this time series, most frames lie near a held-out one, or share a stimulus "
                f"with one that does. Estimate one response for each stimulus first. {NOT_SERIAL}"
            )
        raise ValueError(
            f"Too few images: holding out {fraction:.0%} of {n_stimuli:,} distinct stimuli leaves "
            f"fewer than {MIN_IMAGES} to fit or to test on. {way_out}"
        )
    return is_fit, is_test


def _is_clear_of(dependence: Dependence, is_test: np.ndarray) -> np.ndarray:
    """Frames that share nothing with the test frames, which carry their neighbours' stimuli too."""
    distance, blur = dependence.distance_to(is_test), max(1, dependence.gap // 2)
    is_carried = np.isin(dependence.stimulus, dependence.stimulus[distance <= blur])
    is_shown_again = is_carried & (distance > blur)
    return (distance > dependence.gap) & (dependence.distance_to(is_shown_again) > blur)


def draw_folds(
    dependence: Dependence, is_fit: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Each image's fold; -1 for those that are not fitted, or lie in a gap between folds."""
    distinct, shown = np.unique(dependence.stimulus[is_fit], return_inverse=True)
    if len(distinct) < n_folds:
        raise ValueError(
            f"folds={n_folds} needs as many distinct training stimuli, but there are "
            f"{len(distinct)}. Use fewer folds."
        )
    fold = np.full(len(is_fit), -1)
    if not dependence.is_serial:
        fold[is_fit] = (rng.permutation(len(distinct)) % n_folds)[shown]
        return fold
    fold[is_fit] = _rank_in_time(dependence, is_fit) * n_folds // len(distinct)
    gap = min(dependence.gap, is_fit.sum() // (3 * n_folds))
    for later in range(1, n_folds):
        is_earlier = (fold >= 0) & (fold < later)
        fold[(fold == later) & (dependence.distance_to(is_earlier) <= gap)] = -1
    if len(set(fold[fold >= 0])) < n_folds:
        raise ValueError(
            "The repeats of these stimuli are spread through a time series, so no folds can keep "
            f"both repeats and neighbours together. Average the repeats. {NOT_SERIAL}"
        )
    return fold


def require_apart(dependence: Dependence, is_fit: np.ndarray, is_test: np.ndarray) -> None:
    """Refuse a split of a time series that plainly leaks. One block needs no gap."""
    if not dependence.is_serial:
        return
    order = dependence.order
    places = np.flatnonzero(is_test[order][(is_fit | is_test)[order]])
    is_near = dependence.distance_to(is_fit)[is_test] <= max(1, dependence.gap / 2)
    if np.ptp(places) >= len(places) and is_near.mean() > 0.5:
        raise ValueError(
            f"These are a time series, and {is_near.sum():,} of the {len(is_near):,} test frames "
            "lie next to fitted ones, which would inflate the scores. Hold out one block, as "
            f"nt.split_images does. {NOT_SERIAL}"
        )


def recorded(dependence: Dependence) -> dict[str, Any]:
    """What a mapping must remember of the fitted images, to judge those that it is scored on."""
    names = ("clock", "gap", "strength", "drifts", "has_offsets")
    facts = {name: getattr(dependence, name) for name in names}
    return {"dependence": facts} if dependence.is_serial or dependence.has_offsets else {}


def of_held_out(mapping: xr.Dataset, *responses: xr.DataArray) -> Dependence:
    """The dependence among test images, if they do not leak into what the mapping was fitted on."""
    for data in responses:
        _require_new_stimuli(mapping, data)
    own, fitted = Dependence.of(*responses), mapping.attrs.get("dependence", {})
    own = replace(own, has_offsets=own.has_offsets or fitted.get("has_offsets", False))
    if declared_serial(*responses) is False or not (fitted.get("gap") or own.is_serial):
        return own
    clock = fitted["clock"] if fitted.get("gap") else own.clock
    # Nothing then says when a test frame was, but scattered ones are less alike than a block's.
    is_comparable = len(own.images) >= MIN_FRAMES and not (own.has_repeats or fitted.get("drifts"))
    if clock == "storage" and is_comparable and own.strength < 0.7 * fitted.get("strength", 0):
        raise ValueError(
            "The mapping was fitted on a time series, but these frames do not follow each "
            "other, so they may lie between the fitted ones. Hold out one block, as "
            f"nt.split_images does, or number the frames in the coordinate 'frame'. {NOT_SERIAL}"
        )
    gap, drifts = max(own.gap, fitted.get("gap", 0)), own.drifts or fitted.get("drifts", False)
    own = replace(_on_clock(own, clock, *responses), gap=gap, drifts=drifts)
    names = [n for n in WHEN if n in mapping.coords and any(n in r.coords for r in responses)]
    if clock == "label" or clock in names:
        parts = [_frames(names, mapping), _frames(names, *responses)]
        if parts[0].index.inferred_type == parts[1].index.inferred_type:
            table = pd.concat(parts)
            both = xr.Dataset(
                coords={"image": table.index, **{n: ("image", table[n].to_numpy()) for n in names}}
            )
            whole = replace(_on_clock(Dependence.from_coordinates(both), clock, both), gap=gap)
            is_test = whole.images.isin(own.images)
            require_apart(whole, ~is_test, is_test)
    return own


def _frames(names: list[str], *data: xr.DataArray | xr.Dataset) -> pd.DataFrame:
    columns = {n: each[n].to_series() for each in data for n in names if n in each.coords}
    return pd.DataFrame(columns, pd.Index(data[0]["image"].values.tolist()))


def _on_clock(dependence: Dependence, clock: str, *data: xr.DataArray | xr.Dataset) -> Dependence:
    clocks = dependence.on_each_clock(*data)
    return next((each for each in clocks if each.clock == clock), clocks[0])


def _rank_in_time(dependence: Dependence, is_used: np.ndarray) -> np.ndarray:
    """For each used image, how many of the used stimuli were first shown before its own."""
    order = dependence.order[is_used[dependence.order]]
    rank = np.zeros(len(is_used), int)
    rank[order] = pd.factorize(dependence.stimulus[order])[0]
    return rank[is_used]


def _require_new_stimuli(mapping: xr.Dataset, responses: xr.DataArray) -> None:
    if "image" not in mapping.coords:
        raise ValueError("This mapping has lost 'image', the record of what it was fitted on.")
    # Trials have labels of their own; what must be new is the stimulus that they show.
    fitted, given = (pd.Index(data[shown_by(data)].values) for data in (mapping, responses))
    seen = given[given.isin(fitted)]
    if len(seen):
        hint = "" if "image" in responses.coords else " Label the images before splitting them."
        ids = "" if shown_by(responses) == "image" else "trials of the stimuli "
        raise ValueError(
            f"{len(seen):,} of these {len(given):,} images ({ids}{examples(seen)}) were used to "
            "fit the mapping, which would inflate r. Score on the images that nt.split_images "
            f"holds out. Independent runs of the same conditions need labels of their own.{hint}"
        )
