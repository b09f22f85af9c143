"""Recording some layers of a module, and running no more of it than they need."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torchvision.models import ResNet

from neurotopo.models.extraction.layer_maps import as_map, as_tensor, image_axis
from neurotopo.models.networks.cornet import CORnetS
from neurotopo.models.networks.hooks import evaluating, watching
from neurotopo.models.networks.task_networks import DetectorBody, StillSlowFast

# Threads that shared a module would record each other's images.
_IN_USE: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()
_SLOW_AND_ORDINARY = (StillSlowFast, DetectorBody)  # not worth two more pictures
_FLOAT32 = threading.RLock()
_ROUNDING = {torch.float32: 1e-3, torch.float64: 1e-3}  # of a response's length; else 5e-2


class _Finished(BaseException):
    """Leaves the forward pass. A model's own `except Exception` must not catch it."""


class Recorder:
    """`steps` says which call of each layer to keep. `example` is one input, on its device."""

    def __init__(self, module: nn.Module, steps: Mapping[str, int], example: torch.Tensor) -> None:
        self.module, self.steps, self.dtype = module, dict(steps), example.dtype
        # Convolutions run faster channels-last, but a user's own code may assume the usual layout.
        self.channels_last = type(module) in (ResNet, CORnetS)
        # Noise, since shuffling the parts of a blank picture would not show.
        generator = torch.Generator().manual_seed(0)
        inputs = example + torch.randn((2, *example.shape), generator=generator).to(example) / 10
        start, alone = time.perf_counter(), self._first_calls(inputs[:1])
        self.seconds = time.perf_counter() - start
        is_known = type(module) in _SLOW_AND_ORDINARY
        self.axes = dict.fromkeys(self.steps, 0) if is_known else self._checked_axes(inputs, alone)
        maps = {n: as_map(alone[n].movedim(self.axes[n], 0), inputs[:1]) for n in self.steps}
        self.shapes = {name: tuple(own.shape[1:]) for name, own in maps.items()}

    def _checked_axes(self, inputs: torch.Tensor, alone: dict[str, torch.Tensor]) -> dict[str, int]:
        """Shows the first input again, beside another."""
        together = self._run(inputs)
        axes = {n: image_axis(n, alone[n].shape, together[n].shape, 2) for n in self.steps}
        for name, axis in axes.items():
            difference = together[name].narrow(axis, 0, 1) - alone[name]
            if difference.norm() > _ROUNDING.get(self.dtype, 5e-2) * alone[name].norm():
                raise ValueError(
                    f"{name!r} responds to one picture in different ways, also in evaluation mode. "
                    "The model is random, as one that masks or shuffles its patches is, or it "
                    "mixes the pictures of a batch. Turn that off, or choose a layer before it."
                )
        return axes

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        """(image, unit) responses, layer after layer, in float32."""
        outputs, flat = self._run(inputs), []
        for name, shape in self.shapes.items():
            own = as_map(outputs[name].movedim(self.axes[name], 0), inputs)
            if own.shape != (len(inputs), *shape):
                raise ValueError(f"The shape of {name!r} changes with the images or their number.")
            flat.append(own.reshape(len(own), -1))
        return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)

    def _first_calls(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """Counts each layer's calls, so that later passes know when the last has come."""
        calls: dict[str, list[torch.Tensor]] = {name: [] for name in self.steps}

        def keep(name: str, output: Any) -> None:
            calls[name].append(_copy(output, name))
            if all(0 <= step < len(calls[each]) for each, step in self.steps.items()):
                raise _Finished

        self._watch(inputs.clone(), keep)
        self.steps = {n: _step_among(n, len(calls[n]), step) for n, step in self.steps.items()}
        return {name: calls[name][step] for name, step in self.steps.items()}

    def _run(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        n_calls, kept = dict.fromkeys(self.steps, 0), {}

        def keep(name: str, output: Any) -> None:
            if n_calls[name] == self.steps[name]:
                kept[name] = _copy(output, name)
            n_calls[name] += 1
            if len(kept) == len(self.steps):
                raise _Finished

        self._watch(inputs, keep)
        for name, step in self.steps.items():
            _step_among(name, n_calls[name], step)
        return kept

    def _watch(self, inputs: torch.Tensor, on_output: Any) -> None:
        is_image = self.channels_last and inputs.ndim == 4
        layout = torch.channels_last if is_image else torch.contiguous_format
        inputs = inputs.to(self.dtype).contiguous(memory_format=layout)
        with (
            _IN_USE.setdefault(self.module, threading.Lock()),
            evaluating(self.module),
            without_tf32(inputs.device),
            watching(self.module, self.steps, on_output),
            suppress(_Finished),
        ):
            self.module(inputs)


def _copy(output: Any, name: str) -> torch.Tensor:
    """A later in-place operation may overwrite the output."""
    return as_tensor(output, name).to(
        torch.float32, copy=True, memory_format=torch.contiguous_format
    )


def _step_among(name: str, n_calls: int, step: int) -> int:
    if not n_calls:
        raise ValueError(f"The layer {name!r} never runs on these images. Choose one that does.")
    if not -n_calls <= step < n_calls:
        raise ValueError(
            f"step must be between {-n_calls} and {n_calls - 1} for {name!r}, not {step}. "
            "To choose for each layer, pass a dict such as {'V4': 2}."
        )
    return step % n_calls


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """By default, NVIDIA's GPUs round a convolution's inputs to 10 bits, which the CPU does not."""
    if device.type != "cuda":
        yield
        return
    backends: list[Any] = [torch.backends.cudnn, torch.backends.cuda.matmul]
    with _FLOAT32:
        before = [backend.allow_tf32 for backend in backends]
        try:
            for backend in backends:
                backend.allow_tf32 = False
            yield
        finally:
            for backend, allowed in zip(backends, before, strict=True):
                backend.allow_tf32 = allowed
