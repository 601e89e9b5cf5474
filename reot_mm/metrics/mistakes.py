"""What a model gets wrong, for a report: counts, confusions, examples and curves.

The result is stored as it is, so it holds only lists, text and numbers.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain, zip_longest
from typing import Any

import hotcoco
import numpy as np

from .detections import Detections
from .matching import Matches
from .truth import Truth

CONFUSIONS, EXAMPLES = 200, 24
THRESHOLDS = np.linspace(0, 1, 51)
FEWEST_FOR_PRECISION = 5  # detections


@dataclass(frozen=True)
class Outcome:
    """Of one image, or of one object."""

    label: int
    predicted: int | None  # None for an object that was missed
    score: float
    path: str | None
    box: Sequence[float] = ()
    size: Sequence[int] = ()


def describe(outcomes: Sequence[Outcome], names: Sequence[str], rare: np.ndarray) -> dict[str, Any]:
    """``rare`` marks the ``[K]`` classes whose errors are shown."""
    wrong = [each for each in outcomes if each.predicted != each.label]
    pairs = Counter((names[x.label], names[x.predicted]) for x in wrong if x.predicted is not None)
    by_class = defaultdict(list)
    for each in sorted(wrong, key=lambda each: -each.score):
        if rare[each.label] and each.path:
            said = None if each.predicted is None else names[each.predicted]
            by_class[each.label].append(
                asdict(each) | {"label": names[each.label], "predicted": said}
            )
    in_turns = filter(None, chain(*zip_longest(*by_class.values())))
    return {
        "examples": Counter(names[each.label] for each in outcomes),
        "confusions": [[*pair, times] for pair, times in pairs.most_common(CONFUSIONS)],
        "rare_errors": list(in_turns)[:EXAMPLES],
    }


def describe_detector(
    truth: Truth, results: Sequence[Detections], matches: Matches, threshold: float
) -> dict[str, Any]:
    """Each object is compared with the best detection on it, at the IoU of macro F1."""
    outcomes, by_image = [], truth.annotations_by_image()
    for found in results:
        found = found.take(np.flatnonzero(found.scores >= threshold))
        image = truth.images[found.image_id]
        for each in by_image[found.image_id]:
            if each.get("iscrowd"):
                continue
            label, box = truth.label_of[each["category_id"]], list(map(float, each["bbox"]))
            overlaps = np.ravel(hotcoco.mask.iou(found.boxes, np.array([box]), [0]))
            on_it = np.flatnonzero(overlaps >= 0.5)
            predicted, score = None, 0.0
            if len(on_it):
                best = on_it[np.lexsort((found.scores[on_it], found.labels[on_it] == label))[-1]]
                predicted, score = int(found.labels[best]), float(found.scores[best])
            size = image["width"], image["height"]
            outcomes.append(Outcome(label, predicted, score, found.path, box, size))
    groups = np.array([each.get("frequency", "") for each in truth.categories])
    objects = np.asarray(matches.objects.sum(axis=0))[0]
    curves = {}
    for title, members in (("rare", groups == "r"), ("frequent", groups == "f")):
        if total := objects[members].sum():
            rows = members[matches.labels] & matches.within_limit & ~matches.ignored[:, 0]
            shown, right = (
                len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS)
                for scores in (matches.scores[rows], matches.scores[rows & matches.right[:, 0]])
            )
            precision = right / np.where(shown < FEWEST_FOR_PRECISION, np.nan, shown)
            curves[title] = {"precision": precision.tolist(), "recall": (right / total).tolist()}
    names = [str(each["name"]) for each in truth.categories]
    return describe(outcomes, names, groups == "r") | {"threshold": threshold, "curves": curves}
