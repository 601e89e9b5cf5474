"""The benchmarks' own precision and recall tables, and the metrics made of them.

Shapes: T IoU thresholds, R recall levels, K categories, A areas (all, small,
medium, large). -1 marks a cell without ground truth.
"""

import itertools
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from .detections import Detections
from .truth import FREQUENCIES, LVISFile, Truth

IMAGES_A_BATCH = 64
SIZES = ("s", "m", "l")
AP_ITEMS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf")
AR_ITEMS = tuple(f"AR{size}@{LVISFile.max_dets}" for size in ("", *SIZES))


@dataclass(frozen=True)
class Curves:
    precision: np.ndarray  # [T, R, K, A]
    recall: np.ndarray  # [T, K, A]
    iou_thresholds: np.ndarray
    categories: list[dict[str, Any]]

    def summary(self) -> dict[str, float]:
        """As ``LVISEval.get_results``: a group without ground truth gives -1."""
        any_size = self.precision[..., 0]
        frequencies = np.array([category.get("frequency", "") for category in self.categories])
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


def numbered_images(
    truth: Truth, results: Sequence[Detections], kind: str
) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]], Detections]]:
    """Each image, its objects and its detections, by ascending id as in the official APIs.

    Images and labels are numbered from 1, so that the file's own ids may be any numbers or text.
    Only fields that are scored are passed on.
    """
    by_image, found = truth.annotations_by_image(), {each.image_id: each for each in results}
    fields = ("id", "bbox", "segmentation") if kind == "segm" else ("id", "bbox")
    for place, key in enumerate(sorted(truth.images, key=lambda k: (isinstance(k, str), k)), 1):
        image: dict[str, Any] = {side: int(truth.images[key][side]) for side in ("height", "width")}
        image["id"] = place
        for field in ("neg_category_ids", "not_exhaustive_category_ids"):
            image[field] = [label + 1 for label in truth.labels_in(key, field)]
        objects = [
            {field: each[field] for field in fields}
            | {"image_id": place, "category_id": truth.label_of[each["category_id"]] + 1}
            | scored
            for each in by_image[key]
            if (scored := truth.scored_object(each, kind))
        ]
        empty = Detections(key, np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
        yield image, objects, found.get(key, empty)


def score_with_hotcoco(
    truth: Truth, results: Sequence[Detections], kind: str, iou_thresholds: np.ndarray
) -> Curves:
    """Streams the images, and builds records only of the detections that are scored."""
    params = hotcoco.Params(kind)
    params.iou_thrs, params.max_dets = iou_thresholds.tolist(), [truth.max_dets]
    numbers = range(1, len(truth.categories) + 1)
    categories = [{"id": number, "name": str(number)} for number in numbers]
    stream = hotcoco.StreamingEval(categories, kind, lvis_style=truth.lvis_style, params=params)
    remaining = numbered_images(truth, results, kind)
    while batch := list(itertools.islice(remaining, IMAGES_A_BATCH)):
        records = []
        for image, objects, found in batch:
            # The limit comes first, so a detection that is not judged still uses up a place.
            rows = truth.within_limit(found, kind)
            rows = rows[truth.judged(found, [each["category_id"] - 1 for each in objects])[rows]]
            for record in replace(found, image_id=image["id"]).records(kind, numbers, rows):
                if kind == "segm" and not truth.sized_by_box:
                    del record["bbox"]
                records.append(record)
        images, objects_by_image, _ = zip(*batch, strict=True)
        stream.update(list(images), list(itertools.chain(*objects_by_image)), records)
    evaluation = stream.finalize()
    evaluation.accumulate()
    tables = evaluation.eval or {}
    precision, recall = (np.asarray(tables[name])[..., -1] for name in ("precision", "recall"))
    return Curves(precision, recall, iou_thresholds, truth.categories)


def score_with_lvis(
    truth: Truth, results: Sequence[Detections], kind: str, iou_thresholds: np.ndarray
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
    evaluation = LVISEval(expected, LVISResults(expected, found, truth.max_dets), kind)
    evaluation.params.iou_thrs = iou_thresholds
    evaluation.evaluate()
    evaluation.accumulate()
    by_id = sorted(truth.categories, key=lambda category: category["id"])
    return Curves(evaluation.eval["precision"], evaluation.eval["recall"], iou_thresholds, by_id)
