"""Training batches that depend only on the seed and the step, so that a run resumes exactly."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, Sampler
from torchvision.transforms import ColorJitter, RandomResizedCrop

from neurotopo.datasets.files.pictures import find_images, read_image
from neurotopo.models.networks.hooks import seeded
from neurotopo.models.training.augmentation import Changes, as_changes, draw_look
from neurotopo.models.training.recipes import Recipe
from neurotopo.store.digests import digest, files_digest

Draw = tuple[int, int]  # an image's number, and the seed of its augmentation
_ASPECT_RATIOS = [3 / 4, 4 / 3]


class Batch(NamedTuple):
    pixels: torch.Tensor  # (view, colour, row, column) bytes; an image's views are adjacent
    changes: Changes
    labels: torch.Tensor  # each image's class, or 0


class TrainingImages(Dataset):
    """A folder's images as cropped views. Their colours are changed later, on the device."""

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        paths = find_images(folder)
        if len(paths) < recipe.batch_size:
            raise ValueError(
                f"batch_size is {recipe.batch_size}, but {folder} has only {len(paths)} images. "
                "Lower it."
            )
        self.folder = folder
        # One array and not a list, which each loader process would end up copying.
        self.names = np.array([path.relative_to(folder).as_posix() for path in paths])
        self.classes, self.labels = np.array([""]), np.zeros(len(paths), np.int64)
        if recipe.objective == "supervised":
            self.classes, self.labels = _classes(self.names, folder)
        self.recipe, self.jitter = recipe, ColorJitter(*recipe.jitter)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, draws: list[Draw]) -> Batch:
        n_views, size = self.recipe.n_views, self.recipe.image_size
        pixels, looks = torch.empty((len(draws), n_views, size, size, 3), dtype=torch.uint8), []
        with seeded(0):
            for views, (index, seed) in zip(pixels, draws, strict=True):
                image = read_image(self.folder / self.names[index])
                torch.default_generator.manual_seed(seed)
                for view in views:
                    view.copy_(self._crop(image))
                    looks.append(draw_look(self.recipe, self.jitter))
        labels = torch.from_numpy(self.labels[[index for index, _ in draws]])
        return Batch(pixels.flatten(0, 1).permute(0, 3, 1, 2), as_changes(looks), labels)

    def _crop(self, image: Image.Image) -> torch.Tensor:
        """torch resizes (row, column, colour) bytes as Pillow does, and four times as fast."""
        scale, size = [self.recipe.min_crop, 1], self.recipe.image_size
        top, left, height, width = RandomResizedCrop.get_params(image, scale, _ASPECT_RATIOS)
        content = bytearray(image.crop((left, top, left + width, top + height)).tobytes())
        part = torch.frombuffer(content, dtype=torch.uint8).view(1, height, width, 3)
        resized = functional.interpolate(
            part.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True
        )
        return resized[0].permute(1, 2, 0)

    def fingerprints(self, *, progress: bool) -> dict[str, str]:
        paths = [self.folder / name for name in self.names]
        sizes = (
            f"{n!a} {path.stat().st_size}\n" for n, path in zip(self.names, paths, strict=True)
        )
        contents = files_digest(paths, self.folder, progress=progress)
        return {"images": digest(sizes), "image_contents": contents}


def _classes(names: np.ndarray, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    classes, labels = np.unique([name.partition("/")[0] for name in names], return_inverse=True)
    loose = [name for name in names if "/" not in name]
    if loose or len(classes) < 2:
        found = f"{loose[0]} is in none" if loose else f"it has only {classes[0]}"
        raise ValueError(
            f"Supervised training needs a subfolder of {folder} for each of two or more classes, "
            f"but {found}."
        )
    return classes, labels


class StepSampler(Sampler):
    """One process's share of every batch of the run, from `first_step` on."""

    def __init__(self, n_images: int, recipe: Recipe, *, rank: int, n_processes: int) -> None:
        self.n_images, self.recipe = n_images, recipe
        self.rank, self.n_processes = rank, n_processes
        self.steps_per_epoch = n_images // recipe.batch_size
        self.first_step = 0

    def __len__(self) -> int:
        return self.steps_per_epoch * self.recipe.epochs

    def __iter__(self) -> Iterator[list[Draw]]:
        first_epoch, skipped = divmod(self.first_step, self.steps_per_epoch)
        for epoch in range(first_epoch, self.recipe.epochs):
            rng = np.random.default_rng([self.recipe.seed, epoch])
            order, seeds = rng.permutation(self.n_images), rng.integers(2**32, size=self.n_images)
            draws = np.column_stack([order, seeds])[: self.steps_per_epoch * self.recipe.batch_size]
            shares = draws.reshape(self.steps_per_epoch, self.n_processes, -1, 2)[:, self.rank]
            for share in shares[skipped if epoch == first_epoch else 0 :]:
                yield [(index, seed) for index, seed in share.tolist()]


class StepLoader(DataLoader):
    """Has no state beyond the step. These methods tell Lightning that it can be resumed."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
