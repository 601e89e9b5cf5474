"""Describes objects by their enlarged crops, with frozen backbones.

Shapes: N objects, S pixels along a crop's side, D numbers in a description.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule, ModuleList
from torch import Tensor

from reot_mm.features.backbone import PretrainedBackbone

CONTEXT = 1.2  # a crop's side, over its box's longer side
SMALLEST_CROP = 32  # pixels of the photo
GROUND = (104, 116, 124)  # beyond the photo's edge: ImageNet's mean colour, as BGR
CROPS_AT_ONCE = 32


def square_crops(photo: np.ndarray, boxes: Tensor, size: int) -> Tensor:
    """``[N, 4, S, S]``: red, green and blue from 0 to 255, and 1 where the box is."""
    centres = (torch.arange(size) + 0.5) / size - 0.5
    crops = torch.empty(len(boxes), 4, size, size)
    for crop, (x1, y1, x2, y2) in zip(crops, boxes.tolist(), strict=True):
        side = round(max(SMALLEST_CROP, CONTEXT * max(x2 - x1, y2 - y1)))
        left, top = round((x1 + x2 - side) / 2), round((y1 + y2 - side) / 2)
        inside = np.atleast_3d(photo)[
            max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)
        ]
        square = np.empty((side, side, 3), photo.dtype)
        square[:] = GROUND
        square[max(-top, 0) :, max(-left, 0) :][: len(inside), : inside.shape[1]] = inside
        way = cv2.INTER_CUBIC if side < size else cv2.INTER_AREA
        pixels = torch.from_numpy(cv2.resize(square, (size, size), interpolation=way))
        crop[:3] = pixels.permute(2, 0, 1).flip(0)
        across, down = (centres.abs() <= max(x / side / 2, 1 / size) for x in (x2 - x1, y2 - y1))
        crop[3] = down[:, None] & across
    return crops


class CropReader(BaseModule):
    """For each backbone, the mean of its last feature map over the crop and over the box."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.backbones = ModuleList(
            PretrainedBackbone(name, out_indices=[-1], frozen=True) for name in names
        )
        self.width = 2 * sum(map(_channels, self.backbones))

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        return (torch.cat([self._read(part) for part in crops.split(CROPS_AT_ONCE)]),)

    def _read(self, crops: Tensor) -> Tensor:
        means = []
        for backbone in self.backbones:
            known = backbone.timm_model.pretrained_cfg
            mean, std = (255 * crops.new_tensor(known[x])[:, None, None] for x in ("mean", "std"))
            images = ((crops[:, :3] - mean) / std).contiguous(memory_format=torch.channels_last)
            (maps,) = backbone(images)
            box = F.adaptive_avg_pool2d(crops[:, 3:], maps.shape[2:])
            means += [maps.mean((2, 3)), (maps * box).sum((2, 3))]
        return torch.cat([F.normalize(each.float()) for each in means], dim=1)


def _channels(backbone: Any) -> int:
    model = backbone.timm_model
    return model.embed_dim if backbone.gives_patches else model.feature_info.channels()[-1]
