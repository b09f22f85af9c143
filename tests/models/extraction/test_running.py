"""What runs, on which device, and what is refused for being random."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

import neurotopo as nt
from neurotopo import models

PICTURES = np.random.default_rng(0).integers(256, size=(5, 40, 50, 3), dtype=np.uint8)
SMALL = {"transform": models.Preprocessing(8)}


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


@pytest.mark.parametrize(
    "unrepeatable",
    [
        Apply(lambda x: x[:, :, torch.randperm(8)]),
        Apply(lambda x: nn.functional.dropout(x, 0.05)),
        nn.BatchNorm2d(3, track_running_stats=False),
    ],
)
def test_a_model_that_cannot_repeat_itself_is_refused(unrepeatable):
    network = nn.Sequential(nn.Identity(), unrepeatable)
    with pytest.raises(ValueError, match="one picture in different ways"):
        nt.extract(network, 0 * PICTURES, layer="1", **SMALL)
    assert nt.extract(network, PICTURES, layer="0", **SMALL).shape == (5, 192)


@pytest.mark.parametrize(
    "step", [transforms.RandomHorizontalFlip(), lambda x: x.rotate(90 * (random.random() < 0.3))]
)
def test_a_random_transform_is_refused(step):
    transform = transforms.Compose([step, transforms.ToTensor()])
    with pytest.raises(ValueError, match="transform is random"):
        nt.extract(nn.Sequential(nn.Identity()), 0 * PICTURES, layer="0", transform=transform)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_tokens_may_come_before_images_even_if_they_are_as_many(batch_size):
    tokens = Apply(lambda x: x[..., :2, :2].flatten(2).mT)
    network = nn.Sequential(tokens, Apply(lambda x: x.transpose(0, 1)))
    both = nt.extract(network, PICTURES, layer=["0", "1"], batch_size=batch_size, **SMALL)
    np.testing.assert_array_equal(both[:, :12], both[:, 12:])


def test_later_layers_see_one_picture_at_most():
    seen = []
    network = nn.Sequential(nn.Identity(), Apply(lambda x: seen.append(len(x)) or x))
    nt.extract(network, PICTURES, layer="0", step=0, **SMALL)
    assert not seen
    nt.extract(network, PICTURES, layer="0", **SMALL)  # only a whole pass shows which call is last
    assert seen == [1]


def test_a_batch_that_does_not_fit_is_halved(tmp_path):
    def cramped(values):
        if len(values) > 3:
            raise torch.OutOfMemoryError
        return values

    many = PICTURES.repeat(30, axis=0)
    found = models.extract_to_store(
        nn.Sequential(Apply(cramped)), many, tmp_path / "s", layer="0", **SMALL
    )
    np.testing.assert_array_equal(
        found, nt.extract(nn.Sequential(nn.Identity()), many, layer="0", **SMALL)
    )


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "google/vit-base-patch16-224"])
def test_hugging_face_models_have_their_own_weights_and_preprocessing(from_hub, name):
    import transformers

    network = from_hub(models.load_network, name)
    layer = [n for n, _ in network.module.named_modules() if n.endswith("layernorm")][-1]
    responses = nt.extract(network, PICTURES[:2], layer=layer, device="cpu")
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(
        Image.fromarray(PICTURES[1]), return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state[0]
    np.testing.assert_allclose(responses[1], expected.T.ravel(), atol=1e-3)
    assert (responses.row == -1).sum() == expected.shape[1]


def test_the_papers_resnet50_takes_torchvisions_real_weights(from_hub, real_data):
    from huggingface_hub import hf_hub_download

    file = from_hub(hf_hub_download, "timm/resnet50.tv_in1k", "model.safetensors")
    pictures = sorted((real_data / "objects92/images").iterdir())
    scores = nt.extract("resnet50", pictures[36:48], layer="fc", weights=file)
    is_animal = scores.argmax("unit") < 398  # ImageNet lists its animals first
    assert is_animal.mean() > 0.7


@pytest.mark.skipif(not torch.cuda.is_available(), reason="This needs a GPU.")
@pytest.mark.parametrize("name", ["resnet50", "cornet_s", "timm/test_vit"])
def test_a_gpu_agrees_with_the_cpu(name):
    options = {"weights": "untrained", "layer": "blocks.1" if "vit" in name else None}
    gpu, cpu = (nt.extract(name, PICTURES, device=each, **options) for each in ("cuda", "cpu"))
    assert abs(gpu - cpu).max() <= 1e-3 * abs(cpu).max()
    assert torch.backends.cudnn.allow_tf32, "the caller's setting is back"
