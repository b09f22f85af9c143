"""A convolutional backbone with sheets on its layers."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torchvision
from torch import nn

from neurotopo.models.networks.hooks import blank_images, evaluating, find_layer, seeded, watching
from neurotopo.models.sheets.losses import spatial_loss, topo_loss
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
        losses = {}

        def measure(name: str, output: torch.Tensor) -> None:
            sheet = self.sheets[name] = with_neighborhoods(self.sheets[name])
            losses[name] = _neighborhood_loss(name, sheet, output, rngs, kind)

        with watching(self.backbone, list(self.sheets), measure):
            return self.backbone(images), losses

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


def _neighborhood_loss(
    name: str, sheet: Sheet, output: torch.Tensor, rngs: Sequence[np.random.Generator], kind: str
) -> torch.Tensor:
    if output.shape[1:] != sheet.shape:
        raise ValueError(
            f"The sheet of {name} is for a {sheet.shape} map, but these images give "
            f"{tuple(output.shape[1:])}. Resize them to the network's image_size."
        )
    assert sheet.neighborhoods is not None
    units = sheet.neighborhoods[[rng.integers(len(sheet.neighborhoods)) for rng in rngs]]
    columns = units.ravel()
    if output.is_contiguous(memory_format=torch.channels_last):
        # Index the memory as it lies; flattening channels first would copy the whole map.
        channel, location = np.divmod(columns, sheet.shape[1] * sheet.shape[2])
        output, columns = output.permute(0, 2, 3, 1), location * sheet.shape[0] + channel
    chosen = output.flatten(1).index_select(1, torch.as_tensor(columns, device=output.device))
    parts = chosen.unflatten(1, units.shape).tensor_split(len(rngs))
    positions = torch.as_tensor(sheet.positions[units], dtype=torch.float32)
    losses = [spatial_loss(part[:, i], positions[i], kind=kind) for i, part in enumerate(parts)]
    return torch.stack(losses).mean()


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
