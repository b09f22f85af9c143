"""Encoding models, and the subject-to-subject ceiling."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr
from pydantic import PositiveInt

import neurotopo as nt
from neurotopo.analysis.group.jackknife import SEED
from neurotopo.datasets.subjects import stack_subjects
from neurotopo.schema.labels import region_names, region_order
from neurotopo.study.analyses.interface import Analysis, Options
from neurotopo.study.engine.tasks import PRODUCTS_PER_SECOND, Cost, Task, job
from neurotopo.study.report.parts import (
    INTERVALS,
    Answer,
    Picture,
    Section,
    mean_in_words,
    means_of,
)
from neurotopo.study.report.results import Results, as_array, by_alpha, tells_apart_by_alpha
from neurotopo.study.responses import Responses
from neurotopo.study.settings import Names, Settings, blaming
from neurotopo.study.splits import only_images, plan_splits

_SCORES = ("r2", "r", "r2_normalized", "r_normalized")


class Encoding(Options):
    networks: Names | None = None
    n_components: PositiveInt | None = 1000
    subject_ceiling: bool = True

    def plan(self, responses: Responses) -> None:
        brains, seed = responses.brains, responses.study.seed
        names = responses.study.needed_networks(self.networks, "analyses.encoding")
        for name, subject in itertools.product(names, brains):
            brain, model = (
                brains[subject].task,
                responses.activations(name, subject, one_layer=False),
            )
            with blaming("analyses.encoding"):
                splits = plan_splits(responses, subject)
            n_layers = len(model.layers)
            cost = fit_cost(
                model.task.shape[0] // n_layers, *brain.shape, self.n_components, n_layers
            )
            parameters = {"n_components": self.n_components, "seed": seed}
            for number, split in enumerate(splits):
                inputs = {"features": model.task, "brain": brain, "split": split}
                task = Task(
                    encoding, f"encode subject {subject} from {name}", parameters, inputs, cost
                )
                responses.plan.add(task, {**model.tags, "split": number})
        if self.subject_ceiling and len(brains) > 1:
            with blaming("analyses.encoding.subject_ceiling"):
                splits = plan_splits(responses)
            tasks = [brain.task for brain in brains.values()]
            n_voxels, title = (
                sum(task.shape[0] for task in tasks),
                "predict subjects from the others",
            )
            for number, split in enumerate(splits):
                cost = fit_cost(n_voxels, n_voxels, sum(split.shape), None, len(brains))
                task = Task(ceiling, title, {"seed": seed}, {"split": split, "brains": tasks}, cost)
                responses.plan.add(task, {"split": number})


def fit_cost(
    n_units: int, n_voxels: int, n_images: int, n_kept: int | None, n_fits: int = 1
) -> Cost:
    rank, side = min(n_kept or n_units, n_units, n_images), min(n_units, n_images)
    products = 1.5 * n_units * n_images * side + 6 * side**3  # the components
    products += n_voxels * rank * (n_images + 15 * rank)
    memory = 4.0 * n_images * (2 * min(n_units, 100_000) + 2 * n_voxels) + 32.0 * side**2
    return Cost(memory, n_fits * (0.5 + products / PRODUCTS_PER_SECOND))


@job(revision=2)
def encoding(
    features: xr.DataArray, brain: xr.DataArray, split: xr.DataArray, **options: Any
) -> xr.Dataset:
    # The report gives the share of penalties at an edge as a column, in place of the warning.
    options |= {"best_layer": "roi", "warn": False, "progress": False}
    features, brain = (only_images(each, split | True) for each in (features, brain))
    return nt.encode(features, brain, test=split, **options)


@job(revision=2)
def ceiling(brains: list[xr.DataArray], split: xr.DataArray, seed: int) -> xr.Dataset:
    stacked = stack_subjects(
        {each["subject"].item(): only_images(each, split | True) for each in brains}
    )
    return nt.subject_ceiling(stacked, test=split, seed=seed, progress=False)


def _report(_: Settings, results: Results, **__: Encoding) -> Iterator[Section]:
    from neurotopo.plot.group.series import SCORE_LABELS

    table, limits = (results.table(each, _by_region) for each in (encoding, ceiling))
    if table.empty:
        return
    rows = table.drop(columns=["objective", "alpha", SEED, "subject", "split"])
    means = rows.groupby(["network", "roi"], sort=False).mean(numeric_only=True).reset_index()
    name = "r2_normalized" if "r2_normalized" in table else "r2"
    band = as_array(limits, ["roi", "subject"], name) if name in limits else None
    section = Section(
        "encoding",
        "Encoding models",
        "Ridge regression on principal components, scored on held-out images. Each region’s layer "
        "is chosen on the training images, and its median voxel is shown."
        + " Grey bands span how well the other subjects predict each subject, from the images that "
        "all saw." * (band is not None),
        tables={"Means over subjects; share_at_edge took the smallest or largest penalty": means},
        files={"encoding": table, "subject_ceiling": limits},
    )
    if band is not None:
        ends = xr.Dataset({"lowest": band.min("subject"), "highest": band.max("subject")})
        section.tables[f"The grey bands ({name})"] = ends.to_dataframe().reset_index()
    label = SCORE_LABELS[name]
    caption = f"{label} of the median voxel ({name}). {INTERVALS}"
    for network, own in table.groupby("network", sort=False):
        effect = mean_in_words(label.replace("Held", "held"), own, name)
        section.answers.append(Answer("How well does it predict voxels?", str(network), "", effect))
    if tells_apart_by_alpha(topographic := table.dropna(subset="alpha"), ["network"]):
        values = by_alpha(topographic, name, name)
        draw: Any = partial(nt.plot_against_alpha, values.rename(label), brain=band, error="ci")
        section.pictures.append(Picture(caption, draw, means_of(values)))
        table = table[table["alpha"].isna()]
    if len(table):
        values = as_array(table, ["network", "roi", "subject"], name)
        draw = partial(nt.plot_encoding, values, ceiling=band)
        section.pictures.insert(0, Picture(caption, draw, means_of(values)))
    yield section


def _by_region(scores: xr.Dataset) -> pd.DataFrame:
    """The median voxel, which the few with a ceiling near zero cannot throw."""
    names = [name for name in _SCORES if name in scores]
    kept = scores[[*names, "alpha_at_edge", *(["best_layer"] if "best_layer" in scores else [])]]
    voxels = kept.to_dataframe().reset_index()
    voxels["roi"] = region_names(voxels["roi"].to_numpy())
    keys = ["subject", "roi"] if "subject" in scores.dims else ["roi"]
    summaries = {name: (name, "median") for name in names}
    summaries |= {"n_voxels": ("r2", "count"), "share_at_edge": ("alpha_at_edge", "mean")}
    if "best_layer" in scores:
        summaries["best_layer"] = ("best_layer", "max")  # one a region, or "" for a missing voxel
    table = voxels.groupby(keys).agg(**summaries)
    order = region_order(voxels["roi"].to_numpy().astype(str))
    return (
        table.reindex(order, level="roi") if len(keys) > 1 else table.reindex(order)
    ).reset_index()


ANALYSIS: Analysis = Analysis({"encoding": Encoding}, _report)
