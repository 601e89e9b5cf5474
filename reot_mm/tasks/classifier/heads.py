"""The heads that two of the baselines need."""

from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.models import LinearClsHead
from torch import Tensor

from reot_mm.checks import check_positive
from reot_mm.errors import BadState, BadValue
from reot_mm.losses.baselines import LogitAdjustmentLoss


class CosineClsHead(LinearClsHead):
    """Logits are ``scale`` times the cosine between the feature and each class's weight."""

    def __init__(self, num_classes: int, in_channels: int, scale: float = 30, **stock: Any) -> None:
        super().__init__(num_classes, in_channels, **stock)
        self.scale = check_positive("scale", scale)
        self.fc.bias = None
        if "init_cfg" not in stock:
            # Rows of length 1: a cosine's gradient grows as its weight shrinks.
            self.init_cfg = {"type": "Normal", "layer": "Linear", "std": in_channels**-0.5}

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        features = F.normalize(self.pre_logits(feats).float(), dim=-1)
        with torch.autocast(features.device.type, enabled=False):  # the scale magnifies rounding
            return self.scale * F.linear(features, F.normalize(self.fc.weight.float(), dim=-1))


class LogitAdjustedClsHead(LinearClsHead):
    """A linear head that applies its ``LogitAdjustmentLoss``'s correction when it predicts.

    The class shares are in its checkpoints, and ``tau`` can still be changed at test time.
    """

    adjusts_logits = True
    log_shares: Tensor

    def __init__(
        self, num_classes: int, in_channels: int, loss: dict | None = None, **stock: Any
    ) -> None:
        loss = loss or {"type": "LogitAdjustmentLoss"}
        super().__init__(num_classes, in_channels, loss=loss, **stock)
        if not isinstance(self.loss_module, LogitAdjustmentLoss):
            raise BadValue(
                f"LogitAdjustedClsHead needs LogitAdjustmentLoss, got {loss['type']}. Swap the "
                "loss, or use LinearClsHead."
            )
        self.register_buffer("log_shares", torch.zeros(num_classes))

    def loss(self, feats: tuple[Tensor, ...], data_samples: list, **options: Any) -> dict:
        logits = self(feats)
        self.log_shares.copy_(self.loss_module.dataset_shares(logits.float()).log())
        return self._get_loss(logits, data_samples, **options)

    def predict(self, feats: tuple[Tensor, ...], data_samples: list | None = None) -> list:
        if not self.log_shares.any():
            raise BadState(
                "LogitAdjustedClsHead has no class shares, since the checkpoint was not trained "
                "with it. Test it with the head that trained it."
            )
        adjusted = self(feats) - self.loss_module.tau * self.log_shares
        return self._get_predictions(adjusted, data_samples)
