"""The options, plan, cost and jobs of mappings, their measures and their nulls."""

import itertools
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from pydantic import AfterValidator, BeforeValidator, Field

import neurotopo as nt
from neurotopo.analysis.nulls.replicates import NULLS
from neurotopo.schema.mappings import SIDES, dim_of
from neurotopo.schema.responses import mark_simulated
from neurotopo.study.analyses.interface import Options
from neurotopo.study.engine.tasks import (
    BYTES_PER_SECOND,
    PRODUCTS_PER_SECOND,
    Cost,
    Task,
    job,
)
from neurotopo.study.nulls import batches, measure_batch, sharing_a_scramble
from neurotopo.study.responses import Activations, Brain, Responses
from neurotopo.study.settings import Names, Replicates, blaming, each_once, one_or_more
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
    null_replicates: Replicates = 99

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
        scoring = Cost(
            2 * size,
            0.05 + 1e-8 * n_sources * n_targets + size / BYTES_PER_SECOND,
            8.0 * n_targets,
        )
        fits, parameters = [], {"algorithm": tags["algorithm"], "prior": options or {}}
        task_on = partial(Task, uses_gpu=responses.study.map_on_gpu)
        for number, split in enumerate(splits):
            inputs, own = sides | {"split": split}, tags | {"split": number}
            fits.append(plan.add(task_on(mapping, f"map {title}", parameters, inputs, cost()), own))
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
            task = task_on(null, label, which, inputs, total)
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
        0.06 * (1 + n_iterations / 2)
        + n_sources * n_targets * per_pair
        + 3 * size / BYTES_PER_SECOND,
        0 if copies else 16.0 * (n_sources + n_targets),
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


@job(revision=1)
def mapping(
    out: Path,
    source: xr.DataArray,
    target: xr.DataArray,
    split: xr.DataArray,
    algorithm: Algorithm,
    prior: dict,
    device: str | None,
) -> xr.Dataset:
    source, target = only_images(source, ~split), only_images(target, ~split)
    memory = memory_for(source, target, bool(prior), algorithm == "soft_match")
    if prior:
        prior = prior | {"checkpoint": out.with_name(f"{out.name}.checkpoint")}
    solve = getattr(nt, algorithm)
    return solve(source, target, **prior, memory=memory, device=gpu_only(device), progress=False)


def gpu_only(device: str | None) -> str | None:
    """To a mapping, "cpu" would mean torch's, which is slower than its own."""
    return None if device == "cpu" else device


@job(revision=1)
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
    counts: dict[str, Any] = {
        "n_pairs": mapping.sizes["pair"],
        "n_unscored": int(scores["r"].isnull().sum()),
    }
    for side in SIDES:
        causes, n_each = np.unique(mapping[f"{side}_left_out"].values, return_counts=True)
        counts[side] = {str(why): int(n) for why, n in zip(causes, n_each, strict=True) if why}
    result = xr.Dataset({"held_out_r": scores["r"]}, attrs=counts)
    result.attrs["is_on_cortex"] = bool({"source_surface", "target_surface"} & set(mapping.coords))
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


@job(revision=1)
def null(
    mapping: xr.Dataset,
    source: xr.DataArray,
    target: xr.DataArray,
    split: xr.DataArray,
    device: str | None,
    **batch: Any,
) -> xr.DataArray:
    def metrics(replicate: xr.Dataset) -> xr.DataArray:
        found = _topography(replicate, batch["seed"]) if _is_placed(replicate, "target") else {}
        if batch["name"] == "images" and dim_of(mapping, "target") == "voxel":
            found["correspondence"] = nt.correspondence(replicate)
        return _by_metric(found)

    source, target = only_images(source, ~split), only_images(target, ~split)
    memory = memory_for(source, target, "forced" in mapping, "weight" in mapping)
    return measure_batch(
        metrics, mapping, source, target, memory=memory, device=gpu_only(device), **batch
    )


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
