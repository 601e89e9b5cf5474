"""The detections of an R-CNN that its threshold and limit drop, with their masks."""

from typing import Any

import torch
from mmengine.structures import InstanceData

from reot_mm.core.prototypes import strangeness
from reot_mm.metrics.detections import encode_masks
from reot_mm.patches import variant
from reot_mm.tasks.detector.fixed_ap import Survivors

from .choosing import choosing, last_head
from .fast_heads import detections_of

MASKS_AT_ONCE = 100  # each is as large as its image


class Collector:
    """Predicts as the model does, and adds ``unlimited_instances`` to each sample.

    A detection of a class that the image lacks is wrong, so it needs no mask.
    ``with_unknown`` adds the objects that are like no class, under the label after the last.
    """

    def __init__(
        self, model: Any, present: dict[Any, list[int]], with_unknown: bool = False
    ) -> None:
        self.with_unknown = with_unknown
        self.model, self.head, self.present = model, model.roi_head, present
        self.classes = last_head(self.head).num_classes
        self.survivors = Survivors(self.classes, self.head.test_cfg.nms)

    def __call__(self, inputs: torch.Tensor, samples: list[Any], rescale: bool = True) -> Any:
        maps, found = self.model.extract_feat(inputs), list[InstanceData]()

        def also_unlimited(table: InstanceData) -> InstanceData:
            found.append(self.survivors.of_table(table.bboxes, table.scores[:, :-1]))
            if self.with_unknown and "unknown" in table:
                strange = table[table.unknown]
                labels = found[-1].labels.new_full((len(strange),), self.classes)
                scores = (1 - strange.scores[:, -1]) * strangeness(strange.familiarity)
                more = {"bboxes": strange.bboxes[:, :4], "scores": scores}
                found[-1] = InstanceData.cat([found[-1], InstanceData(**more, labels=labels)])
            return detections_of(table, self.head.test_cfg)

        twin = variant(choosing(self.model, also_unlimited), extract_feat=lambda _: maps)
        samples = type(twin).predict(twin, inputs, samples, rescale=rescale)
        for _ in samples[len(found) :]:  # no image had a proposal
            found.append(
                self.survivors.of_table(inputs.new_zeros(0, 4), inputs.new_zeros(0, self.classes))
            )
        if self.head.with_mask:
            self._add_masks(found, maps, samples, rescale)
        for sample, each in zip(samples, found, strict=True):
            if rescale and self.head.with_mask:  # such a head scales its boxes last
                each.bboxes = each.bboxes / each.bboxes.new_tensor(sample.scale_factor).repeat(2)
            sample.unlimited_instances = each
        return samples

    def _add_masks(
        self, found: list[InstanceData], maps: Any, samples: list, rescale: bool
    ) -> None:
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
            twin = variant(self.head, predict_bbox=lambda *_, given=boxes, **__: given)
            outlined = twin.predict(maps, [], samples, rescale=rescale)
            for own, rows, result in zip(masks, parts, outlined, strict=True):
                for row, mask in zip(rows.tolist(), encode_masks(result.masks), strict=True):
                    own[row] = mask
        for each, own in zip(found, masks, strict=True):
            each.masks = own
