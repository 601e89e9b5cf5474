"""Describes objects by their enlarged crops, with frozen backbones."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule, ModuleList
from torch import Tensor

from .backbone import PretrainedBackbone

CROPS_AT_ONCE = 32
BACKBONES = ("convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m")
CROP_SIZE = 128


class CropReader(BaseModule):
    """For each backbone, the mean of its last feature map over the crop and over the box."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.backbones = ModuleList(
            PretrainedBackbone(name, out_indices=[-1], frozen=True) for name in names
        )
        self.width = 2 * sum(map(_channels, self.backbones))

    def load_pretrained(self) -> None:
        """As ``init_weights``, which would log every weight."""
        for backbone in self.backbones:
            backbone.init_weights()

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        device = next(self.parameters()).device
        return (torch.cat([self.read(part.to(device)) for part in crops.split(CROPS_AT_ONCE)]),)

    def read(self, crops: Tensor) -> Tensor:
        means = []
        for backbone in self.backbones:
            known = backbone.timm_model.pretrained_cfg
            mean, std = (255 * crops.new_tensor(known[x])[:, None, None] for x in ("mean", "std"))
            images = ((crops[:, :3] - mean) / std).contiguous(memory_format=torch.channels_last)
            (maps,) = backbone(images)
            box = F.adaptive_avg_pool2d(crops[:, 3:], (int(maps.shape[2]), int(maps.shape[3])))
            means += [maps.mean((2, 3)), (maps * box).sum((2, 3))]
        return torch.cat([F.normalize(each.float()) for each in means], dim=1)


def _channels(backbone: Any) -> int:
    model = backbone.timm_model
    return model.embed_dim if backbone.gives_patches else model.feature_info.channels()[-1]
