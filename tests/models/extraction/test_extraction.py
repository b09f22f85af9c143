import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import reload

import numpy as np
import pytest
import torch
import xarray as xr
from PIL import Image
from torch import nn

import neurotopo as nt
from neurotopo import models

PIXELS = np.random.default_rng(0).integers(256, size=(7, 6, 8, 3), dtype=np.uint8)


def unchanged(image):
    return torch.tensor(np.array(image)).permute(2, 0, 1).float()


def seen(images, **options):
    """The (image, height, width, rgb) pixels that reach a network."""
    out = nt.extract(
        nn.Sequential(nn.Identity()), images, layer="0", transform=unchanged, **options
    )
    pixels = np.zeros((len(out), out.row.values.max() + 1, out.col.values.max() + 1, 3))
    pixels[:, out.row, out.col, out.channel] = out.values
    return pixels


def test_seven_images_in_batches_of_three_give_seven_labelled_rows(tmp_path):
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"cat.{number}.PNG")
    (tmp_path / "._cat.0.png").write_text("a Mac's resource fork")
    (tmp_path / "notes.txt").write_text("not an image")
    np.testing.assert_array_equal(seen(tmp_path, batch_size=3), PIXELS)
    responses = nt.extract(
        nn.Sequential(nn.AdaptiveAvgPool2d(1)), tmp_path, layer="0", batch_size=3
    )
    assert responses.image.values.tolist() == [f"cat.{number}" for number in range(7)]

    damaged = tmp_path / "cat.4.PNG"
    for content in (damaged.read_bytes()[:100], b"text"):
        damaged.write_bytes(content)
        with pytest.raises(ValueError, match=r"cat\.4\.PNG"):
            seen(tmp_path, batch_size=3)
    Image.fromarray(PIXELS[0]).save(tmp_path / "cat.0.bmp")
    with pytest.raises(ValueError, match=r"cat\.0\.bmp.*unique"):
        seen(tmp_path)


def test_every_kind_of_image_file_comes_out_as_it_looks(tmp_path):
    color, grey = PIXELS[0], PIXELS[0, ..., 0]
    grey_rgb, deep = np.dstack([grey] * 3), grey.astype(np.uint16) * 257
    alpha = np.where(np.arange(8) < 4, 255, 0) * np.ones((6, 1))
    cut_out = np.where(alpha[..., None] > 0, color, 128)
    palette = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    palette.putpalette(color.tobytes())
    first_clear = color.copy()
    first_clear[0, 0] = 128
    turn = Image.Exif()
    turn[0x0112] = 6  # to be viewed turned clockwise
    cases = {
        "grey.png": (Image.fromarray(grey), {}, grey_rgb),
        "deep.png": (Image.fromarray(deep), {}, grey_rgb),
        "deep.pgm": (Image.fromarray(deep), {}, grey_rgb),
        "big_endian.tif": (Image.fromarray(deep.astype(">u2")), {}, grey_rgb),
        "float.tif": (Image.fromarray((grey / 255).astype("f4")), {}, grey_rgb),
        "bits.png": (Image.fromarray(grey > 99), {}, (grey_rgb > 99) * 255),
        "alpha.png": (Image.fromarray(np.dstack([color, alpha]).astype("u1")), {}, cut_out),
        "palette.png": (palette, {}, color),
        "clear_palette.png": (palette, {"transparency": 0}, first_clear),
        "ink.tif": (Image.fromarray(color).convert("CMYK"), {}, color),
        "turned.png": (Image.fromarray(np.rot90(color)), {"exif": turn}, color),
        "turned.tif": (Image.fromarray(np.rot90(color)), {"exif": turn}, color),
    }
    for name, (image, options, expected) in cases.items():
        image.save(tmp_path / name, **options)
        np.testing.assert_array_equal(seen([tmp_path / name])[0], expected, err_msg=name)
    palette.save(tmp_path / "film.gif", save_all=True, append_images=[Image.fromarray(grey)])
    with pytest.raises(ValueError, match="several frames"):
        seen([tmp_path / "film.gif"])


@pytest.mark.parametrize(
    "images",
    [
        PIXELS / 255,
        PIXELS.astype(np.uint16) * 257,
        PIXELS.astype(int),
        torch.tensor(PIXELS).permute(0, 3, 1, 2),
        xr.DataArray(PIXELS, dims=("image", "height", "width", "rgb")).chunk(image=2).T,
    ],
)
def test_every_kind_of_array_gives_the_same_pixels(images):
    np.testing.assert_array_equal(seen(images), PIXELS)


def test_lazy_grey_stimuli_keep_their_labels_through_a_store(tmp_path):
    coords = {"image": np.arange(7)[::-1] * 10, "kind": ("image", list("abababa"))}
    stimuli = xr.DataArray(PIXELS[..., 0], coords, ("image", "height", "width")).chunk(image=3)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1))
    responses = nt.extract(network, stimuli, layer="0", transform=unchanged)
    np.testing.assert_allclose(responses[:, 2], PIXELS[..., 0].mean(axis=(1, 2)), rtol=1e-6)
    assert responses.image.values.tolist() == [60, 50, 40, 30, 20, 10, 0]
    assert "".join(responses.kind.values) == "abababa"
    xr.testing.assert_identical(nt.load(nt.save(responses, tmp_path / "s")), responses)


def test_an_in_place_relu_does_not_overwrite_the_layer_before_it():
    network, inputs = nn.Sequential(nn.Identity(), nn.ReLU(inplace=True)), np.float32([[-1, 2]])
    responses = nt.extract(network, inputs, layer=["0", "1"], transform=False)
    assert responses.values.tolist() == [[-1, 2, 0, 2]]
    assert responses.layer.values.tolist() == ["0", "0", "1", "1"]
    assert inputs.tolist() == [[-1, 2]]


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.unused = nn.Identity(), nn.Identity()

    def forward(self, inputs):
        return self.block(self.block(torch.zeros_like(inputs)) + inputs)


def test_a_block_called_twice_gives_its_last_step_unless_asked():
    def values(**options):
        inputs = np.array([[3.0, 4.0]])
        return nt.extract(
            Twice(), inputs, layer="block", transform=False, **options
        ).values.tolist()

    assert values() == values(step=1) == [[3, 4]]
    assert values(step=0) == values(step={"block": -2}) == [[0, 0]]
    with pytest.raises(ValueError, match="between -2 and 1"):
        values(step=2)


def test_the_model_is_left_as_it_was_even_after_an_error():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Dropout())
    network[3].eval()
    before, random_state = copy.deepcopy(network), torch.get_rng_state()
    responses = nt.extract(network, PIXELS, layer="2", transform=unchanged, batch_size=2)
    with pytest.raises(RuntimeError, match="channels"):
        nt.extract(network, np.ones((2, 5, 6, 6)), layer="2", transform=False)
    assert [module.training for module in network.modules()] == [True] * 4 + [False]
    assert not any(module._forward_hooks for module in network.modules())
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(random_state, torch.get_rng_state())
    expected = before.eval()(torch.stack([unchanged(p) for p in PIXELS])).detach().flatten(1)
    np.testing.assert_allclose(responses, expected, atol=1e-3)


def test_threads_may_share_a_model():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(2))

    def run(shift):
        return nt.extract(network, np.roll(PIXELS, shift, 0), layer="1", batch_size=1).values

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, range(4)))
    for shift, values in enumerate(results):
        np.testing.assert_allclose(values, np.roll(results[0], shift, 0), atol=1e-5)


def test_units_carry_their_sheet_positions():
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten())
    network = models.attach_sheets(backbone, {"0": (100, 0)}, image_size=6)
    responses = nt.extract(network, PIXELS, layer=["0", "1"])
    on_sheet = responses[:, responses.layer == "0"]
    np.testing.assert_array_equal(on_sheet.x, network.sheets["0"].positions[:, 0])
    np.testing.assert_allclose(on_sheet.x, 25 * on_sheet.col + 12.5, atol=14)
    np.testing.assert_allclose(on_sheet.y, 25 * on_sheet.row + 12.5, atol=14)
    assert responses.x[responses.layer == "1"].isnull().all()
    with pytest.raises(ValueError, match="image size that the sheet was made at"):
        nt.extract(network, PIXELS, transform=unchanged)


def test_tokens_and_channels_last_maps_are_labelled_by_channel():
    tokens = np.arange(15.0).reshape(1, 5, 3)  # a class token and 2 × 2 patches, of 3 channels
    out = nt.extract(nn.Sequential(nn.Identity()), tokens, layer="0", transform=False)
    second = out[0, out.channel == 1]
    assert second.values.tolist() == [1, 4, 7, 10, 13]
    assert (second.row.values.tolist(), second.col.values.tolist()) == (
        [-1, 0, 0, 1, 1],
        [0, 0, 1, 0, 1],
    )

    from torchvision.ops import Permute

    network = nn.Sequential(nn.Identity(), Permute([0, 2, 3, 1]))
    first, last = (nt.extract(network, PIXELS, layer=name).drop_vars("layer") for name in "01")
    xr.testing.assert_equal(first, last)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "blok"}, "closest are 'block'"),
        ({"layer": None}, "no default layer"),
        ({"layer": "unused"}, "never runs"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"weights": "untrained"}, "by name"),
        ({"device": "abacus"}, "device='abacus'"),
        ({"step": {"other": 0}}, "step must be"),
        ({"images": PIXELS * 1.0}, "between 0 and 1"),
        ({"images": PIXELS * np.nan}, "between 0 and 1"),
        ({"images": PIXELS[0]}, "single colour image"),
        ({"images": PIXELS[:0]}, "empty"),
        ({"model": "resnet81"}, "closest are .*resnet18"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        nt.extract(**{"model": Twice(), "images": PIXELS, "layer": "block"} | options)


def test_more_than_fits_in_memory_is_refused_before_any_work():
    many = np.broadcast_to(PIXELS[0], (10**6, 6, 8, 3))
    with pytest.raises(MemoryError, match="extract_to_store"):
        nt.extract(Twice(), many, layer="block")


def test_without_torch_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[models\]"):
        reload(models)
