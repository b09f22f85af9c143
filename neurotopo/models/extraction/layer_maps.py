"""Reading a layer's output as (image, channel, row, column), whatever its own layout."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def as_tensor(output: Any, layer: str) -> torch.Tensor:
    if isinstance(output, Mapping) and "last_hidden_state" in output:  # Hugging Face's
        output = output["last_hidden_state"]
    if isinstance(output, tuple | list):
        # Attention layers return their result beside weights that were not asked for.
        present = [item for item in output if item is not None]
        output = present[0] if len(present) == 1 else output
    if not isinstance(output, torch.Tensor):
        raise ValueError(
            f"layer must give one tensor, but {layer!r} gives a {type(output).__name__}. "
            "Choose one of the modules inside it."
        )
    return output


def image_axis(layer: str, of_one: torch.Size, of_several: torch.Size, n_images: int) -> int:
    """The axis that grows with the batch. It need not be the first: CLIP puts its tokens there."""
    for axis in range(len(of_one) if len(of_one) <= 5 else 0):
        if of_one[axis] == 1 and of_several == (*of_one[:axis], n_images, *of_one[axis + 1 :]):
            return axis
    raise ValueError(
        f"layer must give one row for each image, but {layer!r} gives {tuple(of_several)} "
        f"for {n_images} images. Choose a module around it."
    )


def as_map(output: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    """(image, channel), (image, channel, token) or (image, channel, row, column). May be a view."""
    if output.ndim == 1:
        return output[:, None]
    if output.ndim == 3:
        return output.transpose(1, 2)
    if output.ndim == 5:
        return output.mean(dim=2)
    # A square image gives a square map, which shows where layers such as Swin's keep channels.
    is_square = inputs.ndim == 4 and inputs.shape[2] == inputs.shape[3]
    if is_square and output.ndim == 4 and output.shape[1] == output.shape[2] != output.shape[3]:
        return output.permute(0, 3, 1, 2)
    return output


def unit_places(shape: tuple[int, ...]) -> np.ndarray:
    """The channel, row and column of each unit. Tokens before the patch grid are in row −1."""
    if len(shape) != 2:
        return np.indices((*shape, 1, 1)[:3], np.int32).reshape(3, -1)
    channel, token = np.indices(shape, np.int32).reshape(2, -1)
    side = math.isqrt(shape[1])
    patch = token - (shape[1] - side**2)
    return np.stack(
        [channel, np.maximum(patch // side, -1), np.where(patch < 0, token, patch % side)]
    )
