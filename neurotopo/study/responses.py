"""The tasks that make a study's responses.

Planning opens whatever the workers will, and so checks and fetches it beforehand.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

import neurotopo as nt
from neurotopo.analysis.group.jackknife import SEED
from neurotopo.datasets.registry import DATASETS
from neurotopo.datasets.roots import locate
from neurotopo.fsaverage import template_for
from neurotopo.runtime.paths import local_path
from neurotopo.schema.independence.dependence import sample_of
from neurotopo.schema.labels import find_labels, region_names, region_order
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.responses import is_simulated, points_of, single_subject
from neurotopo.store.read import load_array
from neurotopo.study.engine.tasks import BYTES_PER_SECOND, Cost, Plan, Tags, Task
from neurotopo.study.extraction import Extractions, fingerprint, layer_names
from neurotopo.study.settings import Given, Settings, blaming

Subject = int | str
_LABELS = {"objective", "alpha"}
_CHUNKS = {"image": -1, "voxel": 2048, "unit": 2048}


@dataclass(frozen=True)
class Brain:
    task: Task
    images: pd.Index
    sample: xr.DataArray  # enough to tell which images are independent
    regions: list[str]
    places: xr.Dataset | None  # its points, if they have positions

    def require_regions(self, names: Iterable[str], key: str) -> None:
        if unknown := [name for name in names if name not in self.regions]:
            raise ValueError(
                f"{key} names {examples(unknown)}; the regions are {examples(self.regions, 30)}"
            )


@dataclass(frozen=True)
class Activations:
    task: Task
    layers: list[str]
    places: xr.Dataset | None
    tags: Tags


class Responses:
    """What analyses plan with. Asking for something adds its task to `plan`."""

    def __init__(self, study: Settings) -> None:
        self.study, self.plan = study, Plan()
        self.extractions = Extractions(study.seed)
        self.brains: dict[Subject, Brain] = {}
        if study.data is None:
            return
        self.given = study.data
        self.data: Given = study.data.model_dump(exclude_none=True, exclude={"subjects", "stores"})
        with blaming("data"):
            if self.data["kind"] in DATASETS:
                # Workers need not have this process's environment or catalog.
                root = locate(self.data["kind"], self.data.get("root"))
                self.data["root"] = root if "://" in root else str(local_path(root))
            self.brains = {subject: self._brain(subject) for subject in study.data.subject_names()}

    def _brain(self, subject: Subject) -> Brain:
        data = {key: value for key, value in self.data.items() if key not in ("images", "serial")}
        if stores := self.given.stores:
            data["store"] = stores[str(subject)]
        if data["kind"] == "simulated":
            data["seed"] = self.study.seed
        responses = _open_brain(data, subject)
        regions = region_order(region_names(np.ravel(responses.coords.get("roi", ""))))
        if not regions:
            raise ValueError(
                f"subject {subject} has no regions; give its store the coordinate 'roi'"
            )
        if "stimulus" in responses.coords:
            raise ValueError(f"subject {subject} has single trials; use nt.average_repeats first")
        self.plan.is_simulated |= is_simulated(responses)
        parameters = {"data": data, "subject": subject}
        if "surface" in responses.coords and "x" not in responses.coords:
            # Here, since the workers may have no network.
            parameters["geometry"] = str(template_for(responses["surface"].item()).folder)
        values, n_bytes = "seeded" if "seed" in data else None, 0.0
        if dataset := DATASETS.get(data["kind"]):
            # An ingested copy has another dask name than the raw files, but the same values.
            values, n_bytes = responses.attrs.get("source_files"), dataset.bytes_read(responses)
        shape = responses.shape[0], responses.shape[1]
        cost, outside = _copying(shape, n_bytes), fingerprint(responses, values)
        task = Task(brain, f"read subject {subject}", parameters, {}, cost, outside, shape)
        # Published datasets showed their pictures in random order, and are slow to read.
        serial = self.given.serial if "store" in data else False
        sample = sample_of(responses) if "store" in data else responses[:1]
        sample = sample if serial is None else sample.assign_coords(serial=serial)
        images = responses.get_index("image")
        return Brain(self.plan.add(task), images, sample, regions, _places(responses))

    def activations(self, name: str, subject: Subject, *, one_layer: bool) -> Activations:
        """A network's `layer`, or else its `layers`, on the images that a subject saw."""
        network = self.study.networks[name]
        labels = network.model_dump(include=_LABELS)
        given = network.model_dump(exclude_none=True, exclude={"layer", "layers", *labels})
        single = [network.layer] if network.layer else []
        layers = single or (network.layers or [])[-1:] if one_layer else network.layers or single
        with blaming(f"networks.{name}"):
            if network.simulated is not None:
                if self.data["kind"] != "simulated":
                    raise ValueError("a simulated network needs data of kind: simulated")
                given["salt"] = 0 if network.simulated.related else zlib.crc32(name.encode())
            make = self._stored if network.model is None else self._extracted
            task, units = make(given, layers, subject, one_layer)
        task = self.plan.add(replace(task, title=f"{task.title} {name} for subject {subject}"))
        tags = {"network": name, **labels, SEED: self.study.training_seed(name), "subject": subject}
        return Activations(task, layer_names(units) or [name], _places(units), tags)

    def _stored(
        self, network: Given, layers: list[str], subject: Subject, one_layer: bool
    ) -> tuple[Task, xr.DataArray]:
        images, seed = self.brains[subject].images, self.study.seed
        units = activations(image_list(images), network, layers, seed)
        self.plan.is_simulated |= is_simulated(units)
        if len(layers := layer_names(units)) > 1 and one_layer:
            raise ValueError(f"choose the layer to map with layer: {examples(layers, 20)}")
        parameters = {"network": network, "layers": layers, "seed": seed}
        inputs, shape = {"images": self.image_list(images)}, (units.shape[0], units.shape[1])
        outside = fingerprint(units, "seeded" if "simulated" in network else None)
        return Task(activations, "read", parameters, inputs, _copying(shape), outside, shape), units

    def _extracted(
        self, network: Given, layers: list[str], subject: Subject, one_layer: bool
    ) -> tuple[Task, xr.DataArray]:
        data: Given = {
            key: self.data[key] for key in ("kind", "root", "images") if key in self.data
        }
        images = self.image_list(self.brains[subject].images)
        return self.extractions.task(network, layers, data, images, one_layer=one_layer)

    def shown(self, name: str, layer: str, folder: str | None) -> Activations:
        """A layer's responses to a folder's pictures, or else to gratings. It needs no brain."""
        network = self.study.networks[name]
        given = network.model_dump(exclude_none=True, exclude={"layer", "layers", *_LABELS})
        with blaming(f"networks.{name}"):
            if network.model is None:
                raise ValueError("it must be shown pictures, so it needs the key model")
            data = {"kind": "folder", "images": folder} if folder else {"kind": "gratings"}
            task, units = self.extractions.task(given, [layer], data, None, one_layer=True)
        title = f"show {'pictures' if folder else 'gratings'} to {name}"
        tags = {"network": name, "layer": layer}
        return Activations(self.plan.add(replace(task, title=title)), [layer], _places(units), tags)

    def image_list(self, images: pd.Index) -> Task:
        """Keyed by the images alone, so that other regions or subjects reuse what depends on it."""
        parameters = {"images": images.sort_values().tolist()}
        return self.plan.add(Task(image_list, "list images", parameters))

    def common_images(self, subjects: Iterable[Subject]) -> pd.Index:
        return reduce(pd.Index.intersection, (self.brains[subject].images for subject in subjects))


def brain(data: Given, subject: Subject, geometry: str | None = None) -> xr.DataArray:
    responses = nt.with_geometry(_open_brain(data, subject), folder=geometry)
    chunked = responses.chunk({dim: _CHUNKS[str(dim)] for dim in responses.dims})
    return responses.copy(data=chunked.data)


def image_list(images: ArrayLike) -> xr.DataArray:
    return xr.DataArray(np.arange(np.size(images)), {"image": np.array(images)}, "image")


def activations(images: xr.DataArray, network: Given, layers: list[str], seed: int) -> xr.DataArray:
    """A network's responses, where they need no extracting."""
    if "simulated" in network:
        options = dict(network["simulated"])
        own_seed = seed if options.pop("related") else seed + 1 + network["salt"]
        return nt.simulate("model", n_images=len(images), seed=own_seed, **options)
    responses = single_subject(load_array(network["activations"]), network["activations"])
    if "unit" not in responses.dims:
        raise ValueError(f"activations must be on 'unit', but have {responses.dims}")
    columns = find_labels(
        images["image"].values,
        responses["image"].values,
        lambda absent: (
            f"the store lacks {len(absent):,} of the subject's {len(images):,} images, such as "
            f"{examples(absent)}"
        ),
    )
    for layer in layers:
        require_choice("layer", layer, layer_names(responses))
    if layers:
        responses = responses[np.isin(np.broadcast_to(responses["layer"], len(responses)), layers)]
    return responses.isel(image=np.sort(columns))


def _open_brain(data: Given, subject: Subject) -> xr.DataArray:
    options = {key: value for key, value in data.items() if key != "kind"}
    if dataset := DATASETS.get(data["kind"]):
        if len(options.get("roi", ())) == 1:
            options["roi"] = options["roi"][0]  # which may be a whole atlas
        return dataset.open_responses(subject, **options)
    if "store" not in data:
        return nt.simulate(n_subjects=int(subject), **options).sel(subject=subject)
    stored = load_array(data["store"])
    if stored.sizes.get("subject", 1) > 1:
        names = stored["subject"].values.astype(str).tolist()
        require_choice("a subject of this store", subject, names)
        stored = stored.isel(subject=names.index(subject))
    responses = single_subject(stored, data["store"])
    return responses.assign_coords(subject=subject, image=responses["image"])


def _places(responses: xr.DataArray) -> xr.Dataset | None:
    has_layout = "x" in responses.coords and np.isfinite(responses["x"].values).any()
    return points_of(responses) if has_layout or "surface" in responses.coords else None


def _copying(shape: tuple[int, int], bytes_read: float = 0) -> Cost:
    size = 4.0 * shape[0] * shape[1]
    return Cost(min(2 * size, 1e9), 0.3 + (size + bytes_read) / BYTES_PER_SECOND, size)
