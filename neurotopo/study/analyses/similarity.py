"""Two categories of images, contrasted in each region and layer."""

from collections.abc import Iterator
from functools import partial, reduce
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

import neurotopo as nt
from neurotopo.analysis.similarity.categories import members_of
from neurotopo.schema.independence.dependence import Dependence, declared_serial
from neurotopo.schema.labels import images_by_category, require_two_categories
from neurotopo.schema.responses import MIN_IMAGES, mark_simulated, point_dim
from neurotopo.study.analyses.interface import Analysis, Options
from neurotopo.study.engine.tasks import PRODUCTS_PER_SECOND, Cost, Task, job
from neurotopo.study.report.parts import (
    GOPNARAYAN,
    LEVEL,
    Answer,
    Picture,
    Published,
    Section,
    deciding,
    listed,
    with_interval,
)
from neurotopo.study.report.results import Results, where
from neurotopo.study.responses import Responses, image_list
from neurotopo.study.settings import Names, Place, Settings, blaming

_PUBLISHED_BRAIN = {"V4": "0.096", "LatOcc": "0.191"}
_PUBLISHED_CORNET = {"V4": "0.176", "IT": "1.037"}


class Similarity(Options):
    labels: Place
    column: str | None = None
    drop_unseen: bool = False
    categories: Annotated[Names, Field(min_length=2, max_length=2)] | None = None
    regions: Names | None = None
    networks: Names | None = None
    n_permutations: Annotated[int, Field(gt=0, le=1_000_000)] = 10_000
    n_bootstraps: Annotated[int, Field(ge=100, le=100_000)] = 2_000

    def plan(self, responses: Responses) -> None:
        plan, brains, first = responses.plan, responses.brains, next(iter(responses.brains))
        names = responses.study.chosen_networks(self.networks, "analyses.similarity.networks")
        regions = self.regions or brains[first].regions
        with blaming("analyses.similarity"):
            for brain in brains.values():
                brain.require_regions(regions, "regions")
            parameters, n_unseen = self._labels(responses)
        labelled = plan.add(Task(labels, "list categories", parameters), {"n_unseen": n_unseen})
        serial = declared_serial(*(brain.sample for brain in brains.values()))
        n_images = len(labelled.parameters["images"])
        counts = self.model_dump(include={"n_permutations", "n_bootstraps"})

        def add_rdms(owner: str, source: Task, stages: list[str]) -> Task:
            size, products = 8.0 * len(stages) * n_images**2, 2 * source.shape[0] * n_images**2
            cost = Cost(3 * size + 5e8, 0.2 + products / PRODUCTS_PER_SECOND, size)
            inputs = {"responses": source, "labels": labelled}
            return plan.add(Task(rdm, f"RDMs of {owner}", {"stages": stages}, inputs, cost))

        def add_tests(network: str, rdms: list[Task], n_stages: int, is_ordered: bool) -> None:
            cost = _resampling_cost(n_images, n_stages * len(rdms), sum(counts.values()))
            options = counts | {"seed": responses.study.seed, "serial": serial}
            for test in (contrast, trend) if is_ordered and n_stages > 1 else (contrast,):
                title = f"category {test.__name__} in {network or 'the brain'}"
                task = Task(test, title, options, {"rdms": rdms, "labels": labelled}, cost)
                plan.add(task, {"system": "network" if network else "brain", "network": network})

        rdms = [add_rdms(f"subject {s}", brain.task, regions) for s, brain in brains.items()]
        # Regions are a hierarchy only if the user has listed them as one.
        add_tests("", rdms, len(regions), self.regions is not None)
        for name in names:
            model = responses.activations(name, first, one_layer=False)
            own = add_rdms(name, model.task, model.layers)
            add_tests(name, [own], len(model.layers), True)
            cost = _resampling_cost(n_images, len(rdms) * len(regions) + len(model.layers), 10)
            title = f"compare {name} with the brain"
            task = Task(rdm_comparison, title, {}, {"rdms": rdms, "model": own}, cost)
            plan.add(task, {"network": name})

    def _labels(self, responses: Responses) -> tuple[dict[str, list], int]:
        """Those of the images that every subject saw, and how many were of none that any saw."""
        is_assumed = any(brain.is_assumed for brain in responses.brains.values())
        if responses.may_assume and (is_assumed or not Path(self.labels).exists()):
            images = responses.common_images(responses.brains).tolist()
            responses.plan.stand_ins["analyses.similarity.labels"] = f"{len(images):,} labels"
            return {"images": images, "names": [], "categories": []}, 0
        table = nt.read_labels(self.labels, column=self.column).to_series()
        seen = reduce(pd.Index.union, (brain.images for brain in responses.brains.values()))
        if seen.inferred_type == "string":
            table.index = table.index.astype(str)  # a table cannot say that 7 is meant as text
        n_unseen = int((~table.index.isin(seen)).sum())
        if self.drop_unseen and table.index.isin(seen).any():
            table = table[table.index.isin(seen)]
        chosen = self.categories and [name.casefold() for name in self.categories]
        way_out = (
            "Correct them; or, if they are of images that no subject saw, add drop_unseen: true."
        )
        members = images_by_category(table, seen, chosen, way_out=way_out)
        common = responses.common_images(responses.brains)
        members = {name: images.intersection(common) for name, images in members.items()}
        require_two_categories(members, MIN_IMAGES, "labels")
        table = table[pd.Index.union(*members.values())].sort_index()
        found = {"images": table.index.tolist(), "names": table.tolist()}
        return found | {"categories": list(members)}, n_unseen


def _resampling_cost(n_images: int, n_rdms: int, n_resamples: int) -> Cost:
    cells = n_rdms * n_images**2
    return Cost(64.0 * cells, 1 + 8 * n_resamples * cells / PRODUCTS_PER_SECOND)


@job(revision=1)
def labels(images: list, names: list[str], categories: list[str]) -> xr.DataArray:
    return image_list(images).copy(data=names).assign_attrs(categories=categories)


@job(revision=1)
def rdm(responses: xr.DataArray, labels: xr.DataArray, stages: list[str]) -> xr.DataArray:
    responses = responses.isel(image=np.isin(responses["image"], labels["image"]))
    dim = point_dim(responses)
    by = "roi" if dim == "voxel" else "layer"
    names = np.broadcast_to(responses.coords.get(by, stages[0]), responses.sizes[dim])
    chosen = responses.assign_coords(stage=(dim, names)).isel({dim: np.isin(names, stages)})
    return nt.rdm(chosen, by="stage", progress=False).sel(stage=stages)


@job(revision=1)
def contrast(rdms: list[xr.DataArray], labels: xr.DataArray, **options: Any) -> xr.Dataset:
    mean = _mean(rdms, options.pop("serial"))
    options |= {"distributions": True, "paper_tests": True, "progress": False, **labels.attrs}
    return nt.category_contrast(mean, labels, **options).assign(rdm=mean.reset_coords(drop=True))


@job(revision=1)
def trend(rdms: list[xr.DataArray], labels: xr.DataArray, **options: Any) -> xr.Dataset:
    mean = _mean(rdms, options.pop("serial"))
    options |= {"stages": mean["stage"].values.tolist(), "progress": False, **labels.attrs}
    result = nt.category_trend(mean, labels, **options)
    effects = ["|d|" if name == "d" else name for name in result["effect"].values]
    return result.assign_coords(effect=effects, stages=" → ".join(options["stages"]))


@job(revision=1)
def rdm_comparison(rdms: list[xr.DataArray], model: xr.DataArray) -> xr.DataArray:
    brains = _stacked(rdms).rename(stage="roi")
    return nt.compare_rdms(brains, model.rename(stage="layer"), progress=False).rename("rho")


def _mean(rdms: list[xr.DataArray], serial: bool | None) -> xr.DataArray:
    """Over subjects, with the runs and the order in time that they share."""
    mean = _stacked(rdms).mean("subject")
    shared = Dependence.from_coordinates(*rdms)
    mean.coords["run"] = ("image", shared.run[shared.images.get_indexer(mean["image"].values)])
    if "frame" in rdms[0].coords:
        mean.coords["frame"] = rdms[0]["frame"].variable
    return mean if serial is None else mean.assign_coords(serial=serial)


def _stacked(rdms: list[xr.DataArray]) -> xr.DataArray:
    """On `subject`, which for a network has one entry."""
    subjects = [part["subject"].item() if "subject" in part.coords else 0 for part in rdms]
    stacked = xr.concat([part.reset_coords(drop=True) for part in rdms], "subject", join="left")
    return mark_simulated(stacked.assign_coords(subject=subjects), *rdms).compute()


def _by_stage(result: xr.Dataset) -> xr.Dataset:
    notes = {name: result.attrs.get(name, "") for name in ("assumed", "reason")}
    return result.drop_dims(set(result.dims) - {"stage"}).assign(notes)


def _answers(table: pd.DataFrame, contrasts: dict, first: str, second: str) -> Iterator[Answer]:
    question = f"Are “{first}” images more or less alike than “{second}” ones?"
    for network, own in table.groupby("network", sort=False):
        own = own.assign(p_corrected=own["p"], n_valid=contrasts[network].attrs["n_permutations"])
        best, differs = deciding(own, own["d"].abs()), own[own["p"] <= LEVEL]
        ways = differs.groupby(np.where(differs["d"] > 0, "More", "Less"))
        yes = "; ".join(
            f"{way} alike" + f" in {listed(rows['stage'])}" * (len(own) > 1) for way, rows in ways
        )
        effect = with_interval(f"d in {best['stage']}", *best[["d", "d_low", "d_high"]])
        no = best["reason"] if np.isnan(best["p"]) else "No evidence of a difference"
        yield Answer.tested(question, str(network or "the brain"), best, effect, yes=yes, no=no)


def _cells(rdms: xr.DataArray, labels: xr.DataArray, categories: tuple) -> pd.DataFrame:
    """A row for each image, in the figure's order."""
    order = np.concatenate(list(members_of(rdms, labels, categories).values()))
    rdms = rdms.sel({dim: order for dim in rdms.dims[-2:]})
    return rdms.to_series().unstack(sort=False).reset_index()


def _correlations(result: xr.Dataset) -> pd.DataFrame:
    pairs = result["r"].drop_vars([name for name, c in result["r"].coords.items() if not c.ndim])
    return pairs.to_dataframe().reset_index().drop(columns="pair")


def _report(study: Settings, results: Results, **_: Similarity) -> Iterator[Section]:
    table = results.table(contrast, _by_stage)
    if table.empty:
        return
    tags, labelled = next(results.each(labels))
    dropped = f"{tags['n_unseen']:,} labels were of images that nobody saw. " * bool(
        tags["n_unseen"]
    )
    growth, alike = results.table(trend), results.table(rdm_comparison)
    first, second = labelled.attrs["categories"]
    counts = " and ".join(f"{int((labelled == name).sum()):,} “{name}”" for name in (first, second))
    contrasts = {tags["network"]: data for tags, data in results.each(contrast)}
    by_system = {network or "Brain": data.drop_vars("rdm") for network, data in contrasts.items()}
    columns = ["system", "network", "stage", "d", "d_low", "d_high", "p"]
    section = Section(
        "similarity",
        "Category contrast",
        f"Of the labelled images, every subject saw {counts}. {dropped}"
        f"d is positive where “{first}” images correlate more with each other than “{second}” "
        "images do. The brain’s RDMs are the mean over subjects. p comes from permuting the "
        "images’ labels and is corrected over a system’s stages; intervals come from resampling "
        "images. A time series is slid instead, and its stretches are resampled.",
        [
            Picture(
                "d by stage, with 95% intervals.",
                partial(nt.plot_category_contrast, by_system),
                table,
                table[[*columns[1:], "separation", "p_separation"]],
            )
        ],
        answers=list(_answers(table, contrasts, first, second)),
        nulls=table.assign(
            null="labels", n_valid=[contrasts[n].attrs["n_permutations"] for n in table["network"]]
        ),
        files={"categories": table, "category_trend": growth, "rdm_comparison": alike},
    )
    for network, data in contrasts.items():
        name = network or "the brain"
        matrices = partial(nt.plot_rdm, data["rdm"], labelled, categories=(first, second))
        histograms = partial(nt.plot_category_histograms, data.drop_vars("rdm"))
        own = where(table, network=network)[["stage", "d", "separation", "reason"]]
        cells, counted = (
            partial(_cells, data["rdm"], labelled, (first, second)),
            partial(_correlations, data),
        )
        section.pictures += [
            Picture(f"RDMs of {name}, sorted by category.", matrices, cells, own),
            Picture(f"Correlations within each category, in {name}.", histograms, counted, own),
        ]
        is_vim1 = study.data is not None and study.data.kind == "vim1"
        if is_vim1 and (not network or study.networks[network].model == "cornet_s"):
            for stage, value in (_PUBLISHED_CORNET if network else _PUBLISHED_BRAIN).items():
                d = "".join(
                    f"{abs(d):.3f}" for d in where(table, network=network, stage=stage)["d"]
                )
                quantity = f"|d| between the categories, in {name}"
                section.published.append(Published(GOPNARAYAN, quantity, stage, value, d))
    if len(growth):
        columns = ["system", "network", "stages", "effect", "slope", "slope_low", "slope_high", "p"]
        section.tables["Growth along the hierarchy"] = growth[columns]
    if len(alike):
        groups = alike.drop(columns="subject").groupby(["network", "roi", "layer"], sort=False)
        means = groups.mean(numeric_only=True).reset_index()
        section.tables["Rank correlation of RDMs, mean over subjects"] = means
    yield section


ANALYSIS: Analysis = Analysis({"similarity": Similarity}, _report)
