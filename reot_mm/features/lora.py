"""Low-rank adapters (LoRA, Hu et al. 2022), as torch's parametrizations.

peft would bring in transformers, whose current release cannot be imported beside torch 2.1.
"""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from reot_mm.checks import check_integer, check_range

# What torch calls an adapted layer's parts, after the layer's own name.
FROZEN, UP, DOWN = (f"parametrizations.weight.{part}" for part in ("original", "0.up", "0.down"))


class LowRank(nn.Module):
    """Adds ``up @ down`` to a weight. ``up`` starts at 0, so the model starts unchanged."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.randn(rank, inputs) * inputs**-0.5)
        self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view_as(weight)


def add_adapters(model: nn.Module, rank: int = 16, share: float = 1.0) -> None:
    """To the last ``share`` of the linear layers and convolutions, but for grouped ones."""
    check_integer("The adapters' rank", rank, 1)
    check_range("The adapters' share", share, 0.01, 1)
    layers = [
        layer
        for layer in model.modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    ]
    for layer in layers[-math.ceil(share * len(layers)) :]:
        if type(layer) is nn.Linear:
            layer.forward = partial(_beside_the_weight, layer)  # type: ignore[method-assign]
        parametrize.register_parametrization(layer, "weight", LowRank(layer.weight, rank))
        layer._register_load_state_dict_pre_hook(_accept_merged, with_module=True)


def _beside_the_weight(layer: Any, inputs: Tensor) -> Tensor:
    """Equal to the merged layer, without the cost of the whole weight's gradient."""
    parts = layer.parametrizations.weight
    change = F.linear(F.linear(inputs, parts[0].down), parts[0].up)
    return F.linear(inputs, parts.original, layer.bias) + change


def _accept_merged(layer: Any, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if f"{prefix}weight" in weights:
        adapter = layer.parametrizations.weight[0]
        weights[prefix + FROZEN] = weights.pop(f"{prefix}weight")
        weights[prefix + UP], weights[prefix + DOWN] = torch.zeros_like(adapter.up), adapter.down


def merged(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A state dict as the same model without adapters has it."""
    plain = {}
    for name, weight in weights.items():
        if name.endswith(FROZEN):
            prefix = name.removesuffix(FROZEN)
            change = weights[prefix + UP] @ weights[prefix + DOWN]
            plain[f"{prefix}weight"] = weight + change.view_as(weight)
        elif not name.endswith((UP, DOWN)):
            plain[name] = weight
    return plain
