"""What a picture looks like at a user's usual score threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from reot_mm.metrics.truth import LVISFile


@METRICS.register_module()
class BoxesAtThreshold(BaseMetric):
    """Boxes an image that score above ``threshold``: right, false, and false on no object.

    A box is right when it is the first of an object's class to overlap it by an IoU of 0.5.
    The file must label every object.
    """

    default_prefix = "shown"

    def __init__(self, ann_file: str, threshold: float = 0.3) -> None:
        super().__init__()
        self.truth = LVISFile(ann_file)
        self.objects = self.truth.annotations_by_image()
        self.threshold = threshold

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            predicted, objects = sample["pred_instances"], self.objects[sample["img_id"]]
            shown = predicted["scores"] >= self.threshold
            boxes = torch.tensor([each["bbox"] for each in objects])
            boxes[:, 2:] += boxes[:, :2]
            on_object = bbox_overlaps(predicted["bboxes"][shown].cpu(), boxes) >= 0.5
            shown_ids = torch.tensor(self.truth.category_ids)[predicted["labels"][shown].cpu()]
            same_class = shown_ids[:, None] == torch.tensor([o["category_id"] for o in objects])
            right = int((on_object & same_class).any(0).sum())
            self.results.append((right, len(shown_ids) - right, int((~on_object.any(1)).sum())))

    def compute_metrics(self, results: list) -> dict[str, float]:
        return dict(zip(("right", "false", "stray"), np.mean(results, axis=0), strict=True))
