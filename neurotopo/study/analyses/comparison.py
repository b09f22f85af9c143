"""Which network fits the brains better."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

import neurotopo as nt
from neurotopo.study.analyses.encoding import fit_cost
from neurotopo.study.analyses.interface import Analysis, Options
from neurotopo.study.analyses.mappings.work import mapping_cost
from neurotopo.study.engine.tasks import Cost, Task, job
from neurotopo.study.report.parts import (
    LEVEL,
    Answer,
    Picture,
    Section,
    deciding,
    listed,
    with_interval,
)
from neurotopo.study.report.results import Results, where
from neurotopo.study.responses import Responses
from neurotopo.study.settings import Names, Settings, blaming, each_once, one_or_more
from neurotopo.study.splits import only_images, plan_splits

Method = Literal["soft_match", "assign", "encoding", "rsa"]
_SCORES = ["score", "low", "high", "ceiling_lower", "ceiling_upper"]
_DIFFERENCES = ["difference", "difference_low", "difference_high", "p", "p_corrected"]


class Comparison(Options):
    methods: Annotated[list[Method], BeforeValidator(one_or_more), AfterValidator(each_once)] = (
        Field(default=["soft_match"])
    )
    networks: Names | None = None
    n_units: PositiveInt | None = None

    def plan(self, responses: Responses) -> None:
        names = responses.study.needed_networks(self.networks, "analyses.comparison")
        with blaming("analyses.comparison"):
            split = plan_splits(responses)[0]
        # Every subject saw the images that are used, so any one's activations will do.
        first, brains = next(iter(responses.brains)), [b.task for b in responses.brains.values()]
        models = [responses.activations(name, first, one_layer=False) for name in names]
        sizes = [model.task.shape[0] // len(model.layers) for model in models for _ in model.layers]
        if (self.n_units or 0) > min(sizes):
            raise ValueError(f"analyses.comparison.n_units: a layer has only {min(sizes):,} units")
        n_voxels, n_images = max(brain.shape[0] for brain in brains), sum(split.shape)
        held = 12.0 * n_images * (n_voxels * len(brains) + max(sizes))
        inputs: dict = {
            "networks": [model.task for model in models],
            "brains": brains,
            "split": split,
        }
        for method in self.methods:
            estimate = (
                partial(fit_cost, n_kept=1000) if method in ("encoding", "rsa") else mapping_cost
            )
            fits = [
                estimate(self.n_units or size, n_voxels, n_images) for size in (*sizes, n_voxels)
            ]
            seconds = len(brains) * sum(fit.seconds for fit in fits)
            cost = Cost(held + max(fit.memory for fit in fits), seconds)
            parameters: dict = {"names": names, "method": method, "seed": responses.study.seed}
            parameters["n_units"] = None if method == "rsa" else self.n_units
            task = Task(comparison, f"compare networks ({method})", parameters, inputs, cost)
            responses.plan.add(task, {"method": method})


@job(revision=2)
def comparison(
    networks: list[xr.DataArray],
    brains: list[xr.DataArray],
    split: xr.DataArray,
    names: list[str],
    **options: Any,
) -> xr.Dataset:
    networks, brains = (
        [only_images(each, split | True) for each in side] for side in (networks, brains)
    )
    test = None if options["method"] == "rsa" else split
    entrants = dict(zip(names, networks, strict=True))
    return nt.compare_networks(entrants, brains, by="roi", test=test, progress=False, **options)


def _report(_: Settings, results: Results, **__: Comparison) -> Iterator[Section]:
    scores = results.table(comparison, lambda table: table[_SCORES])
    if scores.empty:
        return
    differences = results.table(comparison, _differences)
    section = Section(
        "comparison",
        "Which network is better",
        "Each network or layer is scored against each subject’s regions, on the images that all "
        "saw. Intervals and tests come from drawing both the images and the subjects anew, so they "
        "hold for other images and other people. With one subject, they are over images alone.",
        answers=list(_answers(scores, differences)),
        files={"comparison": scores, "comparison_differences": differences},
    )
    if len(differences):
        section.tables["Differences; p_corrected allows for all of a method’s rows"] = (
            differences.drop(columns="p")
        )
    for tags, table in results.each(comparison):
        caption = (
            f"Scores by {tags['method']}, with 95% intervals. Brackets join networks that differ."
        )
        numbers = where(scores, **tags)[["roi", "network", *_SCORES]]
        table = table.sel(roi=numbers["roi"].unique().tolist())
        section.pictures.append(Picture(caption, partial(nt.plot_comparison, table), numbers))
    yield section


def _answers(scores: pd.DataFrame, differences: pd.DataFrame) -> Iterator[Answer]:
    question = "Which network fits the brains better?"
    for (method, network), own in scores.groupby(["method", "network"], sort=False):
        name, rows = f"{network} ({method})", _against_the_others(differences, method, network)
        if rows.empty:
            best = own.iloc[own["score"].fillna(-1).argmax()]
            effect = with_interval(f"its score in {best['roi']}", *best[["score", "low", "high"]])
            yield Answer(question, name, "It has no rival with an interval", effect)
            continue
        differs = rows[rows["p_corrected"] <= LEVEL]
        ways = differs.groupby([np.where(differs["difference"] > 0, "better", "worse"), "rival"])
        found = "; ".join(f"{way} than {rival} in {listed(r['roi'])}" for (way, rival), r in ways)
        best = deciding(rows, rows["difference"].abs())
        what = f"its score less that of {best['rival']} in {best['roi']}"
        effect = with_interval(what, *best[_DIFFERENCES[:3]])
        verdict = f"It is {found}" if found else "No evidence that it differs from another"
        yield Answer(question, name, verdict, effect, best["p_corrected"])


def _against_the_others(differences: pd.DataFrame, method: Any, network: Any) -> pd.DataFrame:
    if differences.empty:
        return differences
    ahead, behind = (
        where(differences, method=method, **{k: network}) for k in ("network", "other_network")
    )
    flipped = behind.assign(
        difference=-behind["difference"],
        difference_low=-behind["difference_high"],
        difference_high=-behind["difference_low"],
    )
    rows = [ahead.assign(rival=ahead["other_network"]), flipped.assign(rival=behind["network"])]
    return pd.concat(rows).dropna(subset="p_corrected")


def _differences(table: xr.Dataset) -> pd.DataFrame:
    """Each pair once."""
    rows = (
        table[_DIFFERENCES]
        .reset_coords(drop=True)
        .to_dataframe(["roi", "network", "other_network"])
        .reset_index()
    )
    order = pd.Index(table["network"].values)
    return rows[order.get_indexer(rows["network"]) < order.get_indexer(rows["other_network"])]


ANALYSIS: Analysis = Analysis({"comparison": Comparison}, _report)
