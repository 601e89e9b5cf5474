"""Faster gradients through depthwise convolutions, which torch 2.1 is slow at on a CPU."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def speed_up_depthwise(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    if maps.requires_grad and maps.device.type == "cpu":
        if _keeps_shape(layer) and not any(part.requires_grad for part in layer.parameters()):
            return _Frozen.apply(maps, layer.weight, layer.bias)
        maps = maps.contiguous()  # the gradient of channels-last maps takes five times as long
    return nn.Conv2d.forward(layer, maps)


def _keeps_shape(layer: nn.Conv2d) -> bool:
    return (
        layer.groups == layer.in_channels == layer.out_channels
        and layer.stride == layer.dilation == (1, 1)
        and layer.padding == tuple((side - 1) / 2 for side in layer.kernel_size)
        and layer.padding_mode == "zeros"
    )


class _Frozen(torch.autograd.Function):
    """The input's gradient is the same convolution with the kernel turned round."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return F.conv2d(maps, weight, bias, padding="same", groups=len(weight))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (gradient,), (weight,) = gradients, context.saved_tensors
        turned = weight.flip(2, 3).to(gradient.dtype)
        return F.conv2d(gradient, turned, padding="same", groups=len(weight)), None, None
