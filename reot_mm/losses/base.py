"""What every loss of ours shares: the toolkits' calling convention, and class counts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from reot_mm.checks import check_choice, check_range
from reot_mm.core import class_shares
from reot_mm.core.losses import at_least_float32
from reot_mm.data.counts import ClassCounts
from reot_mm.errors import BadState, BadType, BadValue

from .method import Declared, not_compiled
from .placement import Placement

REDUCTIONS = ("mean", "sum", "none")
# Keys that a stock loss leaves behind when a config swaps `type`, with the values that are no-ops.
HARMLESS_KEYS: dict[str, tuple[object, ...]] = {
    "use_sigmoid": (False,),
    "use_mask": (False,),
    "use_soft": (False, True),  # soft targets are known by their shape
    "avg_non_ignore": (False,),
    "pos_weight": (None,),
}


class SoftmaxLoss(Declared, nn.Module):
    """A loss over softmax logits, called as MMDetection and MMPreTrain call theirs.

    State is kept in plain attributes. Buffers would be unexpected keys to a stock model, and
    ``EMAHook`` crashes on those that are filled after it has copied the model.
    """

    use_sigmoid = False  # some heads read it

    def __init__(
        self,
        *,
        label_smoothing: float = 0.0,
        class_weight: Sequence[float] | Tensor | None = None,
        ignore_index: int | None = None,
        reduction: str = "mean",
        loss_weight: float = 1.0,
        **inherited: Any,
    ) -> None:
        super().__init__()
        self._refuse_inherited(inherited)
        self.label_smoothing = check_range("label_smoothing", label_smoothing, 0, 1)
        self.ignore_index = -100 if ignore_index is None else ignore_index
        self.reduction = check_choice("reduction", reduction, REDUCTIONS)
        self.loss_weight = check_range("loss_weight", loss_weight)
        self.class_weight = None
        if class_weight is not None:
            self.class_weight = torch.as_tensor(class_weight, dtype=torch.float64)
            if self.class_weight.ndim != 1 or not (self.class_weight >= 0).all():
                raise BadValue(
                    f"class_weight needs a weight of 0 or more per logit, got {class_weight}."
                )

    def sample_losses(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        """``[N]`` losses. ``counted`` marks the samples that stand for the batch's class mix."""
        raise NotImplementedError

    def training_offsets(self, classes: int) -> Tensor | None:
        """``[K]``: what it has taken off a classifier's logits, beside plain cross-entropy.

        None where that is not one number a class.
        """
        weights = torch.ones(classes) if self.class_weight is None else self.class_weight
        return -weights.cpu().double().log()

    def target_options(self, own_weight: Tensor | None = None) -> dict[str, Any]:
        """The keywords of ``core``'s losses. A method's ``own_weight`` multiplies the user's."""
        weight = self.class_weight
        if own_weight is not None:
            weight = own_weight if weight is None else weight * own_weight
        return {
            "class_weight": weight,
            "label_smoothing": self.label_smoothing,
            "ignore_index": self.ignore_index,
        }

    @not_compiled
    def forward(
        self,
        cls_score: Tensor,
        label: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | Tensor | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        """The loss of logits ``[N, C]`` against labels ``[N]`` or soft targets ``[N, C]``.

        ``weight`` is ``[N]``. As in the toolkits, the mean divides by ``avg_factor``, or else by
        N, whatever the weights and however many samples are ignored.
        """
        reduction = check_choice("reduction", reduction_override or self.reduction, REDUCTIONS)
        if reduction == "sum" and avg_factor is not None:
            raise BadValue("avg_factor needs reduction='mean', got 'sum'.")
        self._check_shapes(cls_score, label, weight)
        logits = at_least_float32(cls_score)
        if self.class_weight is not None:
            self.class_weight = moved_like(self.class_weight, logits)

        counted = torch.ones(len(logits), dtype=torch.bool, device=logits.device)
        if label.ndim == 1:
            label = label.long()
            counted = label != self.ignore_index
        if weight is not None:
            counted = counted & (weight > 0)
        if reduction_override == "none" and not torch.is_grad_enabled():
            # OHEM ranks background alone, then foreground alone: neither is the batch's mix.
            counted = torch.zeros_like(counted)

        losses = self.sample_losses(logits, label, counted)
        if weight is not None:
            losses = losses * weight
        if reduction == "none":
            return self.loss_weight * losses
        total = self.loss_weight * losses.sum()  # of an empty batch, a zero that stays in the graph
        if reduction == "sum":
            return total
        divisor = len(losses) if avg_factor is None else avg_factor
        return total / (divisor + (divisor == 0))

    def _check_shapes(self, logits: Tensor, targets: Tensor, weight: Tensor | None) -> None:
        hard = targets.shape == logits.shape[:1] and not targets.is_floating_point()
        if logits.ndim != 2 or not (hard or targets.shape == logits.shape):
            raise BadValue(
                f"{type(self).__name__} takes logits [N, C] with integer labels [N] or soft "
                f"targets [N, C]; got {list(logits.shape)} with {targets.dtype} "
                f"{list(targets.shape)}."
            )
        if weight is not None and weight.shape != logits.shape[:1]:
            raise BadValue(f"weight must be [{len(logits)}], got {list(weight.shape)}.")
        if self.class_weight is not None and len(self.class_weight) != logits.shape[1]:
            raise BadValue(
                f"class_weight must have one entry for each of the {logits.shape[1]} logits, "
                f"got {len(self.class_weight)}."
            )

    def _refuse_inherited(self, inherited: dict[str, Any]) -> None:
        name = type(self).__name__
        if inherited.get("use_sigmoid"):
            raise BadValue(
                f"{name} is a softmax loss, but its config has use_sigmoid=True. A head that "
                "scores each class by a sigmoid, such as RetinaNet's, takes --loss reot, or "
                "dict(type='SigmoidPriorLoss', wraps='FocalLoss') with the type of its own loss. "
                "If the head has a softmax, add _delete_=True to the loss."
            )
        refused = [key for key in inherited if inherited[key] not in HARMLESS_KEYS.get(key, ())]
        if refused:
            raise BadType(
                f"{name} does not take {', '.join(refused)}. If the base config's loss left them "
                f"behind, write dict(_delete_=True, type='{name}')."
            )


class NeedsCounts(Declared):
    """A loss that needs the training set's class counts: given, or set by a hook."""

    ramp = 1.0  # from 0 to 1, set by QSchedulerHook
    ignore_index = -100
    shared_keys: tuple[str, ...] = ("class_counts",)

    @classmethod
    def corrects(cls, settings: dict[str, Any]) -> bool:
        return settings.get("lam") != 0

    def start_with_counts(self, class_counts: Sequence[float] | Tensor | None) -> None:
        self.counts_given = class_counts is not None
        self.class_counts: list[float] | None = None  # those that training draws
        if class_counts is not None:
            self.set_class_counts(class_counts)

    def set_class_counts(self, counts: ClassCounts | Sequence[float] | Tensor) -> None:
        """A plain list stands for both the distinct samples and the drawn ones."""
        distinct, drawn = counts if isinstance(counts, ClassCounts) else (counts, counts)
        self._shares = class_shares(drawn)
        self._distinct = torch.as_tensor(distinct, dtype=torch.float64)
        self.class_counts = torch.as_tensor(drawn, dtype=torch.float64).tolist()

    def require_counts(self) -> list[float]:
        if self.class_counts is None:
            hook = "QSchedulerHook" if self.follows_schedule else "ClassCountsHook"
            raise BadState(
                f"{type(self).__name__} has no class counts. Add default_hooks = "
                f"dict(q_scheduler=dict(type='{hook}')) to the config, or give class_counts."
            )
        return self.class_counts

    def fit_to(self, place: Placement) -> None:
        """Refuse a head that would use this loss wrongly, and read what is needed from it."""
        if place.needs_background and not self.has_background:
            raise BadValue(
                f"{place} has no background class, which {place.kind} needs. Use REOTLoss."
            )


class CountedLoss(NeedsCounts, SoftmaxLoss):
    """A softmax loss with class counts."""

    def __init__(self, class_counts: Sequence[float] | Tensor | None = None, **common: Any) -> None:
        super().__init__(**common)
        self.start_with_counts(class_counts)

    def dataset_shares(self, logits: Tensor, has_background: bool = False) -> Tensor:
        """``[K]``, on the device and in the type of ``logits``."""
        self._check_counts(logits, has_background)
        self._shares = moved_like(self._shares, logits)
        return self._shares.to(logits.dtype)

    def distinct_counts(self, logits: Tensor) -> Tensor:
        """``[K]``, on the device of ``logits``."""
        self._check_counts(logits, has_background=False)
        self._distinct = moved_like(self._distinct, logits)
        return self._distinct

    def _check_counts(self, logits: Tensor, has_background: bool) -> None:
        counts = self.require_counts()
        if logits.shape[1] != len(counts) + has_background:
            raise BadValue(
                f"{type(self).__name__} has {len(counts)} class counts and "
                f"{'a' if has_background else 'no'} background class, but got {logits.shape[1]} "
                "logits. Give the head as many classes as counts; if its last logit is background, "
                "say so with REOTLoss's `background`."
            )


def moved_like(constant: Tensor, logits: Tensor) -> Tensor:
    """Callers keep the result, so that it is copied to the device once and not at every step."""
    if logits.device.type == "mps":  # has no float64
        constant = constant.float()
    return constant.to(logits.device)
