"""Hugging Face vision models, with their own preprocessing. No code is taken from the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import nn

from neurotopo.models.networks.hooks import seeded
from neurotopo.models.networks.preprocessing import Normalization, Stages
from neurotopo.models.networks.weights import PRETRAINED, UNTRAINED, load_weights
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import examples


@dataclass(frozen=True)
class HubPreprocessing:
    processor: Any

    def __call__(self, image: Image.Image, **options: bool) -> torch.Tensor:
        return self.processor(image, return_tensors="pt", **options)["pixel_values"][0]

    def stages(self) -> Stages:
        own = self.processor
        moments = (own.image_mean, own.image_std) if own.do_normalize else ([0], [1])
        normalization = Normalization(
            *moments, white=1 / own.rescale_factor if own.do_rescale else 1
        )
        return Stages(self._cut, normalization)

    def _cut(self, image: Image.Image) -> torch.Tensor:
        return self(image, do_rescale=False, do_normalize=False).permute(1, 2, 0)


@contextmanager
def _without_its_bar() -> Iterator[None]:
    """Loading takes a moment, and would draw a bar also under progress=False."""
    from transformers.utils import logging

    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)


def from_hub(name: str, weights: PathLike, seed: int) -> tuple[nn.Module, HubPreprocessing]:
    """`name` is a repository, or a folder that `save_pretrained` wrote."""
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        # The checkpoint's own class: a general one would add layers with random weights.
        kind = getattr(transformers, (config.architectures or ["none"])[0])
        with seeded(seed), _without_its_bar():
            module, report = (
                kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
                if weights == PRETRAINED
                else (kind(config), {"missing_keys": []})
            )
    except (OSError, ValueError, AttributeError) as error:
        raise OSError(
            f"Hugging Face could not provide {name} as a model of pictures: {error}"
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{name} has no weights for {examples(missing)}, which would be random.")
    if weights not in (PRETRAINED, UNTRAINED):
        load_weights(module, weights, name=name)
    # Such as CLIP, whose whole model would ask for text too.
    return getattr(module, "vision_model", module).eval(), HubPreprocessing(processor)
