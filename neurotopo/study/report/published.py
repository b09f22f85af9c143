"""The two papers' figures, each beside the nearest quantity that this study measured."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from neurotopo.schema.labels import STREAMS
from neurotopo.study.report.results import per_subject, where
from neurotopo.study.report.statistics import hypothesised
from neurotopo.study.settings import Study

FINZI, GOPNARAYAN = "Finzi et al. 2022 (NSD)", "Gopnarayan et al. 2022 (vim-1)"
Row = tuple[str, str, str, str, str]  # paper, quantity, region, published, measured


def published_beside_measured(study: Study, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    rows: list[Row] = []
    if "mappings" in tables:
        rows += _mappings(tables["mappings"])
    if "competition" in tables and (competition := study.analyses.competition):
        chosen = hypothesised(tables["competition"], competition.hypothesis)
        first = where(chosen, pool=next(iter(competition.pools))).rename(columns={"share": "value"})
        rows += _by_stream(
            "Hypothesised task chosen, %", ("41.9 ± 0.7", "37.8 ± 0.4", "35.8 ± 0.6"), first, 100
        )
    if "statistics" in tables:
        rows += _anovas(tables["statistics"])
    if "categories" in tables:
        rows += _categories(study, tables["categories"])
    table = pd.DataFrame(rows, columns=["paper", "quantity", "region", "published", "measured"])
    return table[table["measured"] != ""]


def _mean(values: pd.Series, scale: float = 1) -> str:
    values, digits = scale * values.dropna(), 1 if scale > 1 else 3
    error = f" ± {values.sem():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{error}" if len(values) else ""


def _by_stream(
    quantity: str, published: tuple[str, ...], table: pd.DataFrame, scale: float = 1
) -> Iterator[Row]:
    for roi, value in zip(STREAMS, published, strict=False):
        yield FINZI, quantity, roi, value, _mean(where(table, roi=roi)["value"], scale)


def _mappings(mappings: pd.DataFrame) -> Iterator[Row]:
    plain = per_subject(mappings, "correspondence", algorithm="assign")
    yield from _by_stream(
        "Correspondence, Algorithm 1, %", ("56.5 ± 0.7", "62.6 ± 0.7", "58.8 ± 0.4"), plain, 100
    )
    smooth = where(mappings, algorithm="assign_smooth")
    overall = per_subject(smooth, "correspondence").groupby("subject")["value"].mean()
    yield FINZI, "Correspondence, Algorithm 2, %", "all", "78", _mean(overall, 100)
    brains = per_subject(smooth, "entropy", analysis="brain_to_brain")
    yield from _by_stream("Entropy, brain to brain", ("0.89 ± 0.004",), brains)
    if "objective" in smooth:
        smooth = smooth.assign(objective=smooth["objective"].fillna("").astype(str).str.lower())
        supervised = per_subject(smooth, "entropy", objective="supervised", alpha=0.5)
        yield from _by_stream("Entropy, supervised, α = 0.5", ("0.83 ± 0.008",), supervised)
        clusters = per_subject(smooth, "n_clusters", objective="simclr", alpha=0.25)
        yield from _by_stream(
            "Clusters, SimCLR, α = 0.25", ("1.375 ± 0.17", "1.5 ± 0.18", "1.375 ± 0.43"), clusters
        )


def _anovas(statistics: pd.DataFrame) -> Iterator[Row]:
    published = {
        ("Correspondence by algorithm", "algorithm"): "F(1, 7) = 670.9",
        ("Held-out correlation by training", "objective"): "F(1, 7) = 2070.6",
        ("Held-out correlation by training", "alpha"): "F(6, 42) = 499.7",
        ("Held-out correlation by training", "objective:alpha"): "F(6, 42) = 418.4",
        ("Share by region and network", "roi:role"): "F(4, 28) = 9.4",
    }
    for (question, effect), value in published.items():
        row: Any
        for row in (
            where(statistics, question=question, effect=effect)
            .dropna(subset="value")
            .head(1)
            .itertuples()
        ):
            quantity = f"{question}: {effect}" + (f" ({row.condition})" if row.condition else "")
            yield FINZI, quantity, "all", value, f"F({row.df}) = {row.value:.1f}"


def _categories(study: Study, categories: pd.DataFrame) -> Iterator[Row]:
    cornets = [name for name, network in study.networks.items() if network.model == "cornet_s"]
    systems = {"": ("the brain", {"V4": "0.096", "LatOcc": "0.191"})}
    systems |= {name: (name, {"V4": "0.176", "IT": "1.037"}) for name in cornets}
    for network, (title, published) in systems.items():
        for stage, value in published.items():
            d = where(categories, network=network, stage=stage)["d"].abs()
            yield GOPNARAYAN, f"|d| between the categories, in {title}", stage, value, _mean(d)
