"""The tasks that make a study's responses.

Planning opens whatever the workers will, and so checks and fetches it beforehand.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from pathlib import Path

import dask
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
from neurotopo.schema.labels import STREAMS, find_labels, region_names, region_order
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.responses import is_simulated, points_of, single_subject
from neurotopo.schema.standardize import USABLE, reasons_unusable
from neurotopo.store.digests import files_digest
from neurotopo.store.read import load_array
from neurotopo.study import stand_ins
from neurotopo.study.engine.tasks import BYTES_PER_SECOND, Cost, Plan, Tags, Task, job
from neurotopo.study.extraction import Extractions, fingerprint, joined, layer_names
from neurotopo.study.settings import Given, Settings, blaming, without_paths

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
    is_assumed: bool = False

    def require_regions(self, names: Iterable[str], key: str) -> None:
        unknown = [name for name in names if name not in self.regions]
        if unknown and not self.is_assumed:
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

    def __init__(self, study: Settings, *, may_assume: bool = False) -> None:
        self.study, self.plan, self.may_assume = study, Plan(), may_assume
        self.extractions = Extractions(self.plan, study.seed, may_assume=may_assume)
        self.brains: dict[Subject, Brain] = {}
        self._store_digest = cache(_store_digest)
        if study.data is None:
            return
        self.given = study.data
        self.data: Given = study.data.model_dump(exclude_none=True, exclude={"subjects", "stores"})
        with blaming("data"):
            found = {subject: self._brain(subject) for subject in study.data.subject_names()}
        name, like = next(((name, own) for name, own in found.items() if own), ("", None))
        for subject, own in found.items():
            if like and not own:
                self.plan.stand_ins[f"subject {subject}"] = f"like subject {name}"
                own = replace(like, task=self._assumed_reading(subject, like.task.shape))
            self.brains[subject] = own or self._assumed_brain(subject)

    def _brain(self, subject: Subject) -> Brain | None:
        """None in a dry run, if the data are not there yet."""
        try:
            data = self._source(subject)
            responses = _open_brain(data, subject)
        except FileNotFoundError:
            if not self.may_assume:
                raise
            return None
        names = region_names(np.ravel(responses.coords.get("roi", "")))
        if not (regions := region_order(names)):
            raise ValueError(
                f"subject {subject} has no regions; give its store the coordinate 'roi'"
            )
        if "stimulus" in responses.coords:
            raise ValueError(f"subject {subject} has single trials; use nt.average_repeats first")
        as_given = (*self.plan.regions, *data.get("roi", ()), *STREAMS, *pd.unique(names))
        self.plan.regions = [
            n for n in dict.fromkeys(as_given) if n in {*regions, *self.plan.regions}
        ]
        self.plan.is_simulated |= is_simulated(responses)
        self.plan.is_on_cortex |= "surface" in responses.coords
        parameters = {"data": data, "subject": subject}
        if "surface" in responses.coords and "x" not in responses.coords:
            # Here, since the workers may have no network.
            parameters["geometry"] = str(template_for(responses["surface"].item()).folder)
        values: str | None = self._store_digest(data["store"]) if "store" in data else "seeded"
        n_bytes = 0.0
        if dataset := DATASETS.get(data["kind"]):
            # An ingested copy has another dask name than the raw files, but the same values.
            values, n_bytes = responses.attrs.get("source_files"), dataset.bytes_read(responses)
        identity = [without_paths(data), subject, fingerprint(nt.with_geometry(responses), values)]
        shape = responses.shape[0], responses.shape[1]
        task = Task(
            brain,
            f"read subject {subject}",
            parameters,
            {},
            _copying(shape, n_bytes),
            identity,
            shape,
        )
        task = self.plan.add(task)
        cost = task.cost._replace(seconds=task.cost.disk / BYTES_PER_SECOND, disk=0)
        counting = Task(
            census, f"count subject {subject}'s usable voxels", {}, {"responses": task}, cost
        )
        self.plan.add(counting, {"subject": subject})
        # Published datasets showed their pictures in random order, and are slow to read.
        serial = self.given.serial if "store" in data else False
        sample = sample_of(responses) if "store" in data else responses[:1]
        sample = sample if serial is None else sample.assign_coords(serial=serial)
        return Brain(task, responses.get_index("image"), sample, regions, _places(responses))

    def _source(self, subject: Subject) -> Given:
        if self.data["kind"] in DATASETS:
            # Workers need not have this process's environment or catalog.
            root = locate(self.data["kind"], self.data.get("root"))
            self.data["root"] = root if "://" in root else str(local_path(root))
        data = {key: value for key, value in self.data.items() if key not in ("images", "serial")}
        if stores := self.given.stores:
            data["store"] = stores[str(subject)]
        return data | {"seed": self.study.seed} if data["kind"] == "simulated" else data

    def _assumed_reading(self, subject: Subject, shape: tuple[int, int]) -> Task:
        title, parameters = f"read subject {subject}", {"subject": subject}
        return self.plan.add(Task(brain, title, parameters, {}, _copying(shape), None, shape))

    def _assumed_brain(self, subject: Subject) -> Brain:
        responses = stand_ins.brain(self.data, subject, len(self.brains), self.data.get("roi", []))
        shape = responses.shape[0], responses.shape[1]
        self.plan.stand_ins[f"subject {subject}"] = "{:,} voxels and {:,} images".format(*shape)
        task = self._assumed_reading(subject, shape)
        sample, images = responses[:1].assign_coords(serial=False), responses.get_index("image")
        regions = region_order(responses["roi"].values)
        return Brain(task, images, sample, regions, _places(responses), is_assumed=True)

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
            task, units = make(name, given, layers, subject, one_layer)
        tags = {"network": name, **labels, SEED: self.study.training_seed(name), "subject": subject}
        return Activations(task, layer_names(units) or [name], _places(units), tags)

    def _stored(
        self, name: str, network: Given, layers: list[str], subject: Subject, one_layer: bool
    ) -> tuple[Task, xr.DataArray]:
        images, seed = self.brains[subject].images, self.study.seed
        store, title = network.get("activations"), f"read {name} for subject {subject}"
        if (
            self.may_assume
            and store
            and (self.brains[subject].is_assumed or not Path(store).exists())
        ):
            units, values = stand_ins.units(images.to_numpy()), store
            self.plan.stand_ins[f"networks.{name}"] = f"one layer of {len(units):,} units"
        else:
            units = activations(image_list(images), network, layers, seed)
            values = self._store_digest(store) if store else "seeded"
        self.plan.is_simulated |= is_simulated(units)
        if len(layers := layer_names(units)) > 1 and one_layer:
            raise ValueError(f"choose the layer to map with layer: {examples(layers, 20)}")
        parameters = {"network": network, "layers": layers, "seed": seed}
        inputs, shape = {"images": self.image_list(images)}, (units.shape[0], units.shape[1])
        identity = [without_paths(network), seed, fingerprint(units, values)]
        task = Task(activations, title, parameters, inputs, _copying(shape), identity, shape)
        return self.plan.add(task, part="networks"), units

    def _extracted(
        self, name: str, network: Given, layers: list[str], subject: Subject, one_layer: bool
    ) -> tuple[Task, xr.DataArray]:
        """Each picture is shown once: those that several subjects saw are a task of their own."""
        data: Given = {
            key: self.data[key] for key in ("kind", "root", "images") if key in self.data
        }
        if data["kind"] not in DATASETS and "images" not in data:
            raise ValueError("a model needs pictures: give data.images, or use activations instead")
        probe = self.extractions.probe(name, network, layers, one_layer=one_layer)
        images, parts = self.brains[subject].images.sort_values(), []
        for what, some in {
            "the shared pictures": self._shared_images
            if images.isin(self._shared_images).any()
            else images[:0],
            f"subject {subject}'s pictures": images.difference(self._shared_images),
        }.items():
            if len(some):
                task = self.extractions.task(probe, data, some.to_numpy(), what)
                parts.append(self.plan.add(task, part="networks"))
        # Named as if it were extracted whole, so that another subject's arrival repeats nothing.
        whole = self.extractions.task(probe, data, images.to_numpy(), "")
        view = Task(
            joined,
            "",
            {"images": images.tolist()},
            {"parts": parts},
            Cost(),
            whole.key,
            whole.shape,
            is_view=True,
        )
        return view, probe.units

    @cached_property
    def _shared_images(self) -> pd.Index:
        seen = reduce(pd.Index.append, (brain.images for brain in self.brains.values()))
        return seen[seen.duplicated()].unique().sort_values()

    def shown(self, name: str, layer: str, folder: str | None) -> Activations:
        """A layer's responses to a folder's pictures, or else to gratings. It needs no brain."""
        network = self.study.networks[name]
        given = network.model_dump(exclude_none=True, exclude={"layer", "layers", *_LABELS})
        with blaming(f"networks.{name}"):
            if network.model is None:
                raise ValueError("it must be shown pictures, so it needs the key model")
            data = {"kind": "folder", "images": folder} if folder else {"kind": "gratings"}
            probe = self.extractions.probe(name, given, [layer], one_layer=True)
            task = self.extractions.task(probe, data, None, "pictures" if folder else "gratings")
            self.extractions.require_other_pictures(probe, task)
        task, tags = self.plan.add(task, part="networks"), {"network": name, "layer": layer}
        return Activations(task, [layer], _places(probe.units), tags)

    def image_list(self, images: pd.Index) -> Task:
        """Keyed by the images alone, so that other regions or subjects reuse what depends on it."""
        parameters = {"images": images.sort_values().tolist()}
        return self.plan.add(Task(image_list, "list images", parameters), part="networks")

    def common_images(self, subjects: Iterable[Subject]) -> pd.Index:
        return reduce(pd.Index.intersection, (self.brains[subject].images for subject in subjects))


@job(revision=1)
def brain(data: Given, subject: Subject, geometry: str | None = None) -> xr.DataArray:
    responses = nt.with_geometry(_open_brain(data, subject), folder=geometry)
    chunked = responses.chunk({dim: _CHUNKS[str(dim)] for dim in responses.dims})
    return responses.copy(data=chunked.data)


@job(revision=1)
def census(responses: xr.DataArray) -> xr.DataArray:
    """How many points of each region can be used, and how many cannot, for each reason."""
    extremes = dask.compute(responses.data.min(axis=1), responses.data.max(axis=1))
    reasons = reasons_unusable(np.column_stack(extremes))
    regions = region_names(np.broadcast_to(responses["roi"], len(responses)))
    is_present = ~np.broadcast_to(responses.coords.get("absent", False), len(responses))
    table = pd.crosstab(
        regions[is_present], np.where(reasons == USABLE, "usable", reasons)[is_present]
    )
    return xr.DataArray(table.rename_axis(index="roi", columns="state"), name="n_voxels")


@job(revision=1)
def image_list(images: ArrayLike) -> xr.DataArray:
    return xr.DataArray(np.arange(np.size(images)), {"image": np.array(images)}, "image")


@job(revision=1)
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


def _store_digest(store: str) -> str:
    """Without the top metadata, which a store gets anew each time that it is saved."""
    top = Path(store)
    if top.is_file():
        return files_digest([top], top)
    files = sorted(path for path in top.glob("*/**/*") if path.is_file())
    return files_digest(files, top, progress=True)


def _places(responses: xr.DataArray) -> xr.Dataset | None:
    has_layout = "x" in responses.coords and np.isfinite(responses["x"].values).any()
    return points_of(responses) if has_layout or "surface" in responses.coords else None


def _copying(shape: tuple[int, int], bytes_read: float = 0) -> Cost:
    size = 4.0 * shape[0] * shape[1]
    return Cost(min(2 * size, 1e9), 0.1 + (size + bytes_read) / BYTES_PER_SECOND, size)
