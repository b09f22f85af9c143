import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
import typer
from lightning.fabric.utilities import move_data_to_device
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import neurotopo as nt
from neurotopo import models
from neurotopo.models.networks.hooks import seeded
from neurotopo.models.training.batches import TrainingImages
from neurotopo.models.training.convolutions import skipping_padding
from neurotopo.models.training.objective import Objective

TINY = {"image_size": 8, "batch_size": 8, "spatial_batch": 8, "epochs": 3, "n_neighborhoods": 20}


def tiny_network(*extras, kernel=3):
    with seeded(0):
        backbone = nn.Sequential(nn.Conv2d(3, 32, kernel, 2), *extras, nn.ReLU())
    return models.attach_sheets(backbone, {"0": (5, 0.7)}, image_size=8)


def train(images, out, name="simclr", network=None, changes=None, **options):
    recipe = models.preset(name, **TINY | (changes or {}))
    options = {"accelerator": "cpu", "progress": False} | options
    return models.train(images, out, recipe, network=network or tiny_network(), **options)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """26 noisy pictures, dark or light."""
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for name, low in (("dark", 0), ("light", 150)):
        (folder / name).mkdir()
        for number in range(13):
            pixels = rng.integers(low, low + 100, (3, 3, 3), np.uint8)
            Image.fromarray(pixels).resize((12, 12)).save(folder / name / f"{name}{number}.png")
    return folder


def test_presets_are_the_published_recipes():
    simclr, supervised = models.preset("simclr"), models.preset("supervised")
    for recipe in (simclr, supervised):
        assert (recipe.epochs, recipe.batch_size, recipe.learning_rate) == (200, 512, 0.6)
        assert (recipe.momentum, recipe.weight_decay, recipe.spatial_batch) == (0.9, 1e-6, 256)
    assert (simclr.nesterov, simclr.sync_batchnorm, simclr.temperature) == (False, True, 0.1)
    assert (supervised.nesterov, supervised.sync_batchnorm) == (True, False)
    for changes, message in [({"alpha": -1}, "alpha=-1"), ({"alpah": 1}, "A recipe has")]:
        with pytest.raises(ValueError, match=message):
            models.preset("simclr", **changes)


@pytest.mark.parametrize("name", ["simclr", "supervised"])
def test_resuming_mid_epoch_is_exact(images, tmp_path, name):
    network = tiny_network(nn.BatchNorm2d(32), nn.Dropout(0.2))
    random_state = torch.get_rng_state()
    whole = train(images, tmp_path / "whole", name, network)
    assert torch.equal(random_state, torch.get_rng_state())
    train(images, tmp_path / "parts", name, network, stop_after=2)
    with pytest.raises(FileNotFoundError, match="unfinished"):
        models.load_trained(tmp_path / "parts")
    # As after a kill: the log runs on past the last checkpoint.
    checkpoint = (tmp_path / "parts" / "checkpoint.ckpt").read_bytes()
    train(images, tmp_path / "parts", name, network, stop_after=4)
    (tmp_path / "parts" / "checkpoint.ckpt").write_bytes(checkpoint)
    train(images, tmp_path / "parts", name, network, stop_after=6, workers=1)
    train(images, tmp_path / "parts", name, network)
    (tmp_path / "parts" / "model.pt").unlink()  # as if killed just after the last checkpoint
    train(images, tmp_path / "parts", name, network)

    blank = tiny_network(nn.BatchNorm2d(32), nn.Dropout(0.2)).backbone
    resumed = models.load_trained(tmp_path / "parts", backbone=blank)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert not torch.equal(whole.backbone[0].weight, network.backbone[0].weight)
    log = models.read_log(tmp_path / "parts")
    pd.testing.assert_frame_equal(log, models.read_log(tmp_path / "whole"))
    alpha = models.preset(name).alpha
    np.testing.assert_allclose(log.loss, log.task_loss + alpha * log["spatial_loss/0"], rtol=1e-5)
    cosine = 0.3 * 8 / 256 * (1 + np.cos(np.pi * np.arange(9) / 9)) / 2
    np.testing.assert_allclose(log.learning_rate, cosine)


def test_a_folder_is_resumed_only_with_its_own_settings(images, tmp_path):
    train(images, tmp_path, stop_after=1)
    with pytest.raises(FileExistsError, match=r"alpha was 0\.25 and is now 0\.5"):
        train(images, tmp_path, changes={"alpha": 0.5})
    with pytest.raises(FileExistsError, match="images was"):
        train(images / "dark", tmp_path)
    with pytest.raises(FileExistsError, match="initial_positions was"):
        train(images, tmp_path, positions="shuffled")
    with pytest.raises(FileExistsError, match="neither empty nor"):
        train(images, tmp_path / "sheets")


def test_other_pictures_of_the_same_names_sizes_and_dates_are_refused(images, tmp_path):
    folder = shutil.copytree(images, tmp_path / "images")
    Image.new("RGB", (12, 12), "red").save(path := folder / "dark/one.bmp")
    train(folder, tmp_path / "run", stop_after=1)
    train(shutil.copytree(folder, tmp_path / "moved"), tmp_path / "run")
    before = path.stat()
    Image.new("RGB", (12, 12), "blue").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileExistsError, match="image_contents was"):
        train(folder, tmp_path / "run")


@pytest.mark.parametrize(
    ("tasks", "has_srun", "devices", "nodes"), [(2, True, 4, 1), (4, False, 2, 2), (1, True, 2, 2)]
)
def test_slurm_tasks_that_are_not_the_devices_are_refused(
    images, tmp_path, monkeypatch, tasks, has_srun, devices, nodes
):
    monkeypatch.setenv("SLURM_NTASKS", str(tasks))
    if has_srun:
        monkeypatch.setenv("SLURM_STEP_ID", "0")
    with pytest.raises(ValueError, match=f"--ntasks-per-node={devices}"):
        train(images, tmp_path, devices=devices, nodes=nodes)


@pytest.mark.parametrize("kind", ["relative", "absolute", "topoloss"])
def test_a_step_never_asks_the_device_for_a_value(images, kind, monkeypatch):
    """torch's meta device has shapes and no values, so whatever would wait for one fails on it."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which it lacks
    recipe = models.preset("simclr", **TINY, spatial_loss=kind)
    data = TrainingImages(images, recipe)
    objective = Objective(tiny_network(), data, recipe, workers=0)
    objective.trainer = lightning.Trainer(accelerator="cpu", logger=False)
    objective.trainer.optimizers = [objective.configure_optimizers()["optimizer"]]
    batch = move_data_to_device(data[[(number, number) for number in range(8)]], "meta")
    objective.to("meta").training_step(batch, 0).backward()
    assert all(weight.grad.is_meta for weight in objective.parameters())


def test_skipping_the_padding_changes_no_output_or_gradient():
    network, pixels = models.topographic_resnet18(image_size=32).double(), torch.rand(4, 3, 32, 32)
    found = []
    for context in (nullcontext(), skipping_padding(network)):
        with context:
            output = network(pixels.double())
        found.append((output, torch.autograd.grad(output.square().sum(), network.parameters())))
    torch.testing.assert_close(*found)


def test_the_task_is_learnt_and_only_alpha_smooths_the_sheet(images, tmp_path):
    ends, network = {}, tiny_network(kernel=8)  # one location, so units share no weights
    for alpha in (0, 5):
        changes = {"alpha": alpha, "epochs": 25, "base_learning_rate": 1, "jitter": (0, 0, 0, 0)}
        train(images, tmp_path / str(alpha), "supervised", network, changes, checkpoint_every=99)
        ends[alpha] = models.read_log(tmp_path / str(alpha)).tail(15).mean()
    assert max(end.task_loss for end in ends.values()) < 0.2
    assert ends[0].spatial_loss > 0.47
    assert ends[5].spatial_loss < ends[0].spatial_loss - 0.02


def test_positions_are_optimised_on_another_runs_responses(images, tmp_path):
    plain = train(images, tmp_path / "plain", changes={"alpha": 0, "epochs": 1})
    changes = {"n_swaps": 10_000, "epochs": 1}
    sheet = train(
        images, tmp_path / "next", changes=changes, optimize_from=tmp_path / "plain"
    ).sheets["0"]
    responses = torch.tensor(models.extract(plain, models.gratings(8)).values)
    before, after = (
        models.spatial_loss(responses, s.positions) for s in (plain.sheets["0"], sheet)
    )
    assert after < before - 0.1
    third = train(images, tmp_path / "third", positions=tmp_path / "next" / "sheets", stop_after=1)
    np.testing.assert_array_equal(third.sheets["0"].positions, sheet.positions)


def test_tensorboard_logs_each_loss_under_mixed_precision(images, tmp_path):
    train(images, tmp_path, logger="tensorboard", precision="bf16-mixed", changes={"epochs": 1})
    events = EventAccumulator(str(tmp_path / "logs" / "version_0")).Reload()
    for name in ("loss", "task_loss", "spatial_loss", "spatial_loss/0"):
        assert [event.step for event in events.Scalars(name) if event.value > 0] == [0, 1, 2]


def test_two_processes_train_as_one_does(images, tmp_path):
    """Without batch norm the two agree, provided that negatives and their gradients are shared."""
    alone = train(images, tmp_path / "one")
    # In a SLURM job of one task, the two processes must still both be started.
    job = {
        "SLURM_NTASKS": "1",
        "SLURM_JOB_NAME": "train",
        "SLURM_STEP_ID": "0",
        "SLURM_PROCID": "0",
    }
    script = [sys.executable, __file__, images, tmp_path / "two"]
    ended = subprocess.run(
        script, env=os.environ | job, timeout=300, capture_output=True, text=True
    )
    assert ended.returncode == 0 and "Error" not in ended.stderr, ended.stderr
    assert ended.stdout.count("trained") == 2
    together = models.load_trained(tmp_path / "two", backbone=tiny_network().backbone)
    torch.testing.assert_close(together.state_dict(), alone.state_dict(), rtol=0, atol=1e-5)
    logs = (models.read_log(tmp_path / name) for name in ("one", "two"))
    pd.testing.assert_frame_equal(*logs, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"changes": {"batch_size": 64}}, ValueError, "only 26 images"),
        ({"devices": 3}, ValueError, "each of the 3 processes"),
        ({"logger": "paper"}, ValueError, "'csv', 'tensorboard'"),
        ({"positions": "shufled"}, ValueError, "'shuffled', 'retinotopic'"),
        ({"changes": {"base_learning_rate": 1e30}}, FloatingPointError, "lower base_learning_rate"),
    ],
)
def test_bad_settings_are_named(images, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        train(images, tmp_path, **options)


@pytest.mark.parametrize("kind", ["absolute", "topoloss"])
def test_a_rival_objective_lowers_its_own_loss(images, tmp_path, kind):
    changes = {"spatial_loss": kind, "epochs": 8, "shrink": 2}
    ends = []
    for alpha in (0, 60 if kind == "topoloss" else 5):
        out = tmp_path / str(alpha)
        trained = train(images, out, changes=changes | {"alpha": alpha}, checkpoint_every=99)
        ends.append((log := models.read_log(out).spatial_loss).tail(9).mean())
    assert ends[1] < 0.97 * ends[0]
    if kind == "topoloss":
        assert log[0] == pytest.approx(tiny_network().weight_losses(shrink=2)["0"].item())
        assert models.preset("simclr-small", spatial_loss=kind).alpha == 10
        channels = nt.pool_channels(models.extract(trained, images))
        assert (len(set(channels.x.values)), len(set(channels.y.values))) == (8, 4)
        assert nt.null_maps(channels, lambda r: nt.correlation_by_distance(r, n_bins=2)[0]).z > 3


def test_supervised_training_needs_class_folders(images, tmp_path):
    with pytest.raises(ValueError, match="subfolder"):
        train(images / "dark", tmp_path, "supervised")


def test_the_command_trains_a_resnet_that_extract_can_use(images, tmp_path):
    from typer.testing import CliRunner

    from neurotopo.commands.networks import train_command

    app = typer.Typer()
    app.command()(train_command)
    options = "--preset simclr-small --epochs 1 --batch-size 13 --set n_neighborhoods=20 --quiet"
    result = CliRunner().invoke(app, [str(images), "--out", str(tmp_path), *options.split()])
    assert "Trained." in result.output, result.exception
    assert models.read_log(tmp_path).filter(like="spatial_loss/").shape == (2, 8)
    responses = models.extract("tdann", images, weights=tmp_path, layer="layer3.1")
    assert responses.shape == (26, 256 * 2 * 2)
    np.testing.assert_array_equal(
        responses.x, np.load(tmp_path / "sheets/layer3.1.npz")["coordinates"][:, 0]
    )


if __name__ == "__main__":
    folder, run = map(Path, sys.argv[1:])
    train(folder, run, devices=2)
    for count in (2, 1):  # at once, in every process
        changes, out = {"n_swaps": 1000, "epochs": 1}, run.with_name(f"then-{count}")
        train(folder, out, changes=changes, optimize_from=run, devices=count)
        models.load_trained(out, backbone=tiny_network().backbone)
    print("trained")
