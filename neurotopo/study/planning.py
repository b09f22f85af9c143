"""From a study file to its tasks. Whatever can be found wrong beforehand is found here."""

import itertools
from collections.abc import Iterable
from functools import reduce
from typing import Any

import pandas as pd
import xarray as xr

from neurotopo.analysis.nulls.replicates import NULLS
from neurotopo.datasets.files.labels import read_labels
from neurotopo.mapping.smooth import check_radius
from neurotopo.schema.options import examples
from neurotopo.schema.responses import MIN_IMAGES
from neurotopo.study import estimates
from neurotopo.study import settings as config
from neurotopo.study.engine.tasks import Plan, Task
from neurotopo.study.file import blaming
from neurotopo.study.responses import Brain, Sources, Subject


def plan_study(study: config.Study) -> Plan:
    planner = _Planner(study)
    for name, analysis in study.analyses:
        if analysis is not None:
            getattr(planner, name)(analysis)
    return planner.plan


class _Planner:
    def __init__(self, study: config.Study) -> None:
        self.study, self.plan = study, Plan()
        self.sources = Sources(study, self.plan)
        self.brains = self.sources.brains
        self.is_placed: set[str] = set()

    def brain_to_brain(self, analysis: config.BrainToBrain) -> None:
        with blaming("analyses.brain_to_brain"):
            if len(self.brains) < 2:
                raise ValueError("needs two or more subjects")
            for subject, brain in self.brains.items():
                self._require_positions(analysis, brain.places, f"the voxels of subject {subject}")
            split = self._split(self.brains.values(), use_shared=False)
        for algorithm in analysis.algorithms:
            for target, source in itertools.permutations(self.brains, 2):
                tags = {"analysis": "brain_to_brain", "algorithm": algorithm, "network": ""}
                tags |= {"source_subject": source, "subject": target}  # type: ignore[dict-item]
                sides = self.brains[source].task, self.brains[target].task
                title = f"subject {source} to subject {target}"
                self._map(*sides, split, self.study.prior.brain_radius, analysis, tags, title)

    def model_to_brain(self, analysis: config.ModelToBrain) -> None:
        for name, subject in itertools.product(self.study.networks_of(analysis), self.brains):
            brain, model = (
                self.brains[subject],
                self.sources.activations(name, subject, one_layer=True),
            )
            with blaming("analyses.model_to_brain"):
                self._require_positions(analysis, brain.places, f"the voxels of subject {subject}")
                self._require_positions(analysis, model.places, f"the units of {name!r}")
                split = self._split([brain], use_shared=True)
            for algorithm in analysis.algorithms:
                tags = {"analysis": "model_to_brain", "algorithm": algorithm}
                tags |= self._network_tags(name, subject)
                # As in the authors' code, the units are the targets.
                radius, title = self.study.prior.sheet_radius, f"subject {subject} to {name}"
                self._map(brain.task, model.task, split, radius, analysis, tags, title)

    def _require_positions(
        self, analysis: config.BrainToBrain, places: xr.Dataset | None, owner: str
    ) -> None:
        if "assign_smooth" not in analysis.algorithms or owner in self.is_placed:
            return
        if places is None:
            raise ValueError(
                f"assign_smooth needs positions, which {owner} lack; use algorithms: [assign]"
            )
        key = "brain_radius" if "voxel" in places.dims else "sheet_radius"
        with blaming(owner):
            check_radius(places, getattr(self.study.prior, key), f"prior.{key}")
        self.is_placed.add(owner)

    def _map(
        self,
        source: Task,
        target: Task,
        split: Task,
        target_radius: float | None,
        analysis: config.BrainToBrain,
        tags: dict[str, Any],
        title: str,
    ) -> None:
        prior, options, seed = self.study.prior, None, self.study.seed
        if tags["algorithm"] == "assign_smooth":
            options = {"source_radius": prior.brain_radius, "target_radius": target_radius}
            options |= {"cutoff": prior.cutoff, "max_iter": prior.max_iter}
        title = f"{title} ({tags['algorithm']})"
        n_fit, n_test = split.shape
        points, n_iterations = (source.shape[0], target.shape[0]), prior.max_iter if options else 0
        inputs = {"source": source, "target": target, "split": split}
        cost = estimates.mapping(*points, n_fit, n_iterations)
        mapping = Task("mapping", f"map {title}", {"prior": options}, inputs, cost)
        inputs = {**inputs, "mapping": self.plan.add(mapping, "mapping", tags)}
        cost = estimates.measuring(*points, n_fit + n_test)
        self.plan.add(
            Task("measure", f"measure {title}", {"seed": seed}, inputs, cost), "measures", tags
        )
        cost = estimates.null(*points, n_fit, n_iterations)
        for null, index in itertools.product(
            NULLS, range(analysis.null_replicates if options else 0)
        ):
            parameters = {"null": null, "index": index, "seed": seed}
            task = Task("null", f"{null} null {index} of {title}", parameters, inputs, cost)
            self.plan.add(task, "null", tags | {"null": null, "index": index})

    def competition(self, analysis: config.Competition) -> None:
        for (pool, members), subject in itertools.product(analysis.pools.items(), self.brains):
            brain, n_voxels = self.brains[subject], self.brains[subject].task.shape[0]
            entrants = {
                f"network {role}": self.sources.activations(name, subject, one_layer=True).task
                for role, name in members.items()
            }
            n_each = analysis.n_units or n_voxels // len(members)
            with blaming("analyses.competition"):
                _require_regions(analysis.hypothesis, brain, "hypothesis")
                for name, task in zip(members.values(), entrants.values(), strict=True):
                    if task.shape[0] < n_each:
                        raise ValueError(
                            f"needs {n_each:,} units of {name!r}, which has {task.shape[0]:,}; "
                            "lower n_units"
                        )
                split = self._split([brain], use_shared=True)
            task = Task(
                "competition",
                f"competition {pool} for subject {subject}",
                {"roles": list(members), "n_units": analysis.n_units, "seed": self.study.seed},
                {"brain": brain.task, "split": split, **entrants},
                estimates.null(n_voxels, n_each * len(members), split.shape[0], 0),
            )
            self.plan.add(task, "competition", {"pool": pool, "subject": subject})

    def encoding(self, analysis: config.Encoding) -> None:
        parameters = {"n_components": analysis.n_components, "seed": self.study.seed}
        for name, subject in itertools.product(self.study.networks_of(analysis), self.brains):
            brain, model = (
                self.brains[subject],
                self.sources.activations(name, subject, one_layer=False),
            )
            with blaming("analyses.encoding"):
                split = self._split([brain], use_shared=True)
            n_layers = len(model.layers)
            memory, seconds, _ = estimates.encoding(
                model.task.shape[0] // n_layers, *brain.task.shape, analysis.n_components
            )
            task = Task(
                "encoding",
                f"encode subject {subject} from {name}",
                parameters,
                {"features": model.task, "brain": brain.task, "split": split},
                estimates.Cost(memory, n_layers * seconds),
            )
            self.plan.add(task, "encoding", self._network_tags(name, subject))
        if analysis.subject_ceiling and len(self.brains) > 1:
            with blaming("analyses.encoding.subject_ceiling"):
                split = self._split(self.brains.values(), use_shared=False)
            n_voxels = sum(brain.task.shape[0] for brain in self.brains.values())
            memory, seconds, _ = estimates.encoding(n_voxels, n_voxels, sum(split.shape), None)
            inputs = {"split": split, **self._brain_inputs()}
            cost = estimates.Cost(memory, seconds * len(self.brains))
            task = Task(
                "ceiling",
                "predict subjects from the others",
                {"seed": self.study.seed},
                inputs,
                cost,
            )
            self.plan.add(task, "ceiling")

    def similarity(self, analysis: config.Similarity) -> None:
        first: Subject = next(iter(self.brains))
        regions = analysis.regions or self.brains[first].regions
        with blaming("analyses.similarity"):
            for brain in self.brains.values():
                _require_regions(regions, brain, "regions")
            labels = self._labels(analysis)
        n_images, rdms = len(labels.parameters["images"]), {}
        for subject, brain in self.brains.items():
            cost = estimates.rdms(brain.task.shape[0], n_images, len(regions))
            inputs = {"responses": brain.task, "labels": labels}
            task = Task("rdm", f"RDMs of subject {subject}", {"stages": regions}, inputs, cost)
            rdms[f"rdm {subject}"] = self.plan.add(task)
        self._contrast(rdms, labels, regions, analysis, {"system": "brain", "network": ""})
        for name in self.study.networks_of(analysis):
            model = self.sources.activations(name, first, one_layer=False)
            cost = estimates.rdms(model.task.shape[0], n_images, len(model.layers))
            inputs = {"responses": model.task, "labels": labels}
            own = self.plan.add(
                Task("rdm", f"RDMs of {name}", {"stages": model.layers}, inputs, cost)
            )
            tags = {"system": "network", "network": name}
            self._contrast({"rdm": own}, labels, model.layers, analysis, tags)
            cost = estimates.contrast(n_images, len(rdms) * len(regions) + len(model.layers), 10)
            task = Task(
                "rdm_comparison", f"compare {name} with the brain", {}, {**rdms, "model": own}, cost
            )
            self.plan.add(task, "rdm_comparison", {"network": name})

    def _contrast(
        self,
        rdms: dict[str, Task],
        labels: Task,
        stages: list[str],
        analysis: config.Similarity,
        tags: dict[str, str],
    ) -> None:
        counts = {"n_permutations": analysis.n_permutations, "n_bootstraps": analysis.n_bootstraps}
        cost = estimates.contrast(
            len(labels.parameters["images"]), len(stages) * len(rdms), sum(counts.values())
        )
        parameters, inputs = {**counts, "seed": self.study.seed}, {**rdms, "labels": labels}
        # Regions are a hierarchy only if the user has listed them as one.
        is_ordered = len(stages) > 1 and (tags["system"] == "network" or analysis.regions)
        for job in ("contrast", "trend") if is_ordered else ("contrast",):
            title = f"category {job} in {tags['network'] or 'the brain'}"
            self.plan.add(Task(job, title, parameters, inputs, cost), job, tags)

    def _labels(self, analysis: config.Similarity) -> Task:
        labels = read_labels(analysis.labels, column=analysis.column).to_series()
        seen = _common_images(self.brains.values())
        by_text = pd.Series(seen, seen.astype(str))
        if not (is_seen := labels.index.astype(str).isin(by_text.index)).any():
            raise ValueError(
                f"labels names {examples(labels.index)}, but the images are {examples(seen)}"
            )
        labels = labels[is_seen]
        present = sorted(set(labels))
        categories = [name.casefold() for name in analysis.categories or present]
        if len(categories) != 2 or not set(categories) <= set(present):
            raise ValueError(f"categories must be two of {examples(present, 20)}")
        labels = labels[labels.isin(categories)]
        if (counts := labels.value_counts()).min() < MIN_IMAGES:
            raise ValueError(f"each category needs {MIN_IMAGES} images, but has {counts.to_dict()}")
        images = by_text[labels.index.astype(str)].tolist()
        pairs = sorted(zip(images, labels, strict=True))
        parameters = {
            "images": [p[0] for p in pairs],
            "labels": [p[1] for p in pairs],
            "categories": categories,
        }
        return self.plan.add(Task("labels", "list categories", parameters), "labels")

    def _split(self, brains: Iterable[Brain], *, use_shared: bool) -> Task:
        """Its `shape` is the number of images to fit on and to test on."""
        brains = list(brains)
        images = _common_images(brains)
        n_images, fraction = len(images), self.study.test_fraction
        use_shared = use_shared and MIN_IMAGES <= brains[0].n_shared <= n_images - MIN_IMAGES
        n_test = brains[0].n_shared if use_shared else round(fraction * n_images)
        if min(n_test, n_images - n_test) < MIN_IMAGES:
            raise ValueError(f"{n_images} common images are too few to hold out {fraction:.0%}")
        seed = None if self.study.holds_out_last() else self.study.seed
        parameters = {"fraction": None} if use_shared else {"fraction": fraction, "seed": seed}
        if use_shared:
            inputs = {brain.task.key: brain.task for brain in brains}
        else:
            inputs = {"images": self.sources.image_list(images)}
        shape = n_images - n_test, n_test
        rule = (
            "the shared ones"
            if use_shared
            else "the last by label"
            if seed is None
            else "at random"
        )
        subjects = [brain.task.parameters["subject"] for brain in brains]
        tags = {"subjects": ", ".join(map(str, subjects)), "fitted": shape[0], "held_out": n_test}
        task = Task("split", "hold out images", parameters, inputs, shape=shape)
        return self.plan.add(task, "split", tags | {"which": rule})

    def _brain_inputs(self) -> dict[str, Task]:
        return {f"brain {subject}": brain.task for subject, brain in self.brains.items()}

    def _network_tags(self, name: str, subject: Subject) -> dict[str, Any]:
        network = self.study.networks[name]
        return {
            "network": name,
            "objective": network.objective,
            "alpha": network.alpha,
            "subject": subject,
        }


def _common_images(brains: Iterable[Brain]) -> pd.Index:
    return reduce(pd.Index.intersection, (brain.images for brain in brains))


def _require_regions(names: Iterable[str], brain: Brain, key: str) -> None:
    if unknown := [name for name in names if name not in brain.regions]:
        raise ValueError(
            f"{key} names {examples(unknown)}; the regions are {examples(brain.regions, 30)}"
        )
