"""Losses for heads that score each class with a sigmoid. Each wraps the head's own loss.

Shapes: N anchors or queries, K classes. Logits are ``[N, K]``, and the label K is background.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from mmengine.utils import apply_to
from torch import Tensor, nn

from reot_mm.checks import check_integer, check_range
from reot_mm.core import reot_prior
from reot_mm.core.losses import at_least_float32
from reot_mm.errors import BadValue

from .base import NeedsCounts, moved_like
from .method import not_compiled
from .placement import Placement

Counts = Sequence[float] | Tensor | None


class WrappingLoss(NeedsCounts, nn.Module):
    """``wraps`` is the type of the head's own loss, which gets every setting that is not ours."""

    use_sigmoid = True  # some heads read it
    needs_labels = False  # whether it is a kind of focal loss, and so takes no soft targets

    def __init__(self, wraps: str, class_counts: Counts, own: dict[str, Any]) -> None:
        super().__init__()
        name = self.place = type(self).__name__
        if not own.get("use_sigmoid"):
            raise BadValue(f"{name} needs use_sigmoid=True. A softmax head takes REOTLoss.")
        if self.needs_labels and wraps.rpartition(".")[2] != "FocalLoss":
            raise BadValue(
                f"{name} needs a head that trains on labels with FocalLoss, and this one has "
                f"{wraps}. Use RetinaNet, FCOS or DINO."
            )
        self.own = MODELS.build({"type": wraps, **own})
        self.loss_weight = self.own.loss_weight
        self.start_with_counts(class_counts)

    @classmethod
    def unwrapped(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """The config of the head's own loss."""
        ours = inspect.signature(cls.__init__).parameters
        return {key: settings[key] for key in settings if key not in ours} | {
            "type": settings["wraps"]
        }

    def fit_to(self, place: Placement) -> None:
        self.place = f"{place} of {place.kind}"
        if getattr(self.own, "activated", False):
            raise BadValue(f"{self.place} gets probabilities, not logits. Keep the stock loss.")
        if (only := place.wrappable_loss) not in (None, type(self.own).__name__):
            raise BadValue(f"{self.place} can wrap only {only} there. Keep the stock loss.")

    @not_compiled
    def forward(self, logits: Tensor, target: Any, *more: Any, **named: Any) -> Tensor:
        classes = len(self.require_counts())
        if logits.ndim != 2 or logits.shape[1] != classes:
            raise BadValue(
                f"{self.place} needs logits [N, {classes}], one for each class, and got "
                f"{list(logits.shape)}. Check num_classes, or keep the stock loss."
            )
        self._shares = moved_like(self._shares, logits)
        # mmcv's focal loss takes the log of 0 for a large logit in half precision.
        logits, target = apply_to((logits, target), _is_float, at_least_float32)
        return self.loss(logits, target, *more, **named)

    def loss(self, logits: Tensor, target: Any, *more: Any, **named: Any) -> Tensor:
        raise NotImplementedError


@MODELS.register_module()
class SigmoidPriorLoss(WrappingLoss):
    """The head's own loss on ``logits + strength * log(K * Q)``. Prediction uses the logits alone.

    Args:
        strength: Nothing normalises sigmoids, so at 1 rare classes fire on background.
        lam: From 0 (Q is uniform: the stock loss) to 1 (Q is the class shares). The ramp of
            ``QSchedulerHook`` multiplies it.
    """

    names: ClassVar = {"reot": {}}
    follows_schedule = keeps_own_settings = True

    def __init__(
        self,
        wraps: str,
        class_counts: Counts = None,
        *,
        strength: float = 0.25,
        lam: float = 1.0,
        **own: Any,
    ) -> None:
        super().__init__(wraps, class_counts, own)
        self.strength, self.lam = check_range("strength", strength), check_range("lam", lam, 0, 1)

    def loss(self, logits: Tensor, target: Any, *more: Any, **named: Any) -> Tensor:
        prior = reot_prior(self._shares, lam=self.lam * self.ramp)
        offsets = self.strength * (prior.log() + math.log(len(prior)))
        return self.own(logits + offsets.to(logits.dtype), target, *more, **named)

    def extra_repr(self) -> str:
        return f"strength={self.strength}, lam={self.lam}"


@MODELS.register_module()
class FederatedLoss(WrappingLoss):
    """Zhou et al. 2021: each call trains only some classes, so rare ones are pushed down less.

    Args:
        classes: How many. Those with an object are among them, and the others are drawn.
        power: A class is drawn in proportion to ``count ** power``.
    """

    names: ClassVar = {"federated": {}}
    needs_labels = True

    def __init__(
        self,
        wraps: str,
        class_counts: Counts = None,
        *,
        classes: int = 50,
        power: float = 0.5,
        **own: Any,
    ) -> None:
        super().__init__(wraps, class_counts, own)
        self.classes, self.power = check_integer("classes", classes, 1), check_range("power", power)

    def loss(
        self, logits: Tensor, target: Tensor, weight: Tensor | None = None, *more: Any, **named: Any
    ) -> Tensor:
        total = logits.shape[1]
        chosen = torch.bincount(target, minlength=total)[:total] > 0
        if (spare := min(self.classes, total) - int(chosen.sum())) > 0:
            chosen[torch.multinomial(self._shares**self.power * ~chosen, spare)] = True
        weights = chosen * _by_row(weight, logits)
        return self.own(logits, target, weights, *more, **named)


@MODELS.register_module()
class EqualizedFocalLoss(WrappingLoss):
    """Li et al. 2022: focal loss that focuses more, and weighs more, for a class whose objects have
    so far sent less gradient than its background. Each rank counts its own gradients.

    Args:
        scale: The most that is added to a class's ``gamma``.
    """

    names: ClassVar = {"efl": {}}
    from_head = ("num_classes",)
    needs_labels = True
    gradients: Tensor  # [2, K]: from objects, and from background

    def __init__(
        self,
        wraps: str,
        num_classes: int,
        class_counts: Counts = None,
        *,
        scale: float = 8.0,
        **own: Any,
    ) -> None:
        super().__init__(wraps, class_counts, own)
        self.scale = check_range("scale", scale)
        self.register_buffer("gradients", torch.zeros(2, num_classes))  # so that a run can resume

    def loss(
        self,
        logits: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | Tensor | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        logits = logits.view_as(logits)  # a node of its own, for the hook
        positive = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
        pushed, pulled = self.gradients
        balance = torch.where(pulled > 0, pushed / pulled, 1).clamp(max=1)
        gamma = self.own.gamma + self.scale * (1 - balance)
        error = torch.where(positive, -logits, logits)
        losses = F.softplus(error) * (gamma * F.logsigmoid(error)).exp()
        losses = losses * torch.where(positive, self.own.alpha, 1 - self.own.alpha)
        losses = losses * (_by_row(weight, logits) * self.loss_weight * gamma / self.own.gamma)
        if (reduction := reduction_override or self.own.reduction) == "mean":
            divisor = losses.numel() if avg_factor is None else avg_factor
            losses = losses.sum() / (divisor + (divisor == 0))
        elif reduction == "sum":
            losses = losses.sum()
        if logits.requires_grad and len(logits):
            scales = list[Tensor]()  # AMP's, which changes during training
            losses.register_hook(lambda gradient: scales.append(gradient.abs().max()))
            logits.register_hook(lambda gradient: self._count(gradient / scales[-1], positive))
        return losses

    def _count(self, gradient: Tensor, positive: Tensor) -> None:
        sizes = gradient.abs()
        pushed = (sizes * positive).sum(0)
        sums = torch.stack([pushed, sizes.sum(0) - pushed])
        self.gradients += sums.nan_to_num(0, 0)  # AMP overflows now and then


def _is_float(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point()


def _by_row(weight: Tensor | None, logits: Tensor) -> Tensor:
    """``[N, 1]`` or ``[N, K]``. FSAF gives the latter flattened."""
    if weight is None:
        return logits.new_ones(len(logits), 1)
    return weight.view(logits.shape) if weight.numel() == logits.numel() else weight.view(-1, 1)
