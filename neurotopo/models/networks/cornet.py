"""CORnet-S (Kubilius et al. 2019), with the parameter names of its published weights."""

import torch
from torch import nn
from torch.nn import functional

from neurotopo.models.networks.hooks import seeded
from neurotopo.models.networks.weights import UNTRAINED, load_weights
from neurotopo.runtime.paths import PathLike


class _V1(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.norm1 = nn.BatchNorm2d(64)
        self.conv2 = nn.Conv2d(64, 64, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(64)
        self.output = nn.Identity()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pooled = functional.max_pool2d(self.norm1(self.conv1(images)).relu(), 3, 2, padding=1)
        return self.output(self.norm2(self.conv2(pooled)).relu())


class _StridedConv(nn.Conv2d):
    """Takes its stride at each call, since the time steps share its weights but not its stride."""

    def forward(self, input: torch.Tensor, stride: int = 1) -> torch.Tensor:
        return functional.conv2d(input, self.weight, stride=stride, padding=1)


class _RecurrentArea(nn.Module):
    """One call is one time step. The steps share convolutions, and each has its own norms."""

    def __init__(self, n_inputs: int, n_channels: int, n_steps: int) -> None:
        super().__init__()
        self.n_steps = n_steps
        wide = 4 * n_channels
        self.conv_input = nn.Conv2d(n_inputs, n_channels, 1, bias=False)
        self.skip = nn.Conv2d(n_channels, n_channels, 1, stride=2, bias=False)
        self.norm_skip = nn.BatchNorm2d(n_channels)
        self.conv1 = nn.Conv2d(n_channels, wide, 1, bias=False)
        self.conv2 = _StridedConv(wide, wide, 3, padding=1, bias=False)
        self.conv3 = nn.Conv2d(wide, n_channels, 1, bias=False)
        for step in range(n_steps):
            for position, width in enumerate((wide, wide, n_channels), start=1):
                self.add_module(f"norm{position}_{step}", nn.BatchNorm2d(width))
        self.output = nn.Identity()

    def forward(self, state: torch.Tensor, step: int) -> torch.Tensor:
        norm1, norm2, norm3 = (self.get_submodule(f"norm{n}_{step}") for n in (1, 2, 3))
        shortcut = state
        if step == 0:
            state = self.conv_input(state)
            shortcut = self.norm_skip(self.skip(state))
        state = norm1(self.conv1(state)).relu()
        state = norm2(self.conv2(state, stride=2 if step == 0 else 1)).relu()
        return self.output((norm3(self.conv3(state)) + shortcut).relu())


class CORnetS(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.V1 = _V1()
        self.V2 = _RecurrentArea(64, 128, n_steps=2)
        self.V4 = _RecurrentArea(128, 256, n_steps=4)
        self.IT = _RecurrentArea(256, 512, n_steps=2)
        self.decoder = nn.Sequential()
        self.decoder.add_module("avgpool", nn.AdaptiveAvgPool2d(1))
        self.decoder.add_module("flatten", nn.Flatten())
        self.decoder.add_module("linear", nn.Linear(512, 1000))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        state = self.V1(images)
        for area in (self.V2, self.V4, self.IT):
            for step in range(area.n_steps):
                state = area(state, step)
        return self.decoder(state)


def cornet_s(weights: PathLike | None = None, *, seed: int = 0, progress: bool = True) -> CORnetS:
    """CORnet-S in evaluation mode. Its areas are V1, V2, V4 and IT, with 1, 2, 4 and 2 time steps.

    `weights` is "pretrained" for the catalog's, a file, or None for an untrained network drawn from
    `seed`. `nt.extract` gives an area's last time step unless its `step` says otherwise.
    """
    with seeded(seed):
        network = CORnetS()
    if weights not in (None, UNTRAINED):
        assert weights is not None
        load_weights(network, weights, name="cornet_s", progress=progress)
    return network.eval()
