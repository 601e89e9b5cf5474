"""Score thresholds that reach a wanted precision, and the file that holds them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reot_mm.checks import is_number, some_of
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue
from reot_mm.files import read_stored, write_json

from .matching import Matches

FORMAT = 1
ENOUGH_OBJECTS = 10  # with fewer, a class's own threshold would follow chance
NEVER = 1.01  # above every score


@dataclass(frozen=True)
class Thresholds:
    shared: float
    classes: dict[str, float]  # those with one of their own

    def of(self, names: list[str]) -> np.ndarray:
        if unknown := sorted(self.classes.keys() - set(map(class_name, names))):
            raise BadValue(f"The model has no class {some_of(unknown)}. Use its own thresholds.")
        return np.array([self.classes.get(class_name(name), self.shared) for name in names])

    def write(self, path: Path, precision: float) -> None:
        contents = {"precision": precision, "shared": self.shared, "classes": self.classes}
        write_json(path, {"format": FORMAT} | contents)

    @classmethod
    def read(cls, path: Path) -> "Thresholds":
        fix = "Write it with `reot score --thresholds-out`."
        path.stat()
        stored = read_stored(path, "classes", FORMAT, fix) or {}
        values: list[Any] = [stored.get("shared"), *stored["classes"].values()]
        if not all(is_number(each) and 0 <= each <= NEVER for each in values):
            raise BadValue(f"{path} has a threshold that is not a number from 0 to 1. {fix}")
        return cls(stored["shared"], {class_name(k): v for k, v in stored["classes"].items()})


def thresholds_for(precision: float, matches: Matches, names: list[str]) -> Thresholds:
    """The shared one reaches ``precision`` over all detections together, at the first IoU."""
    matches = matches.take(np.flatnonzero(~matches.ignored[:, 0]))
    objects, right = np.asarray(matches.objects.sum(axis=0))[0], matches.right[:, 0]
    own = {}
    for label in np.flatnonzero(objects >= ENOUGH_OBJECTS):
        rows = matches.labels == label
        own[names[label]] = _lowest(precision, matches.scores[rows], right[rows])
    return Thresholds(_lowest(precision, matches.scores, right), own)


class Price(NamedTuple):
    """What thresholds leave, on the images that have chosen them."""

    recall: float  # over all objects
    rare_recall: float | None
    silenced: list[str]  # the classes that are never reported, or none of whose objects is


def price_of(thresholds: Thresholds, matches: Matches, names: list[str], rare: np.ndarray) -> Price:
    lowest, objects = thresholds.of(names), np.asarray(matches.objects.sum(axis=0))[0]
    kept = matches.right[:, 0] & (matches.scores.astype(float) >= lowest[matches.labels])
    found = np.bincount(matches.labels[kept], minlength=len(names))
    silenced = (lowest == NEVER) | ((objects > 0) & (found == 0))
    return Price(
        float(found.sum() / max(objects.sum(), 1)),
        float(found[rare].sum() / objects[rare].sum()) if objects[rare].any() else None,
        [names[label] for label in np.flatnonzero(silenced)],
    )


def _lowest(precision: float, scores: np.ndarray, right: np.ndarray) -> float:
    """The score of the last right detection down to which the precision holds."""
    order = np.argsort(-scores, kind="stable")
    scores, found = scores[order].astype(float), right[order].cumsum()
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # a threshold cannot part equal scores
    reached = ends[found[ends] >= precision * (ends + 1) - 1e-9]
    return float(scores[reached[found[reached].argmax()]]) if len(reached) else NEVER
