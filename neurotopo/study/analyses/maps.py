"""The networks' own maps: orientation and pinwheels, category patches, and smoothness."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

import neurotopo as nt
from neurotopo.datasets.files.pictures import find_images, label_folder
from neurotopo.study.analyses.interface import Analysis, Options
from neurotopo.study.engine.tasks import BYTES_PER_SECOND, Cost, Job, Task, job
from neurotopo.study.report.parts import (
    LEVEL,
    Answer,
    Picture,
    Published,
    Section,
    against_null,
    deciding,
    listed,
)
from neurotopo.study.report.results import Results
from neurotopo.study.responses import Activations, Responses
from neurotopo.study.settings import Names, Place, Replicates, Settings, blaming

_RINGACH, _MARGALIT = "Ringach et al. 2002 (macaque V1)", "Margalit et al. 2024"
_PUBLISHED = {
    "mean circular variance": (_RINGACH, "0.559"),
    "share with circular variance below 0.6": (_RINGACH, "0.497"),
    "pinwheel density": (f"{_MARGALIT} (macaque V1)", "3.14"),
    "column spacing, mm": (f"{_MARGALIT} (macaque V1)", "0.75"),
    "effective dimensionality": (f"{_MARGALIT} (human VTC)", "16.7 (12.6 to 25.2)"),
}
_SECONDS_PER_REPLICATE, _SECONDS_PER_UNIT = 0.02, 4e-7


class Maps(Options):
    needs_brains: ClassVar[bool] = False
    networks: Names | None = None
    pictures: Place | None = None
    groups: Literal["floc"] | dict[str, Names] | None = None
    threshold: float = 2.0
    orientation_layer: str | dict[str, str] | None = "layer2.0"
    category_layer: str | dict[str, str] = "layer4.1"
    null_replicates: Annotated[Replicates, Field(ge=1)] = 99

    def plan(self, responses: Responses) -> None:
        names = responses.study.needed_networks(self.networks, "analyses.maps")
        nulls = {"n_replicates": self.null_replicates, "seed": responses.study.seed}
        with blaming("analyses.maps"):
            if not (responses.may_assume and self.pictures and not Path(self.pictures).exists()):
                self._check_pictures()

        def add(work: Job, shown: Activations, source: Task, **parameters: Any) -> Task:
            n_units, n_images = shown.task.shape
            size, count = 4.0 * n_units * n_images, parameters.get("n_replicates", 0)
            seconds = count * (_SECONDS_PER_REPLICATE + _SECONDS_PER_UNIT * n_units)
            cost = Cost(4 * size, seconds + 2 * size / BYTES_PER_SECOND, 100.0 * n_units)
            title = f"{work.__name__.replace('_', ' ')} of {shown.tags['network']}"
            return responses.plan.add(
                Task(work, title, parameters, {"data": source}, cost), shown.tags
            )

        for name in names:
            if self.orientation_layer:
                shown = self._shown(responses, name, "orientation_layer", None)
                tuned = add(tuning, shown, shown.task)
                add(orientation_test, shown, tuned, **nulls)
                add(orientation_curve, shown, tuned, **nulls)
            if self.pictures:
                shown = self._shown(responses, name, "category_layer", self.pictures)
                t = add(selectivity, shown, shown.task, groups=self.groups)
                add(category_test, shown, t, threshold=self.threshold, **nulls)
                add(overlap_test, shown, t, threshold=self.threshold, **nulls)
                add(correlation_curve, shown, shown.task, **nulls)

    def _check_pictures(self) -> None:
        if self.pictures is None:
            if self.groups or not self.orientation_layer:
                raise ValueError("needs pictures: a folder with a subfolder for each category")
            return
        labels = label_folder(find_images(Path(self.pictures)))
        coords = {name: ("image", values) for name, values in labels.items()}
        blank = xr.DataArray(np.zeros((1, len(labels["image"]))), coords, ("unit", "image"))
        nt.selectivity(blank, groups=self.groups)

    def _shown(self, responses: Responses, name: str, key: str, folder: str | None) -> Activations:
        layer = getattr(self, key)
        if isinstance(layer, dict) and name not in layer:
            raise ValueError(f"analyses.maps.{key}: names no layer for the network {name!r}")
        with blaming(f"analyses.maps.{key}"):
            shown = responses.shown(name, layer[name] if isinstance(layer, dict) else layer, folder)
            if shown.places is None:
                raise ValueError(
                    f"{shown.layers[0]} of {name!r} has no sheet; make one with nt.place_units, "
                    "and give its folder as the network's positions"
                )
        return shown


def _with_own_places(responses: xr.DataArray) -> xr.DataArray:
    """After TopoLoss, all the units of a channel lie in one place."""
    places = pd.DataFrame({axis: responses[axis].values for axis in "xy"})
    return nt.pool_channels(responses) if places.duplicated().mean() > 0.4 else responses


@job(revision=1)
def tuning(data: xr.DataArray) -> xr.Dataset:
    return nt.orientation_tuning(_with_own_places(data), progress=False)


@job(revision=1)
def orientation_test(data: xr.Dataset, **options: Any) -> xr.Dataset:
    measures = {
        "pinwheels": lambda own: nt.find_pinwheels(own["preference"])["n_pinwheels"],
        "Moran’s I of orientation": lambda own: nt.morans_i(own["preference"]),
        "smoothness of orientation": lambda own: nt.map_smoothness(own["preference"]),
        "smoothness of frequency": lambda own: nt.map_smoothness(own["frequency"]),
        "smoothness of colour": lambda own: nt.map_smoothness(own["color"]),
    }
    maps = data[["preference", "frequency", "color"]].compute()
    found, variance = nt.find_pinwheels(maps["preference"]), data["circular_variance"].values
    variance = variance[data["is_responsive"].values]
    figures = [variance.mean(), np.mean(variance < 0.6), found["density"], found["column_spacing"]]
    test = nt.null_maps(maps, measures, progress=False, **options)
    test.coords["quantity"] = list(_PUBLISHED)[: len(figures)]
    return test.assign(figure=("quantity", np.array(figures, float)))


@job(revision=1)
def orientation_curve(data: xr.Dataset, **options: Any) -> xr.Dataset:
    return nt.null_maps(data["preference"], nt.difference_by_distance, progress=False, **options)


@job(revision=1)
def selectivity(data: xr.DataArray, groups: Any) -> xr.Dataset:
    data = data.compute()
    t = nt.selectivity(_with_own_places(data), groups=groups, progress=False)
    dimensions = nt.effective_dimensionality(nt.pool_channels(data, "max"), progress=False)
    figure = xr.DataArray([dimensions.item()], {"quantity": ["effective dimensionality"]})
    return xr.Dataset({"t": t, "figure": figure})


@job(revision=1)
def category_test(data: xr.Dataset, threshold: float, **options: Any) -> xr.Dataset:
    def measures(t: xr.DataArray) -> xr.Dataset:
        patches = nt.find_patches(t, threshold=threshold)
        found = {"patches": patches["n_patches"], "area of patches, mm²": patches["total_area"]}
        found |= {"Moran’s I of t": nt.morans_i(t), "smoothness of t": nt.map_smoothness(t)}
        variables = {name: own.variable for name, own in found.items()}
        return xr.Dataset(variables, {"category": t["category"].values}, {"summary": list(found)})

    return nt.null_maps(data["t"], measures, progress=False, **options)


@job(revision=1)
def overlap_test(data: xr.Dataset, threshold: float, **options: Any) -> xr.Dataset:
    overlap = partial(nt.patch_overlap, threshold=threshold)
    return nt.null_maps(data["t"], overlap, progress=False, **options)


@job(revision=1)
def correlation_curve(data: xr.DataArray, **options: Any) -> xr.Dataset:
    responses = _with_own_places(data)
    return nt.null_maps(responses, nt.correlation_by_distance, progress=False, **options)


def _report(_: Settings, results: Results, maps: Maps) -> Iterator[Section]:
    tested = _tested_together(results)
    if tested.empty:
        return
    section = Section(
        "maps",
        "The networks’ own maps",
        "Orientation is measured on 640 gratings, and a category’s t against the other pictures. "
        f"A patch is where most units reach t = {maps.threshold:g}. In the null, units change "
        "places with those that look at the same part of the picture, which keeps retinotopy and "
        "nothing else. The tests are one-sided, and p_corrected allows for all of them. Lengths "
        "are in each sheet’s own mm.",
        files={
            "maps": tested,
            "map_overlap": results.table(overlap_test, _overlaps),
        },
    )
    section.answers += _answers(tested)
    section.nulls = tested.assign(null="tiles", assumed="")
    shown = tested.filter(
        ["network", "metric", "category", "observed", "null_mean", "z", "p_corrected"]
    )
    for tags, own in results.each(tuning):
        caption = f"Preferred orientation in {tags['layer']} of {tags['network']}, with pinwheels."
        draw: Any = partial(nt.plot_orientation_map, own["preference"])
        rows = shown[(tested["network"] == tags["network"]) & tested["category"].isna()]
        section.pictures.append(Picture(caption, draw, partial(_by_unit, own), rows))
    for tags, own in results.each(selectivity):
        draw = partial(nt.plot_selectivity, own["t"].compute(), threshold=maps.threshold)
        caption = (
            f"Each category’s t in {tags['layer']} of {tags['network']}, with patches outlined."
        )
        rows = shown[(tested["network"] == tags["network"]) & tested["category"].notna()]
        section.pictures.append(Picture(caption, draw, partial(_by_unit, own["t"]), rows))
    for curve, quantity in (
        (orientation_curve, "The difference between preferred orientations, in degrees,"),
        (correlation_curve, "The correlation of responses to the pictures"),
    ):
        if curves := {tags["network"]: own.compute() for tags, own in results.each(curve)}:
            caption = f"{quantity} against distance, with each null’s band."
            draw, numbers = partial(nt.plot_by_distance, curves), results.table(curve, _bands)
            section.pictures.append(Picture(caption, draw, numbers))
    for tags, own in (*results.each(orientation_test), *results.each(selectivity)):
        for quantity, value in own["figure"].to_series().items():
            source, published = _PUBLISHED[str(quantity)]
            measured = "none" if np.isnan(value) else f"{value:.3g}"
            row = Published(
                source, f"{tags['network']}: {quantity}", tags["layer"], published, measured
            )
            section.published.append(row)
    yield section


def _tested_together(results: Results) -> pd.DataFrame:
    """Every network's measures, corrected as one family."""
    rows, values = [], []
    for tags, test in (*results.each(orientation_test), *results.each(category_test)):
        observed = test["observed"].to_series()
        rows.append(pd.DataFrame(dict(tags), observed.index).reset_index())
        replicates = test["replicates"].transpose(*test["observed"].dims, "replicate").values
        values.append(np.column_stack([observed, replicates.reshape(len(observed), -1)]))
    if not rows:
        return pd.DataFrame()
    stacked = xr.DataArray(np.vstack(values), dims=("row", "replicate"))
    test = nt.compare_to_null(stacked[:, 0], stacked[:, 1:], alternative="greater")
    labels = pd.concat(rows, ignore_index=True).reindex(
        columns=["network", "layer", "metric", "category"]
    )
    return labels.join(test.drop_dims("replicate").to_dataframe())


def _answers(tested: pd.DataFrame) -> Iterator[Answer]:
    questions = {
        "Does the sheet have an orientation map?": tested["metric"].str.endswith("orientation"),
        "Does it have pinwheels?": tested["metric"] == "pinwheels",
        "Does it have patches for a category?": tested["metric"].str.contains("patches"),
    }
    for question, is_about in questions.items():
        for network, own in tested[is_about].groupby("network", sort=False):
            best = deciding(own, own["z"].fillna(own["observed"] - own["null_mean"]))
            found = listed(own["category"][own["p_corrected"] <= LEVEL].dropna())
            name = f"“{best['metric']}”" + (
                f" for {best['category']}" if pd.notna(best["category"]) else ""
            )
            yes, no = f"Yes, for {found}" if found else "Yes", "No evidence that it does"
            yield Answer.tested(
                question, str(network), best, against_null(name, best), yes=yes, no=no
            )


def _by_unit(maps: xr.Dataset | xr.DataArray) -> pd.DataFrame:
    return maps.to_dataframe().reset_index()


def _bands(test: xr.Dataset) -> xr.Dataset:
    return test[["observed", "null_mean", "low", "high"]]


def _overlaps(test: xr.Dataset) -> pd.DataFrame:
    """Each pair once."""
    rows = test.drop_dims("replicate").to_dataframe().reset_index()
    return rows[rows["category"] < rows["other_category"]]


ANALYSIS: Analysis = Analysis({"maps": Maps}, _report)
