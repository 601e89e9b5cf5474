"""Why each object and each detection of a photo is right or wrong, by their boxes.

Shapes: D detections, G true objects. Boxes are left, top, width and height.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import hotcoco
import numpy as np

from .detections import Detections
from .truth import Truth

ON_IT, NEAR_IT = 0.5, 0.1  # IoU
KINDS = ("missed", "misnamed", "misplaced", "false")


class Verdict(NamedTuple):
    """Of an object, of a detection, or of the two together."""

    kind: str  # "right", or one of KINDS
    label: int | None = None
    box: Sequence[float] = ()
    said: int | None = None
    said_box: Sequence[float] = ()
    score: float = 0.0


def _overlaps(first: np.ndarray, second: np.ndarray, crowds: bool = False) -> np.ndarray:
    if not (len(first) and len(second)):
        return np.zeros((len(first), len(second)))
    return np.asarray(hotcoco.mask.iou(first, second, [int(crowds)] * len(second)))


def as_reported(found: Detections, threshold: float) -> Detections:
    """What a user sees: each object once, under its best class, the surest first."""
    passing = np.flatnonzero(found.scores >= threshold)
    found = found.take(passing[np.argsort(-found.scores[passing], kind="stable")])
    same, kept = _overlaps(found.boxes, found.boxes) > ON_IT, np.ones(len(passing), bool)
    for row in range(len(kept)):
        kept[row + 1 :] &= ~(same[row, row + 1 :] & kept[row])
    return found.take(np.flatnonzero(kept))


def verdicts(truth: Truth, annotations: list[dict], found: Detections) -> Iterator[Verdict]:
    """``found`` is ``as_reported``. Each detection and each object is in one verdict at most."""
    (labels, boxes), (crowd_labels, crowds) = (
        _labels_and_boxes(truth, [x for x in annotations if bool(x.get("iscrowd")) == is_crowd])
        for is_crowd in (False, True)
    )
    overlaps, same = _overlaps(found.boxes, boxes), found.labels[:, None] == labels
    free_rows, free = np.ones(len(found.labels), bool), np.ones(len(labels), bool)

    def said(row: int) -> tuple[int, list[float], float]:
        return int(found.labels[row]), found.boxes[row].tolist(), float(found.scores[row])

    for kind, fits in (
        ("right", same & (overlaps >= ON_IT)),
        ("misnamed", overlaps >= ON_IT),
        ("misplaced", same & (overlaps >= NEAR_IT)),
    ):
        for row in np.flatnonzero(free_rows & fits.any(1)).tolist():
            if (open_to := fits[row] & free).any():
                best = int((overlaps[row] * open_to).argmax())
                free_rows[row] = free[best] = False
                yield Verdict(kind, int(labels[best]), boxes[best].tolist(), *said(row))
    for each in np.flatnonzero(free):
        yield Verdict("missed", int(labels[each]), boxes[each].tolist())
    on_crowds = _overlaps(found.boxes, crowds, crowds=True) >= ON_IT
    excused = (on_crowds & (found.labels[:, None] == crowd_labels)).any(1)
    partly_labelled = truth.labels_in(found.image_id, "not_exhaustive_category_ids")
    excused |= truth.among(found.labels, partly_labelled) | ~truth.judged(found, labels.tolist())
    for row in np.flatnonzero(free_rows & ~excused).tolist():
        yield Verdict("false", None, (), *said(row))


def _labels_and_boxes(truth: Truth, annotations: list[dict]) -> tuple[np.ndarray, np.ndarray]:
    labels = np.array([truth.label_of[each["category_id"]] for each in annotations], int)
    return labels, np.array([each["bbox"] for each in annotations], float).reshape(-1, 4)


def macro_f1(judged: Sequence[Verdict], fixed: str = "") -> float:
    """Over the classes that have objects; as if there were no errors of the kind ``fixed``."""
    objects, right, said = Counter[int | None](), Counter[int | None](), Counter[int | None]()
    for each in judged:
        is_right = each.kind in ("right", fixed)
        objects[each.label] += 1
        right[each.label] += is_right
        said[each.label if is_right else each.said] += 1
    scores = [2 * right[x] / (objects[x] + said[x]) for x in objects if x is not None]
    return float(np.mean(scores)) if scores else 0.0
