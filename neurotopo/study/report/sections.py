"""What the report says, in order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from neurotopo.study.report import figures
from neurotopo.study.report.results import CLUSTERED_IF, Results, where
from neurotopo.study.settings import Study


@dataclass
class Picture:
    caption: str
    draw: Callable[[], Any]
    is_folded: bool = False
    needs_pycortex: bool = False


@dataclass
class Section:
    title: str
    text: str
    pictures: list[Picture] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    viewers: dict[str, dict[str, Any]] = field(default_factory=dict)  # title: the mapping's tags


def sections(study: Study, results: Results, tables: dict[str, pd.DataFrame]) -> Iterator[Section]:
    statistics = tables.get("statistics", pd.DataFrame(columns=["section"]))
    for name, build in _BUILDERS.items():
        if section := build(study, results, tables):
            if len(rows := where(statistics, section=name)):
                section.tables["Statistics, with subjects as replicates"] = rows.drop(
                    columns="section"
                )
            yield section


def _brain_to_brain(
    study: Study, results: Results, tables: dict[str, pd.DataFrame]
) -> Section | None:
    if not study.analyses.brain_to_brain or "mappings" not in tables:
        return None
    first = {
        **results.plan.of_kind("mapping")[0].tags,
        "algorithm": study.analyses.brain_to_brain.algorithms[-1],
    }
    return Section(
        "Brain to brain",
        "Each subject is mapped one to one onto each other, on the images that all saw. "
        "Algorithm 1 uses the responses alone; Algorithm 2 adds the smoothness prior.",
        [
            Picture(
                "Each vertex in the colour of its partner’s region.",
                partial(figures.brain_maps, results),
                needs_pycortex=True,
            ),
            Picture(
                "The share of each region that is matched within the same region. A dot is a "
                "target subject, averaged over its sources; lines are 95% confidence intervals.",
                partial(figures.correspondence, tables["mappings"]),
            ),
        ],
        viewers={f"Subject {first['source_subject']} onto subject {first['subject']}": first},
    )


def _model_to_brain(
    study: Study, results: Results, tables: dict[str, pd.DataFrame]
) -> Section | None:
    if not (analysis := study.analyses.model_to_brain) or "mappings" not in tables:
        return None
    names, algorithm = study.networks_of(analysis), analysis.algorithms[-1]
    subjects = study.data.subject_names()
    section = Section(
        "Model to brain",
        "Each unit is coloured by the region (above) and flat-map y (below) of the voxel that it "
        "is matched to, and faded where r is low. Patches on a smooth mapping are no evidence "
        "of topography by themselves: the prior makes them from noise too. Judge them by the "
        "nulls.",
    )
    for objective in dict.fromkeys(study.networks[name].objective for name in names):
        own = [name for name in names if study.networks[name].objective == objective]
        panels = {
            name: {"network": name, "subject": subjects[0], "algorithm": algorithm} for name in own
        }
        caption = f"{objective or 'The'} networks, for subject {subjects[0]}."
        section.pictures.append(Picture(caption, partial(figures.sheets, results, panels)))
    caption = "Correlation of partners on held-out images."
    section.pictures.append(Picture(caption, partial(figures.held_out, tables["mappings"])))
    for name in names if len(subjects) > 1 else []:
        panels = {
            f"Subject {s}": {"network": name, "subject": s, "algorithm": algorithm}
            for s in subjects
        }
        section.pictures.append(
            Picture(
                f"{name}, for every subject.",
                partial(figures.sheets, results, panels),
                is_folded=True,
            )
        )
    tags = {
        "analysis": "model_to_brain",
        "network": names[0],
        "subject": subjects[0],
        "algorithm": algorithm,
    }
    section.viewers[f"{names[0]} on subject {subjects[0]}"] = tags
    return section


def _topography(study: Study, results: Results, tables: dict[str, pd.DataFrame]) -> Section | None:
    if "mappings" not in tables:
        return None
    section = Section(
        "Topography, and its nulls",
        "Lower entropy and higher Ripley’s K mean more clustered; 1 is a shuffled map. Because "
        "the prior clusters even noise, each smooth mapping is run again in full with its images "
        "re-paired (the sides are unrelated) and with its positions shuffled (there is no map). "
        "Bars span those replicates’ group means, or their central 95% given 39 or more. A "
        "smooth mapping with no null replicates is left out. Algorithm 1 ignores positions, so "
        "it needs none.",
    )
    mappings, topography = tables["mappings"], tables.get("topography")
    for metric in CLUSTERED_IF:
        name = figures.METRICS[metric]
        section.pictures += [
            Picture(
                f"{name}. Small dots, where they show, are subjects.",
                partial(figures.against_nulls, mappings, topography, metric),
            ),
            Picture(
                f"{name} against α: mean ± SE.",
                partial(figures.against_alpha, mappings, topography, metric),
            ),
        ]
    if "smoothness" in tables:
        caption = "How far apart two targets’ partners lie, against how far apart the targets do."
        section.pictures.append(Picture(caption, partial(figures.smoothness, tables["smoothness"])))
    if topography is not None:
        caption = (
            "Group means against their nulls. A claim must beat both, so read “p both”, the larger "
            "p. It is uncorrected, and one-sided except for clusters."
        )
        section.tables[caption] = topography.drop(columns=["null_mean", "n_mappings"])
    return section


def _competition(study: Study, results: Results, tables: dict[str, pd.DataFrame]) -> Section | None:
    if "competition" not in tables:
        return None
    return Section(
        "Task competition",
        "Equal samples of several networks’ units compete for each subject’s voxels. Unless "
        "n_units is raised, there are as many units as voxels, as in the paper. Each network then "
        "wins an equal share overall, and only differences between regions mean anything.",
        [
            Picture(
                "The share of each region that goes to each network: mean ± SE.",
                partial(figures.shares, tables["competition"]),
            ),
            Picture(
                "The network that each vertex took.",
                partial(figures.competition_map, results),
                needs_pycortex=True,
            ),
        ],
    )


def _encoding(study: Study, results: Results, tables: dict[str, pd.DataFrame]) -> Section | None:
    if "encoding" not in tables:
        return None
    draw = partial(figures.encoding, tables["encoding"], tables.get("subject_ceiling"))
    encoding = tables["encoding"].drop(columns=["objective", "alpha", "subject"])
    means = encoding.groupby(["network", "roi"], sort=False).mean(numeric_only=True).reset_index()
    caption = "Means over subjects; “share at edge” took the smallest or largest penalty"
    return Section(
        "Encoding models",
        "Ridge regression on principal components, scored on held-out images. Each region’s layer "
        "is chosen on the training images, and its median voxel is shown."
        + " Grey bands are how well the other subjects predict a subject, from the images that all "
        "saw." * ("subject_ceiling" in tables),
        [
            Picture(
                "A dot is a subject; lines are 95% confidence intervals.", partial(draw, False)
            ),
            Picture("Against α: mean ± SE.", partial(draw, True)),
        ],
        {caption: means},
    )


def _similarity(study: Study, results: Results, tables: dict[str, pd.DataFrame]) -> Section | None:
    if "categories" not in tables:
        return None
    labels = results.first("labels")
    first, second = labels.attrs["categories"]
    counts = " and ".join(f"{int((labels == name).sum()):,} “{name}”" for name in (first, second))
    section = Section(
        "Category contrast",
        f"Of the labelled images, every subject saw {counts}. "
        f"d is positive where “{first}” images correlate more with each other than “{second}” "
        "images do. The brain’s RDMs are the mean over subjects. p comes from permuting the "
        "images’ labels and is corrected over a system’s stages; intervals come from resampling "
        "images.",
        [Picture("d by stage, with 95% intervals.", partial(figures.effect_by_stage, results))],
    )
    for network in tables["categories"]["network"].unique():
        name = network or "the brain"
        section.pictures += [
            Picture(
                f"RDMs of {name}, sorted by category.", partial(figures.rdms, results, network)
            ),
            Picture(
                f"Correlations within each category, in {name}.",
                partial(figures.histograms, results, network),
            ),
        ]
    columns = [
        "system",
        "network",
        "stage",
        "d",
        "d_low",
        "d_high",
        "p",
        "separation",
        "p_separation",
    ]
    section.tables["Contrasts"] = tables["categories"][columns]
    if "category_trend" in tables:
        columns = ["system", "network", "stages", "effect", "slope", "slope_low", "slope_high", "p"]
        section.tables["Growth along the hierarchy"] = tables["category_trend"][columns]
    if "rdm_comparison" in tables:
        means = (
            tables["rdm_comparison"]
            .drop(columns="subject")
            .groupby(["network", "roi", "layer"], sort=False)
        )
        section.tables["Rank correlation of RDMs, mean over subjects"] = means.mean(
            numeric_only=True
        ).reset_index()
    return section


_BUILDERS = {
    "brain_to_brain": _brain_to_brain,
    "model_to_brain": _model_to_brain,
    "topography": _topography,
    "competition": _competition,
    "encoding": _encoding,
    "similarity": _similarity,
}
