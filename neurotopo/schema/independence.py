"""Test sets and cross-validation folds that keep the repeats of a stimulus together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.labels import find_labels
from neurotopo.schema.options import examples, require_count, require_fraction
from neurotopo.schema.responses import MIN_IMAGES, image_order, shown_by
from neurotopo.store.digests import digest

_UNITS_SAMPLED = 256
_VALUES_PER_READ = 2**25


@dataclass(frozen=True)
class Split:
    """Positions among the sorted image labels."""

    images: pd.Index
    train: np.ndarray  # fold after fold
    fold_sizes: np.ndarray
    test: np.ndarray


def split_images(
    features: xr.DataArray,
    brain: xr.DataArray,
    images: pd.Index,
    *,
    test: Any,
    folds: int | str,
    seed: int,
) -> Split:
    """Both arrays are (point, image), with the labels `images` in any order."""
    require_count("seed", seed, minimum=0)
    rng = np.random.default_rng(seed)
    stated = _on_images("stimulus", features, brain, images)
    stimulus = pd.factorize(_identical_images(features, images) if stated is None else stated)[0]
    hint = ""
    if stated is None:
        hint = (
            " Images with identical features count as repeats; if they are not, say what each "
            "showed in the coordinate 'stimulus'."
        )

    is_test = _test_mask(test, images, stimulus, rng)
    if len(leaked := images[is_test & np.isin(stimulus, stimulus[~is_test])]):
        raise ValueError(
            f"{len(leaked):,} test images ({examples(leaked)}) repeat a stimulus that is also "
            "trained on, which would inflate the scores. Hold out all repeats of a stimulus, as a "
            f"fraction such as test=0.2 does.{hint}"
        )
    train = np.flatnonzero(~is_test)
    if min(len(train), is_test.sum()) < MIN_IMAGES:
        raise ValueError(
            f"test must leave at least {MIN_IMAGES} images on each side, but holds out "
            f"{is_test.sum():,} of {len(images):,}."
        )

    distinct, shown = np.unique(stimulus[train], return_inverse=True)
    if isinstance(folds, str):
        fold = _stated_folds(folds, _on_images(folds, features, brain, images), train, shown)
    else:
        require_count("folds", folds, minimum=2)
        if len(distinct) < folds:
            raise ValueError(
                f"folds={folds} needs as many distinct training stimuli, but there are "
                f"{len(distinct)}. Use fewer folds.{hint}"
            )
        fold = (rng.permutation(len(distinct)) % folds)[shown]
    by_fold = train[np.argsort(fold, kind="stable")]
    return Split(images, by_fold, np.bincount(fold), np.flatnonzero(is_test))


def held_out_images(responses: xr.DataArray, fraction: float, seed: int | None) -> pd.Index:
    """The images that `split_images` holds out with this seed; with None, the last by label."""
    order = np.argsort(responses["image"].values)
    shown = pd.factorize(responses[shown_by(responses)].values[order], sort=seed is None)[0]
    is_test = _drawn(shown, fraction, None if seed is None else np.random.default_rng(seed))
    if fraction and min(len(set(shown[part])) for part in (is_test, ~is_test)) < MIN_IMAGES:
        raise ValueError(
            f"Too few images: holding out {fraction:.0%} of {shown.max() + 1} leaves fewer than "
            f"{MIN_IMAGES} to fit or to test on. Change the test fraction."
        )
    return pd.Index(responses["image"].values[order][is_test])


def _test_mask(
    test: Any, images: pd.Index, stimulus: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if isinstance(test, float | np.floating):
        require_fraction("test", test)
        return _drawn(stimulus, test, rng)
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


def _drawn(stimulus: np.ndarray, fraction: Any, rng: np.random.Generator | None) -> np.ndarray:
    """Which images are held out: those of random stimuli, or without `rng` of the last."""
    n_stimuli = stimulus.max() + 1
    rank = np.arange(n_stimuli)[::-1] if rng is None else rng.permutation(n_stimuli)
    return rank[stimulus] < round(fraction * n_stimuli)


def _stated_folds(
    name: str, values: np.ndarray | None, train: np.ndarray, shown: np.ndarray
) -> np.ndarray:
    if values is None:
        raise ValueError(f"folds must be a number or a coordinate on 'image', but got {name!r}.")
    fold = pd.factorize(values[train])[0]
    if fold.max() < 1:
        raise ValueError(f"folds={name!r} has one value on the training images; it needs two.")
    if pd.Series(fold).groupby(shown).nunique().max() > 1:
        raise ValueError(
            f"folds={name!r} puts repeats of one stimulus in different folds, which would favour "
            "too small a penalty. Give a number of folds instead."
        )
    return fold


def _on_images(
    name: str, features: xr.DataArray, brain: xr.DataArray, images: pd.Index
) -> np.ndarray | None:
    found = [
        data[name].values[image_order(data, images)]
        for data in (brain, features)
        if name in data.coords and data[name].dims == ("image",)
    ]
    if any(pd.isna(values).any() for values in found):
        raise ValueError(f"The coordinate {name!r} has missing values. Give every image one.")
    if len(found) == 2 and not np.array_equal(*(pd.factorize(values)[0] for values in found)):
        raise ValueError(f"features and brain disagree on {name!r}. Correct or drop one of them.")
    return found[0] if found else None


def _identical_images(features: xr.DataArray, images: pd.Index) -> np.ndarray:
    """A key for each image that is equal where all features are. A sample rules most out."""
    order = image_order(features, images)
    keys = _digests(features[:: 1 + len(features) // _UNITS_SAMPLED].values)
    suspects = np.flatnonzero(pd.Index(keys).duplicated(keep=False))
    step = 1 + _VALUES_PER_READ // len(features)
    for start in range(0, len(suspects), step):
        some = suspects[start : start + step]
        keys[some] = _digests(features[:, some].values)
    return keys[order]


def _digests(values: np.ndarray) -> np.ndarray:
    return np.array([digest([column]) for column in values.T], object)
