"""Which detections are right. Every metric of a detector is computed from this.

Shapes: N detections, T IoU thresholds, S sizes (small, medium, large), I images, K classes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import hotcoco
import numpy as np
from scipy import sparse

from reot_mm.data.annotation_file import as_rle

from .assignment import Pairs, assign
from .detections import Detections
from .truth import Truth, best_of_each_class

FIXED_AP_LIMIT = 10_000  # detections of each class over the whole set (Dave et al. 2021)
AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # any size, then each
RIGHT, IGNORED = 1, 2


@dataclass(frozen=True)
class Matches:
    """The detections that can be told right or wrong, by ascending image."""

    images: np.ndarray  # [N], places in the sorted images
    labels: np.ndarray
    scores: np.ndarray
    within_limit: np.ndarray  # [N]: kept by the benchmark's limit an image
    among_best: np.ndarray  # [N]: kept by fixed AP's limit a class
    outcomes: np.ndarray  # [N, 1 + S, T]: RIGHT, IGNORED or 0
    objects: sparse.csc_matrix  # [I, K]
    objects_by_size: np.ndarray  # [1 + S, K]

    @cached_property
    def right(self) -> np.ndarray:
        """``[N, T]``."""
        return self.outcomes[:, 0] == RIGHT

    @cached_property
    def ignored(self) -> np.ndarray:
        """``[N, T]``: on a crowd, or of a class that the image labels only in part."""
        return self.outcomes[:, 0] == IGNORED

    def take(self, rows: np.ndarray) -> "Matches":
        names = (each.name for each in fields(self) if not each.name.startswith("objects"))
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def any_size(self) -> "Matches":
        return replace(self, outcomes=self.outcomes[:, :1])

    def last_thresholds(self, count: int) -> "Matches":
        return replace(self, outcomes=self.outcomes[..., -count:])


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
    truth: Truth,
    results: Sequence[Detections],
    kind: str,
    iou_thresholds: Sequence[float] | np.ndarray = (0.5,),
    by_size: bool = False,
) -> Matches:
    """Both limits drop a class's worst detections, so one matching serves them both.

    The first column is always IoU 0.5, which F1 and thresholds read; ``iou_thresholds`` are last.
    """
    least = np.minimum([0.5] * int(iou_thresholds[0] != 0.5) + list(iou_thresholds), 1 - 1e-10)
    best = dict(zip((each.image_id for each in results), best_rows(results, kind), strict=True))
    columns, pairs = [], [Pairs(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    every_object: list[tuple[int, int, float, bool]] = []
    start = 0
    for place, (objects, found) in enumerate(_by_image(truth, results, kind)):
        limited: np.ndarray = np.zeros(len(found.labels), bool)
        limited[truth.within_limit(found, kind)] = True
        among_best = best.get(found.image_id, limited)
        present = [each["label"] for each in objects]
        # The limit comes first, so a detection that is not judged still uses up a place.
        rows = np.flatnonzero(truth.judged(found, present) & (limited | among_best))
        for own, theirs, overlaps in _overlaps(found, rows, objects, kind):
            row, column = np.nonzero(overlaps >= least.min())
            pairs.append(
                Pairs(own[row] + start, theirs[column] + len(every_object), overlaps[row, column])
            )
        every_object += [(place, x["label"], x["area"], bool(x.get("iscrowd"))) for x in objects]
        start += len(rows)
        areas = found.boxes[rows, 2] * found.boxes[rows, 3]
        if by_size and kind == "segm" and not truth.sized_by_box and len(rows):
            areas = hotcoco.mask.area(found.encoded_masks(rows))
        partial = truth.among(
            found.labels, truth.labels_in(found.image_id, "not_exhaustive_category_ids")
        )
        flags = found.labels, found.scores_of(kind), limited, among_best, partial
        columns.append((np.full(len(rows), place), *(each[rows] for each in flags), areas))
    images, labels, scores, limited, among_best, partial, areas = map(
        np.concatenate, zip(*columns, strict=True)
    )
    ranges = AREAS if by_size else AREAS[:1]
    in_image, of_class, object_areas, crowds = np.reshape(every_object, (-1, 4)).T
    counted = _within(object_areas, ranges) & (crowds == 0)[:, None]
    joined = Pairs(*map(np.concatenate, zip(*pairs, strict=True)))
    right, excused = assign(joined, scores, counted, crowds > 0, least)
    excused |= ~right & (partial[:, None] | ~_within(areas, ranges))[..., None]
    shape = len(truth.images), len(truth.categories)
    places = in_image.astype(int), of_class.astype(int)
    return Matches(
        *(images, labels, scores, limited, among_best),
        outcomes=right * np.uint8(RIGHT) + excused * np.uint8(IGNORED),
        objects=sparse.csc_matrix((counted[:, 0].astype(float), places), shape),
        objects_by_size=np.array([np.bincount(places[1], each, shape[1]) for each in counted.T]),
    )


def _within(areas: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    return (areas[:, None] >= ranges[:, 0]) & (areas[:, None] <= ranges[:, 1])


def _by_image(
    truth: Truth, results: Sequence[Detections], kind: str
) -> Iterator[tuple[list[dict[str, Any]], Detections]]:
    """Each image's objects and detections, by ascending id as in the official APIs."""
    by_image, found = truth.annotations_by_image(), {each.image_id: each for each in results}
    for key in sorted(truth.images, key=lambda key: (isinstance(key, str), key)):
        objects = [
            scored | {"label": truth.label_of[each["category_id"]], "annotation": each}
            for each in by_image[key]
            if (scored := truth.scored_object(each, kind))
        ]
        yield objects, found.get(key) or Detections(key, np.zeros((0, 4)), *np.zeros((2, 0), int))


def _overlaps(
    found: Detections, rows: np.ndarray, objects: list[dict[str, Any]], kind: str
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each class: its places in ``rows`` and in ``objects``, and the IoU of each pair."""
    by_label, labels = defaultdict(list), found.labels[rows]
    for place, each in enumerate(objects):
        by_label[each["label"]].append(place)
    for label, theirs in by_label.items():
        own = np.flatnonzero(labels == label)
        if not len(own):
            continue
        annotations = [objects[place]["annotation"] for place in theirs]
        if kind == "segm":
            ours: Any = found.encoded_masks(rows[own])
            shapes: Any = [as_rle(each["segmentation"], *found.mask_size) for each in annotations]
        else:
            ours = found.boxes[rows[own]]
            shapes = np.array([each["bbox"] for each in annotations], float)
        crowds = [objects[place].get("iscrowd", 0) for place in theirs]
        yield own, np.array(theirs), np.asarray(hotcoco.mask.iou(ours, shapes, crowds))
