"""The benchmarks' own tables of AP and recall, and the metrics made of them.

Shapes: T IoU thresholds, K categories, A areas (all, small, medium, large). -1 marks a cell
without ground truth.
"""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .detections import Detections
from .matching import IGNORED, RIGHT, Matches
from .ranking import RECALL_LEVELS
from .truth import FREQUENCIES, LVISFile, Truth

SIZES = ("s", "m", "l")
AP_ITEMS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf")
AR_ITEMS = tuple(f"AR{size}@{LVISFile.max_dets}" for size in ("", *SIZES))


@dataclass(frozen=True)
class Tables:
    ap: np.ndarray  # [T, K, A]
    recall: np.ndarray  # [T, K, A]
    iou_thresholds: np.ndarray
    categories: list[dict[str, Any]]

    def summary(self) -> dict[str, float]:
        """As ``LVISEval.get_results``: a group without ground truth gives -1."""
        any_size = self.ap[..., 0]
        frequencies = np.array([category.get("frequency", "") for category in self.categories])
        cells = [
            any_size,
            *(any_size[np.isclose(self.iou_thresholds, iou)] for iou in (0.5, 0.75)),
            *(self.ap[..., area] for area in (1, 2, 3)),
            *(any_size[:, frequencies == group] for group in FREQUENCIES),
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
            by_name[name] = _mean(self.ap[:, index, 0], empty=by_name[name])
        return by_name


def _mean(values: np.ndarray, empty: float) -> float:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else empty


def tables_of(matches: Matches, truth: Truth, iou_thresholds: np.ndarray) -> Tables:
    """``matches`` are by size. All classes are ranked in one step, since LVIS has 1,203."""
    rows = np.flatnonzero(matches.within_limit)
    rows = rows[np.lexsort((-matches.scores[rows], matches.labels[rows]))]
    labels, objects = matches.labels[rows], matches.objects_by_size
    first = np.searchsorted(labels, np.arange(objects.shape[1]))  # of each class's rows
    outcomes = matches.outcomes[rows][..., -len(iou_thresholds) :]
    ap, recall = np.zeros((2, len(iou_thresholds), *objects.T.shape))
    for area, threshold in np.ndindex(outcomes.shape[1:]):
        column = outcomes[:, area, threshold].copy()
        right, judged = np.flatnonzero(column == RIGHT), np.flatnonzero(column != IGNORED)
        classes = labels[right]
        found, seen = (
            np.searchsorted(each, right, "right") - np.searchsorted(each, first)[classes]
            for each in (right, judged)
        )
        levels = np.searchsorted(RECALL_LEVELS, found / objects[area, classes], "right") - 1
        # A level of recall gets the best precision at or beyond it.
        scored, places = np.unique(classes, return_inverse=True)
        precision = np.zeros((len(scored), len(RECALL_LEVELS)))
        np.maximum.at(precision, (places, levels), found / seen)
        ap[threshold, scored, area] = np.maximum.accumulate(precision[:, ::-1], 1).mean(1)
        recall[threshold, scored, area] = np.bincount(places) / objects[area, scored]
    ap[:, objects.T == 0] = recall[:, objects.T == 0] = -1
    return Tables(ap, recall, iou_thresholds, truth.categories)


def official_tables(
    truth: Truth, results: Sequence[Detections], kind: str, iou_thresholds: np.ndarray
) -> Tables:
    """From the lvis package, which needs at least one detection."""
    from lvis import LVIS, LVISEval, LVISResults

    found = [record for each in results for record in each.records(kind, truth.category_ids)]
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
    ap = evaluation.eval["precision"].mean(axis=1)
    return Tables(ap, evaluation.eval["recall"], iou_thresholds, by_id)
