"""What can be read out of the units that a mapping assigns to each region."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.comparison.bootstrap import Bootstrap
from neurotopo.analysis.comparison.held_out import (
    Scored,
    at_each_lag,
    for_shifting,
    mean_correlation,
    ridge_predictions,
)
from neurotopo.analysis.encoding.folds import Split, plan_split
from neurotopo.analysis.encoding.layer_fit import reasons_not_to_fit
from neurotopo.runtime.progress import in_memory, progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.labels import images_by_category, labels_of, region_names, region_order
from neurotopo.schema.mappings import (
    Side,
    layout_side,
    on_side,
    other_side,
    pair_indices,
    regions_of,
    rows_of,
)
from neurotopo.schema.options import examples, require_count, require_given
from neurotopo.schema.responses import image_order, mark_simulated, shown_by, single_subject
from neurotopo.schema.standardize import USABLE

_LEAST_PER_CATEGORY = 2


def read_out(
    mapping: xr.Dataset,
    units: xr.DataArray,
    labels: xr.DataArray | xr.Dataset | Mapping[str, xr.DataArray],
    *,
    side: Side | None = None,
    test: Any = None,
    n_units: int | None = None,
    n_samples: int = 10,
    n_components: int | None = 1000,
    n_bootstraps: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Predict the images' labels by ridge regression from each region's units, and compare them.

    Parameters
    ----------
    mapping, units
        A mapping, and the responses of its `side` (by default the one with units) to the labelled
        images. A unit belongs to its partner's region, or to that of most weight.
    labels
        On `image`, as from `read_labels`; or several, as a dict or Dataset. Floats are scored by
        Pearson's r. Anything else is a category, scored by the mean of the categories' accuracies.
        Only images with every label are used.
    test
        The held-out images, as for `encode`. They must be new to the mapping too. By default they
        are those that it was not fitted on, or a fifth if it was fitted on none of these.
    n_units, n_samples
        Scores are means over so many random samples of units, which have one size in all regions:
        by default that of the smallest.

    Returns
    -------
    What `compare_networks` does, on `roi` and `other_roi`, with `chance`; for several labels, also
    on `task`. The intervals are over images, for this network and this mapping.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> mapping = nt.assign(brain[:, :400], model[:, :400])
    >>> ventral = brain.where(brain.roi == "ventral").mean("voxel").squeeze(drop=True)
    >>> nt.read_out(mapping, model, ventral > 0, n_units=10).score.idxmax().item()
    'ventral'
    """
    side, units = layout_side(mapping, side), single_subject(units, "units")
    require_count("n_samples", n_samples)
    require_given(require_count, n_units=n_units, n_components=n_components)
    tasks = _tasks(labels, labels_of(units, "image"))
    partners = regions_of(mapping, other_side(side))[pair_indices(mapping, other_side(side))]
    regions = region_names(on_side(mapping, side, xr.DataArray(partners, dims="pair")))
    members = np.flatnonzero(regions != "")
    members = members[np.argsort(mapping[side].values[members])]
    rows, regions = rows_of(mapping, units, side, mapping[side].values[members]), regions[members]
    units = units[rows, np.isin(units["image"], tasks.index)]
    require_memory(3 * units.nbytes, task="Reading out", way_out="Use fewer images or units.")
    units = in_memory(units.assign_coords(image=units["image"]), "the units", progress)

    targets = [_as_targets(tasks[name]) for name in tasks]
    labelled = xr.DataArray(np.vstack(targets), {"image": tasks.index.tolist()}, ("voxel", "image"))
    dependence = Dependence.of(units, labelled, same_pictures=units)
    split = _split(dependence, mapping, units, test, seed)
    for name, own in zip(tasks, targets, strict=True):
        _require_examples(tasks[name], own, split)
    values = units.values[:, image_order(units, split.images)]
    is_usable = reasons_not_to_fit(values, split.train) == USABLE
    pools = {name: np.flatnonzero(is_usable & (regions == name)) for name in region_order(regions)}
    sizes = {name: len(pool) for name, pool in pools.items()}
    if not sizes or min(sizes.values()) < (n_units or 1):
        raise ValueError(
            f"Each region needs {n_units or 1:,} responsive units, but they have {sizes}."
        )
    n_units, rng = n_units or min(sizes.values()), np.random.default_rng([seed, 2])

    centred = [own - own[:, split.train].mean(axis=1, keepdims=True) for own in targets]
    scores = np.zeros((len(targets), len(pools)))
    parts = np.zeros((*scores.shape, 1, 2, len(split.test)))
    with progress_bar("Reading out", len(pools), unit="region", show=progress) as bar:
        for region, pool in enumerate(pools.values()):
            for _ in range(n_draws := n_samples if len(pool) > n_units else 1):
                sample = values[np.sort(rng.choice(pool, n_units, replace=False))]
                for task, predicted in enumerate(
                    ridge_predictions(sample, centred, split, n_components)
                ):
                    score, *own_parts = _scored(predicted, targets[task], split)
                    scores[task, region] += score / n_draws
                    parts[task, region] += np.divide(own_parts, n_draws)
            bar.update()

    bootstrap = Bootstrap.of(dependence, split.test, n_bootstraps, level, seed)
    n_categories = np.array([len(own) if len(own) > 1 else np.inf for own in targets])
    # A few images that are all right do not show that every image would be.
    least_error = np.isfinite(n_categories) * 1.5 / len(split.test)
    result = bootstrap.of_predictions(scores[..., None], parts, ("task", "roi"), least_error)
    lowest = xr.DataArray(np.where(np.isfinite(n_categories), 0, -1), dims="task")
    result = result.assign({end: result[end].clip(lowest, 1) for end in ("low", "high")})
    result = result.assign(chance=("task", 1 / n_categories)).assign_coords(
        task=list(tasks),
        measure=("task", np.where(np.isfinite(n_categories), "balanced accuracy", "r")),
        roi=list(pools),
        other_roi=list(pools),
    )
    facts = {
        "n_units": n_units,
        "test_images": split.images[np.sort(split.test)].tolist(),
        "seed": seed,
    }
    result = result.assign_attrs(facts, assumed=dependence.describe())
    return mark_simulated(
        result.squeeze("task") if isinstance(labels, xr.DataArray) else result, mapping, units
    )


def _tasks(labels: Any, images: pd.Index) -> pd.DataFrame:
    """A column for each, on the sorted images that have all."""
    given = {labels.name or "label": labels} if isinstance(labels, xr.DataArray) else labels
    is_valid = isinstance(given, Mapping) and len(given) > 0
    if not is_valid or any(getattr(own, "dims", ()) != ("image",) for own in given.values()):
        raise TypeError("labels must be a DataArray on 'image', or a dict or Dataset of them.")
    columns = {}
    for name, own in given.items():
        series = pd.Series(own.values, labels_of(own, "image", str(name)))
        columns[str(name)] = series = series[series.notna() & ~series.isin(["", np.inf, -np.inf])]
        way_out = "Select the labels of these images."
        images_by_category(pd.Series(True, series.index), images, None, way_out=way_out)
    return pd.concat(columns, axis=1, join="inner").sort_index()


def _as_targets(labels: pd.Series) -> np.ndarray:
    """One row of numbers, or a row of 0 and 1 for each category."""
    if labels.nunique() < 2:
        raise ValueError(f"The label {labels.name!r} must differ between the images.")
    if labels.dtype.kind == "f":
        return labels.to_numpy(float)[None]
    return pd.get_dummies(labels).to_numpy(float).T


def _split(
    dependence: Dependence, mapping: xr.Dataset, units: xr.DataArray, test: Any, seed: int
) -> Split:
    """The units were chosen for how they respond to the mapping's images, so those cannot test."""
    shown = units[shown_by(units)].values[image_order(units, dependence.images)]
    is_mapped = pd.Index(shown).isin(mapping[shown_by(mapping)].values)
    if test is None:
        test = dependence.images[~is_mapped].tolist() if 0 < is_mapped.mean() < 1 else 0.2
    split = plan_split(dependence, units, test=test, folds=5, seed=seed)
    if len(seen := dependence.images[split.test][is_mapped[split.test]]):
        raise ValueError(
            f"{len(seen):,} test images ({examples(seen)}) were used to fit the mapping, which "
            "would inflate the scores. Fit it on the first part of nt.split_images, and test on "
            "the second. If these are other images, give them labels of their own."
        )
    return for_shifting(split)


def _require_examples(labels: pd.Series, targets: np.ndarray, split: Split) -> None:
    for part, name in ((split.train, "training"), (split.test, "test")):
        counts = labels.iloc[part].value_counts().reindex(labels.unique(), fill_value=0)
        if len(targets) > 1 and counts.min() < _LEAST_PER_CATEGORY:
            raise ValueError(
                f"Each category of {labels.name!r} needs {_LEAST_PER_CATEGORY} {name} images, but "
                f"{examples([counts.idxmin()])} has {counts.min()}. Leave it out, or choose test=. "
                "A quantity must be given as floats."
            )
        if np.count_nonzero(counts) < 2:
            raise ValueError(f"The label {labels.name!r} is the same for all the {name} images.")


def _scored(predicted: np.ndarray, targets: np.ndarray, split: Split) -> Scored:
    actual = targets[:, split.test]
    if len(targets) == 1:
        only, actual = np.zeros(1, int), split.dependence.without_nuisance(actual, split.test)
        return mean_correlation(predicted, actual, only, only, np.ones(1))
    # Dividing by how common a category is keeps the rare ones from always losing.
    chosen = (predicted / targets[:, split.train].mean(axis=1, keepdims=True)).argmax(axis=0)
    category, counts = actual.argmax(axis=0), actual.sum(axis=1)
    accuracy = np.bincount(category, chosen == category) / counts
    influence = ((chosen == category) - accuracy[category]) / (counts[category] - 1) / len(counts)
    guesses = (chosen == np.arange(len(counts))[:, None]).astype(float)
    shifted = at_each_lag(guesses, actual, 1 / counts / len(counts)) - 1 / len(counts)
    return Scored(float(accuracy.mean()), influence, shifted)
