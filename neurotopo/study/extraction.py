"""The tasks that show pictures to a network."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import neurotopo as nt
from neurotopo.datasets.files.pictures import by_label, find_images
from neurotopo.datasets.registry import DATASETS
from neurotopo.runtime.threads import n_threads
from neurotopo.schema.labels import find_labels
from neurotopo.schema.options import examples
from neurotopo.store.digests import digest, files_digest
from neurotopo.study import stand_ins
from neurotopo.study.engine.tasks import Cost, Plan, Task, job
from neurotopo.study.settings import Given, without_paths

_N_GRATINGS, _N_FLOC = 640, 1_584


class _Probe(NamedTuple):
    name: str
    network: Given
    units: xr.DataArray
    weights: str
    labels: str
    seconds: float  # for one picture
    size: int  # of its input
    placed_on: list[str]
    n_default_layers: int
    is_assumed: bool = False


class Extractions:
    """Plans them, looking at each network and each set of pictures once."""

    def __init__(self, plan: Plan, seed: int, *, may_assume: bool) -> None:
        self.plan, self.seed, self.may_assume = plan, seed, may_assume
        self._probes: dict[str, _Probe] = {}
        self._pictures: dict[str, tuple[str, int]] = {}

    def probe(self, name: str, network: Given, layers: list[str], *, one_layer: bool) -> _Probe:
        if (key := repr((network, layers, one_layer and not layers))) not in self._probes:
            probe = self._probes[key] = self._first_probe(name, network, layers, one_layer)
            if probe.n_default_layers == 1:
                self._probes[repr((network, layers, not one_layer and not layers))] = probe
        if self._probes[key].is_assumed:
            self.plan.stand_ins[f"networks.{name}"] = f"an untrained {network['model']}"
        return self._probes[key]._replace(name=name)

    def _first_probe(self, name: str, network: Given, layers: list[str], one_layer: bool) -> _Probe:
        try:
            return _probe(name, network, layers, self.seed, one_layer)
        except OSError:
            if not self.may_assume:
                raise
        blank = without_paths(network) | {"weights": "untrained"}
        probe = self.probe(name, blank, layers, one_layer=one_layer)
        units = probe.units
        if "positions" in network and "x" not in units.coords:
            units = units.assign_coords(stand_ins.sheet(units.sizes["unit"]))
        return probe._replace(units=units, weights=repr(network), is_assumed=True)

    def task(self, probe: _Probe, data: Given, images: np.ndarray | None, what: str) -> Task:
        """Without `images`, it is of all the pictures in `data`. It is not added to the plan."""
        labels = None if images is None else images.tolist()
        if (key := digest([repr((data, labels))])) not in self._pictures:
            self._pictures[key] = self._describe(data, images)
        pictures, n_images = self._pictures[key]
        data = data | {"size": probe.size} if data["kind"] == "gratings" else data
        shape, layers = (probe.units.sizes["unit"], n_images), layer_names(probe.units)
        parameters = {"layers": layers, "seed": self.seed, "weights": probe.weights}
        identity = [
            parameters,
            without_paths(probe.network),
            probe.labels,
            without_paths(data),
            pictures,
        ]
        parameters = parameters | {"network": probe.network, "data": data, "images": labels}
        cost = Cost(3e9, 5 + n_images * probe.seconds, 4.0 * shape[0] * shape[1])
        title = f"show {what} to {probe.name}"
        return Task(extract, title, parameters, {}, cost, identity, shape, uses_gpu=True)

    def require_other_pictures(self, probe: _Probe, task: Task) -> None:
        from neurotopo.models.extraction.image_sources import image_source, picture_digests

        if probe.placed_on and not self.plan.stand_ins:
            shown = image_source(_open_pictures(task.parameters["data"], None))
            if used := set(probe.placed_on) & set(picture_digests(shown, progress=True)):
                raise ValueError(
                    f"its units were placed on {len(used):,} of the pictures that it would be "
                    "measured on, so its map is smooth by construction; place them on others"
                )

    def _describe(self, data: Given, images: np.ndarray | None) -> tuple[str, int]:
        try:
            return _describe(data, images)
        except FileNotFoundError:
            if not self.may_assume:
                raise
        if images is None:
            self.plan.stand_ins["analyses.maps.pictures"] = f"{_N_FLOC:,} pictures"
            return "", _N_FLOC
        self.plan.stand_ins["the data's pictures"] = "one for each image"
        return digest([ascii(images.tolist())]), len(images)


@job(revision=1)
def joined(parts: list[xr.DataArray], images: list) -> xr.DataArray:
    """A subject's part of the pictures that several saw, and then its own."""
    parts = [part.isel(image=np.isin(part["image"], images)) for part in parts]
    return xr.concat(parts, "image", coords="minimal", compat="override", join="override")


@job(revision=1)
def extract(
    out: Path,
    network: Given,
    layers: list,
    seed: int,
    data: Given,
    weights: str,
    images: list | None,
    device: str | None,
) -> None:
    from neurotopo.models.extraction.extractor import Extractor, usable_device
    from neurotopo.models.extraction.streaming import fill_store, template_of
    from neurotopo.models.networks.weights import state_digest

    labels = None if images is None else np.array(images)
    pictures = _open_pictures(data, labels)
    options: Given = network | {"layer": layers, "seed": seed, "device": usable_device(device)}
    extractor = Extractor(images=pictures, progress=False, **options)
    if network.get("weights") != "untrained" and state_digest(extractor.module) != weights:
        raise ValueError("The weights have changed since the run began. Run it again.")
    template = template_of(extractor)
    template = template if labels is None else template.assign_coords(image=labels)
    fill_store(extractor, template, out, out.name)  # whose name is a digest of the inputs


def _probe(name: str, network: Given, layers: list[str], seed: int, one_layer: bool) -> _Probe:
    """Show the model one picture, which also downloads its weights while that is possible."""
    from neurotopo.models.extraction.extractor import Extractor
    from neurotopo.models.extraction.streaming import template_of
    from neurotopo.models.networks.weights import state_digest

    options: Given = network | {"layer": layers or None, "seed": seed, "device": "cpu"}
    blank = np.zeros((1, 64, 64), np.uint8)
    extractor = Extractor(images=blank, only_last_default=one_layer, **options)
    seconds = extractor.recorder.seconds * min(n_threads(), 2)
    units = template_of(extractor)
    placed_on = [each for sheet in extractor.sheets.values() for each in sheet.placed_on]
    labels = fingerprint(units.isel(image=0, drop=True), digest(placed_on))
    size = extractor.first_input.shape[-1]
    return _Probe(
        name,
        network,
        units,
        state_digest(extractor.module),
        labels,
        seconds,
        size,
        placed_on,
        len(extractor.network.layers),
    )


def _describe(data: Given, images: Any) -> tuple[str, int]:
    """The pictures' fingerprint, and their number."""
    if data["kind"] == "gratings":
        return "", _N_GRATINGS
    pictures = _open_pictures(data, images)
    if isinstance(pictures, xr.DataArray):
        return fingerprint(pictures, pictures.attrs.get("source_files")), pictures.sizes["image"]
    paths = find_images(pictures) if isinstance(pictures, Path) else pictures
    return files_digest(paths, Path(data["images"])), len(paths)


def _open_pictures(data: Given, images: Any) -> xr.DataArray | list[Path] | Path:
    """The stimuli of these images, in this order."""
    if data["kind"] == "gratings":
        return nt.models.gratings(data["size"])
    if data["kind"] == "folder":
        return Path(data["images"])
    if data["kind"] in DATASETS:
        return nt.open_stimuli(data["kind"], images=images, root=data.get("root"))
    files, labels = by_label(find_images(Path(data["images"]))), images.astype(str)
    find_labels(
        labels,
        list(files),
        lambda absent: f"{data['images']} has no picture named {examples(absent)}",
    )
    return [files[label] for label in labels]


def layer_names(responses: xr.DataArray) -> list[str]:
    return list(dict.fromkeys(np.ravel(responses.coords.get("layer", [])).tolist()))


def fingerprint(content: xr.DataArray, values: str | None = None) -> str:
    """Changes when the values or labels do. `values`, if given, stands for the former."""
    parts = [values or (content.data.name if content.chunks else content.values)]
    for name in sorted(map(str, content.coords)):
        labels = content[name].values
        parts += [name, labels.astype(str) if labels.dtype == object else labels]
    return digest(parts)
