"""Several networks against several brains, in one table."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.comparison.bootstrap import Bootstrap
from neurotopo.analysis.comparison.entrants import (
    Brains,
    Networks,
    is_rdm,
    named_brains,
    named_networks,
)
from neurotopo.analysis.comparison.held_out import Predictor, for_shifting
from neurotopo.analysis.comparison.ranks import PairWeights, Ranked
from neurotopo.analysis.encoding.folds import Split, plan_split
from neurotopo.analysis.encoding.layer_fit import reasons_not_to_fit
from neurotopo.analysis.similarity.comparison import noise_ceilings
from neurotopo.analysis.similarity.dissimilarity import rdm
from neurotopo.mapping.costs.budget import Budget, Memory
from neurotopo.runtime.progress import in_memory, progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.ceilings import has_ceiling, noise_ceiling
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.scrambles import unrelated_pairs
from neurotopo.schema.labels import region_names, region_order
from neurotopo.schema.options import examples, require_choice, require_count
from neurotopo.schema.rdms import PAIR_DIMS, rdm_images, read_matrices
from neurotopo.schema.responses import (
    MIN_IMAGES,
    image_order,
    mark_simulated,
    same_images,
    single_subject,
)
from neurotopo.schema.standardize import USABLE

METHODS = ("soft_match", "assign", "encoding", "rsa")
_N_COMPONENTS = 1000
_ALL, _DIMS = "all", ("group", "network")


def compare_networks(
    networks: Networks,
    brains: Brains,
    *,
    method: str = "soft_match",
    by: str | None = None,
    test: Any = None,
    n_units: int | None = None,
    n_components: int | None = _N_COMPONENTS,
    n_bootstraps: int = 1000,
    level: float = 0.95,
    seed: int = 0,
    memory: Memory = None,
    device: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Score each network against the brains, and test each difference over images and subjects.

    Parameters
    ----------
    networks
        A dict of responses by name, or one array. Each layer is scored on its own.
    brains
        Responses with the dimension `subject`, a dict or list of subjects', or one subject's.
        All have the same images. For "rsa", networks and brains may also be RDMs.
    method
        "soft_match", "assign" and "encoding" give the mean r of held-out predictions. "rsa" gives
        Spearman's correlation of the RDMs, on all the images.
    by
        A coordinate of the voxels, such as "roi". Each of its values is fitted and scored apart.
    test
        The held-out images, as for `encode`; by default a fifth.
    n_units
        How many responsive units of each network to draw for each subject. By default all, but for
        "assign", whose score grows with their number, as many as the smallest network has.
    n_components, memory, device
        As for `encode`, and for `assign`.

    Returns
    -------
    A Dataset. On `network` it has `score`, the mean over subjects, from `low` to `high`. On
    `(network, other_network)` it has `difference`, its interval, `p`, and `p_corrected` over all
    pairs and regions. `ceiling_lower` is what other subjects score, and `ceiling_upper` the most
    that the noise allows. `subject_score` has the dimension `subject`.

    Examples
    --------
    >>> networks = {"related": nt.simulate("model"), "unrelated": nt.simulate("model", seed=1)}
    >>> table = nt.compare_networks(networks, nt.simulate(n_subjects=4), method="rsa")
    >>> bool(table.p_corrected.sel(network="related", other_network="unrelated") < 0.05)
    True
    """
    require_choice("method", method, METHODS)
    require_count("seed", seed, minimum=0)
    entrants, subjects = named_networks(networks), named_brains(brains)
    labelled = {f"networks[{name!r}]": own for name, own in entrants.items()}
    labelled |= {f"brains[{name!r}]": own for name, own in subjects.items()}
    is_mapped = method in ("soft_match", "assign")
    for option, is_stray in {
        "test": test is not None and method == "rsa",
        "n_units": n_units is not None and method == "rsa",
        "n_components": n_components != _N_COMPONENTS and method != "encoding",
        "memory": memory is not None and not is_mapped,
        "device": device is not None and not is_mapped,
    }.items():
        if is_stray:
            raise ValueError(f"{option}= does not apply to method={method!r}.")
    if method != "rsa" and (rdms := [name for name, own in labelled.items() if is_rdm(own)]):
        raise ValueError(f"{rdms[0]} is an RDM, so only method='rsa' can use it.")
    for name, own in labelled.items():
        rdm_images(own, name) if is_rdm(own) else single_subject(own, name)
    images = same_images(MIN_IMAGES, **labelled)
    options = _Options(by, n_bootstraps, level, seed, progress)
    if method == "rsa":
        result = _by_similarity(entrants, subjects, images, options)
    else:
        for name, count in (("n_units", n_units), ("n_components", n_components)):
            require_count(name, 1 if count is None else count)
        subjects = {
            name: _held(single_subject(own), f"subject {name}", progress)
            for name, own in subjects.items()
        }
        everything = [*entrants.values(), *subjects.values()]
        split = plan_split(
            Dependence.of(*everything, same_pictures=list(entrants.values())),
            *everything,
            test=0.2 if test is None else test,
            folds=5 if method == "encoding" else 2,
            seed=seed,
        )
        predictor = Predictor(
            method, for_shifting(split), n_components, Budget.of(memory, device), progress
        )
        result = _by_prediction(entrants, subjects, predictor, n_units, options)
    names = np.array(list(entrants))
    result = result.assign_coords(
        network=names, other_network=names, subject=np.array(list(subjects))
    )
    grouped = result.attrs.pop("by")
    result = result.rename(group=grouped) if grouped else result.squeeze("group", drop=True)
    return mark_simulated(result.assign_attrs(method=method, seed=seed), *labelled.values())


@dataclass(frozen=True)
class _Options:
    by: str | None
    n_bootstraps: int
    level: float
    seed: int
    progress: bool

    def bootstrap(self, dependence: Dependence, chosen: np.ndarray) -> Bootstrap:
        return Bootstrap.of(dependence, chosen, self.n_bootstraps, self.level, self.seed)

    def labelled(
        self, table: xr.Dataset, groups: list[str], scores: np.ndarray, ceilings: np.ndarray
    ) -> xr.Dataset:
        """`ceilings` is (group, lower and upper)."""
        table = table.assign(
            ceiling_lower=("group", ceilings[:, 0]),
            ceiling_upper=("group", ceilings[:, 1]),
            subject_score=(("group", "network", "subject"), scores),
        )
        return table.assign_coords(group=groups).assign_attrs(by=self.by)


def _held(responses: xr.DataArray, name: str, progress: bool) -> xr.DataArray:
    way_out = "Select fewer images or regions, or extract fewer units with max_units=."
    require_memory(3 * responses.nbytes, task=f"Comparing {name}", way_out=way_out)
    return in_memory(responses, name, progress)


def _usable(responses: xr.DataArray, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The points that can be fitted, in the order of their labels, and their values."""
    columns, order = (
        image_order(responses, split.images),
        np.argsort(responses[responses.dims[0]].values),
    )
    rows = order[reasons_not_to_fit(responses.values, columns[split.train])[order] == USABLE]
    values = responses.values
    for axis, kept in enumerate((rows, columns)):
        if not np.array_equal(kept, np.arange(values.shape[axis])):
            values = values.take(kept, axis)
    return rows, values


def _regions(brain: xr.DataArray, by: str | None) -> np.ndarray:
    if by is not None and (by not in brain.coords or "image" in brain[by].dims):
        raise ValueError(f"by must be a coordinate of every subject's voxels, but got {by!r}.")
    return region_names(np.broadcast_to(_ALL if by is None else brain[by].values, len(brain)))


def _by_prediction(
    networks: dict[str, xr.DataArray],
    brains: dict[Any, xr.DataArray],
    predictor: Predictor,
    n_units: int | None,
    options: _Options,
) -> xr.Dataset:
    split = predictor.split
    bootstrap = options.bootstrap(split.dependence, split.test)
    groups = region_order(np.concatenate([_regions(own, options.by) for own in brains.values()]))
    voxels, upper = {}, np.full((len(groups), len(brains)), np.nan)
    whole = []
    for subject, (title, brain) in enumerate(brains.items()):
        rows, values = _usable(brain, split)
        if not len(rows):
            raise ValueError(
                f"Every voxel of subject {title!r} is constant or has a missing value. If it lacks "
                "some images, drop those from all the arrays."
            )
        whole.append(values)
        regions, tested = (
            _regions(brain, options.by)[rows],
            brain[:, image_order(brain, split.images)[split.test]],
        )
        limits = np.sqrt(noise_ceiling(tested).values[rows]) if has_ceiling(brain) else None
        for group, name in enumerate(groups):
            if (is_own := regions == name).any():
                voxels[group, subject] = values if is_own.all() else values[is_own]
                upper[group, subject] = np.nan if limits is None else _mean(limits[is_own])
    if not voxels:
        raise ValueError("No voxel of the brains is in a region, varies, and has no missing value.")

    def units_of(name: str) -> np.ndarray:
        units = _usable(_held(networks[name], name, options.progress), split)[1]
        if len(units) < (n_units or 1):
            raise ValueError(
                f"{name!r} has {len(units):,} responsive units, but {n_units or 1:,} are needed."
            )
        return units

    def scored(units: np.ndarray, name: str, cells: list[tuple[int, int]]) -> Iterator[Any]:
        if n_units is None or n_units >= len(units):
            yield from predictor.scores(units, [voxels[cell] for cell in cells])
            return
        # A sample for each subject lets the interval allow for the sampling too.
        for cell in cells:
            rng = np.random.default_rng([options.seed, zlib.crc32(name.encode()), cell[1]])
            sample = np.sort(rng.choice(len(units), n_units, replace=False))
            yield from predictor.scores(units[sample], [voxels[cell]])

    if n_units is None and predictor.method == "assign":
        n_units = min(len(units_of(name)) for name in networks)
    scores = np.full((len(groups), len(networks), len(brains)), np.nan)
    parts, lower = np.zeros((*scores.shape, 2, len(split.test))), np.full(upper.shape, np.nan)
    n_fits = len(voxels) * (len(networks) + 1)
    with progress_bar("Comparing", n_fits, unit="fit", show=options.progress) as bar:
        for number, name in enumerate(networks):
            for cell, found in zip(voxels, scored(units_of(name), name, list(voxels)), strict=True):
                scores[cell[0], number, cell[1]], parts[cell[0], number, cell[1]] = (
                    found[0],
                    found[1:],
                )
                bar.update()
        for subject, other in enumerate(whole[1:] + whole[:1] if len(whole) > 1 else []):
            cells = [cell for cell in voxels if cell[1] == subject]
            for cell, found in zip(cells, scored(other, "", cells) if cells else [], strict=True):
                lower[cell] = found.score
                bar.update()
    ceilings = np.array([[_mean(row) for row in each] for each in zip(lower, upper, strict=True)])
    result = options.labelled(
        bootstrap.of_predictions(scores, parts, _DIMS), groups, scores, ceilings
    )
    tested_images = split.images[np.sort(split.test)].tolist()
    return result.assign_attrs(
        n_units=n_units, test_images=tested_images, assumed=split.dependence.describe()
    )


def _mean(values: np.ndarray) -> float:
    return float(pd.Series(values).mean())


def _by_similarity(
    networks: dict[str, xr.DataArray],
    brains: dict[Any, xr.DataArray],
    images: pd.Index,
    options: _Options,
) -> xr.Dataset:
    given = [*networks.values(), *brains.values()]
    models = [
        own if is_rdm(own) else rdm(own, progress=options.progress) for own in networks.values()
    ]
    measured = [
        own.squeeze("subject") if "subject" in own.dims and own.sizes["subject"] == 1 else own
        for own in (
            each if is_rdm(each) else rdm(each, by=options.by, progress=options.progress)
            for each in brains.values()
        )
    ]
    stacked = {str(dim) for own in measured for dim in own.dims if dim not in PAIR_DIMS}
    options = replace(options, by=options.by or min(stacked, default=None))
    if stacked != {options.by} - {None} or "subject" in stacked:
        raise ValueError(
            f"A subject's RDMs may be stacked on one dimension, which is then by={options.by!r}, "
            f"but they are on [{examples(sorted(stacked))}]. Select or average over the others."
        )
    own_groups = [
        np.array(np.atleast_1d(own[options.by] if options.by else _ALL).tolist(), str)
        for own in measured
    ]
    groups = list(dict.fromkeys(np.concatenate(own_groups).tolist()))
    matrices = [read_matrices(own, images) for own in (*models, *measured)]
    if any(map(is_rdm, given)):
        sides = np.concatenate(matrices[: len(models)]), np.concatenate(matrices[len(models) :])
        dependence = Dependence.of_rdms([*models, *measured], *sides)
    else:
        dependence = Dependence.of(*given)
    bootstrap = options.bootstrap(dependence, np.arange(len(images)))
    weights = PairWeights(bootstrap.counts, is_counted := np.triu(unrelated_pairs(dependence)))
    ranked = [[Ranked.of(matrix[is_counted]) for matrix in own] for own in matrices]

    scores = np.full((len(groups), len(models), len(measured)), np.nan)
    moves, ceilings = (
        np.zeros((*scores.shape, options.n_bootstraps)),
        np.full((len(groups), 2), np.nan),
    )
    with progress_bar("Comparing", scores.size, unit="RDM", show=options.progress) as bar:
        for group, name in enumerate(groups):
            subjects = {
                subject: ranked[len(models) + subject][names.tolist().index(name)]
                for subject, names in enumerate(own_groups)
                if name in names
            }
            for subject, brain in subjects.items():
                for number, (model,) in enumerate(ranked[: len(models)]):
                    scores[group, number, subject], moves[group, number, subject] = (
                        weights.correlate(model, brain)
                    )
                    bar.update()
            if len(subjects) > 1:
                vectors = np.array(
                    [own.scores / np.sqrt(len(own.scores)) for own in subjects.values()]
                )
                ceilings[group] = noise_ceilings(vectors, "spearman")
    result = options.labelled(bootstrap.table(scores, moves, _DIMS), groups, scores, ceilings)
    return result.assign_attrs(assumed=dependence.describe())
