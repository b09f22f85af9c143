"""A shortcut for the last convolutions of a network that sees small pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn
from torch.nn import functional


@contextmanager
def skipping_padding(network: nn.Module) -> Iterator[None]:
    """At 32 px, most taps of ResNet-18's last kernels lie on padding, and take half of a step."""
    plain = [
        module
        for module in network.modules()
        if type(module) is nn.Conv2d
        and (module.groups, module.dilation, module.padding_mode) == (1, (1, 1), "zeros")
        and not isinstance(module.padding, str)
        and "forward" not in vars(module)
    ]
    try:
        for module in plain:
            vars(module)["forward"] = partial(_convolve, module)
        yield
    finally:
        for module in plain:
            vars(module).pop("forward", None)


def _convolve(module: nn.Conv2d, inputs: torch.Tensor) -> torch.Tensor:
    """A convolution that gives one place is a matrix product with the taps that meet the input."""
    taps = []
    for size, kernel, stride, padding in zip(
        inputs.shape[-2:], module.kernel_size, module.stride, map(int, module.padding), strict=True
    ):
        if inputs.ndim != 4 or not size + padding <= kernel <= size + 2 * padding < kernel + stride:
            return nn.Conv2d.forward(module, inputs)
        taps.append(slice(padding, padding + size))
    weights = module.weight[:, :, taps[0], taps[1]].flatten(1)
    return functional.linear(inputs.flatten(1), weights, module.bias)[..., None, None]
