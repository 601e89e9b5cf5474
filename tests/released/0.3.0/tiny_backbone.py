"""A timm model that is small enough to commit. Its weights are random."""

from pathlib import Path

from timm.models import BasicBlock, build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.resnet import ResNet

default_cfgs = generate_default_cfgs(
    {"tiny_backbone.random": dict(file=str(Path(__file__).with_suffix(".weights")), classifier="fc", num_classes=1000)}
)


@register_model
def tiny_backbone(pretrained=False, **more):
    sizes = dict(layers=(1, 1, 1, 1), channels=(8, 8, 8, 8), stem_width=4, stem_type="deep")
    return build_model_with_cfg(ResNet, "tiny_backbone", pretrained, block=BasicBlock, **sizes, **more)
