"""Which detections are right. Every metric beyond the benchmark's own is computed from this.

Shapes: N detections, T IoU thresholds, I images, K classes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import hotcoco
import numpy as np
from scipy import sparse

from .benchmark_ap import IMAGES_A_BATCH, numbered_images
from .detections import Detections
from .truth import Truth, best_of_each_class

FIXED_AP_LIMIT = 10_000  # detections of each class over the whole set (Dave et al. 2021)


@dataclass(frozen=True)
class Matches:
    """The detections that can be told right or wrong, by ascending image."""

    images: np.ndarray  # [N], places in the sorted images
    labels: np.ndarray
    scores: np.ndarray
    right: np.ndarray  # [N, T]
    ignored: np.ndarray  # [N, T]: on a crowd, or of a class that the image labels only in part
    within_limit: np.ndarray  # [N]: kept by the benchmark's limit an image
    among_best: np.ndarray  # [N]: kept by fixed AP's limit a class
    objects: sparse.csc_matrix  # [I, K]

    def take(self, rows: np.ndarray) -> "Matches":
        names = (each.name for each in fields(self) if each.name != "objects")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})


def best_rows(results: Sequence[Detections], kind: str) -> list[np.ndarray]:
    """For each image, whether each detection is among its class's best over all the images."""
    if not results:
        return []
    labels = np.concatenate([each.labels for each in results])
    scores = np.concatenate([each.scores_of(kind) for each in results])
    kept = np.bincount(labels)[labels] <= FIXED_AP_LIMIT
    crowded = np.flatnonzero(~kept)
    kept[crowded[best_of_each_class(labels[crowded], scores[crowded], FIXED_AP_LIMIT)]] = True
    return np.split(kept, np.cumsum([len(each.labels) for each in results])[:-1])


def match(
    truth: Truth, results: Sequence[Detections], kind: str, iou_thresholds: Sequence[float]
) -> Matches:
    """Both limits drop a class's worst detections, so one matching serves them both."""
    best = dict(zip((each.image_id for each in results), best_rows(results, kind), strict=True))
    columns: list[tuple[np.ndarray, ...]] = []
    places: list[tuple[int, int]] = []  # of each object that counts: its image and its label
    numbers = range(1, len(truth.categories) + 1)
    remaining = numbered_images(truth, results, kind)
    while batch := list(itertools.islice(remaining, IMAGES_A_BATCH)):
        records: list[dict[str, Any]] = []
        candidates, parts, start = [], [], 0
        for image, objects, found in batch:
            present = [each["category_id"] - 1 for each in objects]
            places += [
                (image["id"] - 1, label)
                for each, label in zip(objects, present, strict=True)
                if each["area"] >= 0 and not each.get("iscrowd")
            ]
            limited: np.ndarray = np.zeros(len(found.labels), bool)
            limited[truth.within_limit(found, kind)] = True
            among_best = best.get(found.image_id, limited)
            rows = np.flatnonzero(truth.judged(found, present) & (limited | among_best))
            labels, scores = found.labels[rows], found.scores_of(kind)[rows]
            # One of a class that the image lacks is wrong, whatever its box or mask.
            may_match = np.flatnonzero(np.isin(labels, present))
            records += replace(found, image_id=image["id"]).records(kind, numbers, rows[may_match])
            candidates.append(start + may_match)
            start += len(rows)
            partial = np.isin(labels + 1, image["not_exhaustive_category_ids"])
            place = np.full(len(rows), image["id"] - 1)
            parts.append((place, labels, scores, limited[rows], among_best[rows], partial))
        images, labels, scores, limited, among_best, partial = map(
            np.concatenate, zip(*parts, strict=True)
        )
        matched, ignored = np.zeros((2, start, len(iou_thresholds)), bool)
        tried = np.concatenate(candidates)
        matched[tried], ignored[tried] = _outcomes(batch, records, kind, iou_thresholds)
        ignored |= ~matched & partial[:, None]
        columns.append((images, labels, scores, matched & ~ignored, ignored, limited, among_best))
    shape = len(truth.images), len(truth.categories)
    counts = sparse.csc_matrix((np.ones(len(places)), np.reshape(places, (-1, 2)).T), shape)
    return Matches(*map(np.concatenate, zip(*columns, strict=True)), counts)  # type: ignore[call-arg]


def _outcomes(
    batch: list[Any], records: list[dict[str, Any]], kind: str, iou_thresholds: Sequence[float]
) -> np.ndarray:
    """``[2, records, T]``: whether hotcoco matches each record, and whether it ignores it."""
    outcomes = np.zeros((2, len(records), len(iou_thresholds)), bool)
    if not records:
        return outcomes
    objects = [each for _, listed, _ in batch for each in listed]
    numbers = sorted({each["category_id"] for each in objects})
    expected = hotcoco.COCO(
        {
            "images": [image for image, _, _ in batch],
            "categories": [{"id": number, "name": str(number)} for number in numbers],
            "annotations": objects,
        }
    )
    evaluation = hotcoco.COCOeval(expected, expected.load_res(records), kind)
    params = evaluation.params
    params.iou_thrs, params.max_dets = list(iou_thresholds), [len(records)]
    params.area_rng, params.area_rng_lbl = [[0, 1e10]], ["all"]
    evaluation.params = params
    evaluation.evaluate()
    for group in filter(None, evaluation.eval_imgs):
        rows = np.array(group["dtIds"], int) - 1
        outcomes[:, rows] = np.swapaxes([group["dtMatched"], group["dtIgnore"]], 1, 2)
    return outcomes
