import hashlib
import http.server
import os
import threading
from functools import partial

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision.transforms import functional as image_ops

import neurotopo as nt
from neurotopo import models
from neurotopo.models.networks.weights import load_weights

PIXELS = np.random.default_rng(0).integers(256, size=(1, 60, 90, 3), dtype=np.uint8)
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def resized(size):
    return image_ops.to_tensor(image_ops.resize(Image.fromarray(PIXELS[0]), [size, size]))[None]


def assert_same(responses, expected):
    expected = expected.detach().flatten(1).numpy()
    np.testing.assert_allclose(responses, expected, atol=1e-4 * np.abs(expected).max())


def output_of(layer, run):
    outputs = []
    with (
        layer.register_forward_hook(lambda *args: outputs.append(args[2].clone())),
        torch.no_grad(),
    ):
        run()
    return outputs[0]


def cornet_state():
    """Random weights with the published names and shapes."""
    generator, state = torch.Generator().manual_seed(0), {}

    def conv(name, *shape):
        state[f"{name}.weight"] = (
            torch.randn(shape, generator=generator) / np.prod(shape[1:]) ** 0.5
        )

    def norm(name, size):
        for part, low in (
            ("weight", 1),
            ("bias", -0.5),
            ("running_mean", -0.5),
            ("running_var", 1),
        ):
            state[f"{name}.{part}"] = low + torch.rand(size, generator=generator)
        state[f"{name}.num_batches_tracked"] = torch.tensor(1)

    conv("V1.conv1", 64, 3, 7, 7), conv("V1.conv2", 64, 64, 3, 3)
    norm("V1.norm1", 64), norm("V1.norm2", 64)
    for area, c, n_steps in (("V2", 128, 2), ("V4", 256, 4), ("IT", 512, 2)):
        conv(f"{area}.conv_input", c, c // 2, 1, 1), conv(f"{area}.skip", c, c, 1, 1)
        conv(f"{area}.conv1", 4 * c, c, 1, 1), conv(f"{area}.conv2", 4 * c, 4 * c, 3, 3)
        conv(f"{area}.conv3", c, 4 * c, 1, 1), norm(f"{area}.norm_skip", c)
        for t in range(n_steps):
            for position, size in ((1, 4 * c), (2, 4 * c), (3, c)):
                norm(f"{area}.norm{position}_{t}", size)
    conv("decoder.linear", 1000, 512)
    return state | {"decoder.linear.bias": torch.zeros(1000)}


def cornet_by_hand(state, x):
    def conv(name, x, stride=1):
        weight = state[f"{name}.weight"]
        return functional.conv2d(x, weight, stride=stride, padding=weight.shape[2] // 2)

    def norm(name, x):
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(state[f"{name}.{part}"] for part in parts))

    x = functional.max_pool2d(norm("V1.norm1", conv("V1.conv1", x, 2)).relu(), 3, 2, 1)
    x = norm("V1.norm2", conv("V1.conv2", x)).relu()
    steps = {"V1": [x]}
    for area, n_steps in (("V2", 2), ("V4", 4), ("IT", 2)):
        x = conv(f"{area}.conv_input", x)
        for t in range(n_steps):
            y = norm(f"{area}.norm1_{t}", conv(f"{area}.conv1", x)).relu()
            y = norm(f"{area}.norm2_{t}", conv(f"{area}.conv2", y, 1 if t else 2)).relu()
            y = norm(f"{area}.norm3_{t}", conv(f"{area}.conv3", y))
            x = (y + (x if t else norm(f"{area}.norm_skip", conv(f"{area}.skip", x, 2)))).relu()
            steps.setdefault(area, []).append(x)
    return steps


def test_cornet_loads_the_published_layout_and_gives_each_time_step(tmp_path):
    state = cornet_state()
    contents = {"state_dict": {f"module.{k}": v for k, v in state.items()}, "top1": np.float64(0.7)}
    torch.save(contents, tmp_path / "cornet.pth")
    network = models.cornet_s(tmp_path / "cornet.pth")
    assert sum(parameter.numel() for parameter in network.parameters()) == 53_416_616
    assert len(network.state_dict()) == 164
    steps = cornet_by_hand(state, image_ops.normalize(resized(224), *IMAGENET))
    responses = nt.extract(network, PIXELS, step={"V2": 0, "V4": 2})
    for area, step in (("V1", 0), ("V2", 0), ("V4", 2), ("IT", 1)):
        assert_same(responses[:, responses.layer == area], steps[area][step])
    assert steps["IT"][1].shape == (1, 512, 7, 7)


def test_faster_rcnn_gives_what_the_whole_detector_computes(tmp_path, monkeypatch):
    """torchvision builds its COCO detector differently from an untrained one; match the former."""
    state = models.load_network("fasterrcnn_resnet50_fpn", "untrained").module.state_dict()
    state["backbone.body.bn1.running_var"].fill_(1e-5)  # so that a wrong epsilon would show
    torch.save(state, tmp_path / "coco.pth")
    weights = torchvision.models.detection.FasterRCNN_ResNet50_FPN_Weights
    monkeypatch.setattr(weights, "get_state_dict", lambda *_, **__: state)
    detector = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights=weights.COCO_V1).eval()

    def run():
        detector.backbone.body(detector.transform(list(resized(800)))[0].tensors)

    responses = nt.extract("fasterrcnn_resnet50_fpn", PIXELS, weights=tmp_path / "coco.pth")
    assert responses.shape == (1, 2048 * 25 * 25)
    assert_same(responses, output_of(detector.backbone.body.layer4[1], run))


def test_slowfast_sees_a_still_clip_on_both_pathways(tmp_path):
    from pytorchvideo.models.hub import slowfast_r50

    reference = slowfast_r50().eval()
    for module in reference.modules():
        if isinstance(module, nn.BatchNorm3d):
            nn.init.ones_(module.weight)  # blocks start switched off, which would hide mistakes
    torch.save({"model_state": reference.state_dict()}, tmp_path / "kinetics.pyth")
    frame = ((resized(256) - 0.45) / 0.225)[:, :, None]
    clips = [torch.cat([frame] * n_frames, dim=2) for n_frames in (8, 32)]
    layer = reference.blocks[4].multipathway_blocks[0].res_blocks[1]
    responses = nt.extract("slowfast_r50", PIXELS, weights=tmp_path / "kinetics.pyth")
    assert responses.shape == (1, 2048 * 8 * 8)
    assert_same(responses, output_of(layer, lambda: reference(clips)).mean(dim=2))


def test_resnet50_from_the_users_catalog_or_untrained(tmp_path, monkeypatch):
    reference = torchvision.models.resnet50().eval()
    torch.save(reference.state_dict(), tmp_path / "mine.pth")
    (tmp_path / "catalog.yaml").write_text("resnet50: mine.pth")
    monkeypatch.setenv("NEUROTOPO_CATALOG", str(tmp_path / "catalog.yaml"))
    inputs = image_ops.normalize(resized(224), *IMAGENET)
    responses = nt.extract("resnet50", PIXELS)
    assert_same(responses, output_of(reference.layer4[1], lambda: reference(inputs)))
    assert set(responses.network.values) == {"resnet50"}
    (tmp_path / "mine.pth").unlink()
    with pytest.raises(FileNotFoundError, match=r"mine\.pth"):
        nt.extract("resnet50", PIXELS)


def test_a_torchvision_name_gets_its_own_preprocessing_and_seeded_weights():
    name = "torchvision/squeezenet1_1"
    network = models.load_network(name, "untrained", seed=3).module
    transform = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    same, other = (
        nt.extract(name, PIXELS, layer="features", weights="untrained", seed=seed)
        for seed in (3, 4)
    )
    assert_same(same, network.features(transform(Image.fromarray(PIXELS[0]))[None]))
    assert not np.allclose(same, other)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Point the catalog's resnet50 at a loopback server, and return its file and the catalog's."""
    (tmp_path / "site").mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NEUROTOPO_CATALOG", str(tmp_path / "catalog.yaml"))
        monkeypatch.setenv("NEUROTOPO_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")

        def fetch(checksum):
            address = f"http://127.0.0.1:{server.server_port}/w.pth"
            entry = f"resnet50: {{address: '{address}', checksum: {checksum}}}"
            (tmp_path / "catalog.yaml").write_text(entry)
            network = nn.Linear(2, 2)
            load_weights(network, "pretrained", name="resnet50", progress=False)
            return network

        yield tmp_path / "site" / "w.pth", fetch
        server.shutdown()


def test_downloads_are_checked_and_cached(served):
    file, fetch = served
    with pytest.raises(OSError, match=r"Cannot download.*404"):
        fetch("null")
    file.write_text("<html>Please sign in</html>")
    with pytest.raises(OSError, match="Cannot download"):
        fetch("null")
    original = nn.Linear(2, 2)
    torch.save(original.state_dict(), file)
    with pytest.raises(OSError, match="checksum"):
        fetch("sha256:00000000")
    checksum = f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}"
    assert torch.equal(fetch(checksum).weight, original.weight)
    file.unlink()
    assert torch.equal(fetch(checksum).weight, original.weight)


def test_weights_that_are_partial_misshapen_or_objects_are_refused(tmp_path):
    for contents, message in [
        ({"weight": torch.ones(2, 2)}, r"lacks 1 entries \('bias'\)"),
        (nn.Linear(3, 2).state_dict(), "size mismatch"),
        (nn.Linear(2, 2), "could run code"),
    ]:
        torch.save(contents, tmp_path / "w.pth")
        with pytest.raises(ValueError, match=message):
            load_weights(nn.Linear(2, 2), tmp_path / "w.pth", name="resnet50")


@pytest.fixture(scope="module")
def resnet18():
    try:
        return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"No weights from the hub: {error}")


def test_real_weights_on_real_images_and_one_network_mapped_onto_another(real_data, resnet18):
    folder = real_data / "objects92" / "images"
    small = nt.extract("resnet18.a1_in1k", folder, layer=["layer4.1", "global_pool"])
    assert small.image.values.tolist() == [f"image_{number:02}" for number in range(1, 93)]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet18))
    inputs = transform(Image.open(folder / "image_92.jpg").convert("RGB"))[None]
    assert_same(small[-1:, small.layer == "layer4.1"], resnet18.forward_features(inputs))

    source = small[:, small.layer == "global_pool"]
    target = nt.extract("resnet50.a1_in1k", folder, layer="global_pool")
    fit, held_out = slice(0, None, 2), slice(1, None, 2)
    mapping = nt.assign(source[fit], target[fit])
    scrambled = target[held_out].copy(data=np.random.default_rng(0).permutation(target[held_out]))
    r, chance = (
        nt.score(mapping, source[held_out], t).r.mean() for t in (target[held_out], scrambled)
    )
    assert r > 0.1
    assert abs(chance) < 0.03
