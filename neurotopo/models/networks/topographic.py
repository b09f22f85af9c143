"""A convolutional backbone with sheets on its layers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn

from neurotopo.models.networks.hooks import blank_images, evaluating, find_layer, seeded, watching
from neurotopo.models.sheets.losses import spatial_losses, topo_loss
from neurotopo.models.sheets.sheet import Seed, Sheet, retinotopic_sheet, with_neighborhoods

# Each block's sheet side in mm and tile overlap, at the scale that the authors trained at.
RESNET18_SHEETS = {
    "layer1.0": (4.0, 0.1),
    "layer1.1": (4.0, 0.1),
    "layer2.0": (24.5, 0.2),
    "layer2.1": (24.5, 0.2),
    "layer3.0": (20.0, 0.4),
    "layer3.1": (16.0, 0.4),
    "layer4.0": (10.0, 0.8),
    "layer4.1": (10.0, 0.8),
}


class TopographicNetwork(nn.Module):
    """A backbone for `image_size` pixels, with a `Sheet` for each of some of its layers.

    Calling it calls the backbone. Layers go by their names in the backbone, also in `nt.extract`.
    """

    def __init__(
        self, backbone: nn.Module, sheets: Mapping[str, Sheet], *, image_size: int = 224
    ) -> None:
        super().__init__()
        for name, shape in layer_shapes(backbone, list(sheets), image_size).items():
            if shape != sheets[name].shape:
                raise ValueError(
                    f"The sheet of {name} is for a {sheets[name].shape} map, but at image_size="
                    f"{image_size} the layer gives {shape}. Use the size it was made for."
                )
        self.backbone = backbone
        self.sheets = dict(sheets)
        self.image_size = image_size
        self._on_device: dict[str, tuple[Sheet, torch.Tensor, torch.Tensor]] = {}

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.backbone(images)

    def forward_with_losses(
        self,
        images: torch.Tensor,
        *,
        seed: Seed | Sequence[np.random.Generator],
        kind: str = "relative",
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """The backbone's output, and each layer's spatial loss in one random neighbourhood.

        Give another `seed` at each step, or one NumPy generator throughout. A list of generators
        cuts the batch into as many parts, each with its own neighbourhood, and averages the losses.
        `kind` is that of `spatial_loss`.
        """
        rngs = seed if isinstance(seed, Sequence) else [np.random.default_rng(seed)]
        by_size: dict[int, dict[str, tuple[torch.Tensor, torch.Tensor]]] = {}

        def gather(name: str, output: torch.Tensor) -> None:
            activations, positions = self._neighborhoods(name, output, rngs)
            by_size.setdefault(positions.shape[1], {})[name] = activations, positions

        with watching(self.backbone, list(self.sheets), gather):
            output = self.backbone(images)
        losses: dict[str, torch.Tensor] = {}
        for layers in by_size.values():
            activations, positions = map(torch.cat, zip(*layers.values(), strict=True))
            means = spatial_losses(activations, positions, kind).view(len(layers), -1).mean(dim=1)
            losses |= zip(layers, means.unbind(), strict=True)
        return output, {name: losses[name] for name in self.sheets}

    def _neighborhoods(
        self, name: str, output: torch.Tensor, rngs: Sequence[np.random.Generator]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """(part, image, unit) activations, and (part, unit, 2) positions."""
        sheet = self.sheets[name] = with_neighborhoods(self.sheets[name])
        if output.shape[1:] != sheet.shape:
            raise ValueError(
                f"The sheet of {name} is for a {sheet.shape} map, but these images give "
                f"{tuple(output.shape[1:])}. Resize them to the network's image_size."
            )
        if (n_images := len(output) // len(rngs)) < 2:
            raise ValueError(f"The spatial loss needs 2 images in each part, but has {n_images}.")
        kept = self._on_device.get(name)
        if kept is None or kept[0] is not sheet or kept[1].device != output.device:
            positions = torch.tensor(sheet.positions, dtype=torch.float32).to(output.device)
            members = torch.as_tensor(sheet.neighborhoods).to(output.device)
            kept = self._on_device[name] = sheet, positions, members
        _, positions, members = kept
        columns = units = torch.stack(
            [members[int(rng.integers(len(members)))] for rng in rngs]
        ).long()
        if output.is_contiguous(memory_format=torch.channels_last):
            # Index the memory as it lies; flattening channels first would copy the whole map.
            n_places = sheet.shape[1] * sheet.shape[2]
            columns = units % n_places * sheet.shape[0] + units // n_places
            output = output.permute(0, 2, 3, 1)
        parts = output[: len(rngs) * n_images].reshape(len(rngs), n_images, -1)
        return _Columns.apply(parts, columns[:, None].expand(-1, n_images, -1)), positions[units]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_on_device": {}}

    def weight_losses(self, *, shrink: float = 8) -> dict[str, torch.Tensor]:
        """Each layer's `topo_loss`: the mean over its convolutions that give its channels."""
        losses = {}
        for name, sheet in self.sheets.items():
            inside = find_layer(self.backbone, name).modules()
            own = [
                m for m in inside if isinstance(m, nn.Conv2d) and m.out_channels == sheet.shape[0]
            ]
            if not own:
                raise ValueError(
                    f"TopoLoss acts on weights, but {name} holds no convolution with its "
                    f"{sheet.shape[0]} channels. Put the sheet on the convolution or on its block."
                )
            losses[name] = torch.stack([topo_loss(m.weight, shrink=shrink) for m in own]).mean()
        return losses


class _Columns(torch.autograd.Function):
    """`gather`, which would object to a later in-place operation on the layer's output."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        context.shape, context.columns = values.shape, columns
        return values.gather(2, columns)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient.new_zeros(context.shape).scatter_add_(2, context.columns, gradient), None


def layer_shapes(backbone: nn.Module, names: list[str], size: int) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def note(name: str, output: torch.Tensor) -> None:
        is_map = isinstance(output, torch.Tensor) and output.ndim == 4
        shapes[name] = tuple(output.shape[1:]) if is_map else ()

    with evaluating(backbone), watching(backbone, names, note):
        backbone(blank_images(backbone, size))
    for name in names:
        if not shapes.get(name):
            kind = type(find_layer(backbone, name)).__name__
            raise ValueError(
                f"A sheet needs a layer that gives a (channels, rows, columns) map, but {name} "
                f"({kind}) gives none. Choose a convolutional layer."
            )
    return shapes


def attach_sheets(
    backbone: nn.Module,
    layout: Mapping[str, tuple[float, float]],
    *,
    image_size: int = 224,
    seed: int = 0,
) -> TopographicNetwork:
    """Give any convolutional backbone retinotopic sheets.

    `layout` maps each layer's name to its sheet's side in mm and the overlap of its tiles.
    """
    rng = np.random.default_rng(seed)
    shapes = layer_shapes(backbone, list(layout), image_size)
    sheets = {
        name: retinotopic_sheet(shapes[name], side=side, overlap=overlap, seed=rng)
        for name, (side, overlap) in layout.items()
    }
    return TopographicNetwork(backbone, sheets, image_size=image_size)


def resnet18_trunk(seed: int = 0) -> nn.Module:
    """An untrained ResNet-18 that returns its 512 pooled features."""
    with seeded(seed):
        trunk = torchvision.models.resnet18()
    trunk.fc = nn.Identity()
    return trunk


def topographic_resnet18(*, image_size: int = 224, seed: int = 0) -> TopographicNetwork:
    """An untrained ResNet-18 with a retinotopic sheet on each of its eight blocks."""
    return attach_sheets(resnet18_trunk(seed), RESNET18_SHEETS, image_size=image_size, seed=seed)
