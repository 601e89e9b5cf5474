"""The detections of an R-CNN that its threshold and limit drop, with their masks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmengine.structures import InstanceData

from reot_mm.metrics.detections import encode_masks
from reot_mm.patches import replaced
from reot_mm.tasks.detector.fixed_ap import Survivors

from .fast_heads import detections_of

MASKS_AT_ONCE = 100  # each is as large as its image


class Collector:
    """Stands in for an RoI head's ``predict``, and adds ``unlimited_instances`` to each sample.

    A detection of a class that the image lacks is wrong, so it needs no mask.
    """

    def __init__(self, roi_head: Any, present: dict[Any, list[int]]) -> None:
        self.roi_head, self.present = roi_head, present
        self.predict, self.predict_bbox = roi_head.predict, roi_head.predict_bbox
        head = roi_head.bbox_head
        last: Any = head[-1] if isinstance(head, torch.nn.ModuleList) else head
        self.survivors = Survivors(last.num_classes, roi_head.test_cfg.nms)

    def __call__(self, x: Any, proposals: Any, samples: list[Any], rescale: bool = False) -> Any:
        raw: list[InstanceData] = []

        def also_raw(*arguments: Any, **named: Any) -> Any:
            raw.extend(self.predict_bbox(*arguments, **named | {"rcnn_test_cfg": None}))
            return [detections_of(each, named["rcnn_test_cfg"]) for each in raw]

        with replaced(self.roi_head, "predict_bbox", also_raw):
            results = self.predict(x, proposals, samples, rescale=rescale)
        found = [self.survivors.of_table(each.bboxes, each.scores[:, :-1]) for each in raw]
        if self.roi_head.with_mask:
            self._add_masks(
                found, samples, partial(self.predict, x, proposals, samples, rescale=rescale)
            )
        for sample, each in zip(samples, found, strict=True):
            if rescale and self.roi_head.with_mask:  # such a head scales its boxes last
                each.bboxes = each.bboxes / each.bboxes.new_tensor(sample.scale_factor).repeat(2)
            sample.unlimited_instances = each
        return results

    def _add_masks(self, found: list[InstanceData], samples: list[Any], predict: Callable) -> None:
        """By the head's own ``predict``, which is handed our boxes in the place of its own."""
        needed = [
            torch.isin(each.labels, each.labels.new_tensor(self.present[sample.img_id])).nonzero()[
                :, 0
            ]
            for each, sample in zip(found, samples, strict=True)
        ]
        masks: list[list[Any]] = [[None] * len(each) for each in found]
        for start in range(0, max(map(len, needed)), MASKS_AT_ONCE):
            parts = [rows[start : start + MASKS_AT_ONCE] for rows in needed]
            boxes = [each[rows] for each, rows in zip(found, parts, strict=True)]
            with replaced(self.roi_head, "predict_bbox", lambda *_, given=boxes, **__: given):
                for own, rows, result in zip(masks, parts, predict(), strict=True):
                    for row, mask in zip(rows.tolist(), encode_masks(result.masks), strict=True):
                        own[row] = mask
        for each, own in zip(found, masks, strict=True):
            each.masks = own
