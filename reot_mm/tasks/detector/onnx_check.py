"""Compares a detector's ``predict.py`` with the trained model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from reot_mm.tasks.predictor import PredictOptions, Predictor, Reporter

from .shipped import OnnxDetector, overlaps

TOLERANCE = 1e-3
COMPARED = 20  # the best objects of a photo. No threshold is set, so even a weak model has some
BLANK = np.full((240, 320, 3), 128, np.uint8)


def largest_error(trained: Predictor, shipped: OnnxDetector, paths: list[str]) -> float:
    """Of an object's score; infinite if the objects differ."""
    errors = []
    for rgb in _shapes([shipped.read(path) for path in paths]):
        # Rounding can decide a tie or move a crop. Unlike a fault, that does not come again.
        if (error := _error(trained, shipped, rgb)) > TOLERANCE:
            error = _error(trained, shipped, rgb[1:, 1:])
        errors.append(error)
    # A blank photo's boxes tie, so only its best score is compared.
    best = (max((x["score"] for x in side), default=0) for side in _both(trained, shipped, BLANK))
    return max(*errors, abs(next(best) - next(best)))


def report_the_same(first: OnnxDetector, second: OnnxDetector, rgb: np.ndarray) -> bool:
    """The same classes in the same places, at the model's own thresholds."""

    def agree(rgb: np.ndarray) -> bool:
        own, other = first.predict(rgb), second.predict(rgb)
        return len(own) == len(other) and all(any(_is_twin(x, y) for y in other) for x in own)

    return agree(rgb) or agree(rgb[1:, 1:])  # as above


def _is_twin(first: dict[str, Any], second: dict[str, Any]) -> bool:
    boxes = np.array([first["box"], second["box"]])
    alike = all(first.get(key) == second.get(key) for key in ("name", "unknown"))
    return alike and overlaps(boxes[0], boxes)[1] > 0.95


def _shapes(photos: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Each photo, then a wide, a tall and a square part of the first."""
    yield from photos
    side = min(photos[0].shape[:2])
    for height, width in ((side // 2 + 1, side), (side, side // 2 + 1), (side, side)):
        yield photos[0][:height, :width]


def _both(
    trained: Predictor, shipped: OnnxDetector, rgb: np.ndarray, threshold: float | None = None
) -> Any:
    (found,) = trained.predictions([rgb], PredictOptions(threshold=threshold), Reporter())
    masks = [None] * len(found) if found.masks is None else found.masks
    rows = zip(found.names, found.scores, np.asarray(found.boxes), masks, strict=True)
    own = [dict(zip(("name", "score", "box", "mask"), row, strict=True)) for row in rows]
    return own, shipped.predict(rgb, threshold, masks=True)


def _error(trained: Predictor, shipped: OnnxDetector, rgb: np.ndarray) -> float:
    own, other = _both(trained, shipped, rgb, 0.0)
    gaps = (
        min((_gap(each, twin) for twin in second), default=math.inf)
        for first, second in ((own, other), (other, own))
        for each in first[:COMPARED]
    )
    return max(gaps, default=0)


def _gap(first: dict[str, Any], second: dict[str, Any]) -> float:
    boxes = np.array([first["box"], second["box"]])
    near = np.abs(boxes[0] - boxes[1]).max() < 0.1 or overlaps(boxes[0], boxes)[1] > 0.99
    if not (near and first["name"] == second["name"]):
        return math.inf
    mask = first.get("mask")
    if mask is not None and (mask != second["mask"]).sum() > 4 + 0.01 * mask.sum():
        return math.inf
    return abs(float(first["score"] - second["score"]))
