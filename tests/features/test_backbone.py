import pytest
import torch

from reot_mm.features.backbone import PretrainedBackbone


@pytest.mark.parametrize("name", ["eva02_tiny_patch14_224", "test_vit3"], ids=["EVA-02", "SigLIP"])
def test_every_trainable_weight_gets_a_gradient_as_ddp_needs(name):
    """``test_vit3`` pools by attention, as SigLIP does."""
    backbone = PretrainedBackbone(name, out_indices=[-1])
    sum(each.sum() for each in backbone(torch.randn(1, 3, 32, 48))).backward()
    trainable = [each for each in backbone.parameters() if each.requires_grad]
    assert len(trainable) > 50 and all(each.grad is not None for each in trainable)
