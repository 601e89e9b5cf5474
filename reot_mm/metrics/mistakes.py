"""What a model gets wrong, for a report: counts, confusions, examples and curves.

The result is stored as it is, so it holds only lists, text and numbers.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from .detections import Detections
from .error_kinds import KINDS, Verdict, as_reported, macro_f1, verdicts
from .matching import Matches
from .ranking import class_ap
from .truth import Truth

CONFUSIONS, EXAMPLES, PHOTOS = 200, 24, 12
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
    shown = [each for each in sorted(wrong, key=lambda each: -each.score) if each.path]
    by_class = defaultdict(list)
    for each in (each for each in shown if rare[each.label]):
        by_class[each.label].append(each)

    def named(each: Outcome) -> dict[str, Any]:
        said = None if each.predicted is None else names[each.predicted]
        return asdict(each) | {"label": names[each.label], "predicted": said}

    in_turns = filter(None, chain(*zip_longest(*by_class.values())))
    said = Counter(each.predicted for each in outcomes)
    right = Counter(each.label for each in outcomes if each.predicted == each.label)
    return {
        "examples": Counter(names[each.label] for each in outcomes),
        "confusions": [[*pair, times] for pair, times in pairs.most_common(CONFUSIONS)],
        "rare_errors": list(map(named, islice(in_turns, EXAMPLES))),
        "surest_errors": list(map(named, shown[:EXAMPLES])),
        "classes": {name: {"right": right[x], "said": said[x]} for x, name in enumerate(names)},
        "counted": "photos",
    }


def describe_detector(
    truth: Truth, results: Sequence[Detections], matches: Matches, threshold: float
) -> dict[str, Any]:
    """Of what it reports at ``threshold``. The classes' AP is over all IoUs of ``matches``."""
    outcomes, photos, by_image = [], [], truth.annotations_by_image()
    for found in results:
        image = truth.images[found.image_id]
        size = image["width"], image["height"]
        own = list(verdicts(truth, by_image[found.image_id], as_reported(found, threshold)))
        photos.append((found.path, size, own))
        for kind, label, box, said, _, score in own:
            if label is not None:
                seen = (None, 0.0) if kind == "misplaced" else (said, score)
                outcomes.append(Outcome(label, *seen, found.path, box, size))
    names = [str(each["name"]) for each in truth.categories]
    rare = np.array([each.get("frequency") == "r" for each in truth.categories])
    described, judged = describe(outcomes, names, rare), [x for *_, own in photos for x in own]
    times, kinds = Counter(x.said for x in judged), Counter(x.kind for x in judged)
    (aps,) = class_ap(matches.take(matches.within_limit), np.ones((1, len(truth.images))))
    for label, name in enumerate(names):
        described["classes"][name] |= {"said": times[label], "ap": float(np.nan_to_num(aps[label]))}
    score = macro_f1(judged)
    return described | {
        "threshold": threshold,
        "curves": _curves(truth, matches),
        "macro_f1": score,
        "errors": {x: {"count": kinds[x], "gain": macro_f1(judged, x) - score} for x in KINDS},
        "worst_photos": _worst_photos(photos, names),
        "surest_errors": [],
    }


def _worst_photos(
    photos: Sequence[tuple[str | None, Any, list[Verdict]]], names: Sequence[str]
) -> list[dict[str, Any]]:
    """By their errors beyond what is right, so that a crowded photo is not always among them."""

    def badness(own: list[Verdict]) -> float:
        wrong = sum(each.kind != "right" for each in own)
        return wrong * wrong / max(len(own), 1) ** 1.5

    faulty = sorted((x for x in photos if x[0] and badness(x[2])), key=lambda x: -badness(x[2]))
    return [
        {
            "path": path,
            "size": size,
            "truth": [(names[x.label], x.kind, x.box) for x in own if x.label is not None],
            "found": [(names[x.said], x.kind, x.said_box) for x in own if x.said is not None],
        }
        for path, size, own in faulty[:PHOTOS]
    ]


def _curves(truth: Truth, matches: Matches) -> dict[str, Any]:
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
    return curves
