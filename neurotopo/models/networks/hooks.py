"""Looking inside a network without changing it."""

import difflib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from neurotopo.schema.options import examples

_GENERATOR = threading.RLock()  # threads, such as a dask worker's, share torch's generator


def find_layer(network: nn.Module, name: str) -> nn.Module:
    layers = dict(network.named_modules(remove_duplicate=False))
    if name not in layers:
        names = [known for known in layers if known]
        close = difflib.get_close_matches(str(name), names, n=5, cutoff=0.5)
        raise ValueError(
            f"layer must name a module of the network, but got {name!r}. "
            + (f"The closest are {examples(close)}" if close else f"It has {examples(names, 12)}")
            + "; model.named_modules() or `neurotopo extract --list-layers` gives them all."
        )
    return layers[name]


@contextmanager
def watching(
    network: nn.Module, names: Iterable[str], on_output: Callable[[str, Any], None]
) -> Iterator[None]:
    """Call `on_output(name, output)` whenever one of the named layers runs."""
    with ExitStack() as stack:
        for name in names:

            def hook(_module: nn.Module, _inputs: Any, output: Any, name: str = name) -> None:
                on_output(name, output)

            stack.callback(find_layer(network, name).register_forward_hook(hook).remove)
        yield


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards each module is back in its own mode."""
    modes = [(module, module.training) for module in network.modules()]
    try:
        network.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator for a block, and leave the caller's random state as it was."""
    with _GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def blank_images(network: nn.Module, size: int, count: int = 2) -> torch.Tensor:
    """A batch for finding out shapes, on the network's device."""
    return next(network.parameters(), torch.empty(0)).new_zeros(count, 3, size, size)
