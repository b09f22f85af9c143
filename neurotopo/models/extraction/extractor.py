"""Running images through a network and recording its layers."""

import copy
import math
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Integral
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import torch
import xarray as xr
from PIL import Image
from torch import nn
from torchvision.models import ResNet

from neurotopo.models.extraction.image_sources import image_source, picture_digests
from neurotopo.models.extraction.layer_maps import as_map, unit_places
from neurotopo.models.networks.cornet import CORnetS
from neurotopo.models.networks.hooks import evaluating, watching
from neurotopo.models.networks.named import Network, Transform, load_network
from neurotopo.models.networks.topographic import TopographicNetwork
from neurotopo.runtime.paths import PathLike
from neurotopo.runtime.resources import n_threads
from neurotopo.schema.options import examples, require_count
from neurotopo.schema.placing import ANY_PLACED_ON, PLACED_ON

Model = Network | nn.Module | str
Span = tuple[int, int]
Layers = str | Sequence[str] | None
Steps = int | Mapping[str, int]
TransformChoice = Transform | Literal[False] | None

MADE_FOR = "gratings_size"  # an attribute of images that must not be shrunk

# Threads that shared a module would record each other's images.
_IN_USE: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()


class Extractor:
    """Some layers of a network, and the images to show it. The first image fixes the shapes."""

    def __init__(
        self,
        model: Model,
        images: Any,
        *,
        layer: Layers = None,
        transform: TransformChoice = None,
        batch_size: int | None = None,
        weights: PathLike | None = None,
        positions: PathLike | None = None,
        step: Steps = -1,
        max_units: int | None = None,
        seed: int = 0,
        device: str | None = None,
        progress: bool = True,
        only_last_default: bool = False,
    ) -> None:
        """The options are those of `extract`."""
        if max_units is not None:
            require_count("max_units", max_units)
        self.images = image_source(images, raw=transform is False)
        network = load_network(model, weights, positions=positions, seed=seed, progress=progress)
        if layer is None and not network.layers:
            blocks = [name for name, _ in network.module.named_children()]
            raise ValueError(
                f"This model has no default layer. Choose one, as in {examples(blocks, 12)}."
            )
        defaults = network.layers[-1:] if only_last_default else network.layers
        self.steps = _steps_by_layer(defaults if layer is None else layer, step)
        self.batch_size = network.batch_size if batch_size is None else batch_size
        require_count("batch_size", self.batch_size)
        self.name = network.name
        self.transform: Any = network.preprocessing if transform is None else transform
        self.network, self.module = network, network.module
        self.sheets = {name: s for name, s in network.sheets.items() if name in self.steps}
        if isinstance(network.module, TopographicNetwork):
            self.module = network.module.backbone
        weight = next(
            (p for p in self.module.parameters() if p.is_floating_point()), torch.empty(0)
        )
        self.dtype, self.device = weight.dtype, choose_device(device, weight.device)
        if self.device != weight.device:
            owned = self.module if isinstance(model, str) else copy.deepcopy(self.module)
            self.module = owned.to(self.device)
        # Convolutions run faster channels-last, but a user's own code may assume the usual layout.
        self.channels_last = type(self.module) in (ResNet, CORnetS)
        self.first_input = self.input_at(0)
        size = self.first_input.shape[-1]
        if transform is not False and getattr(images, "attrs", {}).get(MADE_FOR, 0) > size:
            raise ValueError(
                f"This network sees {size} pixels a side, and shrinking these gratings would blank "
                f"the fine ones. Make them at its size, with models.gratings({size})."
            )
        maps = self._record(self.first_input[None])
        self.shapes = {name: tuple(maps[name].shape[1:]) for name in self.steps}
        counts = {name: math.prod(shape) for name, shape in self.shapes.items()}
        self.sample = _sample(counts, max_units, seed)
        self.sampling = {} if self.sample is None else {"max_units": max_units, "seed": seed}
        self.n_units = sum(counts.values()) if self.sample is None else len(self.sample)
        for name, shape in self.shapes.items():
            if name in self.sheets and (*shape, 1, 1)[:3] != self.sheets[name].shape:
                raise ValueError(
                    f"The sheet of {name} is for a {self.sheets[name].shape} map, but this "
                    f"transform gives {shape}. Use the network's own image size."
                )
        self.marks: dict[str, Any] = {}
        if placed_on := {each for sheet in self.sheets.values() for each in sheet.placed_on}:
            used = [each in placed_on for each in picture_digests(self.images, progress=progress)]
            self.marks = {PLACED_ON: ("image", used), ANY_PLACED_ON: any(used)}

    def prepare(self, image: Image.Image | np.ndarray) -> torch.Tensor:
        result = np.array(image, np.float32) if self.transform is False else self.transform(image)
        if not isinstance(result, torch.Tensor | np.ndarray):
            raise TypeError(
                f"transform must turn a PIL image into a tensor, not a {type(result).__name__}."
            )
        return torch.as_tensor(result)

    def input_at(self, index: int) -> torch.Tensor:
        return self._load(self.images.read(index, index + 1)[0], index)

    def _load(self, item: Any, index: int) -> torch.Tensor:
        return self.prepare(self.images.decode(item, index))

    def batches(self, spans: Iterable[Span]) -> Iterator[tuple[int, np.ndarray]]:
        """Each batch's first row and its (image, unit) responses. The next loads meanwhile."""
        with ThreadPoolExecutor(n_threads()) as pool:
            loading = self._start_loading(spans, pool)
            upcoming = next(loading, None)
            while upcoming:
                start, futures = upcoming
                upcoming = next(loading, None)
                inputs = [future.result() for future in futures]
                for index, tensor in enumerate(inputs, start):
                    self._check_shape(tensor, index)
                yield start, self.respond(self._stack(inputs))

    def _stack(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        if self.channels_last:
            return torch.stack([tensor.movedim(0, -1) for tensor in inputs]).movedim(-1, 1)
        return torch.stack(inputs)

    def _start_loading(
        self, spans: Iterable[Span], pool: ThreadPoolExecutor
    ) -> Iterator[tuple[int, list[Future[torch.Tensor]]]]:
        for first, last in spans:
            items = self.images.read(first, last)
            for start in range(first, last, self.batch_size):
                indices = range(start, min(start + self.batch_size, last))
                yield start, [pool.submit(self._load, items[i - first], i) for i in indices]

    def _check_shape(self, tensor: torch.Tensor, index: int) -> None:
        if tensor.shape != self.first_input.shape:
            label = examples([self.images.coords["image"].values[index]])
            raise ValueError(
                f"transform must give every image one shape, but gave {tuple(tensor.shape)} for "
                f"{label} and {tuple(self.first_input.shape)} for the first. Add a resize to it."
            )

    def respond(self, inputs: torch.Tensor) -> np.ndarray:
        maps = self._record(inputs)
        for name, shape in self.shapes.items():
            if maps[name].shape[1:] != shape:
                raise ValueError(f"The shape of {name!r} changes with the images or their number.")
        flat = [maps[name].flatten(1) for name in self.shapes]
        units = flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)
        return (units if self.sample is None else units[:, self.sample]).cpu().numpy()

    def _record(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        is_image = self.channels_last and inputs.ndim == 4
        layout = torch.channels_last if is_image else torch.contiguous_format
        inputs = inputs.to(self.device, self.dtype, memory_format=layout, copy=len(inputs) == 1)
        calls: dict[str, list[torch.Tensor | None]] = {name: [] for name in self.steps}

        def keep(name: str, output: Any) -> None:
            step, kept = self.steps[name], None
            if step < 0 or step == len(calls[name]):
                # A copy, since a later in-place operation may overwrite the output.
                kept = as_map(output, name, inputs).to(
                    torch.float32, copy=True, memory_format=torch.contiguous_format
                )
            calls[name].append(kept)

        lock = _IN_USE.setdefault(self.module, threading.Lock())
        with lock, evaluating(self.module), watching(self.module, self.steps, keep):
            self.module(inputs)
        return {name: _chosen_call(name, calls[name], step) for name, step in self.steps.items()}

    def labelled(self, values: Any) -> xr.DataArray:
        """(image, unit) values with their coordinates."""
        counts = [math.prod(shape) for shape in self.shapes.values()]
        places = np.hstack([unit_places(shape) for shape in self.shapes.values()])
        on_units = {"unit": np.arange(sum(counts)), "layer": np.repeat(list(self.shapes), counts)}
        on_units |= dict(zip(("channel", "row", "col"), places, strict=True))
        if self.sheets:
            positions = [
                self.sheets[name].positions if name in self.sheets else np.full((count, 2), np.nan)
                for name, count in zip(self.shapes, counts, strict=True)
            ]
            on_units["x"], on_units["y"] = np.vstack(positions).T
        if self.name:
            on_units["network"] = np.full(sum(counts), self.name)
        attrs = {
            "model": self.name or type(self.module).__name__,
            "steps": self.steps,
            "preprocessing": description(self.transform),
            **self.sampling,
        }
        responses = xr.DataArray(values, dims=("image", "unit"), name="activations", attrs=attrs)
        kept = slice(None) if self.sample is None else self.sample
        units = {name: ("unit", column[kept]) for name, column in on_units.items()}
        return responses.assign_coords(self.images.coords).assign_coords(units | self.marks)


def _sample(counts: dict[str, int], max_units: int | None, seed: int) -> np.ndarray | None:
    """The sorted numbers of at most `max_units` units of each layer; None if that is all.

    A layer's sample does not depend on which others are asked for.
    """
    if max_units is None or max_units >= max(counts.values()):
        return None
    starts = np.cumsum([0, *counts.values()])
    drawn = [np.random.default_rng(seed).permutation(n)[:max_units] for n in counts.values()]
    return np.sort(np.concatenate([own + start for own, start in zip(drawn, starts, strict=False)]))


def description(thing: object) -> str:
    """Its repr on one line, without memory addresses."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(thing).split()))


def _steps_by_layer(layer: str | Sequence[str], step: Steps) -> dict[str, int]:
    # The layers of a Sequential are named by their numbers.
    names = [str(name) for name in ([layer] if isinstance(layer, str | Integral) else layer)]
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"layer must name one or more different modules of this model, but got {names}. "
            "model.named_modules() or `neurotopo extract --list-layers` gives them all."
        )
    steps = dict(step) if isinstance(step, Mapping) else dict.fromkeys(names, step)
    if steps.keys() - set(names) or not all(isinstance(s, Integral) for s in steps.values()):
        raise ValueError(f"step must be an integer, or map some of {names} to one, but got {step}.")
    return {str(name): int(steps.get(name, -1)) for name in names}


def _chosen_call(name: str, calls: list[Any], step: int) -> torch.Tensor:
    if not calls:
        raise ValueError(f"The layer {name!r} never runs on these images. Choose one that does.")
    if not -len(calls) <= step < len(calls):
        raise ValueError(
            f"step must be between {-len(calls)} and {len(calls) - 1} for {name!r}, not {step}. "
            "To choose for each layer, pass a dict such as {'V4': 2}."
        )
    return calls[step]


def choose_device(asked: str | None, current: torch.device) -> torch.device:
    """By default a GPU if there is one; a model that is on one already stays there."""
    if asked is None:
        gpu = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        return gpu if gpu and current.type == "cpu" else current
    try:
        return torch.empty(0, device=asked).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"Cannot use device={asked!r}: {error} Try 'cpu' or 'cuda'.") from None
