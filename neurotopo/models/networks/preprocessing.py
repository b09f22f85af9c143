"""From an image to a network's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.transforms import functional

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Normalization(nn.Module):
    """Scales (..., colour, row, column) pixels to [0, 1], and normalises each colour."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(
        self,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        *,
        white: float = 255,
    ) -> None:
        super().__init__()
        means, spreads = (
            np.array([*map(float, v)], np.float32)[:, None, None] for v in (mean, std)
        )
        self.register_buffer("scale", torch.tensor(1 / (white * spreads)), persistent=False)
        self.register_buffer("shift", torch.tensor(means / spreads), persistent=False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels * self.scale).sub_(self.shift)


class Stages(NamedTuple):
    """A transform in two parts. Only bytes go from a decoding thread to the device."""

    cut: Callable[[Image.Image], Any]  # gives (row, column, colour) bytes, at the final size
    normalization: Normalization


@dataclass(frozen=True)
class Preprocessing:
    """Resize the whole image to a square, scale it to [0, 1] and normalise each colour.

    Nothing is cropped: the network sees all that the subject saw.
    """

    size: int = 224
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def stages(self) -> Stages:
        return Stages(self._resized, Normalization(self.mean, self.std))

    def _resized(self, image: Image.Image) -> Image.Image:
        return image.resize((self.size, self.size), Image.Resampling.BILINEAR)

    def __call__(self, image: Image.Image) -> torch.Tensor:
        cut, normalization = self.stages()
        return normalization(torch.from_numpy(np.array(cut(image))).permute(2, 0, 1))


def stages_of(transform: Any) -> Stages | None:
    """Of the named networks' own transforms; None for any other."""
    if hasattr(transform, "stages"):
        return transform.stages()
    if type(transform).__name__ == "ImageClassification":  # torchvision's, which is private

        def cut(image: Image.Image) -> Image.Image:
            resized = functional.resize(image, transform.resize_size, transform.interpolation)
            return functional.center_crop(resized, transform.crop_size)

        return Stages(cut, Normalization(transform.mean, transform.std))
    steps = transform.transforms if type(transform) is transforms.Compose else []
    kinds = [type(step).__name__ for step in steps]
    if kinds[-2:] == ["MaybeToTensor", "Normalize"] and set(kinds[:-2]) <= {"Resize", "CenterCrop"}:
        return Stages(transforms.Compose(steps[:-2]), Normalization(steps[-1].mean, steps[-1].std))
    return None
