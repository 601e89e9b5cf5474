"""The light FCOS's prediction up to its NMS, in steps that can be traced."""

from typing import Any

import torch
from torch import Tensor

from reot_mm.tasks.detector.tracing import best_of, cells_of, inside, pyramid_of


def find(model: Any, images: Tensor) -> tuple[Tensor, ...]:
    """Boxes ``[R, 4]`` and scores ``[R, K + 1]``, of which one in each row is not 0."""
    head, levels = model.bbox_head, []
    classes, outwards = head.num_classes, torch.tensor([-1.0, -1.0, 1.0, 1.0])
    outputs = head(pyramid_of(model, images))
    for stride, logits, distances, centred in zip(head.strides, *outputs, strict=True):
        scores, best = best_of(
            logits.permute(0, 2, 3, 1).flatten().sigmoid(), head.test_cfg.nms_pre
        )
        cells, labels = best // classes, best % classes
        centres = cells_of(logits, stride) + stride / 2
        boxes = (centres + outwards * distances.permute(0, 2, 3, 1).reshape(-1, 4))[cells]
        scores = scores * centred.flatten()[cells].sigmoid()
        own = labels[:, None] == torch.arange(classes + 1)
        levels.append((inside(boxes, images), scores[:, None] * own))
    return tuple(map(torch.cat, zip(*levels, strict=True)))
