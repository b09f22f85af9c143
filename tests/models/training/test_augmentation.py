"""The batched augmentations against torchvision's transforms of single pictures."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import functional

from neurotopo import models
from neurotopo.models.networks.hooks import seeded
from neurotopo.models.training.augmentation import Augmentation, as_changes, draw_look
from neurotopo.models.training.batches import TrainingImages

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="module")
def picture():
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(256, size=(4, 5, 3), dtype=np.uint8)).resize((50, 40))
    return Image.fromarray((np.array(coarse) * rng.uniform(0.6, 1, (40, 50, 1))).astype(np.uint8))


def augmented(recipe, pixels, changes):
    changes = type(changes)(*(part.to(DEVICE) for part in changes))
    return Augmentation(recipe).to(DEVICE)(pixels.to(DEVICE), changes).cpu()


def test_each_view_gets_torchvisions_changes_in_its_own_order(picture):
    recipe = models.preset("simclr", blur_probability=0)
    with seeded(0):
        looks = [draw_look(recipe, transforms.ColorJitter(*recipe.jitter)) for _ in range(80)]
    pixels, usual = functional.pil_to_tensor(picture), models.Preprocessing()
    views = augmented(recipe, pixels.expand(80, -1, -1, -1), as_changes(looks))
    names = ("brightness", "contrast", "saturation", "hue")
    for view, look in zip(views, looks, strict=True):
        expected = (pixels.flip(-1) if look.is_flipped else pixels) / 255
        for step in look.order:
            expected = getattr(functional, f"adjust_{names[step]}")(expected, look.amounts[step])
        expected = functional.rgb_to_grayscale(expected, 3) if look.is_grey else expected
        expected = functional.normalize(expected, usual.mean, usual.std)
        torch.testing.assert_close(view, expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize("name", ["simclr", "supervised"])
def test_the_views_have_the_published_distribution(picture, tmp_path, name):
    recipe, count = models.preset(name, image_size=24, batch_size=2), 1500
    for file in ("a/0.png", "b/1.png"):
        (tmp_path / file).parent.mkdir()
        picture.save(tmp_path / file)
    batch = TrainingImages(tmp_path, recipe)[[(0, seed) for seed in range(count)]]
    ours = augmented(recipe, batch.pixels, batch.changes)[:: recipe.n_views]

    def blur(image):
        return image.filter(ImageFilter.GaussianBlur(torch.empty(1).uniform_(0.1, 2).item()))

    steps = [
        transforms.RandomResizedCrop(24, scale=(0.08, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomApply([transforms.ColorJitter(*recipe.jitter)], recipe.jitter_probability),
        transforms.RandomGrayscale(recipe.grey_probability),
        transforms.RandomApply([blur], recipe.blur_probability),
        models.Preprocessing(24),
    ]
    with seeded(0):
        theirs = torch.stack([transforms.Compose(steps)(picture) for _ in range(count)])

    for seed in range(50):  # the same seed even gives the same view, but for Pillow's rounding
        with seeded(seed):
            assert (ours[seed] - transforms.Compose(steps)(picture)).abs().mean() < 0.05

    def statistics(views):
        colours = views.mean(dim=(2, 3)).T
        contrast, sharpness = views.std(dim=(2, 3)).mean(1), views.diff().abs().mean(dim=(1, 2, 3))
        tilt = (views[..., :12] - views[..., 12:]).mean(dim=(1, 2, 3))
        saturation = (views * torch.tensor(models.Preprocessing().std)[:, None, None]).diff(dim=1)
        return [
            *colours,
            contrast,
            sharpness,
            tilt,
            saturation.std(dim=(2, 3)).mean(1).round(decimals=4),
        ]

    for one, other in zip(statistics(ours), statistics(theirs), strict=True):
        assert ks_2samp(one, other).pvalue > 0.002
