"""A pretrained backbone from timm, for classifiers and detectors alike."""

from collections.abc import Sequence

import timm
from mmengine.model import BaseModule
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from .checks import check_flag


class PretrainedBackbone(BaseModule):
    """Downloads its weights when training starts, so testing a checkpoint needs no network.

    Args:
        model_name: Such as ``'resnet18.a1_in1k'``.
        out_indices: The feature maps that a detector takes. Without them it gives pooled features.
        frozen: Train none of it.
        norm_eval: Keep BatchNorm's statistics, as small batches need.
    """

    def __init__(
        self,
        model_name: str,
        out_indices: Sequence[int] | None = None,
        frozen: bool = False,
        norm_eval: bool = False,
    ) -> None:
        super().__init__()
        self.frozen, self.norm_eval = (
            check_flag("frozen", frozen),
            check_flag("norm_eval", norm_eval),
        )
        self.model_name, self.out_indices = model_name, out_indices
        self.timm_model = self._create(pretrained=False).requires_grad_(not frozen)
        self._fused_norms = self._count_fused_norms()

    def _count_fused_norms(self) -> int:
        return sum(isinstance(module, BatchNormAct2d) for module in self.modules())

    def _create(self, pretrained: bool) -> nn.Module:
        if self.out_indices is None:
            return timm.create_model(self.model_name, pretrained, num_classes=0)
        indices = tuple(self.out_indices)
        return timm.create_model(
            self.model_name, pretrained, features_only=True, out_indices=indices
        )

    def init_weights(self) -> None:
        self.timm_model.load_state_dict(self._create(pretrained=True).state_dict())

    def train(self, mode: bool = True) -> "PretrainedBackbone":
        if self._count_fused_norms() < self._fused_norms:
            raise ValueError(
                f"Converting the BatchNorms of {self.model_name} has dropped the activations that "
                "timm fuses with them. Leave out sync_bn, or choose a ResNet."
            )
        super().train(mode and not self.frozen)
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self.timm_model(images)
        return (features,) if self.out_indices is None else tuple(features)
