"""Running images through a network and recording its layers."""

import copy
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from numbers import Integral
from typing import Any, Literal, TypeVar

import numpy as np
import torch
import xarray as xr
from PIL import Image
from torch import nn

from neurotopo.models.extraction.image_sources import image_source, picture_digests
from neurotopo.models.extraction.layer_maps import unit_places
from neurotopo.models.extraction.recorder import Recorder
from neurotopo.models.networks.named import Network, Transform, load_network
from neurotopo.models.networks.preprocessing import stages_of
from neurotopo.models.networks.topographic import TopographicNetwork
from neurotopo.runtime.paths import PathLike
from neurotopo.runtime.threads import n_threads
from neurotopo.schema.options import examples, require_count, require_given
from neurotopo.schema.placing import ANY_PLACED_ON, PLACED_ON

Model = Network | nn.Module | str
Item = TypeVar("Item")
Span = tuple[int, int]
Layers = str | Sequence[str] | None
Steps = int | Mapping[str, int]
TransformChoice = Transform | Literal[False] | None

MADE_FOR = "gratings_size"  # an attribute of images that must not be shrunk

_GPU_BATCHES = 4  # a GPU takes this many of the CPU's batches at once
_TRANSFORM_TRIALS, _TRIAL_SECONDS = 256, 0.3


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
        require_given(require_count, max_units=max_units)
        self.images = image_source(images, raw=transform is False)
        network = load_network(model, weights, positions=positions, seed=seed, progress=progress)
        if layer is None and not network.layers:
            blocks = [name for name, _ in network.module.named_children()]
            raise ValueError(
                f"This model has no default layer. Choose one, as in {examples(blocks, 12)}."
            )
        defaults = network.layers[-1:] if only_last_default else network.layers
        self.steps = _steps_by_layer(defaults if layer is None else layer, step)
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
        usual = network.batch_size * (1 if self.device.type == "cpu" else _GPU_BATCHES)
        self.batch_size = usual if batch_size is None else batch_size
        require_count("batch_size", self.batch_size)
        self.stages = stages_of(self.transform)
        self.finish = self.stages.normalization.to(self.device) if self.stages else nn.Identity()
        self.first_input = self.input_at(0)
        self._check_stages()
        size = self.first_input.shape[-1]
        if transform is not False and getattr(images, "attrs", {}).get(MADE_FOR, 0) > size:
            raise ValueError(
                f"This network sees {size} pixels a side, and shrinking these gratings would blank "
                f"the fine ones. Make them at its size, with models.gratings({size})."
            )
        if transform is not False and not self.stages:
            self._require_fixed_transform()
        self.recorder = Recorder(
            self.module, self.steps, self.first_input.to(self.device, self.dtype)
        )
        self.shapes = self.recorder.shapes
        counts = {name: math.prod(shape) for name, shape in self.shapes.items()}
        self.sample = _sample(counts, max_units, seed)
        self._columns = None if self.sample is None else torch.tensor(self.sample).to(self.device)
        self.sampling = {} if self.sample is None else {"max_units": max_units, "seed": seed}
        self.n_units = sum(counts.values()) if self.sample is None else len(self.sample)
        for name, shape in self.shapes.items():
            if name in self.sheets and (*shape, 1, 1)[:3] != self.sheets[name].shape:
                raise ValueError(
                    f"The sheet of {name} is for a {self.sheets[name].shape} map, but this "
                    f"transform gives {shape}. Use the image size that the sheet was made at."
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
        return self.prepare(self._picture(index))

    def _picture(self, index: int) -> Any:
        item: Any = self.images.read(index, index + 1)[0]
        return self.images.decode(item, index)

    def pattern(self) -> Image.Image:
        """Noise of the first picture's size, on which any change by the transform shows."""
        shape = (*self._picture(0).size[::-1], 3)
        return Image.fromarray(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))

    def _check_stages(self) -> None:
        """A few libraries' transforms do more than cut and normalise. Those run whole."""
        if self.stages:
            staged = self.finish(self._stack([self._cut(self.pattern())]).to(self.device))[0].cpu()
            whole = self.prepare(self.pattern())
            if staged.shape != whole.shape or not torch.allclose(staged, whole, atol=1e-4):
                self.stages, self.finish = None, nn.Identity()

    def _require_fixed_transform(self) -> None:
        pattern, deadline = self.pattern(), time.monotonic() + _TRIAL_SECONDS
        first = self.prepare(pattern.copy())
        for trial in range(_TRANSFORM_TRIALS):
            if not torch.equal(self.prepare(pattern.copy()).nan_to_num(), first.nan_to_num()):
                raise ValueError(
                    "transform is random: it gives one picture in different ways, so the responses "
                    "could not be repeated. Use one that is meant for evaluation."
                )
            if trial > _TRANSFORM_TRIALS // 32 and time.monotonic() > deadline:
                break

    def _cut(self, picture: Any) -> torch.Tensor:
        if not self.stages:
            return self.prepare(picture)
        pixels = self.stages.cut(picture)
        return torch.as_tensor(
            np.array(pixels) if isinstance(pixels, Image.Image) else pixels
        ).movedim(-1, 0)

    def _load(self, item: Any, index: int) -> torch.Tensor:
        return self._cut(self.images.decode(item, index))

    def batches(self, spans: Iterable[Span]) -> Iterator[tuple[int, np.ndarray]]:
        """Each batch's first row and its (image, unit) responses.

        While the caller has one, the device works on the next, and threads decode the one after.
        """
        with ThreadPoolExecutor(n_threads()) as pool:
            started = (self._start(*each) for each in _one_ahead(self._start_loading(spans, pool)))
            for start, responses, arrival in _one_ahead(started):
                if arrival:
                    arrival.synchronize()
                yield start, responses.numpy()

    def _start(self, start: int, loading: list[Future]) -> tuple[int, torch.Tensor, Any]:
        inputs = [future.result() for future in loading]
        for index, tensor in enumerate(inputs, start):
            self._check_shape(tensor, index)
        is_cuda = self.device.type == "cuda"
        batch = self._stack(inputs, pinned=is_cuda).to(self.device, non_blocking=is_cuda)
        responses = self._units(self.finish(batch)).to("cpu", non_blocking=is_cuda)
        return start, responses, is_cuda and torch.cuda.current_stream(self.device).record_event()

    def _stack(self, inputs: list[torch.Tensor], *, pinned: bool = False) -> torch.Tensor:
        """In the layout that they have: pictures' colours are last."""
        axis = -1 if self.stages else 0
        parts = [tensor.movedim(0, axis) for tensor in inputs]
        batch = torch.empty((len(parts), *parts[0].shape), dtype=parts[0].dtype, pin_memory=pinned)
        return torch.stack(parts, out=batch).movedim(-1 if self.stages else 1, 1)

    def _start_loading(
        self, spans: Iterable[Span], pool: ThreadPoolExecutor
    ) -> Iterator[tuple[int, list[Future[torch.Tensor]]]]:
        for first, last in spans:
            items = self.images.read(first, last)
            size = self.batch_size
            for start in range(first, last, size):
                indices = range(start, min(start + size, last))
                yield start, [pool.submit(self._load, items[i - first], i) for i in indices]

    def _check_shape(self, tensor: torch.Tensor, index: int) -> None:
        if tensor.shape != self.first_input.shape:
            label = examples([self.images.coords["image"].values[index]])
            raise ValueError(
                f"transform must give every image one shape, but gave {tuple(tensor.shape)} for "
                f"{label} and {tuple(self.first_input.shape)} for the first. Add a resize to it."
            )

    def respond(self, inputs: torch.Tensor) -> np.ndarray:
        return self._units(inputs.to(self.device, copy=True)).cpu().numpy()

    def _units(self, inputs: torch.Tensor) -> torch.Tensor:
        """A batch that does not fit on the device is halved, and so are all after it."""
        if len(inputs) > self.batch_size:
            return torch.cat([self._units(part) for part in inputs.split(self.batch_size)])
        try:
            units = self.recorder(inputs)
            return units if self._columns is None else units[:, self._columns]
        except torch.OutOfMemoryError:
            if len(inputs) == 1:
                raise MemoryError(
                    f"One picture does not fit on {self.device}. Try device='cpu'."
                ) from None
        self.batch_size = len(inputs) // 2
        return self._units(inputs)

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


def _one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Makes each item before it gives the one before."""
    waiting = list(islice(items, 1))
    while waiting:
        try:
            waiting += islice(items, 1)
        finally:  # what is ready is not lost to an error in the next
            yield waiting.pop(0)


def usable_device(name: str | None) -> str | None:
    """A machine may have a GPU that this build of torch cannot use."""
    return "cpu" if str(name).startswith("cuda") and not torch.cuda.is_available() else name


def choose_device(asked: str | None, current: torch.device) -> torch.device:
    """By default a GPU if there is one; a model that is on one already stays there."""
    if asked is None:
        gpu = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        return gpu if gpu and current.type == "cpu" else current
    try:
        return torch.empty(0, device=asked).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"Cannot use device={asked!r}: {error} Try 'cpu' or 'cuda'.") from None
