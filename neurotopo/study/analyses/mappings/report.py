"""The report's sections on mappings between brains, and onto models."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import neurotopo as nt
from neurotopo.analysis.group.jackknife import SEED, SOURCE
from neurotopo.schema.grids import is_volume
from neurotopo.schema.mappings import SIDES, side_of
from neurotopo.study.analyses.mappings.rows import BRAINS, by_network, named, of_metric
from neurotopo.study.analyses.mappings.topography import QUESTION, topography_section
from neurotopo.study.analyses.mappings.work import (
    CLUSTERED_IF,
    CONDITION,
    BrainToBrain,
    ModelToBrain,
    mapping,
    measure,
    null,
)
from neurotopo.study.engine.tasks import Tags, Task
from neurotopo.study.nulls import against_nulls
from neurotopo.study.report.parts import (
    FINZI,
    INTERVALS,
    LEVEL,
    NO_NULLS,
    NULL_RANGE,
    UNTESTED,
    Answer,
    Picture,
    Published,
    Section,
    against_null,
    deciding,
    listed,
    mean_as_text,
    mean_in_words,
    means_of,
)
from neurotopo.study.report.results import Results, as_array, by_alpha, tells_apart_by_alpha, where
from neurotopo.study.settings import Settings

_ALGORITHMS = {
    "assign": "assign (the paper’s Algorithm 1) pairs points one to one by their responses alone.",
    "assign_smooth": "assign_smooth (the paper’s Algorithm 2) pairs them with a smoothness prior.",
    "soft_match": "soft_match shares every point out among partners.",
}
_SHEETS_IN_A_ROW = 4


def report(
    study: Settings,
    results: Results,
    brain_to_brain: BrainToBrain | None = None,
    model_to_brain: ModelToBrain | None = None,
) -> Iterator[Section]:
    table, curves, counts = results.tables(
        measure,
        lambda data: data[["value", "reason"]],
        lambda data: data.get(["source_distance", "chance"]),
        lambda data: pd.DataFrame([data.attrs]),
    )
    if table.empty:
        return
    nulls = results.table(null)
    tested = _against_nulls(nulls, CLUSTERED_IF)
    # Unrelated sides cluster too, if each is smooth or the prior is used, so that needs a null.
    with_null = set(map(tuple, tested[CONDITION].to_numpy())) if len(tested) else set()
    has_null = np.array([tuple(key) in with_null for key in table[CONDITION].to_numpy()])
    is_clustering = table["metric"].isin(CLUSTERED_IF)
    untested = table[is_clustering & ~has_null & (table["analysis"] == "model_to_brain")]
    table = table[has_null | ~is_clustering]
    sections = {}
    if brain_to_brain:
        agreement = _against_nulls(nulls, {"correspondence": "greater"})
        sections["brain_to_brain"] = _between_brains(brain_to_brain, results, table, agreement)
    if model_to_brain:
        sections["model_to_brain"] = _onto_models(study, model_to_brain, results, table)
    for name, section in sections.items():
        _add_views_and_counts(section, results, where(counts, analysis=name))
        yield section
    topography = topography_section(table, tested, curves)
    for network, algorithm in untested[["network", "algorithm"]].drop_duplicates().to_numpy():
        topography.answers.append(Answer(QUESTION, f"{network} ({algorithm})", UNTESTED, ""))
    yield topography


def _against_nulls(nulls: pd.DataFrame, alternatives: dict[str, str]) -> pd.DataFrame:
    """The conditions of one analysis are corrected together."""
    if nulls.empty:
        return nulls
    analyses = nulls[nulls["metric"].isin(alternatives)].groupby("analysis", sort=False)
    frames = [against_nulls(rows, CONDITION, alternatives) for _, rows in analyses]
    return pd.concat([pd.DataFrame(), *frames], ignore_index=True)


def _sides(tags: Any) -> tuple[str, str]:
    if tags["analysis"] == "brain_to_brain":
        return f"subject {tags[SOURCE]}", f"subject {tags['subject']}"
    return f"subject {tags['subject']}", tags["network"]


def _title(tags: Any) -> str:
    split = f", split {tags['split']}" if tags["split"] else ""
    return "{} onto {}".format(*_sides(tags)) + f" ({tags['algorithm']}{split})"


def _add_views_and_counts(section: Section, results: Results, counts: pd.DataFrame) -> None:
    on_cortex = set()
    for row in counts.astype({"subject": object}).to_dict("records"):
        on_cortex |= {_title(row)} if row["is_on_cortex"] else set()
        for side, owner in zip(SIDES, _sides(row), strict=True):
            what = f"points of {owner}"
            section.left_out += [
                {"what": what, "count": n, "reason": why} for why, n in row[side].items()
            ]
        if row["n_unscored"]:
            what, why = f"pairs of {_title(row)}", "no correlation on the held-out images"
            section.left_out.append({"what": what, "count": row["n_unscored"], "reason": why})
    for tags, task in results.plan.of_job(measure):
        if tags["analysis"] == section.name and _title(tags) in on_cortex:
            section.views[_title(tags)] = partial(_view, results, task)


def _view(results: Results, measured: Task) -> tuple[xr.Dataset, xr.DataArray]:
    fitted: Any = measured.inputs["mapping"]
    return results.open(fitted), results.open(measured)["held_out_r"].rename("r")


def _pairs(found: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    tables = {title: nt.pair_table(fitted) for title, fitted in found.items()}
    return pd.concat(tables, names=["mapping"]).reset_index(0)


def _fits(found: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    rows = [(title, own.sizes["pair"], float(nt.mean_r(own))) for title, own in found.items()]
    return pd.DataFrame(rows, columns=["mapping", "n_pairs", "fitted_r"])


def _score_pictures(table: pd.DataFrame, analysis: str) -> Iterator[Picture]:
    """Networks are set side by side under one algorithm only, since the prior changes r."""
    from neurotopo.plot.group.series import METRIC_LABELS

    for metric in ("r", "r_normalized"):
        scores = of_metric(table, metric, analysis=analysis)
        what = f"{METRIC_LABELS[metric]} of partners ({metric})"
        if analysis == "brain_to_brain" and len(scores):
            values = as_array(scores, ["algorithm", "roi", "subject"], "value", metric)
            yield Picture(
                f"{what}. {INTERVALS}", partial(nt.plot_encoding, values), means_of(values)
            )
            continue
        for algorithm, rows in scores.groupby("algorithm", sort=False):
            values = by_network(rows, metric)
            draw: Any = partial(nt.plot_encoding, values)
            if tells_apart_by_alpha(rows, CONDITION):
                values = by_alpha(rows, "value", metric)
                draw = partial(nt.plot_against_alpha, values, error="ci")
            yield Picture(f"{what}, with {algorithm}. {INTERVALS}", draw, means_of(values))


def _score_answers(table: pd.DataFrame, analysis: str) -> Iterator[Answer]:
    scores = named(of_metric(table, "r", analysis=analysis))
    for (network, algorithm), rows in scores.groupby(["network", "algorithm"], sort=False):
        question = "How alike do partners respond to new images?"
        effect = mean_in_words("held-out r", rows, "value")
        yield Answer(question, f"{network} ({algorithm})", "", effect)


def _between_brains(
    options: BrainToBrain, results: Results, table: pd.DataFrame, tested: pd.DataFrame
) -> Section:
    first = results.plan.of_job(mapping)[0].tags
    pair = {key: first[key] for key in ("analysis", "subject", SOURCE, "split")}
    section = Section(
        "brain_to_brain",
        "Brain to brain",
        "Each subject is mapped onto each other, on the images that all saw. "
        + " ".join(_ALGORITHMS[name] for name in options.algorithms)
        + " Unrelated brains can exceed the dotted line, which is a region’s share of the sources. "
        "So correspondence is tested only against mappings with each subject’s images re-paired."
        + NO_NULLS
        * tested.empty,
        files={"correspondence": tested},
        nulls=tested,
    )
    found = {_title(t): m for t, m in results.each(mapping, **pair) if "target_surface" in m.coords}
    if found:
        caption = "Each vertex of the target, in the colour of its partner’s region."
        draw, numbers = partial(_draw_flat_maps, found), partial(_pairs, found)
        section.pictures.append(Picture(caption, draw, numbers, _fits(found), needs_pycortex=True))
    rows = of_metric(table, "correspondence")
    if rows.empty:
        return section
    rows["chance"] = of_metric(table, "chance")["value"]
    values = as_array(rows, ["algorithm", "roi", "subject"], "value", "correspondence")
    section.pictures.append(
        Picture(
            "Correspondence: the percentage of each region that is matched within the same region. "
            f"{INTERVALS}",
            partial(nt.plot_correspondence, values, chance=as_array(rows, ["roi"], "chance")),
            means_of(100 * values),
        )
    )
    section.pictures += _score_pictures(table, "brain_to_brain")
    section.answers += [
        *_correspondence_answers(rows, tested),
        *_score_answers(table, section.name),
    ]
    if len(tested):
        caption = f"Correspondence as a fraction, against that null; {NULL_RANGE}"
        section.tables[caption] = tested[
            ["algorithm", "roi", "observed", "low", "high", "z", "p_corrected"]
        ]
    published = ("56.5 ± 0.7", "62.6 ± 0.7", "58.8 ± 0.4")
    plain, smooth = (where(rows, algorithm=algorithm) for algorithm in ("assign", "assign_smooth"))
    section.beside_streams("Correspondence, Algorithm 1, %", published, plain, 100)
    overall = mean_as_text(smooth, 100)
    section.published.append(
        Published(FINZI, "Correspondence, Algorithm 2, %", "all", "78", overall)
    )
    for algorithm, own in rows.groupby("algorithm", sort=False):
        means = own.groupby(["roi", "subject"], sort=False)[["value", "chance"]].mean()
        test = partial(nt.t_test, means, "value", against="chance", by="roi")
        section.test("The paper’s test against a region’s share", algorithm, test, is_valid=False)
    if rows["algorithm"].nunique() > 1:
        within = ["algorithm", "roi"] if rows["roi"].nunique() > 1 else ["algorithm"]
        test = partial(nt.repeated_anova, rows, "value", within=within)
        paper = {} if "soft_match" in options.algorithms else {"algorithm": "F(1, 7) = 670.9"}
        section.test("Correspondence by algorithm", "", test, paper)
    return section


def _correspondence_answers(rows: pd.DataFrame, tested: pd.DataFrame) -> Iterator[Answer]:
    question = "Do regions match the same regions in other subjects?"
    for algorithm, own in rows.groupby("algorithm", sort=False):
        name = f"{BRAINS} ({algorithm})"
        if tested.empty or (nulls := where(tested, algorithm=algorithm)).empty:
            effect = mean_in_words("the percentage that does", own, "value", 100)
            yield Answer(question, name, UNTESTED, effect)
            continue
        best = deciding(nulls, nulls["z"])
        effect = against_null("correspondence", best, 100, "%")
        yes = f"Yes, for {listed(nulls['roi'][nulls['p_corrected'] <= LEVEL])}"
        yield Answer.tested(question, name, best, effect, yes=yes, no="No evidence that they do")


def _onto_models(
    study: Settings, options: ModelToBrain, results: Results, table: pd.DataFrame
) -> Section:
    names, subjects = options.networks or list(study.networks), study.subject_names()
    shown = {"split": 0, "analysis": "model_to_brain", "algorithm": options.algorithms[-1]}
    section = Section(
        "model_to_brain",
        "Model to brain",
        "Each subject’s voxels are mapped onto each network’s units. "
        + " ".join(_ALGORITHMS[name] for name in options.algorithms)
        + " Patches on a smooth mapping are no evidence of topography by themselves: the prior "
        "makes them from noise too. Judge them by the nulls.",
    )
    for objective in dict.fromkeys(study.networks[name].objective for name in names):
        own = [name for name in names if study.networks[name].objective == objective]
        panels = {name: shown | {"network": name, "subject": subjects[0]} for name in own}
        what = f"{objective or 'The'} networks, for subject {subjects[0]}"
        section.pictures += _sheet_pictures(results, panels, what, is_folded=False)
    section.pictures += _score_pictures(table, "model_to_brain")
    for name in names if len(subjects) > 1 else []:
        panels = {f"subject {s}": shown | {"network": name, "subject": s} for s in subjects}
        section.pictures += _sheet_pictures(results, panels, f"{name}, by subject", is_folded=True)
    section.answers += _score_answers(table, "model_to_brain")
    metric = "r_normalized" if (table["metric"] == "r_normalized").any() else "r"
    scores = of_metric(table, metric, analysis="model_to_brain")
    published = {
        "objective": "F(1, 7) = 2070.6",
        "alpha": "F(6, 42) = 499.7",
        "objective:alpha": "F(6, 42) = 418.4",
    }
    trained = scores.dropna(subset="alpha") if len(scores) else scores
    for algorithm, rows in trained.groupby("algorithm", sort=False):
        if within := [factor for factor in ("objective", "alpha") if rows[factor].nunique() > 1]:
            means = rows.groupby(["subject", SEED, *within], dropna=False)[["value"]].mean()
            test = partial(nt.repeated_anova, means, "value", within=within)
            # What one network shares with these images by chance, it shares in every subject.
            is_valid = rows[SEED].nunique() > 1
            question = "Held-out correlation by training"
            section.test(question, algorithm, test, published, is_valid=is_valid)
    return section


def _sheet_pictures(
    results: Results, panels: Mapping[str, Tags], what: str, *, is_folded: bool
) -> Iterator[Picture]:
    found = {title: results.first(mapping, **tags) for title, tags in panels.items()}
    placed = [
        (title, fitted)
        for title, fitted in found.items()
        if fitted is not None
        and "target_x" in fitted.coords
        and not is_volume(side_of(fitted, "target"))
    ]
    for start in range(0, len(placed), _SHEETS_IN_A_ROW):
        some = dict(placed[start : start + _SHEETS_IN_A_ROW])
        algorithm = next(iter(panels.values()))["algorithm"]
        caption = f"{what}, with {algorithm}. Each unit has the colour of its partner’s region"
        caption += " (above) and y (below)" * ("source_y" in placed[0][1].coords) + "."
        yield Picture(
            caption, partial(nt.plot_sheets, some), partial(_pairs, some), _fits(some), is_folded
        )


def _draw_flat_maps(found: Mapping[str, xr.Dataset]) -> Any:
    from neurotopo.plot.style import as_text, wrapped_panels

    axes = wrapped_panels(len(found), min(len(found), 2), (4.2, 4.2))
    for ax, (title, fitted) in zip(axes, found.items(), strict=True):
        nt.plot_flatmap(fitted, ax=ax).set_title(as_text(title), size="medium")
    return axes
