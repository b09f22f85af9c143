"""Training batches that depend only on the seed and the step, so that a run resumes exactly."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader, Dataset, Sampler
from torchvision import transforms

from neurotopo.datasets.files.pictures import find_images, read_image
from neurotopo.models.networks.hooks import seeded
from neurotopo.models.networks.preprocessing import Preprocessing
from neurotopo.models.training.recipes import Recipe
from neurotopo.store.digests import digest

Draw = tuple[int, int]  # an image's number, and the seed of its augmentation


class TrainingImages(Dataset):
    """A folder's images as augmented views, each with the number of its class (or 0)."""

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
        self.n_views = recipe.n_views
        self.augment = augmentation(recipe)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, draw: Draw) -> tuple[torch.Tensor, int]:
        index, seed = draw
        image = read_image(self.folder / self.names[index])
        with seeded(seed):
            views = [self.augment(image) for _ in range(self.n_views)]
        return torch.stack(views), self.labels[index]

    def fingerprint(self) -> str:
        """Of names and sizes: reading all of ImageNet at each start would take too long."""
        return digest(f"{name!a} {(self.folder / name).stat().st_size}\n" for name in self.names)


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


def augmentation(recipe: Recipe) -> transforms.Compose:
    jitter = transforms.ColorJitter(*recipe.jitter)
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(recipe.image_size, scale=(recipe.min_crop, 1)),
            transforms.RandomHorizontalFlip(),
            transforms.RandomApply([jitter], recipe.jitter_probability),
            transforms.RandomGrayscale(recipe.grey_probability),
            transforms.RandomApply([_blur], recipe.blur_probability),
            Preprocessing(recipe.image_size),
        ]
    )


def _blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(torch.empty(1).uniform_(0.1, 2).item()))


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
