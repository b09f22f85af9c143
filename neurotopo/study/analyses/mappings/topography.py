"""The report's section on clustering, which holds the answer for a topographic network."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import neurotopo as nt
from neurotopo.analysis.group.jackknife import SEED
from neurotopo.study.analyses.mappings.rows import by_network, named, of_metric
from neurotopo.study.analyses.mappings.work import CLUSTERED_IF, CONDITION
from neurotopo.study.report.parts import (
    LEVEL,
    Answer,
    Picture,
    Section,
    against_null,
    deciding,
    listed,
    means_of,
)
from neurotopo.study.report.results import as_array, by_alpha, tells_apart_by_alpha, where

QUESTION = "Do the regions form clusters on the map?"
_SHOWN = ["network", "roi", "null", "observed", "low", "high", "z", "p_both"]


def topography_section(table: pd.DataFrame, tested: pd.DataFrame, curves: pd.DataFrame) -> Section:
    from neurotopo.plot.group.series import METRIC_LABELS

    section = Section(
        "topography",
        "Topography, and its nulls",
        "Lower entropy and higher Ripley’s K mean more clustered; 1 is a shuffled map. Unrelated "
        "sides cluster too, if each is smooth or the prior is used. So each mapping of the first "
        "split is run again in full with its images re-paired (the sides are unrelated) and with "
        "its positions shuffled (there is no map). A claim must beat both, so read p_both: the "
        "larger p, corrected over regions, metrics and networks. It is one-sided, except for "
        "n_clusters. A mapping with no null replicates is left out. For a time series, the images "
        "null is of a window, and so is the value that the table sets beside it.",
        answers=list(_answers(tested)),
        files={"mappings": table, "topography": tested, "smoothness": curves},
        nulls=tested,
    )
    for metric in CLUSTERED_IF:
        for algorithm, rows in of_metric(table, metric, split=0).groupby("algorithm", sort=False):
            nulls = named(where(tested, metric=metric, algorithm=algorithm))
            label = f"{METRIC_LABELS[metric]} ({metric}), with {algorithm}"
            caption = (
                f"{label}. Bars span each null’s group means from low to high; dots are subjects."
            )
            draw = partial(_draw_against_nulls, rows, nulls, metric)
            section.pictures.append(Picture(caption, draw, nulls, nulls.filter(_SHOWN)))
            if tells_apart_by_alpha(models := where(rows, analysis="model_to_brain"), CONDITION):
                caption = f"{label}, against α. Lines are 95% confidence intervals."
                draw = partial(_draw_against_alpha, rows, nulls, metric)
                section.pictures.append(
                    Picture(caption, draw, means_of(by_alpha(models, "value", metric)))
                )
    for algorithm, rows in curves.groupby("algorithm", sort=False) if len(curves) else ():
        dims = ["network", "target_distance", "subject"]
        values = as_array(rows := named(rows), dims, "source_distance")
        values.coords["chance"] = as_array(rows, ["network"], "chance")
        caption = (
            f"The distance between two targets’ sources against that between the targets, with "
            f"{algorithm}. Bands are 95% confidence intervals."
        )
        numbers = means_of(values)
        shown = numbers.pivot(index="target_distance", columns="network", values="source_distance")
        draw = partial(nt.plot_smoothness, values, error="ci")
        section.pictures.append(Picture(caption, draw, numbers, shown.reset_index()))
    return _with_the_papers_tests(section, table)


def _answers(tested: pd.DataFrame) -> Iterator[Answer]:
    """Each region and metric is judged by the null that it beats least."""
    if tested.empty:
        return
    rows = named(tested[tested["metric"] != "n_clusters"]).sort_values(
        "analysis", ascending=False, kind="stable"
    )
    rows["strength"] = rows["z"] * np.where(rows["metric"] == "entropy", -1, 1)
    for (network, algorithm), own in rows.groupby(["network", "algorithm"], sort=False):
        hardest = own.sort_values(["p_corrected", "strength"], ascending=[False, True])
        hardest = hardest.drop_duplicates(["metric", "roi"]).sort_index()
        best = deciding(hardest, hardest["strength"])
        beaten = set(hardest["roi"][hardest["p_corrected"] <= LEVEL])
        yield Answer.tested(
            QUESTION,
            f"{network} ({algorithm})",
            best,
            against_null(best["metric"].replace("ripley_k", "Ripley’s K"), best),
            yes=f"Yes, for {listed(roi for roi in own['roi'] if roi in beaten)}, beyond both nulls",
            no="No evidence that they do",
        )


def _with_the_papers_tests(section: Section, table: pd.DataFrame) -> Section:
    entropy, clusters = (of_metric(table, metric) for metric in ("entropy", "n_clusters"))
    models = where(clusters, analysis="model_to_brain")
    for (algorithm, network), rows in models.groupby(["algorithm", "network"], sort=False):
        test = partial(nt.wilcoxon_test, rows, "value", against=1, by="roi")
        question = "The paper’s test of clusters against 1"
        section.test(question, f"{network} ({algorithm})", test, is_valid=False)
        if len(brains := where(entropy, analysis="brain_to_brain", algorithm=algorithm)):
            both = pd.concat([where(entropy, network=network, algorithm=algorithm), brains])
            both = both.drop(columns=SEED)  # this is about the one network
            test = partial(nt.t_test, both, "value", between="analysis", by="roi")
            section.test("Entropy against brain to brain", f"{network} ({algorithm})", test)
    smooth = where(table, algorithm="assign_smooth")
    brains = of_metric(smooth, "entropy", analysis="brain_to_brain")
    section.beside_streams("Entropy, brain to brain", ("0.89 ± 0.004",), brains)
    if "objective" in smooth:
        smooth = smooth.assign(objective=smooth["objective"].fillna("").astype(str).str.lower())
        rows = of_metric(smooth, "entropy", objective="supervised", alpha=0.5)
        section.beside_streams("Entropy, supervised, α = 0.5", ("0.83 ± 0.008",), rows)
        rows = of_metric(smooth, "n_clusters", objective="simclr", alpha=0.25)
        published = ("1.375 ± 0.17", "1.5 ± 0.18", "1.375 ± 0.43")
        section.beside_streams("Clusters, SimCLR, α = 0.25", published, rows)
    return section


def _draw_against_nulls(rows: pd.DataFrame, nulls: pd.DataFrame, metric: str) -> Any:
    values = by_network(rows, metric)
    bounds = nulls.set_index(["null", "roi", "network"])[["low", "high"]]
    return nt.plot_against_null(values, bounds.to_xarray().reindex(roi=values["roi"]))


def _draw_against_alpha(rows: pd.DataFrame, nulls: pd.DataFrame, metric: str) -> Any:
    models, brains = (where(rows, analysis=each) for each in ("model_to_brain", "brain_to_brain"))
    brain = as_array(brains, ["roi", "subject"], "value") if len(brains) else None
    groups = nulls.merge(models[[*CONDITION, "alpha"]].drop_duplicates()).groupby(
        ["null", "roi", "alpha"]
    )
    bands = groups.agg(low=("low", "min"), high=("high", "max")).to_xarray()
    values = by_alpha(models, "value", metric)
    return nt.plot_against_alpha(values, brain=brain, null=bands, error="ci")
