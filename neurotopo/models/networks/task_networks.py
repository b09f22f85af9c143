"""The video and detection networks of the task competition, made to take still images."""

from functools import partial

import torch
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import FrozenBatchNorm2d

_SLOW_FRAMES, _FAST_FRAMES = 8, 32
_SLOWFAST_STAGES = 5  # the stem and four residual stages; pooling and the classifier follow


class StillSlowFast(nn.Module):
    """SlowFast 8×8 R50, shown each image as a clip in which nothing moves."""

    def __init__(self) -> None:
        from pytorchvideo.models.hub import slowfast_r50

        super().__init__()
        self.blocks = slowfast_r50(pretrained=False).blocks

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        clips = [images[:, :, None].repeat(1, 1, n, 1, 1) for n in (_SLOW_FRAMES, _FAST_FRAMES)]
        for block in self.blocks[:_SLOWFAST_STAGES]:
            clips = block(clips)
        return clips


class DetectorBody(FasterRCNN):
    """Faster R-CNN with all its weights, of which only the ResNet runs, on normalised images."""

    def __init__(self) -> None:
        # The COCO weights were trained with frozen norms without an epsilon.
        norm = partial(FrozenBatchNorm2d, eps=0.0)
        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, norm_layer=norm)
        super().__init__(backbone, num_classes=91)

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.backbone.body(images)
