"""The group tests of Finzi et al. (2022), wherever a study has their ingredients."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
import xarray as xr

from neurotopo.analysis.group.statistics import repeated_anova, t_test, tukey_test, wilcoxon_test
from neurotopo.study.report.results import per_subject, where
from neurotopo.study.settings import Study

_Test = tuple[str, str, str, Callable[[], xr.Dataset]]  # section, question, condition, test
_STATISTICS = ("t", "w", "F", "q")


def group_statistics(study: Study, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One row for each test. One that cannot be made, as with one subject, gives the reason."""
    tests: list[_Test] = []
    if "mappings" in tables:
        tests += [*_between_brains(tables["mappings"]), *_models(tables["mappings"])]
    if "competition" in tables and study.analyses.competition:
        tests += _competition(tables["competition"], study.analyses.competition.hypothesis)
    rows = []
    for section, question, condition, test in tests:
        leading = {"section": section, "question": question, "condition": condition}
        try:
            rows += [
                leading | _uniform(row)
                for row in test().to_dataframe().reset_index().to_dict("records")
            ]
        except ValueError as error:
            rows.append(leading | _uniform({"reason": str(error)}))
    return pd.DataFrame(rows)


def _uniform(row: dict) -> dict:
    name = next((name for name in _STATISTICS if name in row), "")
    degrees = [f"{row[key]:g}" for key in ("df", "df_effect", "df_error") if key in row]
    pair = f"{row['first']} − {row['second']}" if "first" in row else ""
    return {
        "roi": row.get("roi", ""),
        "effect": row.get("effect", pair),
        "difference": row.get("difference"),
        "statistic": name,
        "df": ", ".join(degrees),
        "value": row.get(name),
        "p": row.get("p"),
        "p_corrected": row.get("p_bonferroni", row.get("p_gg")),
        "reason": row.get("reason", ""),
    }


def _between_brains(mappings: pd.DataFrame) -> Iterator[_Test]:
    table = per_subject(mappings, "correspondence")
    table["chance"] = per_subject(mappings, "chance")["value"]
    for algorithm, rows in table.groupby("algorithm", sort=False):
        test = partial(t_test, rows, "value", against="chance", by="roi")
        yield "brain_to_brain", "Correspondence against chance", str(algorithm), test
    if table["algorithm"].nunique() > 1:
        within = ["algorithm", "roi"] if table["roi"].nunique() > 1 else ["algorithm"]
        yield (
            "brain_to_brain",
            "Correspondence by algorithm",
            "",
            partial(repeated_anova, table, "value", within=within),
        )


def _models(mappings: pd.DataFrame) -> Iterator[_Test]:
    entropy = per_subject(mappings, "entropy")
    clusters = per_subject(mappings, "n_clusters", analysis="model_to_brain")
    for (algorithm, network), rows in clusters.groupby(["algorithm", "network"], sort=False):
        condition = f"{network} ({algorithm})"
        yield (
            "topography",
            "Clusters against 1",
            condition,
            partial(wilcoxon_test, rows, "value", against=1, by="roi"),
        )
        brains = where(entropy, analysis="brain_to_brain", algorithm=algorithm)
        if len(brains):
            both = pd.concat([where(entropy, network=network, algorithm=algorithm), brains])
            test = partial(t_test, both, "value", between="analysis", by="roi")
            yield "topography", "Entropy against brain to brain", condition, test

    scores = per_subject(mappings, held_out_metric(mappings), analysis="model_to_brain")
    if "alpha" not in scores:
        return
    for algorithm, rows in scores.dropna(subset="alpha").groupby("algorithm", sort=False):
        if within := [factor for factor in ("objective", "alpha") if rows[factor].nunique() > 1]:
            means = rows.groupby(["subject", *within])["value"].mean().reset_index()
            test = partial(repeated_anova, means, "value", within=within)
            yield "model_to_brain", "Held-out correlation by training", str(algorithm), test


def held_out_metric(mappings: pd.DataFrame) -> str:
    return "r_normalized" if (mappings["metric"] == "r_normalized").any() else "r"


def _competition(shares: pd.DataFrame, hypothesis: dict[str, str]) -> Iterator[_Test]:
    for pool, rows in shares.groupby("pool", sort=False):
        test = partial(repeated_anova, rows, "share", within=["roi", "role"])
        yield "competition", "Share by region and network", str(pool), test
    if hypothesis and shares["pool"].nunique() > 1:
        test = partial(
            tukey_test, hypothesised(shares, hypothesis), "share", between="pool", by="roi"
        )
        yield "competition", "Hypothesised share by pool", "", test


def hypothesised(shares: pd.DataFrame, hypothesis: dict[str, str]) -> pd.DataFrame:
    return shares[shares["role"] == shares["roi"].map(hypothesis)]
