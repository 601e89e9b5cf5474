"""The light R-CNN's prediction up to its last NMS, in steps that can be traced.

Shapes: R boxes, K classes, M pixels along a mask's side.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from reot_mm.tasks.detector.tracing import NMS, best_of, cells_of, inside, pyramid_of


def find(model: Any, images: Tensor) -> tuple[Tensor, ...]:
    """Boxes ``[R, 4]``, scores ``[R, K + 1]``, and from a Mask R-CNN masks ``[R, M, M]``."""
    maps, head = pyramid_of(model, images), model.roi_head
    proposals = _proposals(model.rpn_head, maps, images)
    outputs = head._bbox_forward(maps, F.pad(proposals, (1, 0)))
    boxes = inside(_decoded(head.bbox_head.bbox_coder, proposals, outputs["bbox_pred"]), images)
    found = boxes, outputs["cls_score"].softmax(1)
    if not head.with_mask:
        return found
    return *found, head._mask_forward(maps, F.pad(boxes, (1, 0)))["mask_preds"][:, 0].sigmoid()


def _proposals(rpn: Any, maps: Any, images: Tensor) -> Tensor:
    cfg, generator, levels = rpn.test_cfg, rpn.prior_generator, []
    for level, (logits, deltas) in enumerate(zip(*rpn(maps), strict=True)):
        cells = cells_of(logits, generator.strides[level][0])
        anchors = (cells[:, None] + generator.base_anchors[level]).reshape(-1, 4)
        scores, best = best_of(logits.permute(0, 2, 3, 1).flatten().sigmoid(), cfg.nms_pre)
        deltas = deltas.permute(0, 2, 3, 1).reshape(-1, 4)
        boxes = inside(_decoded(rpn.bbox_coder, anchors[best], deltas[best]), images)
        sides = boxes[:, 2:] - boxes[:, :2]
        large = (sides.min(1).values > cfg.min_bbox_size).nonzero()[:, 0]
        boxes, scores = boxes[large], scores[large]
        kept = NMS.apply(boxes, scores, cfg.nms.iou_threshold, cfg.max_per_img)
        levels.append((boxes[kept], scores[kept]))
    boxes, scores = map(torch.cat, zip(*levels, strict=True))
    return boxes[best_of(scores, cfg.max_per_img)[1]]


def _decoded(coder: Any, boxes: Tensor, deltas: Tensor) -> Tensor:
    return coder.decode(boxes, deltas).reshape(-1, 4)
