"""The task competition."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, PositiveInt, model_validator

import neurotopo as nt
from neurotopo.schema.options import require_choice
from neurotopo.study.analyses.interface import Analysis, Options
from neurotopo.study.analyses.mappings.work import mapping_cost
from neurotopo.study.engine.tasks import Cost, Task, job
from neurotopo.study.nulls import against_nulls, batches, measure_batch, sharing_a_scramble
from neurotopo.study.report.parts import (
    LEVEL,
    NO_NULLS,
    NULL_RANGE,
    UNTESTED,
    Answer,
    Picture,
    Section,
    against_null,
    deciding,
    listed,
    means_of,
)
from neurotopo.study.report.results import Results, as_array, where
from neurotopo.study.responses import Responses
from neurotopo.study.settings import Replicates, Settings, blaming
from neurotopo.study.splits import only_images, plan_splits

_WITH_A_CHOICE = "There are more units than voxels, so a network that suits them better wins more."
_WITHOUT_A_CHOICE = (
    "There are no more units than voxels, as in the paper. Each network then wins an equal share "
    "overall, and only differences between regions mean anything."
)


class Competition(Options):
    pools: Annotated[dict[str, Annotated[dict[str, str], Field(min_length=2)]], Field(min_length=1)]
    hypothesis: dict[str, str] = Field(default={})
    n_units: PositiveInt | None = None
    null_replicates: Replicates = 99

    @model_validator(mode="after")
    def _has_the_same_roles(self) -> Self:
        roles = set(next(iter(self.pools.values())))
        if any(set(pool) != roles for pool in self.pools.values()):
            raise ValueError(f"every pool must have the same roles: {', '.join(sorted(roles))}")
        for role in self.hypothesis.values():
            require_choice("a role in hypothesis", role, sorted(roles))
        return self

    def plan(self, responses: Responses) -> None:
        with blaming("analyses.competition"):
            splits = {subject: plan_splits(responses, subject)[0] for subject in responses.brains}
        scrambles = sharing_a_scramble(splits)
        for (pool, members), subject in itertools.product(self.pools.items(), responses.brains):
            names = responses.study.chosen_networks(
                list(members.values()), "analyses.competition.pools"
            )
            entrants = [responses.activations(n, subject, one_layer=True).task for n in names]
            brain = responses.brains[subject]
            n_each = self.n_units or brain.task.shape[0] // len(members)
            with blaming("analyses.competition"):
                brain.require_regions(self.hypothesis, "hypothesis")
                for name, task in zip(names, entrants, strict=True):
                    if task.shape[0] < n_each:
                        raise ValueError(
                            f"needs {n_each:,} units of {name!r}, which has {task.shape[0]:,}; "
                            "lower n_units"
                        )
            tags, split = {"pool": pool, "subject": subject}, splits[subject]
            title = f"competition {pool} for subject {subject}"
            inputs: dict = {"brain": brain.task, "split": split, "networks": entrants}
            shared = {"roles": list(members), "seed": responses.study.seed}
            cost = mapping_cost(
                brain.task.shape[0], n_each * len(members), split.shape[0], copies=2
            )
            task = Task(competition, title, shared | {"n_units": self.n_units}, inputs, cost)
            inputs = inputs | {"mapping": responses.plan.add(task, tags)}
            for start, stop in batches(self.null_replicates):
                batch = {"name": "images", "start": start, "stop": stop, **scrambles[subject]}
                label = f"images nulls {start} to {stop - 1} of {title}"
                total = Cost(cost.memory, (stop - start) * cost.seconds)
                task = Task(competition_null, label, shared | batch, inputs, total)
                responses.plan.add(task, tags | {"null": "images"})


@job(revision=1)
def competition(
    brain: xr.DataArray, networks: list, split: xr.DataArray, roles: list[str], **options: Any
) -> xr.Dataset:
    fitted = _fitted(networks, roles, split)
    return nt.compete(fitted, only_images(brain, ~split), progress=False, **options)


@job(revision=1)
def competition_null(
    mapping: xr.Dataset,
    brain: xr.DataArray,
    networks: list,
    split: xr.DataArray,
    roles: list[str],
    **batch: Any,
) -> xr.DataArray:
    def shares(replicate: xr.Dataset) -> xr.DataArray:
        return nt.network_shares(replicate).reset_coords(drop=True).rename(network="metric")

    fitted = _fitted(networks, roles, split)
    pool = nt.pool_units(fitted, mapping.attrs["n_units"], seed=batch["seed"], progress=False)
    return measure_batch(shares, mapping, only_images(brain, ~split), pool, **batch)


def _fitted(networks: list, roles: list[str], split: xr.DataArray) -> dict[str, xr.DataArray]:
    return {role: only_images(units, ~split) for role, units in zip(roles, networks, strict=True)}


def _report(_: Settings, results: Results, competition: Competition) -> Iterator[Section]:
    shares = _shares(results)
    if shares.empty:
        return
    tested = against_nulls(results.table(competition_null), ["pool"], "two-sided")
    tested = tested.rename(columns={"metric": "role"})
    has_choice = _has_spare_units(results)
    section = Section(
        "competition",
        "Task competition",
        "Equal samples of several networks’ units compete for each subject’s voxels. "
        + (_WITH_A_CHOICE if has_choice else _WITHOUT_A_CHOICE)
        + " What a network shares with these images by chance, it shares in every subject. So "
        "shares are tested only against competitions with the images re-paired."
        + NO_NULLS
        * tested.empty,
        list(_pictures(shares, results)),
        answers=[*_hypothesis_answers(tested, competition), *_answers(shares, tested, competition)],
        files={"competition": shares, "competition_nulls": tested},
        nulls=tested,
    )
    if len(tested):
        caption = f"Mean shares as fractions, against that null, two-sided; {NULL_RANGE}"
        section.tables[caption] = tested[
            ["pool", "role", "roi", "observed", "low", "high", "z", "p_corrected"]
        ]
    first = next(iter(competition.pools))
    chosen = shares[shares["role"] == shares["roi"].map(competition.hypothesis)]
    section.beside_streams(
        "Hypothesised task chosen, %",
        ("41.9 ± 0.7", "37.8 ± 0.4", "35.8 ± 0.6"),
        where(chosen, pool=first).rename(columns={"share": "value"}),
        100,
    )
    for pool, rows in shares.groupby("pool", sort=False):
        test = partial(nt.repeated_anova, rows, "share", within=["roi", "role"])
        published = {"roi:role": "F(4, 28) = 9.4"} if pool == first else None
        section.test("Share by region and network", pool, test, published, is_valid=False)
    if competition.hypothesis and shares["pool"].nunique() > 1:
        test = partial(nt.tukey_test, chosen, "share", between="pool", by="roi")
        section.test("Hypothesised share by pool", "", test, is_valid=False)
    yield section


def _shares(results: Results) -> pd.DataFrame:
    return results.table(competition, lambda m: nt.network_shares(m).rename(network="role"))


def _has_spare_units(results: Results) -> bool:
    return any(own.sizes["target"] > own.sizes["source"] for _, own in results.each(competition))


def _answers(shares: pd.DataFrame, tested: pd.DataFrame, options: Competition) -> Iterator[Answer]:
    question = "Does a network win more of a region than by chance?"
    for (pool, role), own in shares.groupby(["pool", "role"], sort=False):
        name = f"{role} (in the pool “{pool}”)" if len(options.pools) > 1 else str(role)
        name = (
            name
            if (network := options.pools[str(pool)][str(role)]) == role
            else f"{network}, as {name}"
        )
        if tested.empty or (nulls := where(tested, pool=pool, role=role)).empty:
            yield Answer(question, name, UNTESTED, f"share is {100 * own['share'].mean():.3g}%")
            continue
        best, differs = deciding(nulls, nulls["z"].abs()), nulls[nulls["p_corrected"] <= LEVEL]
        ways = differs.groupby(np.where(differs["observed"] > differs["null_mean"], "more", "less"))
        found = "; ".join(f"{way} of {listed(rows['roi'])}" for way, rows in [*ways][::-1])
        effect = against_null("share", best, 100, "%")
        no = "No evidence that it does"
        yield Answer.tested(question, name, best, effect, yes=f"It wins {found}", no=no, sides=2)


def _hypothesis_answers(tested: pd.DataFrame, options: Competition) -> Iterator[Answer]:
    question = "Does the hypothesised network win more of its region than by chance?"
    for pool, (roi, role) in itertools.product(options.pools, options.hypothesis.items()):
        if tested.empty or (rows := where(tested, pool=pool, role=role, roi=roi)).empty:
            continue
        row = rows.iloc[0]
        name = f"{options.pools[pool][role]} in {roi}"
        name += f" (in the pool “{pool}”)" * (len(options.pools) > 1)
        found = "Yes" if row["observed"] > row["null_mean"] else "No, it wins less"
        effect, no = against_null("share", row, 100, "%"), "No evidence that it does"
        yield Answer.tested(question, name, row, effect, yes=found, no=no, sides=2)


def _pictures(shares: pd.DataFrame, results: Results) -> Iterator[Picture]:
    for pool, rows in shares.groupby("pool", sort=False):
        values = as_array(rows, ["roi", "role", "subject"], "share")
        caption = (
            f"The percentage of each region that each role wins in the pool “{pool}”, ± half its "
            "95% confidence interval over subjects."
        )
        draw = partial(nt.plot_shares, values.rename(role="network"), error="ci")
        yield Picture(caption, draw, means_of(100 * values))
    tags, fitted = next(results.each(competition))
    if "source_surface" in fitted.coords:
        caption = (
            f"The role that won each vertex of subject {tags['subject']}, in “{tags['pool']}”."
        )
        draw = partial(nt.plot_flatmap, fitted, "network", opacity=False)
        own = where(shares, **tags)[["roi", "role", "share"]]
        yield Picture(caption, draw, partial(nt.pair_table, fitted), own, needs_pycortex=True)


ANALYSIS: Analysis = Analysis({"competition": Competition}, _report)
