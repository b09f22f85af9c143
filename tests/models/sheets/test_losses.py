from functools import partial

import numpy as np
import pytest
import torch
from scipy.ndimage import zoom
from scipy.spatial.distance import cosine, pdist
from torch import nn

from neurotopo import models
from neurotopo.models.sheets.losses import contrastive_loss


def random(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def naive_loss(activations, positions):
    activations = np.asarray(activations, float)
    with np.errstate(invalid="ignore"):
        pairs = np.corrcoef(activations.T)
    dead = np.ptp(activations, axis=0) == 0
    pairs[dead] = pairs[:, dead] = 0
    c = pairs[np.triu_indices(len(pairs), 1)]
    return (1 - np.corrcoef(c, 1 / (1 + pdist(positions)))[0, 1]) / 2


def test_spatial_loss_and_its_gradient():
    activations, positions = random(12, 9).requires_grad_(), random(9, 2, seed=1)
    loss = models.spatial_loss(activations, positions)
    assert loss.item() == pytest.approx(naive_loss(activations.detach(), positions))
    assert torch.autograd.gradcheck(lambda a: models.spatial_loss(a, positions), activations)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scale", [1e-2, 1, 1e4])
def test_dead_units_and_mixed_precision(dtype, scale):
    values, positions = (random(50, 30) * scale).relu(), random(30, 2, seed=1)
    values[:, 0], values[:, 1], values[:, 2] = 0, 0.1, 0.7
    activations = values.to(dtype).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        loss = models.spatial_loss(activations, positions)
    loss.backward()
    assert loss.item() == pytest.approx(
        naive_loss(activations.detach().double(), positions), abs=1e-5
    )
    assert activations.grad.isfinite().all()
    assert not activations.grad[:, :3].any()


@pytest.mark.parametrize("case", ["all dead", "all alike", "one place"])
def test_undefined_loss_is_a_half_without_gradient(case):
    values = {"all dead": torch.zeros(8, 6), "all alike": random(8, 1).repeat(1, 6)}
    activations = values.get(case, random(8, 6)).float().requires_grad_()
    loss = models.spatial_loss(activations, random(6, 2) * (case != "one place"))
    loss.backward()
    assert loss.item() == 0.5
    assert not activations.grad.any()


def test_mismatched_positions_are_refused():
    with pytest.raises(ValueError, match=r"\(4, 5\) and \(4, 2\)"):
        models.spatial_loss(random(4, 5), random(4, 2))


def test_contrastive_loss_is_infonce():
    views = nn.functional.normalize(random(8, 5), dim=1)
    weights = np.exp((views @ views.T).numpy() / 0.1)
    partners = [1, 0, 3, 2, 5, 4, 7, 6]
    terms = [
        -np.log(weights[i, j] / np.delete(weights[i], i).sum()) for i, j in enumerate(partners)
    ]
    loss = contrastive_loss(views[4:], views, offset=4, temperature=0.1)
    assert loss.item() == pytest.approx(np.mean(terms[4:]), rel=1e-5)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_any_backbone_gets_the_loss_of_the_right_units(layout):
    backbone = nn.Sequential(nn.Conv2d(3, 20, 3), nn.ReLU(inplace=True))
    sheet = models.attach_sheets(backbone, {"0": (5, 0.5)}, image_size=6).sheets["0"]
    units = np.random.default_rng(0).choice(320, (1, 40), replace=False)
    sheets = {"0": models.Sheet(sheet.shape, sheet.positions, sheet.window, units)}
    network = models.TopographicNetwork(backbone, sheets, image_size=6)
    images = random(16, 3, 6, 6).float().contiguous(memory_format=layout)
    _, losses = network.forward_with_losses(images, seed=[np.random.default_rng(0)] * 2)
    halves = backbone[0](images).detach().flatten(1)[:, units[0]].chunk(2)
    expected = np.mean([naive_loss(half, sheet.positions[units[0]]) for half in halves])
    assert losses["0"].item() == pytest.approx(expected, abs=1e-5)
    losses["0"].backward()
    assert backbone[0].weight.grad.any()
    with pytest.raises(ValueError, match="image_size=8"):
        models.TopographicNetwork(backbone, sheets, image_size=8)


def test_a_full_sized_neighbourhood_is_accurate_in_float32():
    positions = random(500, 2, seed=1)
    activations = (random(256, 2) @ positions.T + random(256, 500, seed=2)).relu()
    loss = models.spatial_loss(activations.float(), positions)
    assert loss.item() == pytest.approx(naive_loss(activations, positions), abs=1e-5)


def test_the_absolute_loss_is_the_mean_gap_between_correlation_and_closeness():
    rng = np.random.default_rng(0)
    activations, positions = rng.normal(size=(20, 30)), rng.uniform(0, 3, (30, 2))
    gaps = 1 - pdist(activations.T, "correlation") - 1 / (1 + pdist(positions))
    found = models.spatial_loss(torch.tensor(activations), torch.tensor(positions), kind="absolute")
    assert found.item() == pytest.approx(abs(gaps).mean())
    loss = partial(models.spatial_loss, positions=torch.tensor(positions), kind="absolute")
    assert torch.autograd.gradcheck(loss, torch.tensor(activations, requires_grad=True))


def test_topo_loss_compares_each_channel_with_a_blurred_grid():
    weights = np.random.default_rng(0).normal(size=(32, 5, 3, 3))
    grid = weights.reshape(4, 8, -1)
    small = zoom(grid, (1 / 2, 1 / 2, 1), order=1, mode="nearest", grid_mode=True)
    blurred = zoom(small, (2, 2, 1), order=1, mode="nearest", grid_mode=True)
    pairs = zip(grid.reshape(32, -1), blurred.reshape(32, -1), strict=True)
    expected = np.mean([cosine(*pair) for pair in pairs])
    assert models.topo_loss(torch.tensor(weights), shrink=2).item() == pytest.approx(expected, 1e-5)
