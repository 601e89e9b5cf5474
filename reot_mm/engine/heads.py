"""What the heads around our losses can do. Reads attributes only, so it imports no toolkit."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from mmengine.logging import print_log
from torch import Tensor, nn

from .losses import LDAMLoss, LogitAdjustmentLoss, REOTLoss
from .losses.base import NeedsCounts


class Placement(NamedTuple):
    path: str
    loss: NeedsCounts
    head: nn.Module
    roi_sampler: object | None


def find_losses(model: nn.Module) -> Iterator[Placement]:
    """Every loss in the model that needs class counts, with its surroundings."""
    roi_samplers: dict[object, object] = {}
    for path, module in model.named_modules():  # parents come first
        if hasattr(module, "bbox_sampler") and hasattr(module, "bbox_head"):
            heads, samplers = module.bbox_head, module.bbox_sampler
            if isinstance(heads, nn.ModuleList):
                roi_samplers.update(zip(heads, samplers, strict=True))  # type: ignore[arg-type]
            else:
                roi_samplers[heads] = samplers
        if isinstance(module, NeedsCounts):
            head = model.get_submodule(path.rpartition(".")[0])
            yield Placement(path, module, head, roi_samplers.get(head))


def fit_to_head(placement: Placement) -> None:
    """Refuse a head that would use the loss wrongly, and fill in background's share."""
    path, loss, head, roi_sampler = placement
    where = f"{type(loss).__name__} at {path}"
    kind = type(head).__name__
    # Only these have a background logit; a classifier's loss is in `loss_module`.
    in_detector = getattr(head, "loss_cls", None) is loss and any(
        base.__module__.startswith("mmdet.") for base in type(head).__mro__
    )
    if not isinstance(loss, REOTLoss):
        if in_detector:
            raise ValueError(f"{where} has no background class, which {kind} needs. Use REOTLoss.")
        _fit_baseline(loss, head, where)
        return

    if kind == "MultiInstanceBBoxHead":
        raise ValueError(f"{where}: {kind} has one class, with background first. Keep its loss.")
    if in_detector and loss.background is None:
        raise ValueError(
            f"{where}: {kind} does not say whether it has a background class. If it takes a "
            "softmax whose last logit is background, give the loss background='separate'; "
            "otherwise it cannot use this loss."
        )
    # Sparse R-CNN's head announces its background, yet predicts with a softmax of its own.
    divides = getattr(head, "adjusts_logits", loss.in_bbox_head and kind != "DIIHead")
    if loss.epsilon != 1 and not divides:
        unscaled = f"{where}: {kind} predicts without dividing by epsilon={loss.epsilon}"
        if in_detector:
            raise ValueError(f"{unscaled}, which would reorder its detections. Use epsilon=1.")
        print_log(
            f"{unscaled}. Its classes are right, but its scores are not calibrated.",
            "current",
            logging.WARNING,
        )
    if loss.in_bbox_head:
        head.register_forward_hook(_keep_classifier_in_graph)
    if loss.background == "joint" and loss.background_share is None:
        loss.background_share = _background_share(roi_sampler, where)


def _keep_classifier_in_graph(head: nn.Module, inputs: Any, outputs: Any) -> Any:
    """Without RoIs a bbox head skips its class loss, and DDP would wait for that gradient."""
    if not (head.training and len(outputs) == 2 and all(isinstance(x, Tensor) for x in outputs)):
        return None
    scores, boxes = outputs
    return (scores, boxes + scores.sum()) if len(scores) == 0 else None


def _fit_baseline(loss: NeedsCounts, head: nn.Module, where: str) -> None:
    if isinstance(loss, LogitAdjustmentLoss) and not getattr(head, "adjusts_logits", False):
        raise ValueError(
            f"{where} only acts when the head predicts, and {type(head).__name__} would not apply "
            "it. Set the head's type to 'LogitAdjustedClsHead'."
        )
    if isinstance(loss, LDAMLoss) and hasattr(head, "scale"):
        if loss.scale not in (None, head.scale):
            raise ValueError(f"{where} has scale={loss.scale}, unlike its head. Leave it out.")
        loss.scale = head.scale  # type: ignore[assignment]


def _background_share(roi_sampler: object | None, where: str) -> float:
    positives = getattr(roi_sampler, "pos_fraction", None)
    if positives is None or not 0 < positives < 1:
        raise ValueError(
            f"{where} has background='joint', but no RoI sampler whose pos_fraction tells "
            "background's share. Give background_share, or use background='separate'."
        )
    negatives_a_positive = getattr(roi_sampler, "neg_pos_ub", -1)
    if negatives_a_positive > 0:
        return min(1 - positives, negatives_a_positive / (1 + negatives_a_positive))
    return 1 - positives
