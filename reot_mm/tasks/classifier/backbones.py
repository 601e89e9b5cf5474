"""The ResNets of long-tailed benchmarks, which MMPreTrain lacks."""

from typing import Any

import torch
from mmpretrain.models import ResNet, ResNet_CIFAR
from mmpretrain.models.backbones.resnet import BasicBlock

from reot_mm.errors import BadValue


class SmallImageResNet(ResNet_CIFAR):
    """He et al.'s CIFAR ResNet of depth 6n + 2, with projection shortcuts. Gives 64 channels."""

    arch_settings = {6 * n + 2: (BasicBlock, (n, n, n)) for n in range(1, 19)}  # noqa: RUF012

    def __init__(self, depth: int = 32, **stock: Any) -> None:
        if depth not in self.arch_settings:
            raise BadValue(f"depth must be 8, 14, 20, 26, 32 and so on up to 110; got {depth!r}.")
        shape = {"num_stages": 3, "strides": (1, 2, 2), "dilations": (1, 1, 1), "out_indices": (2,)}
        # The stock zero start of each block is not the benchmark's, and slows a short training.
        start = {"stem_channels": 16, "base_channels": 16, "zero_init_residual": False}
        super().__init__(depth, **start | shape | stock)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Much faster on a CPU. With fewer channels, torch 2.1's backward pass corrupts memory.
        if min(self.stem_channels, self.base_channels) >= 16:
            images = images.contiguous(memory_format=torch.channels_last)
        return super().forward(images)


class ResNet10(ResNet):
    """ResNet-18 with one block a stage. Gives 512 channels."""

    arch_settings = {10: (BasicBlock, (1, 1, 1, 1))}  # noqa: RUF012

    def __init__(self, depth: int = 10, **stock: Any) -> None:
        if depth != 10:
            raise BadValue(f"ResNet10 has depth 10, got {depth!r}. Set depth=10, or use ResNet.")
        super().__init__(depth, **stock)
