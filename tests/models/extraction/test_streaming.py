import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import typer
import xarray as xr
from distributed import Client
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import neurotopo as nt
from neurotopo import models
from neurotopo.commands.networks import extract_command

PIXELS = np.random.default_rng(0).integers(256, size=(300, 6, 6, 3), dtype=np.uint8)
SMALL = models.Preprocessing(6)
N_PROBES = 3  # the pictures that find a layer's shape, and that it is not random


class Gain(nn.Module):
    """Its `gain` is in neither its state nor its repr, as a change of code would not be."""

    def __init__(self, gain=1, fail_after=np.inf):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))
        self.out = nn.Identity()
        self.gain, self.fail_after, self.n_seen = gain, fail_after, 0

    def forward(self, images):
        self.n_seen += len(images)
        if self.n_seen > self.fail_after:
            raise KeyboardInterrupt
        return self.out(images * self.weight * self.gain)


def store(model, path, images=PIXELS, **options):
    return models.extract_to_store(
        model, images, path, **{"layer": "out", "transform": SMALL} | options
    )


def in_memory(model, images=PIXELS):
    return nt.extract(model, images, layer="out", transform=SMALL)


def test_a_store_is_reused_only_for_the_same_inputs(tmp_path):
    path, again = tmp_path / "store", Gain()
    xr.testing.assert_equal(store(Gain(), path, batch_size=50), in_memory(Gain()))
    xr.testing.assert_equal(store(again, path), in_memory(Gain()))
    assert again.n_seen == N_PROBES + 1

    nudged, retouched = Gain(), PIXELS.copy()
    nudged.weight.data += 1e-6
    retouched[-1, 0, 0, 0] ^= 1
    relabelled = xr.DataArray(
        PIXELS, {"image": np.arange(300) + 1}, ("image", "height", "width", "rgb")
    )
    for reason, model, options in [
        ("weights", nudged, {}),
        ("images", Gain(), {"images": retouched}),
        ("images", Gain(), {"images": relabelled}),
        ("preprocessing", Gain(), {"transform": models.Preprocessing(6, mean=(0.5,) * 3)}),
        ("layers", Gain(), {"step": 0}),
        ("code", Gain(gain=2), {}),
    ]:
        with pytest.raises(FileExistsError, match=f"other {reason}"):
            store(model, path, **options)
    xr.testing.assert_equal(store(Gain(gain=2), path, overwrite=True), in_memory(Gain(gain=2)))


def test_a_sample_of_units_is_seeded_and_keeps_its_labels(tmp_path):
    network = nn.Sequential(nn.Tanh(), nn.AdaptiveAvgPool2d(2))
    options = {"layer": ["0", "1"], "transform": SMALL}
    whole, some = (nt.extract(network, PIXELS, max_units=n, **options) for n in (None, 20))
    assert some.layer.values.tolist() == ["0"] * 20 + ["1"] * 12
    xr.testing.assert_identical(some, whole.sel(unit=some.unit).assign_attrs(max_units=20, seed=0))
    reordered = nt.extract(network, PIXELS, max_units=20, **options | {"layer": ["1", "0"]})
    np.testing.assert_array_equal(reordered[:, 12:], some[:, :20])
    xr.testing.assert_equal(store(network, tmp_path / "s", max_units=20, **options), some)
    for other in ({"max_units": 20, "seed": 1}, {}):
        with pytest.raises(FileExistsError, match="other units"):
            store(network, tmp_path / "s", **options, **other)


def test_a_damaged_store_is_made_again_on_request(tmp_path):
    store(Gain(), tmp_path / "s")
    chunk = tmp_path / "s/data_array/c/1/0"
    chunk.write_bytes(chunk.read_bytes()[::-1])
    xr.testing.assert_equal(store(Gain(), tmp_path / "s", overwrite=True), in_memory(Gain()))


def test_two_anonymous_transforms_are_told_apart(tmp_path):
    first, second = ((lambda image, shift=shift: SMALL(image) + shift) for shift in (0, 1e-4))
    store(Gain(), tmp_path / "store", PIXELS[:3], transform=first)
    with pytest.raises(FileExistsError, match="other preprocessing"):
        store(Gain(), tmp_path / "store", PIXELS[:3], transform=second)


@pytest.mark.parametrize(("gain", "most_seen"), [(1, 50), (2, 310)])
def test_an_interrupted_store_keeps_only_blocks_that_still_hold(tmp_path, gain, most_seen):
    with pytest.raises(KeyboardInterrupt):
        store(Gain(fail_after=280), tmp_path / "store")
    resumed = Gain(gain)
    xr.testing.assert_equal(store(resumed, tmp_path / "store", batch_size=7), in_memory(Gain(gain)))
    assert resumed.n_seen <= most_seen


KILLED = """
import os, signal, sys, time
import numpy as np, torch
from neurotopo import models

network, calls = torch.nn.Sequential(torch.nn.Tanh()), iter(range(9))
def die_in_the_second_block(*_):
    if next(calls) == 8:
        time.sleep(1)  # for the first block to be written
        os.kill(os.getpid(), signal.SIGKILL)
network[0].register_forward_hook(die_in_the_second_block)
small = models.Preprocessing(6)
models.extract_to_store(network, np.load(sys.argv[1]), sys.argv[2], layer="0", transform=small)
"""


def test_resuming_after_a_kill(tmp_path):
    np.save(tmp_path / "pixels.npy", PIXELS)
    path = tmp_path / "store"
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "pixels.npy", path])
    assert killed.returncode == -signal.SIGKILL
    assert not path.exists()
    network, sizes = nn.Sequential(nn.Tanh()), []
    network[0].register_forward_hook(lambda _module, _inputs, output: sizes.append(len(output)))
    resumed = store(network, path, layer="0")
    assert sum(sizes) == 300 - 128 + N_PROBES + 1
    np.testing.assert_allclose(resumed, np.tanh(in_memory(Gain())), atol=1e-6)


def test_lazy_stimuli_on_a_worker_with_one_thread(tmp_path):
    def task():
        stimuli = xr.DataArray(PIXELS, dims=("image", "height", "width", "rgb")).chunk(image=32)
        return store(Gain(), tmp_path / "store", stimuli).shape

    options = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(**options, dashboard_address="127.0.0.1:0", protocol="tcp") as client:
        for _ in ("written", "reused"):
            assert client.submit(task, pure=False).result(timeout=60) == (300, 108)
    xr.testing.assert_equal(nt.load(tmp_path / "store"), in_memory(Gain()))


def test_the_command(tmp_path):
    app = typer.Typer()
    app.command()(extract_command)
    (tmp_path / "images").mkdir()
    for name, pixels in zip("ab", PIXELS, strict=False):
        Image.fromarray(pixels).save(tmp_path / "images" / f"{name}.png")
    arguments = ["tdann", f"{tmp_path}/images", "--weights", "untrained", "--out", f"{tmp_path}/s"]
    assert "25,088 units to 2 images" in CliRunner().invoke(app, arguments).output
    expected = nt.extract("tdann", tmp_path / "images", weights="untrained")
    xr.testing.assert_equal(nt.load(tmp_path / "s"), expected)
    Image.fromarray(PIXELS[2]).save(tmp_path / "images" / "b.png")
    assert "other images" in str(CliRunner().invoke(app, arguments).exception)
    assert "\nlayer4.1  (BasicBlock)" in CliRunner().invoke(app, ["tdann", "--list-layers"]).output
