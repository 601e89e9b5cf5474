"""A light Mask R-CNN for a strong backbone and a few thousand objects.

So few objects cannot teach a new layer what the classes look like. Narrow new layers therefore only
find and outline objects, and the classifier reads the backbone's own features. These travel behind
the pyramid, as the last of the neck's outputs.

Shapes: N images, R RoIs, C channels of the pyramid, D channels of all backbone maps together.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from mmdet.models import RPNHead, Shared2FCBBoxHead, SingleRoIExtractor
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from reot_mm.checks import check_range

STRIDE = 16  # at which the backbone's maps are joined
GRID = 3  # cells along a box's side, for the backbone's features


class LightPyramid(BaseModule):
    """Makes a feature pyramid of a ViT's maps, or of any other backbone's.

    Args:
        in_channels: Of each of the backbone's maps.
        in_strides: Of each of those maps.
        out_strides: Of the pyramid's levels.
        pass_backbone: Give the backbone's maps too, joined as ``[N, D, H / 16, W / 16]``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        out_channels: int,
        out_strides: Sequence[int] = (8, 16, 32, 64),
        pass_backbone: bool = True,
    ) -> None:
        super().__init__()
        self.in_strides, self.out_strides = list(in_strides), list(out_strides)
        self.pass_backbone = pass_backbone
        hidden = 2 * out_channels
        self.reduce = nn.Conv2d(joined_channels(in_channels, in_strides), hidden, 1)
        self.mix = nn.Conv2d(hidden, hidden, 3, padding=1)
        # A finer level is predicted from each cell, since a patch's features know its inside.
        self.levels = nn.ModuleList(
            nn.Conv2d(hidden, out_channels * max(1, STRIDE // stride) ** 2, 1)
            for stride in out_strides
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        joined = torch.cat(list(map(_at_stride, maps, self.in_strides)), dim=1)
        hidden = F.gelu(self.reduce(joined))
        hidden = hidden + F.gelu(self.mix(hidden))
        pyramid = [
            F.pixel_shuffle(level(hidden), STRIDE // stride)
            if stride <= STRIDE
            else level(F.avg_pool2d(hidden, stride // STRIDE, ceil_mode=True))
            for level, stride in zip(self.levels, self.out_strides, strict=True)
        ]
        return (*pyramid, joined) if self.pass_backbone else tuple(pyramid)


def joined_channels(channels: Sequence[int], strides: Sequence[int]) -> int:
    pairs = zip(channels, strides, strict=True)
    return sum(width * max(1, STRIDE // stride) ** 2 for width, stride in pairs)


def _at_stride(features: Tensor, stride: int) -> Tensor:
    if stride < STRIDE:
        features = F.pixel_unshuffle(features, STRIDE // stride)
    elif stride > STRIDE:
        features = F.interpolate(features, scale_factor=stride // STRIDE)
    # Backbones differ widely in the size of their features, and one learning rate must fit all.
    return features * (features.square().mean(1, keepdim=True) + 1e-6).rsqrt()


class LightRPNHead(RPNHead):
    """``RPNHead`` on the pyramid alone."""

    def forward(self, x: Sequence[Tensor]) -> Any:
        return super().forward(x[:-1])


class LightRoIExtractor(SingleRoIExtractor):
    """Gives the pyramid's ``[R, C, 7, 7]``, and a description of each box, ``[R, 2 D + 2]``.

    That is the backbone's mean over the box and over its middle, and the box's width and height.
    """

    def __init__(self, **stock: Any) -> None:
        super().__init__(**stock)
        self.backbone_layer = RoIAlign(GRID, 1 / STRIDE, sampling_ratio=1)

    @property
    def num_inputs(self) -> int:
        return sys.maxsize  # RoI heads pass this many of the neck's outputs

    def forward(self, feats: Sequence[Tensor], rois: Tensor, **stock: Any) -> tuple[Tensor, Tensor]:
        cells = self.backbone_layer(feats[-1].float(), rois.float())
        sides = ((rois[:, 3:] - rois[:, 1:3]).clamp(min=1) / (4 * STRIDE)).log()
        described = torch.cat([cells.mean((2, 3)), cells[..., GRID // 2, GRID // 2], sides], dim=1)
        return super().forward(feats[: len(self.featmap_strides)], rois, **stock), described


class LightBBoxHead(Shared2FCBBoxHead):
    """Regresses a box from the pyramid, and classifies it from the backbone's features.

    Args:
        backbone_channels: D.
        class_channels: The width of the classifier's hidden layer.
        fit_channels: What the classifier gets from the pyramid: enough to tell how well a box fits,
            and too little to learn the training objects by heart.
        dropout: On the backbone's features, and on the hidden layer.
    """

    fc_cls: nn.Linear

    def __init__(
        self,
        backbone_channels: int,
        class_channels: int = 512,
        fit_channels: int = 16,
        dropout: float = 0.3,
        **stock: Any,
    ) -> None:
        super().__init__(**stock)
        self.dropout = nn.Dropout(check_range("dropout", dropout, 0, 1))
        self.describe = nn.Linear(2 * backbone_channels + 2, class_channels)
        self.fit = nn.Linear(self.fc_out_channels, fit_channels)
        layer = dict(self.cls_predictor_cfg, out_features=self.fc_cls.out_features)
        self.fc_cls = MODELS.build(layer | {"in_features": class_channels + fit_channels})

    def forward(self, x: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        local, described = x[0].flatten(1), x[1]
        for layer in self.shared_fcs:
            local = self.relu(layer(local))
        looks = self.dropout(F.gelu(self.describe(self.dropout(described))))
        return self.fc_cls(torch.cat([looks, self.fit(local)], dim=1)), self.fc_reg(local)
