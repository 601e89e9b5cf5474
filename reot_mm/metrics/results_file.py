"""Reads a COCO or LVIS results file."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from reot_mm.data.annotation_file import as_rle, read_json
from reot_mm.data.memory import collector_paused
from reot_mm.errors import BadValue

from .detections import Detections
from .matching import FIXED_AP_LIMIT
from .truth import Truth

UNLIMITED_BELOW = 1e-4  # the lowest score threshold in common use, which is LVIS's


class ResultsFile:
    """A list of detections, or a COCO file whose ``annotations`` have scores."""

    @collector_paused()
    def __init__(self, path: Path, truth: Truth) -> None:
        self.path, self.truth = path, truth
        records = read_json(str(path))
        records = records.get("annotations") if isinstance(records, dict) else records
        if not isinstance(records, list):
            raise BadValue(f"{path} is not a results file, which is a list of scored detections.")
        first = records[0] if records and isinstance(records[0], dict) else {}
        self.has_masks, self.has_boxes = bool(first.get("segmentation")), bool(first.get("bbox"))
        by_image = defaultdict(list)
        for index, record in enumerate(records):
            key, row = self._row(index, record)
            by_image[key].append(row)
        self.detections = [self._of_image(key, rows) for key, rows in by_image.items()]

    def _row(self, index: int, record: Any) -> tuple[Any, tuple]:
        field = "image_id"
        try:
            image = self.truth.images[record[field]]
            label = self.truth.label_of[record[field := "category_id"]]
            if not math.isfinite(score := float(record[field := "score"])):
                raise ValueError
            mask = None
            if self.has_masks or record.get(field := "segmentation"):
                size = [image["height"], image["width"]]
                mask = as_rle(record[field := "segmentation"], *size)
                if list(mask["size"]) != size or not self.has_masks:
                    raise ValueError
            box = (
                record[field := "bbox"] if self.has_boxes or not mask else hotcoco.mask.toBbox(mask)
            )
            left, top, width, height = map(float, box)
            if not (math.isfinite(left + top + width + height) and min(width, height) >= 0):
                raise ValueError
        except (KeyError, TypeError, ValueError, AttributeError):
            wanted = {
                "score": "a number",
                "bbox": "four numbers: left, top, width and height",
                "segmentation": "a mask of its image's size, in all detections or in none",
            }.get(field, f"an id that {self.truth.path} lists")
            got = repr(record.get(field) if isinstance(record, dict) else record)[:60]
            raise BadValue(
                f"{self.path}: `{field}` of detection {index} must be {wanted}; got {got}."
            ) from None
        return record["image_id"], (
            (left, top, width, height),
            score,
            label,
            mask and mask["counts"],
        )

    def _of_image(self, key: Any, rows: list[tuple]) -> Detections:
        boxes, scores, labels, masks = zip(*rows, strict=True)
        size = self.truth.images[key]["height"], self.truth.images[key]["width"]
        arrays: Any = map(np.array, (boxes, scores, labels))
        return Detections(key, *arrays, size, list(masks) if self.has_masks else None)  # type: ignore[call-arg]

    def sign_of_limit(self) -> str | None:
        """What shows that a threshold or a limit dropped detections that fixed AP counts."""
        if not self.detections:
            return "it has no detections"
        labels = np.concatenate([each.labels for each in self.detections])
        scores = np.concatenate([each.scores for each in self.detections])
        short = np.bincount(labels, minlength=len(self.truth.categories)) < FIXED_AP_LIMIT
        if not short.any():
            return None
        sizes = np.array([len(each.labels) for each in self.detections])
        full = int((sizes == sizes.max()).sum())
        if full >= max(2, len(sizes) / 10):
            return f"{full} images have exactly {sizes.max()} detections, and none has more"
        return f"no score is below {scores.min():.2g}" if scores.min() >= UNLIMITED_BELOW else None
