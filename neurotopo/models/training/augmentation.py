"""The published augmentations after the crop, for a whole batch on its device.

torchvision and kornia give all of a batch one order of the colour changes, and torchvision one
strength too. Here each view has its own, as in torchvision's transforms of single pictures.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ive
from torch import nn
from torch.nn import functional
from torchvision.transforms import ColorJitter

from neurotopo.models.networks.preprocessing import Normalization
from neurotopo.models.training.recipes import Recipe

_LUMA = (0.299, 0.587, 0.114)
_SIGMAS, _BLUR_RADIUS = (0.1, 2.0), 6


class Changes(NamedTuple):
    """What happens to each view. The first dimension is the view's."""

    flip: torch.Tensor  # 0 or 1
    blends: torch.Tensor  # (view, step, 3): the weights of a pixel, its grey and the mean grey
    hue: torch.Tensor  # in turns, after half of the steps
    grey: torch.Tensor  # 0 or 1
    blur: torch.Tensor  # (view, tap)


class Look(NamedTuple):
    """One view's random choices."""

    is_flipped: bool
    order: list[int]  # of brightness, contrast, saturation and hue
    amounts: list[float]  # three factors, and the turn of the hue
    is_grey: bool
    sigma: float


def draw_look(recipe: Recipe, jitter: ColorJitter) -> Look:
    """From torch's generator, just as torchvision's transforms of a single picture draw theirs."""
    is_flipped, order, amounts = _happens(0.5), [0, 1, 2, 3], [1.0, 1.0, 1.0, 0.0]
    if _happens(recipe.jitter_probability):
        drawn, *given = jitter.get_params(
            jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue
        )
        order = drawn.tolist()
        amounts = [usual if own is None else own for own, usual in zip(given, amounts, strict=True)]
    is_grey, is_blurred = _happens(recipe.grey_probability), _happens(recipe.blur_probability)
    return Look(
        is_flipped,
        order,
        amounts,
        is_grey,
        torch.empty(1).uniform_(*_SIGMAS).item() if is_blurred else 0,
    )


def _happens(probability: float) -> bool:
    return torch.rand(1).item() < probability


def as_changes(looks: list[Look]) -> Changes:
    is_flipped, order, amounts, is_grey, sigma = map(np.array, zip(*looks, strict=True))
    factors, turn = amounts[:, :3, None], order.argsort()
    # Brightness blends with black, contrast with the mean grey, and saturation with a pixel's grey.
    weights = np.concatenate([factors, (1 - factors) * [[0, 0], [0, 1], [1, 0]]], axis=-1)
    blends = np.tile([1.0, 0, 0], (len(looks), 6, 1))
    blends[np.arange(len(looks))[:, None], turn[:, :3] + 2 * (turn[:, :3] > turn[:, 3:])] = weights
    # The discrete Gaussian has the variance σ² even below a pixel, as Pillow's blur does.
    taps = ive(abs(np.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1)), sigma[:, None] ** 2)
    parts = (is_flipped, blends, amounts[:, 3], is_grey, taps / taps.sum(axis=1, keepdims=True))
    return Changes(*(torch.tensor(part, dtype=torch.float32) for part in parts))


class Augmentation(nn.Module):
    """From (view, colour, row, column) bytes to the network's input. Nothing waits for a result."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.normalization = recipe, Normalization(white=1)

    @torch.no_grad()
    def forward(self, pixels: torch.Tensor, changes: Changes) -> torch.Tensor:
        with torch.autocast(pixels.device.type, enabled=False):
            views = pixels.contiguous()  # each colour's plane apart, which the steps prefer
            views = torch.where(changes.flip[:, None, None, None] > 0, views.flip(-1), views) / 255
            if self.recipe.jitter_probability:
                for step, weights in enumerate(changes.blends.unbind(1)):
                    views = _turn_hue(views, changes.hue) if step == 3 else views
                    _blend(views, *weights.T[..., None, None, None])
            if self.recipe.grey_probability:
                views.lerp_(_grey(views), changes.grey[:, None, None, None])
            if self.recipe.blur_probability:
                views = _blur(views, changes.blur)
            return self.normalization(views).contiguous(memory_format=torch.channels_last)


def _grey(views: torch.Tensor) -> torch.Tensor:
    red, green, blue = views.split(1, dim=1)
    return (red * _LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])


def _blend(views: torch.Tensor, own: torch.Tensor, local: torch.Tensor, mean: torch.Tensor) -> None:
    grey = _grey(views)
    other = torch.addcmul(mean * grey.mean(dim=(2, 3), keepdim=True), local, grey)
    torch.addcmul(other, own, views, out=views).clamp_(0, 1)


def _turn_hue(views: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    """Keeps HSV's value and saturation, which are given by the largest and smallest colour."""
    red, green, blue = views.unbind(1)
    high = torch.maximum(torch.maximum(red, green), blue)
    chroma = high - torch.minimum(torch.minimum(red, green), blue)
    others = torch.where(green == high, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(red == high, green - blue, others).div_(chroma.clamp(min=1e-8))
    sixths = sixths.add_(6 * turns[:, None, None]).div_(6)
    for colour, start in zip((red, green, blue), (5 / 6, 3 / 6, 1 / 6), strict=True):
        place = (sixths + (start + 1)).frac_().mul_(6)
        torch.addcmul(high, place.sub_(2).abs_().sub_(2).clamp_(-1, 0), chroma, out=colour)
    return views


def _blur(views: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    planes = functional.pad(views, (_BLUR_RADIUS,) * 4, mode="replicate").flatten(0, 1)[None]
    across = taps[:, None].expand(-1, 3, -1).reshape(-1, 1, 1, taps.shape[1])
    for kernel in (across, across.mT):
        planes = functional.conv2d(planes, kernel, groups=len(across))
    return planes.reshape(views.shape)
