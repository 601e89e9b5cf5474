"""LVIS's precision and recall tables from either backend, and the figures made of them.

Shapes: T IoU thresholds, R recall levels, K categories by ascending id, A areas (all, small,
medium, large). -1 marks a cell without ground truth.
"""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from .detections import Detections
from .lvis_file import FREQUENCIES, LVISFile

MAX_DETECTIONS = 300  # an image, by LVIS's rules
IMAGES_A_BATCH = 64
SIZES = ("s", "m", "l")
AP_ITEMS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf")
AR_ITEMS = tuple(f"AR{size}@{MAX_DETECTIONS}" for size in ("", *SIZES))


@dataclass(frozen=True)
class Curves:
    precision: np.ndarray  # [T, R, K, A]
    recall: np.ndarray  # [T, K, A]
    iou_thresholds: np.ndarray
    categories: list[dict[str, Any]]

    def summary(self) -> dict[str, float]:
        """As ``LVISEval.get_results``: a group without ground truth gives -1."""
        any_size = self.precision[..., 0]
        frequencies = np.array([category["frequency"] for category in self.categories])
        cells = [
            any_size,
            *(any_size[np.isclose(self.iou_thresholds, iou)] for iou in (0.5, 0.75)),
            *(self.precision[..., area] for area in (1, 2, 3)),
            *(any_size[:, :, frequencies == group] for group in FREQUENCIES),
            *(self.recall[..., area] for area in range(4)),
        ]
        return {
            item: _mean(values, empty=-1.0)
            for item, values in zip(AP_ITEMS + AR_ITEMS, cells, strict=True)
        }

    def class_ap(self) -> dict[str, float]:
        """NaN for a class without ground truth."""
        by_name = dict.fromkeys((each["name"] for each in self.categories), float("nan"))
        for index, category in enumerate(self.categories):
            name = category["name"]  # an unused namesake leaves the figure as it is
            by_name[name] = _mean(self.precision[:, :, index, 0], empty=by_name[name])
        return by_name


def _mean(values: np.ndarray, empty: float) -> float:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else empty


def _curves(tables: dict[str, Any], truth: LVISFile, iou_thresholds: np.ndarray) -> Curves:
    precision, recall = np.asarray(tables["precision"]), np.asarray(tables["recall"])
    if precision.ndim == 5:  # hotcoco keeps COCO's axis of detection limits
        precision, recall = precision[..., -1], recall[..., -1]
    categories = sorted(truth.categories, key=lambda category: category["id"])
    return Curves(precision, recall, iou_thresholds, categories)


def score_with_hotcoco(
    truth: LVISFile, results: Sequence[Detections], kind: str, iou_thresholds: np.ndarray
) -> Curves:
    """Streams the images, and builds records only of the detections that LVIS scores."""
    params = hotcoco.Params(kind)
    params.iou_thrs = iou_thresholds.tolist()
    params.max_dets = [MAX_DETECTIONS]
    categories = [{"id": each["id"], "name": each["name"]} for each in truth.categories]
    stream = hotcoco.StreamingEval(categories, kind, lvis_style=True, params=params)

    category_ids = np.array(truth.category_ids)
    objects = truth.annotations_by_image()
    detections = {each.image_id: each for each in results}
    image_ids = sorted(truth.images)
    for start in range(0, len(image_ids), IMAGES_A_BATCH):
        images = [truth.images[key] for key in image_ids[start : start + IMAGES_A_BATCH]]
        expected: list[dict[str, Any]] = []
        found: list[dict[str, Any]] = []
        for image in images:
            # The official API reads nothing without area, and a detection's is that of its box.
            present = [each for each in objects[image["id"]] if each["area"] > 0]
            expected += [_as_lvis_reads(annotation, kind) for annotation in present]
            if (predicted := detections.get(image["id"])) is None:
                continue
            # The limit comes first, so a detection of an unverified class still uses up a slot.
            rows = np.argsort(-predicted.scores_of(kind), kind="stable")[:MAX_DETECTIONS]
            verified = [each["category_id"] for each in present] + image["neg_category_ids"]
            rows = rows[np.isin(category_ids[predicted.labels[rows]], verified)]
            records = predicted.records(kind, truth.category_ids, rows)
            found += [each for each in records if each["bbox"][2] * each["bbox"][3] > 0]
        stream.update(images, expected, found)
    evaluation = stream.finalize()
    evaluation.accumulate()
    return _curves(evaluation.eval or {}, truth, iou_thresholds)


def _as_lvis_reads(annotation: dict[str, Any], kind: str) -> dict[str, Any]:
    """LVIS knows no crowds, and treats an object marked ``ignore`` as one of no valid size."""
    keys = ("id", "image_id", "category_id", "bbox", *(["segmentation"] if kind == "segm" else []))
    area = -1 if annotation.get("ignore") else annotation["area"]
    return {key: annotation[key] for key in keys} | {"area": area}


def score_with_lvis(
    truth: LVISFile, results: Sequence[Detections], kind: str, iou_thresholds: np.ndarray
) -> Curves:
    from lvis import LVIS, LVISEval, LVISResults

    found = [record for each in results for record in each.records(kind, truth.category_ids)]
    if not found:  # the official API crashes, and there is nothing to match
        return score_with_hotcoco(truth, results, kind, iou_thresholds)
    contents = {
        "images": list(truth.images.values()),
        "categories": truth.categories,
        "annotations": truth.annotations,
    }
    with tempfile.TemporaryDirectory() as folder:  # it reads only files
        path = Path(folder, "annotations.json")
        path.write_text(json.dumps(contents))
        expected = LVIS(str(path))
    evaluation = LVISEval(expected, LVISResults(expected, found, MAX_DETECTIONS), kind)
    evaluation.params.iou_thrs = iou_thresholds
    evaluation.evaluate()
    evaluation.accumulate()
    return _curves(evaluation.eval, truth, iou_thresholds)
