"""Drop-in RoI heads that predict what the stock ones do, faster, when there are many classes.

Shapes: R RoIs and K classes. Training is unchanged, and so are the weights.
"""

from typing import Any

import torch
from mmcv.ops import batched_nms
from mmdet.models import CascadeRoIHead, FCNMaskHead, StandardRoIHead
from mmdet.models.layers import multiclass_nms
from mmengine.structures import InstanceData
from torch import Tensor, nn

from reot_mm.patches import variant

CANDIDATES_A_SURVIVOR = 4  # a first guess; it grows until it is enough
BOXES_AT_ONCE = 10_000
MASKS_AT_ONCE = 8


def top_nms(
    boxes: Tensor, scores: Tensor, score_thr: float, iou_threshold: float, limit: int
) -> InstanceData:
    """The first ``limit`` survivors of greedy NMS within each class, as ``multiclass_nms`` gives.

    A box can only be suppressed by a better one, so the best candidates decide their own fate.
    ``rows`` are their places among the R.

    Args:
        boxes: ``[R, 4 K]`` or ``[R, 4]``.
        scores: ``[R, K + 1]``, with background last.
    """
    scores = scores[:, :-1]
    classes, valid = scores.shape[1], scores > score_thr
    boxes = boxes.view(len(boxes), boxes.shape[1] // 4, 4).expand(-1, classes, -1)
    total = int(valid.sum())
    if total == 0:
        return InstanceData(
            bboxes=boxes.new_zeros(0, 4),
            scores=scores.new_zeros(0),
            labels=valid.new_zeros(0).long(),
            rows=valid.new_zeros(0).long(),
        )
    # mmcv keeps classes apart by shifting their boxes. The same shift gives the same rounding.
    shift = torch.where(valid, boxes.amax(-1), -torch.inf).max() + 1
    scores, wanted = scores.flatten(), limit
    while True:
        wanted = min(total, CANDIDATES_A_SURVIVOR * wanted)
        # In the stock order, which decides between equal scores.
        places = scores.topk(wanted, sorted=False).indices.sort().values
        best, rows, labels = scores[places], places // classes, places % classes
        candidates = boxes[rows, labels]
        # A call's memory grows with the square of its boxes, so many go class by class.
        settings = {"iou_threshold": iou_threshold, "split_thr": BOXES_AT_ONCE}
        apart = candidates + (labels.to(boxes) * shift)[:, None]
        _, kept = batched_nms(apart, best, labels, settings, class_agnostic=True)
        if len(kept) >= limit or wanted == total:
            found = InstanceData(bboxes=candidates, scores=best, labels=labels, rows=rows)
            return found[kept[:limit]]


def detections_of(table: InstanceData, test_cfg: Any) -> InstanceData:
    """What a bbox head makes of its boxes and scores, which it gives without a ``test_cfg``."""
    settings, limit = dict(test_cfg["nms"]), test_cfg["max_per_img"]
    greedy = settings.pop("type", "nms") == "nms" and settings.keys() == {"iou_threshold"}
    arguments = table.bboxes, table.scores, test_cfg["score_thr"]
    if not len(table) or (greedy and limit > 0):
        found = top_nms(*arguments, settings.get("iou_threshold", 0), limit)
        rows = found.pop("rows")
    else:  # such as soft NMS
        boxes, labels, places = multiclass_nms(*arguments, test_cfg["nms"], limit, return_inds=True)
        found = InstanceData(bboxes=boxes[:, :-1], scores=boxes[:, -1], labels=labels)
        rows = places // (table.scores.shape[1] - 1)
    if "unknown" in table:
        found.unknown = table.unknown[rows]
    return found


class _OwnClassOnly(nn.Module):
    """Stands in for a mask head's last layer: ``[R, 1, H, W]``, for each RoI's own label."""

    def __init__(self, layer: nn.Module, labels: Tensor) -> None:
        super().__init__()
        self.layer, self.labels = layer, labels

    def forward(self, features: Tensor) -> Tensor:
        masks = []
        for rois, labels in zip(
            features.split(MASKS_AT_ONCE), self.labels.split(MASKS_AT_ONCE), strict=True
        ):
            # The layer's own forward, so that a normed one works too.
            rows = {name: weight[labels] for name, weight in self.layer.named_parameters()}
            own = torch.arange(len(labels), device=labels.device)
            masks.append(variant(self.layer, **rows)(rois)[own, own])
        return torch.cat(masks)[:, None]


def own_class_only(head: Any, labels: Tensor) -> Any:
    """A twin that is class-agnostic for these RoIs, so that the stock code does the rest."""
    if isinstance(head, nn.ModuleList):
        return nn.ModuleList(own_class_only(each, labels) for each in head)
    if type(head) is not FCNMaskHead or head.class_agnostic:
        return head
    return variant(head, conv_logits=_OwnClassOnly(head.conv_logits, labels), class_agnostic=True)


class _FastPrediction:
    mask_head: nn.Module

    def predict_bbox(
        self,
        x: Any,
        batch_img_metas: list,
        rpn_results_list: list,
        rcnn_test_cfg: Any,
        **stock: Any,
    ) -> list[InstanceData]:
        predict = super().predict_bbox  # type: ignore[misc]
        raw = predict(x, batch_img_metas, rpn_results_list, None, **stock)
        are_chosen = not rcnn_test_cfg or raw[0].scores.ndim == 1  # as by a `choosing_head`
        return raw if are_chosen else [detections_of(each, rcnn_test_cfg) for each in raw]

    def predict_mask(
        self, x: Any, batch_img_metas: list, results_list: list, **stock: Any
    ) -> list[InstanceData]:
        labels = torch.cat([each.labels for each in results_list])
        twin = variant(self, mask_head=own_class_only(self.mask_head, labels))
        return super(_FastPrediction, twin).predict_mask(x, batch_img_metas, results_list, **stock)  # type: ignore[misc]


class FastStandardRoIHead(_FastPrediction, StandardRoIHead):
    """Stops NMS at ``max_per_img`` survivors, and computes only the predicted class's mask."""


class FastCascadeRoIHead(_FastPrediction, CascadeRoIHead):
    """The same for Cascade R-CNN."""
