"""The heads of a light Mask R-CNN, on a ``LightPyramid``.

Shapes: R RoIs, C channels of the pyramid, D channels of all backbone maps together.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from mmdet.models import RPNHead, Shared2FCBBoxHead, SingleRoIExtractor
from mmdet.registry import MODELS
from torch import Tensor, nn

from reot_mm.checks import check_range
from reot_mm.tasks.detector.pyramid import STRIDE

from .sampling import QuickRoIAlign

GRID = 3  # cells along a box's side, for the backbone's features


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
        self.backbone_layer = QuickRoIAlign(GRID, 1 / STRIDE, sampling_ratio=1)
        for level, layer in enumerate(self.roi_layers):
            if type(layer) is RoIAlign:
                settings = layer.sampling_ratio, layer.pool_mode, layer.aligned
                self.roi_layers[level] = QuickRoIAlign(
                    layer.output_size, layer.spatial_scale, *settings
                )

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
