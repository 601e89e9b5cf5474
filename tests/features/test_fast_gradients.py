import copy

import pytest
import torch
from torch import nn

from reot_mm.features.depthwise import speed_up_depthwise
from reot_mm.features.lora import add_adapters


def output_and_gradients(layer, inputs, forward=None):
    inputs = inputs.clone().requires_grad_()
    output = (forward or layer)(inputs)
    trained = [part for part in layer.parameters() if part.requires_grad]
    return output, torch.autograd.grad(output.sin().sum(), [inputs, *trained])


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "unusual",
    [
        {},
        dict(bias=False),
        dict(kernel_size=(3, 7), padding=(1, 3)),
        dict(kernel_size=4),
        dict(padding=0),
        dict(padding="same"),
        dict(padding_mode="reflect"),
        dict(stride=2),
        dict(dilation=2),
        dict(groups=2),
        dict(out_channels=8),
    ],
    ids=str,
)
def test_a_depthwise_layer_keeps_torchs_gradients(unusual, trains):
    torch.manual_seed(0)
    usual = dict(in_channels=4, out_channels=4, kernel_size=3, padding=1, groups=4)
    plain = nn.Conv2d(**usual | unusual).requires_grad_(trains)
    speed_up_depthwise(fast := copy.deepcopy(plain))
    maps = torch.randn(2, 4, 6, 5).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(output_and_gradients(fast, maps), output_and_gradients(plain, maps))


def test_an_adapted_linear_layer_has_the_merged_weights_gradients():
    torch.manual_seed(0)
    add_adapters(original := nn.Linear(6, 5).requires_grad_(False), rank=2)
    layer = copy.deepcopy(original)  # as an EMA does: the copy must use its own weights
    nn.init.normal_(layer.parametrizations.weight[0].up)
    inputs = torch.randn(3, 4, 6)
    expected = output_and_gradients(layer, inputs, lambda x: x @ layer.weight.T + layer.bias)
    torch.testing.assert_close(output_and_gradients(layer, inputs), expected)


def test_a_frozen_depthwise_layer_passes_gradients_in_bfloat16():
    torch.manual_seed(0)
    plain = nn.Conv2d(4, 4, 3, padding=1, groups=4).requires_grad_(False)
    speed_up_depthwise(fast := copy.deepcopy(plain))
    maps = torch.randn(2, 4, 6, 5)
    found = output_and_gradients(fast, maps, torch.autocast("cpu", torch.bfloat16)(fast))[1]
    torch.testing.assert_close(found, output_and_gradients(plain, maps)[1], atol=0.05, rtol=0)
