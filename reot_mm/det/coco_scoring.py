"""COCO's precision and recall tables: every class is labelled in every image, and crowds excuse."""

import logging
from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np
from mmengine.logging import print_log

from .annotation_file import OUTSIDE, TOO_SMALL, AnnotationFile
from .detections import Detections
from .lvis_scoring import IMAGES_A_BATCH, Curves


class CocoFile(AnnotationFile):
    def check_scorable(self, masks: bool) -> None:
        # COCO scores an object that is too small to train on.
        whole = [a for a in self.annotations if self.fault_of(a) in (None, TOO_SMALL, OUTSIDE)]
        maskless = sum(bool(self.mask_fault_of(each)) for each in whole) if masks else 0
        if left_out := len(self.annotations) - len(whole) + maskless:
            print_log(
                f"{self.path}: {left_out} faulty objects are left out of the scores that they "
                "would spoil. See `reot inspect`.",
                "current",
                logging.WARNING,
            )
        if whole and maskless == len(whole):
            raise ValueError(f"{self.path} has no masks to score against. Use metric='bbox'.")
        self.annotations = whole
        self.check_references()


def score_as_coco(
    truth: AnnotationFile,
    results: Sequence[Detections],
    kind: str,
    iou_thresholds: np.ndarray,
    max_dets: int,
) -> Curves:
    """The tables' categories are the labels, so the file's ids may be any numbers or text."""
    params = hotcoco.Params(kind)
    params.iou_thrs, params.max_dets = iou_thresholds.tolist(), [max_dets]
    numbers = range(1, len(truth.categories) + 1)
    number_of = dict(zip(truth.category_ids, numbers, strict=True))
    categories = [{"id": number, "name": str(number)} for number in numbers]
    stream = hotcoco.StreamingEval(categories, kind, lvis_style=False, params=params)

    objects = truth.annotations_by_image()
    detections = {each.image_id: each for each in results}
    keys = list(enumerate(sorted(truth.images, key=lambda key: (isinstance(key, str), key)), 1))
    for start in range(0, len(keys), IMAGES_A_BATCH):
        images: list[dict[str, Any]] = []
        expected: list[dict[str, Any]] = []
        found: list[dict[str, Any]] = []
        for place, key in keys[start : start + IMAGES_A_BATCH]:
            images.append(
                {side: truth.images[key][side] for side in ("height", "width")} | {"id": place}
            )
            expected += [
                _as_coco_reads(each, kind)
                | {"image_id": place, "category_id": number_of[each["category_id"]]}
                for each in objects[key]
                if kind == "bbox" or not truth.mask_fault_of(each)
            ]
            for record in detections[key].records(kind, numbers) if key in detections else ():
                if kind == "segm":
                    del record["bbox"]  # as CocoMetric does, so that a mask's size is its own
                found.append(record | {"image_id": place})
        stream.update(images, expected, found)
    evaluation = stream.finalize()
    evaluation.accumulate()
    tables = evaluation.eval or {}
    precision, recall = (np.asarray(tables[name])[..., -1] for name in ("precision", "recall"))
    return Curves(precision, recall, iou_thresholds, truth.categories)


def _as_coco_reads(annotation: dict[str, Any], kind: str) -> dict[str, Any]:
    keys = ("id", "bbox", "segmentation") if kind == "segm" else ("id", "bbox")
    width, height = annotation["bbox"][2:]
    area = width * height if annotation.get("area") is None else annotation["area"]
    crowd = int(bool(annotation.get("iscrowd")))
    return {key: annotation[key] for key in keys} | {"area": area, "iscrowd": crowd}
