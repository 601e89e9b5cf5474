"""A cosine head, and the heads that post-hoc logit adjustment needs."""

from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.models import LinearClsHead
from torch import Tensor, nn

from reot_mm.checks import check_flag, check_positive
from reot_mm.core.losses import without_autocast
from reot_mm.core.prototypes import Prototypes
from reot_mm.errors import BadState, BadValue
from reot_mm.features.names import Names
from reot_mm.losses.baselines import LogitAdjustmentLoss


class CosineClsHead(LinearClsHead):
    """Logits are ``scale`` times the cosine between the feature and each class's weight.

    It has an ``offset`` for each class only if its checkpoint has, as after ``reot rebalance``.

    Args:
        centred: First subtract the mean feature, which ``HeadStartHook`` measures.
        prototypes: Start from a recogniser that ``HeadStartHook`` fits, with the ``widths`` and the
            ``text_width`` of an ``ImageEncoder``. It brings its own scale, adds what the classes'
            names tell, and marks each prediction as ``unknown`` or not.
        names: The settings of ``Names``, for that fit.
    """

    centre: Tensor | None
    offset: Tensor | None

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        scale: float = 30,
        centred: bool = False,
        prototypes: dict[str, Any] | None = None,
        names: dict[str, Any] | None = None,
        **stock: Any,
    ) -> None:
        super().__init__(num_classes, in_channels, **stock)
        self.scale = check_positive("scale", scale)
        self.fc.bias = None  # so that a linear head's weights are refused
        centre = torch.zeros(in_channels) if check_flag("centred", centred) else None
        self.register_buffer("centre", centre)
        self.register_buffer("offset", None)
        self.prototypes = Prototypes(num_classes, **prototypes) if prototypes else None
        # Trained weights spread out, and are too unsure at the scale that suits prototypes.
        self.log_gain = nn.Parameter(torch.zeros(())) if prototypes else None
        self.names = Names(**names or {})
        if "init_cfg" not in stock:
            # Rows of length 1: a cosine's gradient grows as its weight shrinks.
            self.init_cfg = {"type": "Normal", "layer": "Linear", "std": in_channels**-0.5}

    def own_offset(self) -> Tensor:
        """Zeros at first."""
        if self.offset is None:
            self.offset = self.fc.weight.new_zeros(self.num_classes)
        return self.offset

    def _load_from_state_dict(self, weights: dict, prefix: str, *rest: Any) -> None:
        self.offset = self.own_offset() if f"{prefix}offset" in weights else None
        super()._load_from_state_dict(weights, prefix, *rest)

    def directions(self, features: Tensor) -> Tensor:
        features = features.float()
        return F.normalize(features if self.centre is None else features - self.centre, dim=-1)

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        features, known = self.pre_logits(feats), self.prototypes
        with without_autocast(features.device):  # the scale magnifies rounding
            weights = F.normalize(self.fc.weight.float(), dim=-1)
            if known is None or self.log_gain is None:
                logits = self.scale * F.linear(self.directions(features), weights)
            else:  # of length 0 for a class without photos, which training must leave alone
                lengths = known.directions.square().sum(1, keepdim=True).sqrt()
                logits = self.log_gain.detach().exp() * known.logits(features, lengths * weights)
        return logits if self.offset is None else logits + self.offset

    def _get_loss(self, logits: Tensor, data_samples: list, **options: Any) -> dict:
        """The gain only calibrates. Weights that trained through it would overfit rare classes."""
        if self.log_gain is None:
            return super()._get_loss(logits, data_samples, **options)
        gain = self.log_gain.exp()
        plain = logits / gain.detach()
        losses = super()._get_loss(plain, data_samples, **options)
        of_gain = super()._get_loss(gain * plain.detach(), data_samples, **options)["loss"]
        return losses | {"loss": losses["loss"] + (of_gain - of_gain.detach())}

    def familiarity(self, feats: tuple[Tensor, ...]) -> Tensor | None:
        """``[N]``: below 0 where an image is like no class. None if the head cannot tell."""
        if not (self.prototypes and self.prototypes.tells_unknown):
            return None
        with without_autocast(feats[-1].device):
            vectors = self.pre_logits(feats)
            return self.prototypes.familiarity(vectors, self.prototypes.logits(vectors))

    def predict(self, feats: tuple[Tensor, ...], data_samples: list | None = None) -> list:
        return self._flagged(feats, super().predict(feats, data_samples))

    def _flagged(self, feats: tuple[Tensor, ...], samples: list) -> list:
        if (familiarity := self.familiarity(feats)) is not None:
            for sample, own in zip(samples, familiarity.tolist(), strict=True):
                sample.unknown, sample.familiarity = own < 0, own
        return samples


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
        return self._get_predictions(self.adjusted(self(feats)), data_samples)

    def adjusted(self, logits: Tensor) -> Tensor:
        if not self.log_shares.any():
            raise BadState(
                "LogitAdjustedClsHead has no class shares, since the checkpoint was not trained "
                "with it. Test it with the head that trained it."
            )
        return logits - self.loss_module.tau * self.log_shares


class LogitAdjustedCosineClsHead(LogitAdjustedClsHead, CosineClsHead):
    """``LogitAdjustedClsHead`` with the logits and the settings of ``CosineClsHead``."""

    def predict(self, feats: tuple[Tensor, ...], data_samples: list | None = None) -> list:
        return self._flagged(feats, super().predict(feats, data_samples))
