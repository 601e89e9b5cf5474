"""A pretrained backbone from timm, for classifiers and detectors alike."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from reot_mm.checks import check_flag
from reot_mm.errors import BadValue

from .depthwise import speed_up_depthwise
from .downloads import downloading
from .fast import fast_products, is_large
from .lora import add_adapters

PATCH_STRIDE = 16  # of a ViT's maps, whatever the size of its patches


class PretrainedBackbone(BaseModule):
    """Downloads its weights when training starts, so testing a checkpoint needs no network.

    Args:
        model_name: Such as ``'resnet18.a1_in1k'``.
        out_indices: The feature maps that a detector takes. Without them it gives pooled features.
            For a ViT they number its blocks. It then takes images of any size, and each map has
            stride 16.
        frozen: Train none of it.
        norm_eval: Keep BatchNorm's statistics, as small batches need.
        image_size: The side of its input, for a model that is built for one size, such as a ViT.
        mean_patch: Put a ViT's mean patch token beside its class token, which doubles the width.
        adapters: Train low-rank adapters on the frozen weights: ``dict(rank=16, share=1.0)``.
    """

    def __init__(
        self,
        model_name: str,
        out_indices: Sequence[int] | None = None,
        frozen: bool = False,
        norm_eval: bool = False,
        image_size: int | None = None,
        mean_patch: bool = False,
        adapters: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.frozen, self.norm_eval = (
            check_flag("frozen", frozen),
            check_flag("norm_eval", norm_eval),
        )
        self.model_name, self.out_indices = model_name, out_indices
        self.image_size, self.mean_patch = image_size, check_flag("mean_patch", mean_patch)
        if mean_patch and not is_plain_vit(model_name):
            raise BadValue(f"mean_patch is for a ViT, and {model_name} is not one. Leave it out.")
        if adapters and not frozen:
            raise BadValue("Adapters train in place of the backbone's weights. Set frozen=True.")
        self.gives_patches = out_indices is not None and is_plain_vit(model_name)
        self.timm_model: Any = self._create(pretrained=False).requires_grad_(not frozen)
        if out_indices is not None and getattr(self.timm_model, "output_fmt", "NCHW") not in (
            "NCHW",
            None,
        ):
            raise BadValue(f"{model_name} gives channels-last maps. Use a ViT, ResNet or ConvNeXt.")
        self._fused_norms = self._count_fused_norms()
        if adapters:
            add_adapters(self.timm_model, **adapters)
        speed_up_depthwise(self.timm_model)
        # Rounding the weights to bfloat16 would lose much of what adapters add to them.
        self.is_fast = frozen and not adapters and is_large(self.timm_model)
        if self.gives_patches and not frozen:
            self._freeze_unused()

    @torch.enable_grad()
    def _freeze_unused(self) -> None:
        """Such as a ViT's pooling. DDP would wait for a gradient that never comes."""
        weights = list(self.timm_model.parameters())
        with torch.random.fork_rng([]):
            maps = self._patch_maps(torch.zeros(1, 3, 2 * PATCH_STRIDE, 2 * PATCH_STRIDE))
        gradients = torch.autograd.grad([each.sum() for each in maps], weights, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.requires_grad_(gradient is not None)

    def _count_fused_norms(self) -> int:
        return sum(isinstance(module, BatchNormAct2d) for module in self.modules())

    def _create(self, pretrained: bool) -> nn.Module:
        if self.out_indices is None:
            size: dict[str, Any] = {"img_size": self.image_size} if self.image_size else {}
            return timm.create_model(self.model_name, pretrained, num_classes=0, **size)
        if self.gives_patches:
            return timm.create_model(
                self.model_name, pretrained, num_classes=0, dynamic_img_size=True
            )
        indices = tuple(self.out_indices)
        return timm.create_model(
            self.model_name, pretrained, features_only=True, out_indices=indices
        )

    def init_weights(self) -> None:
        with downloading(self.model_name, "Check the name and the network."):
            pretrained = self._create(pretrained=True)
        self.timm_model.load_state_dict(pretrained.state_dict())

    def train(self, mode: bool = True) -> "PretrainedBackbone":
        if self._count_fused_norms() < self._fused_norms:
            raise BadValue(
                f"Converting the BatchNorms of {self.model_name} has dropped the activations that "
                "timm fuses with them. Leave out sync_bn, or choose a ResNet."
            )
        super().train(mode and not self.frozen)
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if not self.is_fast or images.requires_grad:
            return self._features(images)
        with fast_products(images.device):
            return tuple(each.float() for each in self._features(images))

    def _features(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.gives_patches:
            return self._patch_maps(images)
        if self.mean_patch:
            vit: Any = self.timm_model
            tokens = vit.forward_features(images)
            return (torch.cat([tokens[:, 0], tokens[:, vit.num_prefix_tokens :].mean(1)], 1),)
        features = self.timm_model(images)
        # Compiled mmcv's RoIAlign would scramble channels-last maps, such as a ConvNeXt's.
        return (features,) if self.out_indices is None else tuple(x.contiguous() for x in features)

    def _patch_maps(self, images: Tensor) -> tuple[Tensor, ...]:
        vit: Any = self.timm_model
        # Resized so that a patch covers 16 pixels: anchors and RoIs need a whole stride.
        patches = [(side + PATCH_STRIDE - 1) // PATCH_STRIDE for side in images.shape[2:]]
        bottom, right = (PATCH_STRIDE * patches[axis] - images.shape[2 + axis] for axis in (0, 1))
        size = [n * side for n, side in zip(patches, vit.patch_embed.patch_size, strict=True)]
        images = F.interpolate(F.pad(images, (0, right, 0, bottom)), size, mode="bilinear")
        blocks = list(self.out_indices or ())
        maps = vit.forward_intermediates(images, blocks, norm=True, intermediates_only=True)
        return tuple(each.contiguous() for each in maps)


def is_plain_vit(model_name: str) -> bool:
    """Whether it has one resolution throughout, and timm can adapt it to any image size."""
    architecture = model_name.partition(".")[0]
    return timm.models.is_model_in_modules(architecture, ("vision_transformer", "deit", "eva"))
