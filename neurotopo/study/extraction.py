"""The tasks that show pictures to a network."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import neurotopo as nt
from neurotopo.datasets.files.pictures import by_label, find_images
from neurotopo.datasets.registry import DATASETS
from neurotopo.runtime.resources import n_threads
from neurotopo.schema.labels import find_labels
from neurotopo.schema.options import examples
from neurotopo.store.digests import digest
from neurotopo.study.engine.tasks import Cost, Task
from neurotopo.study.settings import Given

_N_GRATINGS = 640


class _Probe(NamedTuple):
    units: xr.DataArray
    weights: str
    labels: str
    seconds: float  # for one picture
    size: int  # of its input


class Extractions:
    """Plans them, looking at each network and each set of pictures once."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._probes: dict[str, _Probe] = {}
        self._pictures: dict[str, tuple[str, int]] = {}

    def task(
        self,
        network: Given,
        layers: list[str],
        data: Given,
        images: Task | None,
        *,
        one_layer: bool,
    ) -> tuple[Task, xr.DataArray]:
        """With the labels of its units. Without `images`, it is of all the pictures in `data`."""
        if (key := repr((data, images and images.key))) not in self._pictures:
            self._pictures[key] = _describe(data, images and np.array(images.parameters["images"]))
        pictures, n_images = self._pictures[key]
        if (key := repr((network, layers, one_layer))) not in self._probes:
            self._probes[key] = _probe(network, layers, self.seed, one_layer)
        probe = self._probes[key]
        shape = probe.units.sizes["unit"], n_images
        parameters = {"network": network, "layers": layer_names(probe.units), "seed": self.seed}
        data = data | {"size": probe.size} if data["kind"] == "gratings" else data
        parameters |= {"data": data, "weights": probe.weights}
        cost = Cost(3e9, 5 + n_images * probe.seconds, 4.0 * shape[0] * shape[1])
        inputs, outside = {"images": images} if images else {}, pictures + probe.labels
        return Task(extract, "extract", parameters, inputs, cost, outside, shape, True), probe.units


def extract(
    out: Path,
    network: Given,
    layers: list,
    seed: int,
    data: Given,
    weights: str,
    images: xr.DataArray | None = None,
) -> None:
    from neurotopo.models.extraction.extractor import Extractor
    from neurotopo.models.extraction.streaming import fill_store, template_of
    from neurotopo.models.networks.weights import state_digest

    labels = None if images is None else images["image"].values
    pictures = _open_pictures(data, labels)
    extractor = Extractor(images=pictures, layer=layers, seed=seed, progress=False, **network)
    if network.get("weights") != "untrained" and state_digest(extractor.module) != weights:
        raise ValueError("The weights have changed since the run began. Run it again.")
    template = template_of(extractor)
    template = template if labels is None else template.assign_coords(image=labels)
    fill_store(extractor, template, out, out.name)  # whose name is a digest of the inputs


def _probe(network: Given, layers: list[str], seed: int, one_layer: bool) -> _Probe:
    """Show the model one picture, which also downloads its weights while that is possible."""
    from neurotopo.models.extraction.extractor import Extractor
    from neurotopo.models.extraction.streaming import template_of
    from neurotopo.models.networks.weights import state_digest

    options: Given = network | {"layer": layers or None, "seed": seed, "device": "cpu"}
    blank = np.zeros((1, 64, 64), np.uint8)
    extractor = Extractor(images=blank, only_last_default=one_layer, **options)
    start = time.perf_counter()
    extractor.respond(extractor.first_input[None])
    seconds = (time.perf_counter() - start) * min(n_threads(), 2)
    units = template_of(extractor)
    placed_on = [each for sheet in extractor.sheets.values() for each in sheet.placed_on]
    labels = fingerprint(units.isel(image=0, drop=True), digest(placed_on))
    size = extractor.first_input.shape[-1]
    return _Probe(units, state_digest(extractor.module), labels, seconds, size)


def _describe(data: Given, images: Any) -> tuple[str, int]:
    """The pictures' fingerprint, and their number."""
    if data["kind"] == "gratings":
        return "", _N_GRATINGS
    pictures = _open_pictures(data, images)
    if isinstance(pictures, xr.DataArray):
        return fingerprint(pictures), pictures.sizes["image"]
    paths = find_images(pictures) if isinstance(pictures, Path) else pictures
    names = (path.relative_to(data["images"]).as_posix() for path in paths)
    parts = (f"{n!a} {digest([path.read_bytes()])}" for n, path in zip(names, paths, strict=True))
    return digest(parts), len(paths)


def _open_pictures(data: Given, images: Any) -> xr.DataArray | list[Path] | Path:
    """The stimuli of these images, in this order."""
    if data["kind"] == "gratings":
        return nt.models.gratings(data["size"])
    if data["kind"] == "folder":
        return Path(data["images"])
    if data["kind"] in DATASETS:
        return nt.open_stimuli(data["kind"], images=images, root=data.get("root"))
    if "images" not in data:
        raise ValueError("a model needs pictures: give data.images, or use activations instead")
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
