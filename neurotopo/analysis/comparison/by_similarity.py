"""Networks compared by their RDMs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.analysis.comparison.entrants import (
    is_rdm,
)
from neurotopo.analysis.comparison.options import ALL, DIMS, Options
from neurotopo.analysis.comparison.ranks import PairWeights, Ranked
from neurotopo.analysis.similarity.comparison import noise_ceilings
from neurotopo.analysis.similarity.dissimilarity import rdm
from neurotopo.runtime.progress import progress_bar
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.scrambles import unrelated_pairs
from neurotopo.schema.options import examples
from neurotopo.schema.rdms import PAIR_DIMS, read_matrices


def by_similarity(
    networks: dict[str, xr.DataArray],
    brains: dict[Any, xr.DataArray],
    images: pd.Index,
    options: Options,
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
        np.array(np.atleast_1d(own[options.by] if options.by else ALL).tolist(), str)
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
    result = options.labelled(bootstrap.table(scores, moves, DIMS), groups, scores, ceilings)
    return result.assign_attrs(assumed=dependence.describe())
