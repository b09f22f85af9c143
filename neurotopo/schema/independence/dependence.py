"""What ties images together: a stimulus shown again, a run, or nearness in time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.independence import measures
from neurotopo.schema.options import examples
from neurotopo.schema.responses import image_order, point_dim
from neurotopo.store.digests import digest

_PLACES_SAMPLED, _POINTS_PER_PLACE = 8, 32
_VALUES_PER_READ = 2**25
_MIN_PRODUCT = 0.005  # of two sides' correlations between neighbours; less leaks next to nothing
_MIN_CELL = 4
_BREAK = 2.5  # frames
WHEN = ("session", "run", "frame")


@dataclass(frozen=True)
class Dependence:
    """Each array has an entry for each of the sorted `images`."""

    images: pd.Index
    stimulus: np.ndarray  # codes
    run: np.ndarray  # codes
    time: np.ndarray  # in frames
    clock: str = "label"  # what gives the time: the "label", the coordinate "frame", or "storage"
    gap: int = 0  # frames at most this far apart depend on each other; 0 if they are not serial
    strength: float = 0.0  # about the correlation of neighbouring frames
    drifts: bool = False
    has_offsets: bool = False
    is_declared: bool = False

    @classmethod
    def of(
        cls,
        *responses: xr.DataArray,
        same_pictures: xr.DataArray | list[xr.DataArray] | None = None,
    ) -> Self:
        """From arrays with the same images. Dependence matters only if two of them have it.

        Without `stimulus`, images to which all `same_pictures` respond identically are repeats.
        """
        known = cls.from_coordinates(*responses)
        if same_pictures is not None and not any("stimulus" in r.coords for r in responses):
            networks = same_pictures if isinstance(same_pictures, list) else [same_pictures]
            codes = [_identical_images(each, known.images) for each in networks]
            known = replace(known, stimulus=pd.MultiIndex.from_arrays(codes).factorize()[0])
        declared = declared_serial(*responses)
        if declared is False and not known.run.any():
            return replace(known, is_declared=True)
        samples = [sample for data in responses for sample in _samples(data, known.images)]
        n_needed = min(len(samples), 2)
        n_offset = sum(measures.has_offsets(sample, known.run) for sample in samples)
        known = replace(known, has_offsets=n_offset >= n_needed, is_declared=declared is not None)
        if declared is False:
            return known
        found = [(each, each._strongest(samples)) for each in known.on_each_clock(*responses)]
        best, sides = max(found, key=lambda pair: pair[1][0].strength * pair[1][-1].strength)
        if not (declared or sides[0].strength * sides[-1].strength > _MIN_PRODUCT):
            return known
        strengths, reaches, drifts = zip(*sides, strict=True)
        return replace(best, gap=max(reaches), strength=float(strengths[0]), drifts=any(drifts))

    @classmethod
    def of_rdm(cls, rdm: xr.DataArray, distances: np.ndarray, is_first: pd.Series) -> Self:
        """Of all an RDM's images, given (rdm, image, image) values for those of two categories."""
        known, declared = cls.from_coordinates(rdm), declared_serial(rdm)
        known = replace(known, is_declared=declared is not None)
        if declared is False:
            return known
        found, chosen = [], known.images.get_indexer(is_first.index)
        for each in known.on_each_clock(rdm):
            order = np.argsort(np.argsort(each.order)[chosen])
            facts = is_first.to_numpy()[order], each.time[chosen][order], each.run[chosen][order]
            similarity = (-matrix[np.ix_(order, order)] for matrix in distances)
            found.append((measures.measure_pairs(similarity, *facts, each.max_reach), each))
        series, best = max(found, key=lambda pair: pair[0].strength)
        is_serial = declared or series.strength > 0
        return replace(best, gap=series.reach, drifts=series.drifts) if is_serial else known

    @classmethod
    def of_rdms(cls, rdms: Sequence[xr.DataArray], *sides: np.ndarray) -> Self:
        """Given each side's (rdm, image, image) values. Time matters only if it does on both."""
        known, declared = cls.from_coordinates(*rdms), declared_serial(*rdms)
        first = rdms[0] if declared is None else rdms[0].assign_coords(serial=declared)
        in_time = known.on_each_clock(first)[0]
        is_early = pd.Series(np.argsort(in_time.order) < len(known.images) / 2, known.images)
        found = [cls.of_rdm(first, distances, is_early) for distances in sides]
        gaps = [each.gap for each in found]
        timing = found[int(np.argmax(gaps) if min(gaps) else np.argmin(gaps))]
        return replace(
            timing, stimulus=known.stimulus, run=known.run, has_offsets=bool(known.run.any())
        )

    @classmethod
    def from_coordinates(cls, *data: xr.DataArray | xr.Dataset) -> Self:
        """Nothing is read or measured."""
        images = pd.Index(data[0]["image"].values).sort_values()
        shown = [pd.factorize(v, use_na_sentinel=False)[0] for v in on_images("stimulus", data)]
        if any(not np.array_equal(codes, shown[0]) for codes in shown):
            raise ValueError(
                "The arrays disagree on 'stimulus'. Correct or drop it in one of them."
            )
        run = np.zeros(len(images), int)
        runs = [codes for each in data for codes in _runs_in(each)]
        if runs:
            joint = np.unique(runs, axis=1, return_inverse=True)[1].ravel()
            # Subjects who saw the images in different runs share no offsets.
            is_shared = joint.max() == np.max(runs) or len(images) >= _MIN_CELL * (joint.max() + 1)
            run = joint if is_shared else run
        return cls(images, shown[0] if shown else np.arange(len(images)), run, label_times(images))

    def on_each_clock(self, *data: xr.DataArray | xr.Dataset) -> list[Self]:
        """The orders that may be that of time, the likeliest first."""
        clocks = [("frame", in_frames(values)) for values in on_images("frame", data)]
        stored = [("storage", image_order(each, self.images).astype(float)) for each in data]
        by_label = [("label", label_times(self.images))]
        is_numbered = self.images.inferred_type == "integer"
        clocks += by_label + stored if is_numbered or not on_images("stimulus", data) else stored
        orders: dict[bytes, Self] = {}
        for clock, time in clocks:
            orders.setdefault(np.argsort(time).tobytes(), replace(self, clock=clock, time=time))
        return list(orders.values())

    def _strongest(self, samples: list[np.ndarray]) -> list[measures.Series]:
        order = self.order
        facts = self.time[order], self.run[order], self.stimulus[order], self.max_reach
        found = [measures.measure_series(sample[:, order], *facts) for sample in samples]
        return sorted(found, reverse=True)[:2]

    @property
    def is_serial(self) -> bool:
        return self.gap > 0

    @property
    def max_reach(self) -> int:
        """Dependence beyond a tenth of a run is treated as a drift."""
        return max(3, len(self.images) // (10 * (int(self.run.max()) + 1)))

    @property
    def has_repeats(self) -> bool:
        return bool(self.stimulus.max() + 1 < len(self.images))

    @property
    def order(self) -> np.ndarray:
        """The images in time, run by run."""
        starts = np.full(self.run.max() + 1, np.inf)
        np.minimum.at(starts, self.run, self.time)
        return np.lexsort((self.time, self.run, starts[self.run]))

    def stretches(self) -> list[np.ndarray]:
        """The unbroken series of frames: runs, cut wherever frames are missing."""
        order = self.order
        steps, is_new_run = np.diff(self.time[order]), np.diff(self.run[order]) != 0
        return np.split(order, np.flatnonzero(is_new_run | (steps > _BREAK * np.median(steps))) + 1)

    def distance_to(self, chosen: np.ndarray) -> np.ndarray:
        """Frames from each image to the nearest chosen one of its run."""
        distance = np.full(len(self.images), np.inf)
        for run in np.unique(self.run[chosen]):
            own, times = self.run == run, np.sort(self.time[chosen & (self.run == run)])
            after = np.searchsorted(times, self.time[own])
            around = times[np.clip([after - 1, after], 0, len(times) - 1)]
            distance[own] = np.abs(around - self.time[own]).min(axis=0)
        return distance

    def without_nuisance(self, values: np.ndarray, *parts: np.ndarray) -> np.ndarray:
        """(point, image) values of these images, part after part, less any offsets and drifts.

        Each part is cleaned apart, so that nothing passes from one into another.
        """
        if not (self.has_offsets or self.drifts):
            return values
        columns = np.concatenate(parts)
        part = np.repeat(np.arange(len(parts)), [len(each) for each in parts])
        cells = self.run[columns] * len(parts) + part
        return measures.without_nuisance(values, cells, self.time[columns] if self.drifts else None)

    def describe(self) -> str:
        """What is assumed, for results and summaries."""
        how = "declared" if self.is_declared else "measured"
        facts = [f"a time series ({how}), dependent over {self.gap} frames"] * self.is_serial
        facts += ["with drifts"] * self.drifts
        facts += [f"{self.stimulus.max() + 1:,} stimuli, with repeats"] * self.has_repeats
        if n_others := int(self.run.max()):
            facts.append(f"{n_others + 1:,} runs" + ", with offsets" * self.has_offsets)
        if not self.is_serial:
            facts.append(f"{'otherwise ' * bool(facts)}independent images ({how})")
        return "; ".join(facts).replace("; with", ", with")


def _runs_in(data: xr.DataArray | xr.Dataset) -> np.ndarray | list:
    """Codes for each subject. A session has offsets as a run does, and may number its runs anew."""
    runs, sessions = (
        np.array([pd.factorize(v, use_na_sentinel=False)[0] for v in on_images(name, [data])])
        for name in ("run", "session")
    )
    if len(runs) and len(sessions):
        return [pd.factorize(own)[0] for own in runs + sessions * (runs.max() + 1)]
    return runs if len(runs) else sessions


def declared_serial(*data: xr.DataArray | xr.Dataset) -> bool | None:
    given = [each["serial"].values for each in data if "serial" in each.coords]
    if any(value.dtype != bool for value in given):
        raise ValueError(
            f"The coordinate 'serial' must be True or False, but is {examples(given)}."
        )
    if len(stated := {bool(value.any()) for value in given}) > 1:
        raise ValueError(
            "The arrays disagree on 'serial': it is True in one and False in another. Correct or "
            "drop it in one of them."
        )
    return stated.pop() if stated else None


def label_times(labels: pd.Index) -> np.ndarray:
    """Labels as frames. Text is ranked as people would, with "t2" before "t10"."""
    if labels.inferred_type == "integer":
        return in_frames(labels.to_numpy())
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), label) for label in labels]
    return np.argsort(np.argsort(keys, kind="stable")).astype(float)


def in_frames(times: np.ndarray) -> np.ndarray:
    """Regular times keep their holes. Irregular ones, such as pictures' ids, are only ranked."""
    steps = np.diff(np.unique(times))
    if len(steps) and np.isclose(steps, steps.min()).mean() >= 0.5:
        return np.round((times - times.min()) / steps.min())
    return np.argsort(np.argsort(times, kind="stable")).astype(float)


def on_images(name: str, data: Sequence[xr.DataArray | xr.Dataset]) -> list[np.ndarray]:
    """A coordinate's values in the order of the labels, from each array and subject with it."""
    found = []
    for each in data:
        if name in each.coords and "image" in each[name].dims:
            values = each[name].transpose(..., "image").values
            found += list(np.atleast_2d(values)[:, np.argsort(each["image"].values)])
    return found


def sample_of(responses: xr.DataArray) -> xr.DataArray:
    """Some points, in memory. They lie in a few places, so that few chunks are read."""
    dim = point_dim(responses)
    if (n_points := responses.sizes[dim]) <= _PLACES_SAMPLED * _POINTS_PER_PLACE:
        return responses.compute() if responses.chunks else responses
    by_label = np.argsort(responses[dim].values)
    starts = np.linspace(0, n_points - _POINTS_PER_PLACE, _PLACES_SAMPLED).astype(int)
    places = by_label[(starts[:, None] + np.arange(_POINTS_PER_PLACE)).ravel()]
    sample = responses.isel({dim: np.sort(places)}).compute()
    if _varies(sample).mean() < 1 / 4:  # as on the medial wall, or in a sparse layer
        sample = responses.isel({dim: np.sort(by_label[:: 1 + n_points // 8192])}).compute()
        usable = np.flatnonzero(_varies(sample))
        sample = sample.isel({dim: usable[:: 1 + len(usable) // len(places)]})
    return sample


def _varies(responses: xr.DataArray) -> np.ndarray:
    values = responses.variable.transpose(point_dim(responses), ...).values
    values = values.reshape(len(values), -1)
    return np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)


def _samples(responses: xr.DataArray, images: pd.Index) -> np.ndarray:
    """(subject, point, image) values of a sample, centred, with 0 for any that is missing."""
    sample = sample_of(responses).variable
    values = sample.transpose("subject", ..., "image", missing_dims="ignore").values
    values = values[..., image_order(responses, images)].astype(np.float64)
    is_known = np.isfinite(values)
    # Subtracting one of its own values makes a constant row exactly zero.
    lowest = values.min(axis=-1, keepdims=True, where=is_known, initial=1e300)
    values = np.where(is_known, values - lowest, 0)
    values -= values.sum(axis=-1, keepdims=True) / is_known.sum(axis=-1, keepdims=True).clip(1)
    return np.array(values * is_known, ndmin=3)


def _identical_images(responses: xr.DataArray, images: pd.Index) -> np.ndarray:
    """A code for each image that is equal where all responses are. A sample rules most out."""
    rows = responses.variable.transpose(..., "image")
    keys = _digests(rows[:: 1 + len(rows) // (_PLACES_SAMPLED * _POINTS_PER_PLACE)].values)
    suspects = np.flatnonzero(pd.Index(keys).duplicated(keep=False))
    step = 1 + _VALUES_PER_READ // len(rows)
    for start in range(0, len(suspects), step):
        some = suspects[start : start + step]
        keys[some] = _digests(rows[..., some].values)
    return pd.factorize(keys[image_order(responses, images)])[0]


def _digests(values: np.ndarray) -> np.ndarray:
    return np.array([digest([column]) for column in values.T], object)
