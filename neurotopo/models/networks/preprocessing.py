"""From an image to a network's input."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Preprocessing:
    """Resize the whole image to a square, scale it to [0, 1] and normalise each colour.

    Nothing is cropped: the network sees all that the subject saw.
    """

    size: int = 224
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def __call__(self, image: Image.Image) -> torch.Tensor:
        resized = image.resize((self.size, self.size), Image.Resampling.BILINEAR)
        # NumPy keeps to one thread, beside the network's pool, and is fastest on whole rows.
        rows = np.asarray(resized).reshape(self.size, -1).astype(np.float32)
        mean, std = (np.tile(np.array(v, np.float32), self.size) for v in (self.mean, self.std))
        rows *= 1 / (255 * std)
        rows -= mean / std
        return torch.from_numpy(rows.reshape(self.size, self.size, 3)).permute(2, 0, 1)
