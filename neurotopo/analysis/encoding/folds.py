"""The test images and cross-validation folds of an encoding model, as its options ask for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.independence.dependence import Dependence, on_images
from neurotopo.schema.independence.splits import draw_folds, hold_out, require_apart
from neurotopo.schema.labels import find_labels
from neurotopo.schema.options import examples, require_count
from neurotopo.schema.responses import MIN_IMAGES

# A regression extrapolates a filtered series well beyond the lag where its correlation has faded.
_GAPS_APART, _MOST_DROPPED = 3, 1 / 3


@dataclass(frozen=True)
class Split:
    """Positions among the sorted image labels."""

    dependence: Dependence
    train: np.ndarray  # fold after fold
    fold_sizes: np.ndarray
    test: np.ndarray

    @property
    def images(self) -> pd.Index:
        return self.dependence.images

    @property
    def groups(self) -> np.ndarray:
        """Of the training images, those that `parts` centres together have one code."""
        return self.dependence.run[self.train] * self.dependence.has_offsets

    def parts(self, values: np.ndarray, columns: np.ndarray | None = None) -> list[np.ndarray]:
        """The training and test (image, point) values, less any offsets of runs and drifts."""
        # A drift is carried from fold to fold unless each loses its own.
        cuts: Any = np.cumsum(self.fold_sizes)[:-1] if self.dependence.drifts else []
        found = []
        for images, cut in ((self.train, cuts), (self.test, [])):
            chosen = images if columns is None else columns[images]
            # Read along whichever axis is contiguous.
            is_by_image = values.strides[0] < values.strides[1]
            own = values.T[chosen].T if is_by_image else values.take(chosen, axis=1)
            found.append(self.dependence.without_nuisance(own, *np.split(images, cut)).T)
        return found


def plan_split(
    dependence: Dependence,
    *responses: xr.DataArray,
    test: Any,
    folds: int | str,
    seed: int,
    is_regression: bool = True,
) -> Split:
    require_count("seed", seed, minimum=0)
    rng, images, stimulus = np.random.default_rng(seed), dependence.images, dependence.stimulus
    if isinstance(test, float | np.floating):
        is_fit, is_test = hold_out(dependence, float(test), seed, rng)
    else:
        is_test = _test_mask(test, images)
        is_fit = ~is_test
        if len(leaked := images[is_test & np.isin(stimulus, stimulus[is_fit])]):
            raise ValueError(
                f"{len(leaked):,} test images ({examples(leaked)}) repeat a stimulus that is also "
                "trained on, which would inflate the scores. Hold out all repeats of a stimulus, "
                "as a fraction such as test=0.2 does. Without the coordinate 'stimulus', images "
                "with identical features count as repeats."
            )
        if min(is_fit.sum(), is_test.sum()) < MIN_IMAGES:
            raise ValueError(
                f"test must leave at least {MIN_IMAGES} images on each side, but holds out "
                f"{is_test.sum():,} of {len(images):,}."
            )
        require_apart(dependence, is_fit, is_test)
    if is_regression and dependence.is_serial:
        distance = dependence.distance_to(is_test)
        affordable = np.quantile(distance[is_fit], _MOST_DROPPED, method="lower")
        is_fit = is_fit & (distance >= min(_GAPS_APART * dependence.gap + 1, affordable))
    if isinstance(folds, str):
        fold = _stated_folds(folds, responses, dependence, is_fit)
    else:
        require_count("folds", folds, minimum=2)
        fold = draw_folds(dependence, is_fit, folds, rng)
    train = np.flatnonzero(fold >= 0)
    train = train[np.argsort(fold[train], kind="stable")]
    return Split(dependence, train, np.bincount(fold[train]), np.flatnonzero(is_test))


def _test_mask(test: Any, images: pd.Index) -> np.ndarray:
    if isinstance(test, xr.DataArray) and test.dtype == bool and test.dims == ("image",):
        test = test["image"].values[test.values]
    labels = np.asarray(list(test) if isinstance(test, set | frozenset) else test)
    if labels.ndim != 1 or labels.dtype == bool:
        raise TypeError(
            "test must be a list of image labels, a boolean DataArray on 'image', or a fraction, "
            f"but got {labels.dtype} values of shape {labels.shape}."
        )
    held_out = find_labels(
        labels,
        images,
        lambda absent: (
            f"test lists {len(absent):,} labels ({examples(absent)}) that are not among the "
            f"images ({examples(images)})."
        ),
    )
    return np.isin(np.arange(len(images)), held_out)


def _stated_folds(
    name: str, responses: Sequence[xr.DataArray], dependence: Dependence, is_fit: np.ndarray
) -> np.ndarray:
    given = [pd.factorize(values[is_fit])[0] for values in on_images(name, responses)]
    if not given:
        raise ValueError(f"folds must be a number or a coordinate on 'image', but got {name!r}.")
    if given[0].min() < 0 or not np.array_equal(given[0], given[-1]):
        raise ValueError(f"folds={name!r} must give each image one fold, the same on both sides.")
    fold = np.full(len(is_fit), -1)
    fold[is_fit] = given[0]
    if fold.max() < 1:
        raise ValueError(f"folds={name!r} has one value on the training images; it needs two.")
    if pd.Series(given[0]).groupby(dependence.stimulus[is_fit]).nunique().max() > 1:
        raise ValueError(
            f"folds={name!r} puts repeats of one stimulus in different folds, which would favour "
            "too small a penalty. Give a number of folds instead."
        )
    for number in range(fold.max() + 1):
        require_apart(dependence, is_fit & (fold != number), fold == number)
    return fold
