"""Mappings between brains and from brains to models, with their measures and nulls."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

import neurotopo as nt
from neurotopo.analysis.group.jackknife import SEED, SOURCE
from neurotopo.analysis.nulls.replicates import NULLS
from neurotopo.schema.grids import is_volume
from neurotopo.schema.mappings import dim_of, layout_side, side_of
from neurotopo.schema.responses import mark_simulated
from neurotopo.study.analyses.interface import Analysis, Options
from neurotopo.study.engine.tasks import BYTES_PER_SECOND, PRODUCTS_PER_SECOND, Cost, Tags, Task
from neurotopo.study.nulls import against_nulls, batches, measure_batch, sharing_a_scramble
from neurotopo.study.report.parts import (
    ALGORITHMS,
    FINZI,
    NO_NULLS,
    Picture,
    Published,
    Section,
    mean_as_text,
)
from neurotopo.study.report.results import Results, as_array, by_alpha, tells_apart_by_alpha, where
from neurotopo.study.responses import Activations, Brain, Responses
from neurotopo.study.settings import Names, Settings, blaming, each_once, one_or_more
from neurotopo.study.splits import only_images, plan_splits

Algorithm = Literal["assign", "assign_smooth", "soft_match"]
Algorithms = Annotated[list[Algorithm], BeforeValidator(one_or_more), AfterValidator(each_once)]

CONDITION = ["analysis", "algorithm", "network"]
CLUSTERED_IF = {"entropy": "less", "ripley_k": "greater", "n_clusters": "two-sided"}
_SOLVE_SECONDS_PER_PAIR = 1.6e-9
_ITERATION_SECONDS_PER_PAIR = 1.6e-9
_ITERATIONS_PER_SOFT_MATCH = 12  # which take about as long
_LARGEST_HELD, _PRIOR_BYTES_PER_TARGET, _READING_BYTES = 16e9, 25e3, 2e9
_PASSES, _PASSES_PER_ITERATION = 2.5, 0.5  # over the products, when they are not held


class BrainToBrain(Options):
    algorithms: Algorithms = Field(default=["assign", "assign_smooth"])
    null_replicates: NonNegativeInt = 99

    def plan(self, responses: Responses) -> None:
        brains = responses.brains
        with blaming("analyses.brain_to_brain"):
            if len(brains) < 2:
                raise ValueError("needs two or more subjects")
            self._require_placed_brains(responses)
            splits = plan_splits(responses)
        for algorithm in self.algorithms:
            for target, source in itertools.permutations(brains, 2):
                tags: dict = {"analysis": "brain_to_brain", "algorithm": algorithm, "network": ""}
                tags |= {"source_subject": source, "subject": target}
                title = f"subject {source} to subject {target}"
                role = {"subjects": [str(source), str(target)]}
                self._add(responses, brains[source], brains[target], splits, role, tags, title)

    def _require_placed_brains(self, responses: Responses) -> None:
        for subject, brain in responses.brains.items():
            self._require_places(responses, brain.places, f"the voxels of subject {subject}")

    def _require_places(self, responses: Responses, places: xr.Dataset | None, owner: str) -> None:
        from neurotopo.mapping.prior.places import check_radius

        if "assign_smooth" not in self.algorithms:
            return
        if places is None:
            raise ValueError(
                f"assign_smooth needs positions, which {owner} lack; use algorithms: [assign]"
            )
        prior = responses.study.prior
        with blaming(owner):
            if "voxel" in places.dims:
                check_radius(places, prior.brain_radius, "prior.brain_radius")
            else:
                check_radius(places, prior.sheet_radius, "prior.sheet_radius")

    def _add(
        self,
        responses: Responses,
        source: Brain,
        target: Brain | Activations,
        splits: list[Task],
        role: dict,
        tags: dict,
        title: str,
    ) -> None:
        plan, prior, seed = responses.plan, responses.study.prior, responses.study.seed
        options, n_iterations, title = None, 0, f"{title} ({tags['algorithm']})"
        if tags["algorithm"] == "assign_smooth":
            radius = prior.brain_radius if isinstance(target, Brain) else prior.sheet_radius
            options = {"source_radius": prior.brain_radius, "target_radius": radius}
            options |= {"cutoff": prior.cutoff, "max_iter": (n_iterations := prior.max_iter)}
        sides = {"source": source.task, "target": target.task}
        (n_sources, _), (n_targets, _), (n_fit, n_test) = (
            t.shape for t in (*sides.values(), splits[0])
        )
        is_soft = tags["algorithm"] == "soft_match"
        cost = partial(mapping_cost, n_sources, n_targets, n_fit, n_iterations, is_soft=is_soft)
        size = 4.0 * (n_sources + n_targets) * (n_fit + n_test)
        scoring = Cost(2 * size, 0.2 + 1e-8 * n_sources * n_targets + size / BYTES_PER_SECOND)
        fits, parameters = [], {"prior": options, "is_soft": is_soft}
        for number, split in enumerate(splits):
            inputs, own = sides | {"split": split}, tags | {"split": number}
            fits.append(plan.add(Task(mapping, f"map {title}", parameters, inputs, cost()), own))
            inputs = inputs | {"mapping": fits[-1]}
            plan.add(Task(measure, f"measure {title}", {"seed": seed}, inputs, scoring), own)

        has_map = target.places is not None and "z" not in target.places.coords
        names = NULLS if has_map else NULLS[:1] if isinstance(target, Brain) else ()
        inputs, (memory, seconds, _) = sides | {"split": splits[0], "mapping": fits[0]}, cost(2)
        for name, (start, stop) in itertools.product(names, batches(self.null_replicates)):
            which = {"name": name, "start": start, "stop": stop, "seed": seed, **role}
            each = seconds if options or name == "images" else scoring.seconds
            label = f"{name} nulls {start} to {stop - 1} of {title}"
            total = Cost(memory, (stop - start) * each)
            if options and name == "positions" and 4 * n_sources * n_targets <= _LARGEST_HELD:
                # The replicates share their correlations, and each rearranges a copy.
                correlating = n_sources * n_targets * n_fit / PRODUCTS_PER_SECOND
                saved = (stop - start - 1) * correlating
                total = Cost(memory + 4 * n_sources * n_targets, total.seconds - saved)
            task = Task(null, label, which, inputs, total)
            plan.add(task, tags | {"null": name})


class ModelToBrain(BrainToBrain):
    algorithms: Algorithms = Field(default=["assign_smooth"])
    networks: Names | None = None

    def plan(self, responses: Responses) -> None:
        names = responses.study.needed_networks(self.networks, "analyses.model_to_brain")
        with blaming("analyses.model_to_brain"):
            self._require_placed_brains(responses)
            splits = {subject: plan_splits(responses, subject) for subject in responses.brains}
        roles = sharing_a_scramble({subject: own[0] for subject, own in splits.items()})
        for name in names:
            for number, (subject, brain) in enumerate(responses.brains.items()):
                model = responses.activations(name, subject, one_layer=True)
                if not number:
                    with blaming("analyses.model_to_brain"):
                        self._require_places(responses, model.places, f"the units of {name!r}")
                for algorithm in self.algorithms:
                    tags = {"analysis": "model_to_brain", "algorithm": algorithm, **model.tags}
                    # As in the authors' code, the units are the targets.
                    title = f"subject {subject} to {name}"
                    self._add(responses, brain, model, splits[subject], roles[subject], tags, title)


def mapping_cost(
    n_sources: int,
    n_targets: int,
    n_images: int,
    n_iterations: int = 0,
    copies: int = 0,
    is_soft: bool = False,
) -> Cost:
    """`copies` of the responses are held beside what the mapping itself needs."""
    needs = _needs(n_sources, n_targets, n_images, bool(n_iterations), is_soft)
    n_iterations += _ITERATIONS_PER_SOFT_MATCH * is_soft
    memory, size = 1.15 * needs.held, needs.sides
    per_pair = n_images / PRODUCTS_PER_SECOND + _SOLVE_SECONDS_PER_PAIR
    per_pair += n_iterations * _ITERATION_SECONDS_PER_PAIR
    if needs.matrix > _LARGEST_HELD:
        memory = _lean_memory(needs)
        per_pair = (_PASSES + n_iterations * _PASSES_PER_ITERATION) * n_images / PRODUCTS_PER_SECOND
    return Cost(
        memory + copies * size,
        0.1 + n_sources * n_targets * per_pair + 3 * size / BYTES_PER_SECOND,
        0 if copies else 200.0 * (n_sources + n_targets),
    )


def _needs(n_sources: int, n_targets: int, n_images: int, is_smooth: bool, is_soft: bool) -> Any:
    from neurotopo.mapping.costs.budget import Needs

    prior = is_smooth * n_targets * min(_PRIOR_BYTES_PER_TARGET, n_sources / 2)
    reading = 8.0 * max(n_sources, n_targets) * n_images
    return Needs(n_sources, n_targets, n_images, prior, min(reading, _READING_BYTES), is_soft)


def _lean_memory(needs: Any) -> float:
    return 1.15 * needs.recomputed()


def memory_for(
    source: xr.DataArray, target: xr.DataArray, is_smooth: bool, is_soft: bool = False
) -> float | None:
    """The budget that keeps a very large mapping within what was planned for it."""
    n_sources, n_targets = (side.size // side.sizes["image"] for side in (source, target))
    needs = _needs(n_sources, n_targets, source.sizes["image"], is_smooth, is_soft)
    return _lean_memory(needs) if needs.matrix > _LARGEST_HELD else None


def mapping(
    out: Path,
    source: xr.DataArray,
    target: xr.DataArray,
    split: xr.DataArray,
    prior: dict | None,
    is_soft: bool,
) -> xr.Dataset:
    source, target = only_images(source, ~split), only_images(target, ~split)
    options: dict = {
        "memory": memory_for(source, target, prior is not None, is_soft),
        "progress": False,
    }
    if prior is None:
        return (nt.soft_match if is_soft else nt.assign)(source, target, **options)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    return nt.assign_smooth(source, target, **prior, checkpoint=checkpoint, **options)


def measure(
    mapping: xr.Dataset, source: xr.DataArray, target: xr.DataArray, split: xr.DataArray, seed: int
) -> xr.Dataset:
    scores = nt.score(
        mapping, only_images(source, split), only_images(target, split), progress=False
    )
    metrics = {str(name): values for name, values in nt.score_by_roi(mapping, scores).items()}
    if dim_of(mapping, "target") == "voxel":
        metrics["correspondence"] = nt.correspondence(mapping)
        metrics["chance"] = nt.correspondence_chance(mapping)
    result = xr.Dataset({"held_out_r": scores["r"]})
    if _is_placed(mapping, "target"):
        metrics |= _topography(mapping, seed)
        if _is_placed(mapping, "source"):
            curve = nt.smoothness_curve(mapping)
            result["source_distance"] = curve.reset_coords(drop=True)
            result["chance"] = float(curve["chance"])
    result["value"] = _by_metric(metrics)
    reasons = {name: own["reason"] for name, own in metrics.items() if "reason" in own.coords}
    result["reason"] = _by_metric(reasons, "").reindex_like(result["value"], fill_value="")
    return mark_simulated(result, mapping)


def null(
    mapping: xr.Dataset,
    source: xr.DataArray,
    target: xr.DataArray,
    split: xr.DataArray,
    **batch: Any,
) -> xr.DataArray:
    def metrics(replicate: xr.Dataset) -> xr.DataArray:
        found = _topography(replicate, batch["seed"]) if _is_placed(replicate, "target") else {}
        if batch["name"] == "images" and dim_of(mapping, "target") == "voxel":
            found["correspondence"] = nt.correspondence(replicate)
        return _by_metric(found)

    source, target = only_images(source, ~split), only_images(target, ~split)
    memory = memory_for(source, target, "forced" in mapping, "weight" in mapping)
    return measure_batch(metrics, mapping, source, target, memory=memory, **batch)


def _is_placed(fitted: xr.Dataset, side: str) -> bool:
    has_map = f"{side}_x" in fitted.coords and f"{side}_z" not in fitted.coords
    return has_map and bool(fitted[f"{side}_x"].notnull().any())


def _topography(fitted: xr.Dataset, seed: int) -> dict[str, xr.DataArray]:
    return {
        "n_clusters": nt.count_clusters(fitted),
        "entropy": nt.spatial_entropy(fitted, seed=seed),
        "ripley_k": nt.ripley_k(fitted),
    }


def _by_metric(metrics: dict[str, xr.DataArray], missing: Any = np.nan) -> xr.DataArray:
    parts = [values.reset_coords(drop=True) for values in metrics.values()]
    stacked = xr.concat(parts, "metric", join="outer", fill_value=missing)
    return stacked.assign_coords(metric=list(metrics))


def _report(
    study: Settings,
    results: Results,
    brain_to_brain: BrainToBrain | None = None,
    model_to_brain: ModelToBrain | None = None,
) -> Iterator[Section]:
    table = results.table(measure, lambda data: data[["value", "reason"]])
    if table.empty:
        return
    nulls = results.table(null)
    tested = _against_nulls(nulls, CLUSTERED_IF)
    # Unrelated sides cluster too, if each is smooth or the prior is used, so that needs a null.
    with_null = set(map(tuple, tested[CONDITION].to_numpy())) if len(tested) else set()
    has_null = np.array([tuple(key) in with_null for key in table[CONDITION].to_numpy()])
    table = table[has_null | ~table["metric"].isin(CLUSTERED_IF)]
    if brain_to_brain:
        agreement = _against_nulls(nulls, {"correspondence": "greater"})
        yield _between_brains(brain_to_brain, results, table, agreement)
    if model_to_brain:
        yield _onto_models(study, model_to_brain, results, table)
    yield _topography_section(results, table, tested)


def _against_nulls(nulls: pd.DataFrame, alternatives: dict[str, str]) -> pd.DataFrame:
    """The conditions of one analysis are corrected together."""
    if nulls.empty:
        return nulls
    analyses = nulls[nulls["metric"].isin(alternatives)].groupby("analysis", sort=False)
    frames = [against_nulls(rows, CONDITION, alternatives) for _, rows in analyses]
    return pd.concat([pd.DataFrame(), *frames], ignore_index=True)


def _of_metric(table: pd.DataFrame, metric: str, **wanted: Any) -> pd.DataFrame:
    """A row for each mapping and region: the mean over the splits."""
    rows = where(table, metric=metric, **wanted)
    keys = [name for name in rows if name not in ("split", "value", "reason")]
    return rows.groupby(keys, sort=False, dropna=False)["value"].mean().reset_index()


def _named(table: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """With a name for each condition, which gives its algorithm if `like` has several."""
    names = table["network"].where(table["analysis"] == "model_to_brain", "brain to brain")
    if like["algorithm"].nunique() > 1:
        names = names + ", " + table["algorithm"].map(ALGORITHMS)
    return table.assign(condition=names)


def _add_viewer(section: Section, title: str, results: Results, tags: Tags) -> None:
    fitted, measures = (results.first(job, **tags) for job in (mapping, measure))
    if measures is not None and {"source_surface", "target_surface"} & set(fitted.coords):
        section.viewers[title] = fitted, measures["held_out_r"]


def _between_brains(
    options: BrainToBrain,
    results: Results,
    table: pd.DataFrame,
    tested: pd.DataFrame,
) -> Section:
    first = results.plan.of_job(mapping)[0].tags
    pair = {key: first[key] for key in ("analysis", "subject", SOURCE, "split")}
    title = "Subject {source_subject} onto subject {subject}".format(**pair)
    section = Section(
        "brain_to_brain",
        "Brain to brain",
        "Each subject is mapped onto each other, on the images that all saw. Algorithm 1 pairs "
        "points one to one by their responses alone; Algorithm 2 adds the smoothness prior. "
        + "Soft matching shares every point out among partners. "
        * ("soft_match" in options.algorithms)
        + "Unrelated brains can exceed the dotted line, which is a region’s share of the sources. "
        "So correspondence is tested only against mappings with each subject’s images re-paired."
        + NO_NULLS
        * tested.empty,
        files={"correspondence": tested},
    )
    if len(tested):
        caption = "Correspondence against that null; “p corrected” allows for all the rows."
        section.tables[caption] = tested.drop(columns=["analysis", "metric", "null", "n_mappings"])
    _add_viewer(section, title, results, pair | {"algorithm": options.algorithms[-1]})
    caption = "Each vertex in the colour of its partner’s region."
    draw = partial(_draw_flat_maps, results, pair, title)
    section.pictures.append(Picture(caption, draw, needs_pycortex=True))
    rows = _of_metric(table, "correspondence")
    if rows.empty:
        return section
    rows["chance"] = _of_metric(table, "chance")["value"]
    named = rows.replace({"algorithm": ALGORITHMS})
    values = as_array(named, ["roi", "subject", "algorithm"], "value")
    section.pictures.append(
        Picture(
            "The share of each region that is matched within the same region. A dot is a target "
            "subject, averaged over its sources; lines are the jackknife’s 95% confidence "
            "intervals.",
            partial(nt.plot_correspondence, values, chance=as_array(rows, ["roi"], "chance")),
        )
    )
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


def _onto_models(
    study: Settings, options: ModelToBrain, results: Results, table: pd.DataFrame
) -> Section:
    names, subjects = options.networks or list(study.networks), study.subject_names()
    shown = {"split": 0, "analysis": "model_to_brain", "algorithm": options.algorithms[-1]}
    section = Section(
        "model_to_brain",
        "Model to brain",
        "Each unit is coloured by the region (above) and flat-map y (below) of the voxel that it "
        "is matched to, and faded where r is low. Patches on a smooth mapping are no evidence "
        "of topography by themselves: the prior makes them from noise too. Judge them by the "
        "nulls.",
    )
    first = shown | {"network": names[0], "subject": subjects[0]}
    _add_viewer(section, f"{names[0]} on subject {subjects[0]}", results, first)
    for objective in dict.fromkeys(study.networks[name].objective for name in names):
        own = [name for name in names if study.networks[name].objective == objective]
        draw = partial(_draw_sheets, results, {name: first | {"network": name} for name in own})
        caption = f"{objective or 'The'} networks, for subject {subjects[0]}."
        section.pictures.append(Picture(caption, draw))
    metric = "r_normalized" if (table["metric"] == "r_normalized").any() else "r"
    scores = _of_metric(table, metric, analysis="model_to_brain")
    caption = "Correlation of partners on held-out images."
    section.pictures.append(Picture(caption, partial(_draw_scores, scores, metric)))
    for name in names if len(subjects) > 1 else []:
        panels = {f"Subject {s}": shown | {"network": name, "subject": s} for s in subjects}
        draw = partial(_draw_sheets, results, panels)
        section.pictures.append(Picture(f"{name}, for every subject.", draw, is_folded=True))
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


def _topography_section(results: Results, table: pd.DataFrame, tested: pd.DataFrame) -> Section:
    from neurotopo.plot.group.series import METRIC_LABELS

    curves = results.table(measure, lambda data: data.get(["source_distance", "chance"]))
    section = Section(
        "topography",
        "Topography, and its nulls",
        "Lower entropy and higher Ripley’s K mean more clustered; 1 is a shuffled map. Unrelated "
        "sides cluster too, if each is smooth or the prior is used. So each mapping of the first "
        "split is run again in full with its images re-paired (the sides are unrelated) and with "
        "its positions shuffled (there is no map). Bars span those replicates’ group means, or "
        "their central 95% given 39 or more. A mapping with no null replicates is left out. For a "
        "time series, the images null is of a window, and so is the value that the table sets "
        "beside it.",
        files={"mappings": table, "topography": tested, "smoothness": curves},
    )
    for metric in CLUSTERED_IF:
        if len(rows := _of_metric(table, metric, split=0)):
            nulls = where(tested, metric=metric) if len(tested) else tested
            label, arguments = METRIC_LABELS[metric], (rows, nulls, metric)
            caption = f"{label}. Small dots, where they show, are subjects."
            section.pictures += [
                Picture(caption, partial(_draw_against_nulls, *arguments)),
                Picture(f"{label} against α: mean ± SE.", partial(_draw_against_alpha, *arguments)),
            ]
    if len(curves):
        caption = "How far apart two targets’ partners lie, against how far apart the targets do."
        section.pictures.append(Picture(caption, partial(_draw_smoothness, curves)))
    if len(tested):
        caption = (
            "Group means against their nulls, one-sided except for clusters. A claim must beat "
            "both, so read “p both”: the larger p, corrected over regions, metrics and networks."
        )
        section.tables[caption] = tested.drop(columns=["null_mean", "n_mappings"])

    entropy, clusters = (_of_metric(table, metric) for metric in ("entropy", "n_clusters"))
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
    brains = _of_metric(smooth, "entropy", analysis="brain_to_brain")
    section.beside_streams("Entropy, brain to brain", ("0.89 ± 0.004",), brains)
    if "objective" in smooth:
        smooth = smooth.assign(objective=smooth["objective"].fillna("").astype(str).str.lower())
        rows = _of_metric(smooth, "entropy", objective="supervised", alpha=0.5)
        section.beside_streams("Entropy, supervised, α = 0.5", ("0.83 ± 0.008",), rows)
        rows = _of_metric(smooth, "n_clusters", objective="simclr", alpha=0.25)
        published = ("1.375 ± 0.17", "1.5 ± 0.18", "1.375 ± 0.43")
        section.beside_streams("Clusters, SimCLR, α = 0.25", published, rows)
    return section


def _draw_flat_maps(results: Results, pair: Tags, title: str) -> Any:
    from neurotopo.plot.style import as_text, panel_grid

    found = [each for each in results.each(mapping, **pair) if "target_surface" in each[1].coords]
    if not found:
        return None
    axes = panel_grid(1, len(found), (5.6, 5.2))
    for ax, (tags, fitted) in zip(axes.flat, found, strict=True):
        nt.plot_flatmap(fitted, ax=ax).set_title(
            as_text(f"{ALGORITHMS[tags['algorithm']]}: {title}")
        )
    return axes


def _draw_sheets(results: Results, panels: Mapping[str, Tags]) -> Any:
    found = {title: results.first(mapping, **tags) for title, tags in panels.items()}
    found = {title: m for title, m in found.items() if m is not None and "target_x" in m.coords}
    found = {t: m for t, m in found.items() if not is_volume(side_of(m, layout_side(m, None)))}
    return nt.plot_sheets(found) if found else None


def _draw_scores(rows: pd.DataFrame, metric: str) -> Any:
    if rows.empty:
        return None
    if tells_apart_by_alpha(rows, CONDITION):
        return nt.plot_against_alpha(by_alpha(rows, "value", metric))
    dims = ["roi", "subject", "condition"]
    return nt.plot_encoding(as_array(_named(rows, rows), dims, "value", metric))


def _draw_against_nulls(rows: pd.DataFrame, nulls: pd.DataFrame, metric: str) -> Any:
    values = as_array(_named(rows, rows), ["roi", "subject", "condition"], "value", metric)
    if nulls.empty:
        return nt.plot_against_null(values)
    bounds = _named(nulls, rows).set_index(["null", "roi", "condition"])[["low", "high"]]
    return nt.plot_against_null(values, bounds.to_xarray().reindex(roi=values["roi"]))


def _draw_against_alpha(rows: pd.DataFrame, nulls: pd.DataFrame, metric: str) -> Any:
    if not tells_apart_by_alpha(models := where(rows, analysis="model_to_brain"), CONDITION):
        return None
    brains = where(rows, analysis="brain_to_brain", algorithm=models["algorithm"].iloc[0])
    brain, bands = as_array(brains, ["roi", "subject"], "value") if len(brains) else None, None
    if len(nulls) and len(own := nulls.merge(models[[*CONDITION, "alpha"]].drop_duplicates())):
        groups = own.groupby(["null", "roi", "alpha"])
        bands = groups.agg(low=("low", "min"), high=("high", "max")).to_xarray()
    return nt.plot_against_alpha(by_alpha(models, "value", metric), brain=brain, null=bands)


def _draw_smoothness(table: pd.DataFrame) -> Any:
    from neurotopo.plot.style import panel_grid

    axes = panel_grid(1, table["algorithm"].nunique(), (6.2, 3.8))
    for ax, (algorithm, rows) in zip(
        axes.flat, table.groupby("algorithm", sort=False), strict=True
    ):
        rows = _named(rows, rows)
        curves = as_array(rows, ["condition", "subject", "target_distance"], "source_distance")
        curves.coords["chance"] = as_array(rows, ["condition"], "chance")
        nt.plot_smoothness(curves, ax=ax).set_title(ALGORITHMS[str(algorithm)])
    return axes


ANALYSIS: Analysis = Analysis(
    {"brain_to_brain": BrainToBrain, "model_to_brain": ModelToBrain}, _report
)
