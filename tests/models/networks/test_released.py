import pickle
import sys
import types
from fractions import Fraction

import numpy as np
import pytest
import torch
import torchvision

import neurotopo as nt
from neurotopo import models

LAYERS = {
    "layer1.0": (64, 56), "layer1.1": (64, 56), "layer2.0": (128, 28), "layer2.1": (128, 28),
    "layer3.0": (256, 14), "layer3.1": (256, 14), "layer4.0": (512, 7), "layer4.1": (512, 7),
}  # fmt: skip
SIMCLR = "simclr_spatial_resnet18_swappedon_SineGrating2019_isoswap_3_lwx2_seed_2_checkpoints"
FILE = "model_final_checkpoint_phase199.torch"


def fields(name, shift=0.0, factor=1.0):
    n_channels, side = LAYERS[name]
    number = np.arange(n_channels * side**2, dtype="f4")
    return {
        "name": name,
        "dims": (n_channels, side, side),
        "coordinates": np.column_stack([number, shift - number]) * factor,
        "neighborhood_indices": np.arange(60).reshape(2, 30),
        "neighborhood_width": 4.545 * factor,
    }


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    root = tmp_path_factory.mktemp("release")
    reference = torchvision.models.resnet18().eval()
    trunk = {f"base_model.{key}": value for key, value in reference.state_dict().items()}
    trunk["_feature_blocks.conv1.weight"] = torch.zeros(1)
    model = {"trunk": trunk, "heads": {"0.clf.0.weight": torch.zeros(1000, 512)}}
    for folder in (SIMCLR, "supervised_resnet18_lw0_checkpoints"):
        place = "checkpoints" if folder == SIMCLR else "vissl_checkpoints"
        (path := root / "tdann_data/tdann" / place / folder).mkdir(parents=True)
        torch.save(
            {"classy_state_dict": {"base_model": {"model": model}}, "phase_idx": 199}, path / FILE
        )
    for shift, folder in enumerate(
        ("simclr_lw0/swappedon_NBVER2", "supervised_resnet18_lw0/swapped")
    ):
        (path := root / "tdann_data/tdann/positions" / folder).mkdir(parents=True)
        for name in LAYERS:
            np.savez(path / f"{name}.npz", **fields(name, shift))
    return root, reference


@pytest.mark.parametrize(
    ("objective", "alpha", "seed", "shift"), [("simclr", 0.5, 2, 0), ("supervised", 0, 0, 1)]
)
def test_a_released_network_gets_its_weights_and_its_objectives_positions(
    release, objective, alpha, seed, shift
):
    root, reference = release
    checkpoint = models.released_checkpoint(objective, alpha=alpha, seed=seed, root=root)
    pixels = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype=np.uint8)
    responses = nt.extract("tdann", pixels, weights=checkpoint)
    inputs = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    trunk = torch.nn.Sequential(*list(reference.children())[:-2])
    expected = trunk(torch.tensor(inputs).float().permute(0, 3, 1, 2)).detach()
    np.testing.assert_allclose(responses, expected.flatten(1), atol=1e-3)
    np.testing.assert_array_equal(
        responses.x, responses.channel * 49 + responses.row * 7 + responses.col
    )
    np.testing.assert_array_equal(responses.y, shift - responses.x)


def test_what_is_missing_is_named(release, tmp_path):
    root, _ = release
    with pytest.raises(FileNotFoundError, match="Download the released networks"):
        models.load_network("tdann")
    with pytest.raises(FileNotFoundError, match="isoswap_3_lwx100_checkpoints"):
        models.released_checkpoint(alpha=25, root=root)
    (tmp_path / FILE).symlink_to(models.released_checkpoint(alpha=0.5, seed=2, root=root))
    with pytest.raises(FileNotFoundError, match="positions="):
        models.load_released(tmp_path / FILE)
    with pytest.raises(FileNotFoundError, match=r"layer1\.0"):
        models.load_released(tmp_path / FILE, tmp_path)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickled_positions_load_without_the_authors_package(tmp_path, monkeypatch, protocol):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "theirs", module := types.ModuleType("theirs"))
        module.LayerPositions = type("LayerPositions", (), {"__module__": "theirs"})
        vars(instance := module.LayerPositions()).update(fields("layer4.0"))
        (tmp_path / "layer4.0.pkl").write_bytes(pickle.dumps(instance, protocol))
    (tmp_path / "layer4.1.pkl").write_bytes(pickle.dumps(fields("layer4.1"), protocol))
    sheets = models.read_sheets(tmp_path)
    for name in ("layer4.0", "layer4.1"):
        np.testing.assert_array_equal(sheets[name].positions, fields(name)["coordinates"])
    (tmp_path / "layer4.1.pkl").write_bytes(pickle.dumps(Fraction(1, 2)))
    with pytest.raises(ValueError, match=r"fractions\.Fraction, which is not plain data"):
        models.read_sheets(tmp_path)


def test_positions_at_the_display_scale_come_back_at_the_training_scale(tmp_path):
    np.savez(tmp_path / "layer4.1.npz", **fields("layer4.1", factor=7))
    assert models.read_sheets(tmp_path)["layer4.1"].window == pytest.approx(4.545)
    own = {"layer4.1": models.retinotopic_sheet((32, 7, 7), side=70, overlap=0.8)}
    kept = models.read_sheets(models.write_sheets(own, tmp_path / "own"))
    assert kept["layer4.1"].window == own["layer4.1"].window, "a user's own scale is kept"
    (tmp_path / "version.txt").write_text("1.0")
    sheet = models.read_sheets(tmp_path)["layer4.1"]
    np.testing.assert_allclose(sheet.positions, fields("layer4.1")["coordinates"])
    assert sheet.window == pytest.approx(4.545)
    np.savez(tmp_path / "layer4.1.npz", **fields("layer4.1", factor=3))
    with pytest.raises(ValueError, match="neither the training scale"):
        models.read_sheets(tmp_path)
