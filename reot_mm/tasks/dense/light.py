"""The head of a light FCOS, on a ``LightPyramid``."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmdet.models import FCOSHead
from torch import Tensor, nn

from reot_mm.checks import check_range
from reot_mm.tasks.detector.pyramid import STRIDE


class LightFCOSHead(FCOSHead):
    """A class's logit is the sum of two: whether an object is here, from the pyramid; and which
    class it looks like, from the backbone's features.

    Args:
        backbone_channels: Of all the backbone's maps together.
        dropout: On those channels.
    """

    def __init__(self, backbone_channels: int, dropout: float = 0.1, **stock: Any) -> None:
        super().__init__(**stock)
        self.dropout = nn.Dropout2d(check_range("dropout", dropout, 0, 1))
        self.conv_cls = nn.Conv2d(self.feat_channels, 1, 3, padding=1)
        self.conv_looks = nn.Conv2d(backbone_channels, self.num_classes, 1)

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        found, boxes, centerness = super().forward(x[:-1])
        looks = self.conv_looks(self.dropout(x[-1]))
        logits = [
            here + _on_level(looks, stride)
            for here, stride in zip(found, self.strides, strict=True)
        ]
        return logits, boxes, centerness


def _on_level(logits: Tensor, stride: int) -> Tensor:
    if stride < STRIDE:
        return F.interpolate(logits, scale_factor=STRIDE // stride)
    # A coarser level has larger objects, so it looks at more than its own cell.
    step = stride // STRIDE
    return F.avg_pool2d(logits, 2 * step + 1, step, step, count_include_pad=False)
