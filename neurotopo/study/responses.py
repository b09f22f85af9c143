"""The tasks that make a study's responses. Planning checks and fetches what they will need."""

import time
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.datasets.roots import locate
from neurotopo.fsaverage import template_for
from neurotopo.runtime.extras import require_extra
from neurotopo.runtime.paths import local_path
from neurotopo.runtime.resources import n_threads
from neurotopo.schema.labels import region_names, region_order
from neurotopo.schema.options import examples
from neurotopo.schema.responses import is_simulated, points_of
from neurotopo.study import estimates
from neurotopo.study.engine.tasks import Plan, Task
from neurotopo.study.file import blaming
from neurotopo.study.inputs import (
    Settings,
    fingerprint,
    layer_names,
    open_activations,
    open_brain,
    open_pictures,
)
from neurotopo.study.settings import Network, Study

Subject = int | str


@dataclass(frozen=True)
class Brain:
    task: Task
    images: pd.Index
    n_shared: int
    regions: list[str]
    places: xr.Dataset | None  # its points, if they have positions


@dataclass(frozen=True)
class Activations:
    task: Task
    layers: list[str]
    places: xr.Dataset | None  # its points, if they have positions


class Sources:
    def __init__(self, study: Study, plan: Plan) -> None:
        self.study, self.plan = study, plan
        self.data: Settings = study.data.model_dump(
            exclude_none=True, exclude={"subjects", "stores"}
        )
        self._probes: dict[str, tuple[xr.DataArray, str, str, float]] = {}
        self._pictures: dict[Subject, str] = {}
        with blaming("data"):
            if self.data["kind"] in ("nsd", "algonauts", "vim1"):
                # Workers need not have this process's environment or catalog.
                root = locate(self.data["kind"], self.data.get("root"))
                self.data["root"] = root if "://" in root else str(local_path(root))
            subjects = study.data.subject_names()
            self.brains: dict[Subject, Brain] = {s: self._brain(s) for s in subjects}

    def _brain(self, subject: Subject) -> Brain:
        data = {key: value for key, value in self.data.items() if key != "images"}
        stores = self.study.data.stores
        if stores:
            data["store"] = stores[str(subject)]
        brain = open_brain(data, subject, self.study.seed)
        regions = region_order(region_names(np.ravel(brain.coords.get("roi", ""))))
        if not regions:
            raise ValueError(
                f"subject {subject} has no regions; give its store the coordinate 'roi'"
            )
        if "stimulus" in brain.coords:
            raise ValueError(f"subject {subject} has single trials; use nt.average_repeats first")
        self.plan.is_simulated |= is_simulated(brain)
        parameters = {"data": data, "subject": subject}
        if "surface" in brain.coords and "x" not in brain.coords:
            # Here, since the workers may have no network.
            parameters["geometry"] = str(template_for(brain["surface"].item()).folder)
        # An ingested copy has another dask name than the raw files, but the same values.
        values = {"nsd": brain.attrs.get("source_files"), "simulated": "seeded"}.get(data["kind"])
        n_bytes = 0.0
        if data["kind"] == "nsd":
            n_sessions, n_sides = len(brain.attrs["sessions"]), len(set(brain["hemi"].values))
            n_bytes = 4.9e8 * n_sessions * n_sides * (brain["vertex"].max().item() / 163_842)
        if data["kind"] == "simulated":
            parameters["seed"] = self.study.seed
        task = Task(
            "brain",
            f"read subject {subject}",
            parameters,
            cost=estimates.copying(brain.shape[0], brain.shape[1], n_bytes),
            outside=fingerprint(brain, values=values),
            shape=(brain.shape[0], brain.shape[1]),
        )
        n_shared = int(np.sum(brain.coords["shared"].values)) if "shared" in brain.coords else 0
        return Brain(
            self.plan.add(task), brain.get_index("image"), n_shared, regions, _places(brain)
        )

    def activations(self, name: str, subject: Subject, *, one_layer: bool) -> Activations:
        """A network's `layer`, or else its `layers`, on the images that a subject saw."""
        network = self.study.networks[name]
        settings = network.model_dump(
            exclude_none=True, exclude={"layer", "layers", "objective", "alpha"}
        )
        with blaming(f"networks.{name}"):
            if network.model is not None:
                return self._extracted(name, settings, subject, one_layer)
            if network.simulated is not None:
                if self.data["kind"] != "simulated":
                    raise ValueError("a simulated network needs data of kind: simulated")
                settings["salt"] = 0 if network.simulated.related else zlib.crc32(name.encode())
            return self._stored(name, settings, subject, one_layer)

    def _stored(
        self, name: str, settings: Settings, subject: Subject, one_layer: bool
    ) -> Activations:
        network, brain, seed = self.study.networks[name], self.brains[subject], self.study.seed
        layers = _asked_layers(network, one_layer)
        responses = open_activations(settings, layers, brain.images.to_numpy(), seed)
        self.plan.is_simulated |= is_simulated(responses)
        if one_layer and len(layers := layer_names(responses)) > 1:
            raise ValueError(f"choose the layer to map with layer: {examples(layers, 20)}")
        task = Task(
            "activations",
            f"read {name} for subject {subject}",
            {"network": settings, "layers": layer_names(responses), "seed": seed},
            {"images": self.image_list(brain.images)},
            estimates.copying(*responses.shape),
            fingerprint(responses, values="seeded" if network.simulated else None),
            (responses.shape[0], responses.shape[1]),
        )
        return Activations(
            self.plan.add(task), layer_names(responses) or [name], _places(responses)
        )

    def _extracted(
        self, name: str, settings: Settings, subject: Subject, one_layer: bool
    ) -> Activations:
        brain = self.brains[subject]
        if subject not in self._pictures:
            self._pictures[subject] = fingerprint(open_pictures(self.data, np.sort(brain.images)))
        asked = _asked_layers(self.study.networks[name], one_layer)
        if (key := repr((settings, asked, one_layer))) not in self._probes:
            self._probes[key] = self._probe(settings, asked, brain, one_layer)
        template, weights, units, seconds = self._probes[key]
        shape, layers = (template.sizes["unit"], len(brain.images)), layer_names(template)
        pictures = {key: self.data[key] for key in ("kind", "root", "images") if key in self.data}
        parameters = {"network": settings, "layers": layers, "seed": self.study.seed}
        task = Task(
            "extract",
            f"extract {name} for subject {subject}",
            {**parameters, "data": pictures, "weights": weights},
            {"images": self.image_list(brain.images)},
            estimates.extraction(*shape, seconds),
            self._pictures[subject] + units,
            shape,
        )
        return Activations(self.plan.add(task), layers, _places(template))

    def _probe(
        self, settings: Settings, layers: list[str], brain: Brain, one_layer: bool
    ) -> tuple[xr.DataArray, str, str, float]:
        """Show the model one picture, which also downloads its weights while that is possible."""
        require_extra("models", "torch", purpose="Extracting activations")
        from neurotopo.models.extraction.sampling import sample_template
        from neurotopo.models.networks.weights import state_digest
        from neurotopo.study.jobs import make_extractor

        pictures = open_pictures(self.data, brain.images.to_numpy()[:1])
        extractor = make_extractor(settings, layers, pictures, self.study.seed, "cpu", one_layer)
        start = time.perf_counter()
        extractor.respond(extractor.first_input[None])
        seconds = (time.perf_counter() - start) * min(n_threads(), 2)
        template = sample_template(extractor, settings.get("max_units"), self.study.seed)
        units = fingerprint(template.isel(image=0, drop=True), values="none")
        return template, state_digest(extractor.module), units, seconds

    def image_list(self, images: pd.Index) -> Task:
        """Keyed by the images alone, so that other regions or subjects reuse what depends on it."""
        parameters = {"images": images.sort_values().tolist()}
        return self.plan.add(Task("image_list", "list images", parameters))


def _asked_layers(network: Network, one_layer: bool) -> list[str]:
    single = [network.layer] if network.layer else []
    if one_layer:
        return single or (network.layers or [])[-1:]
    return network.layers or single


def _places(responses: xr.DataArray) -> xr.Dataset | None:
    has_layout = "x" in responses.coords and np.isfinite(responses["x"].values).any()
    return points_of(responses) if has_layout or "surface" in responses.coords else None
