"""The losses that RE-OT is compared with, for classifiers.

All also take ``label_smoothing``, ``class_weight``, ``ignore_index``, ``reduction`` and
``loss_weight``, and hard or soft targets.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from mmengine.registry import MODELS
from torch import Tensor

from reot_mm.checks import check_positive, check_range
from reot_mm.core.losses import focal_loss, prior_cross_entropy, target_distribution
from reot_mm.core.reweighting import effective_number_weights, ldam_margins
from reot_mm.errors import BadState, BadType, BadValue

from .base import CountedLoss, SoftmaxLoss
from .placement import Placement
from .reot import REOTLoss

Counts = Sequence[float] | Tensor | None


@MODELS.register_module()
class SoftmaxCrossEntropyLoss(SoftmaxLoss):
    """Plain cross-entropy. Unlike MMPreTrain's, it takes labels and soft targets alike."""

    names: ClassVar = {"stock": {}, "softmax": {}}

    def sample_losses(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        return prior_cross_entropy(logits, targets, **self.target_options())


@MODELS.register_module()
class SoftmaxFocalLoss(SoftmaxLoss):
    """Focal loss on a softmax (Lin et al. 2017). The toolkits' ``FocalLoss`` uses sigmoids."""

    names: ClassVar = {"focal": {}}

    def __init__(self, gamma: float = 2.0, **common: Any) -> None:
        super().__init__(**common)
        self.gamma = check_range("gamma", gamma)

    def sample_losses(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        return focal_loss(logits, targets, gamma=self.gamma, **self.target_options())


@MODELS.register_module()
class BalancedSoftmaxLoss(REOTLoss):
    """Ren et al. 2020: RE-OT with ``lam = gamma = 1`` and no schedule. Works in detectors too."""

    names: ClassVar = {"balanced_softmax": {}}
    follows_schedule = keeps_own_settings = False

    def __init__(self, class_counts: Counts = None, **common: Any) -> None:
        if fixed := common.keys() & {"lam", "gamma", "sample_wise"}:
            raise BadType(f"BalancedSoftmaxLoss fixes {', '.join(sorted(fixed))}. Use REOTLoss.")
        super().__init__(class_counts, lam=1.0, gamma=1.0, **common)


@MODELS.register_module()
class LogitAdjustmentLoss(CountedLoss):
    """Menon et al. 2021, post hoc: trains with plain cross-entropy.

    Its ``LogitAdjustedClsHead`` subtracts ``tau * log(class share)`` when it predicts.
    """

    names: ClassVar = {"logit_adjustment": {}}
    head_type = "LogitAdjustedClsHead"

    def __init__(self, class_counts: Counts = None, *, tau: float = 1.0, **common: Any) -> None:
        super().__init__(class_counts, **common)
        self.tau = check_range("tau", tau)

    def training_offsets(self, classes: int) -> Tensor | None:
        return self.tau * self._shares.cpu().log() + super().training_offsets(classes)  # type: ignore[operator]

    def fit_to(self, place: Placement) -> None:
        super().fit_to(place)
        if not getattr(place.head, "adjusts_logits", False):
            raise BadValue(
                f"{place} only acts when the head predicts, and {place.kind} would not apply it. "
                f"Set the head's type to '{self.head_type}'."
            )

    def sample_losses(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        return prior_cross_entropy(logits, targets, **self.target_options())


@MODELS.register_module()
class ClassBalancedLoss(CountedLoss):
    """Cui et al. 2019: weights each class by the inverse of its effective number of samples.

    ``gamma=0`` weights cross-entropy; above 0, the softmax focal loss.
    """

    names: ClassVar = {"cb_ce": {}, "cb_focal": {"gamma": 2.0}}

    def __init__(
        self, class_counts: Counts = None, *, beta: float = 0.9999, gamma: float = 0, **common: Any
    ) -> None:
        super().__init__(class_counts, **common)
        self.beta = _check_beta(beta)
        self.gamma = check_range("gamma", gamma)

    def training_offsets(self, classes: int) -> Tensor | None:
        weights = _class_weights(self, torch.zeros(1, classes).double(), self.beta)
        return None if self.gamma else super().training_offsets(classes) - weights.log()  # type: ignore[operator]

    def sample_losses(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        weights = _class_weights(self, logits, self.beta)
        return focal_loss(logits, targets, gamma=self.gamma, **self.target_options(weights))


@MODELS.register_module()
class LDAMLoss(CountedLoss):
    """Cao et al. 2019: larger margins for rarer classes, with deferred re-weighting.

    ``QSchedulerHook``'s ramp brings in the weights of ``ClassBalancedLoss``; the authors' step is
    ``begin=0.8, unit='fraction'``. Without times, the weights apply from the start.

    Args:
        max_margin: The rarest class's margin, as a cosine.
        scale: What the head multiplies its cosines by. The hook reads it from ``CosineClsHead``.
        beta: Of the effective number; 0 turns re-weighting off.
    """

    names: ClassVar = {"ldam": {}}
    follows_schedule = True
    default_schedule: ClassVar = {"begin": 0.8, "unit": "fraction"}
    head_type = "CosineClsHead"

    def __init__(
        self,
        class_counts: Counts = None,
        *,
        max_margin: float = 0.5,
        scale: float | None = None,
        beta: float = 0.9999,
        **common: Any,
    ) -> None:
        super().__init__(class_counts, **common)
        self.max_margin = check_range("max_margin", max_margin)
        self.scale = None if scale is None else check_positive("scale", scale)
        self.beta = _check_beta(beta)

    def fit_to(self, place: Placement) -> None:
        super().fit_to(place)
        scale = getattr(place.head, "scale", self.scale)
        if self.scale not in (None, scale):
            raise BadValue(f"{place} has scale={self.scale}, unlike its head. Leave it out.")
        self.scale = scale

    def training_offsets(self, classes: int) -> None:
        """A margin acts only on the true class."""

    def sample_losses(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        counts = self.distinct_counts(logits)
        if self.scale is None:
            raise BadState(
                "LDAMLoss's margins are cosines, so it needs the head's scale. Use CosineClsHead "
                "with QSchedulerHook, or give the loss `scale`."
            )
        wanted = target_distribution(targets, logits, self.ignore_index)
        margins = self.scale * ldam_margins(counts, self.max_margin).to(logits.dtype)
        weights = 1 + self.ramp * (_class_weights(self, logits, self.beta) - 1)
        # As the authors do, keep the batch's mean weight at 1, or the step would shrink.
        drawn = (wanted * counted[:, None]).sum(0)
        total = (drawn * weights).sum()
        weights = weights * torch.where(total > 0, drawn.sum() / total, 1)
        shifted = logits - wanted * margins
        return prior_cross_entropy(shifted, targets, **self.target_options(weights))


def _class_weights(loss: CountedLoss, logits: Tensor, beta: float) -> Tensor:
    """Those of the distinct samples, less what resampling has already given each class."""
    counts = loss.distinct_counts(logits).clamp(min=1)
    weights = effective_number_weights(counts, beta)
    repeats = loss.dataset_shares(logits) / counts
    largest = counts.argmax(0, keepdim=True)  # a tensor, so that the step never waits for a GPU
    left = weights * repeats.gather(0, largest) / repeats
    weights = left.clamp(min=weights.gather(0, largest), max=weights)
    return weights / weights.mean()


def _check_beta(beta: float) -> float:
    if check_range("beta", beta, 0, 1) == 1:
        raise BadValue("beta must be below 1; 0.9999 is the usual value.")
    return beta
