"""The neck of the light detectors.

So few objects as a thousand photos hold cannot teach a new layer what the classes look like. Narrow
new layers therefore only find and outline objects, and the classifier reads the backbone's own
features. These travel behind the pyramid, as the last of the neck's outputs.

Shapes: N images, D channels of all backbone maps together.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn

STRIDE = 16  # at which the backbone's maps are joined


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
            else level(_pooled(hidden, stride // STRIDE))
            for level, stride in zip(self.levels, self.out_strides, strict=True)
        ]
        return (*pyramid, joined) if self.pass_backbone else tuple(pyramid)


def joined_channels(channels: Sequence[int], strides: Sequence[int]) -> int:
    pairs = zip(channels, strides, strict=True)
    return sum(width * max(1, STRIDE // stride) ** 2 for width, stride in pairs)


def _pooled(features: Tensor, step: int) -> Tensor:
    return F.avg_pool2d(features, step, ceil_mode=True, count_include_pad=False)


def _at_stride(features: Tensor, stride: int) -> Tensor:
    if stride < STRIDE:
        features = F.pixel_unshuffle(features, STRIDE // stride)
    elif stride > STRIDE:
        features = F.interpolate(features, scale_factor=stride // STRIDE)
    # Backbones differ widely in the size of their features, and one learning rate must fit all.
    return features * (features.square().mean(1, keepdim=True) + 1e-6).rsqrt()
