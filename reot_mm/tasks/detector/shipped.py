"""A detector's ``predict.py``: from the graph's boxes and scores to named objects.

Shapes: R boxes, K classes. Scores are ``[R, K + 1]``, with background last.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

from reot_mm.data.crops import square_crops
from reot_mm.tasks.shipped import OnnxModel

from .tiles import Found, Patch, joined_mask, objects_by_tiles, seen_in

SAME_OBJECT = 0.5  # IoU; what the detectors' own NMS takes for one object within a class
RUNNER_UP = 1e-4  # the lowest score that is reported as one
CROPS_AT_ONCE = 16


class OnnxDetector(OnnxModel):
    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--threshold", type=float, help="default: those of model.json")
        parser.add_argument("--all-classes", action="store_true", help="not only an object's best")
        parser.add_argument("--masks", action="store_true", help="as COCO's run lengths")
        parser.add_argument("--tile", type=int, metavar="PIXELS", help="for a large photo")

    def predict(
        self,
        image: Any,
        threshold: float | None = None,
        all_classes: bool = False,
        masks: bool = False,
        tile: int | None = None,
    ) -> list[dict[str, Any]]:
        """Each object's ``name``, ``score`` and ``box`` (x1, y1, x2, y2), best first.

        From a model that can tell, each also has ``unknown``: whether it is like no class.

        Args:
            all_classes: Report an object under every class that passes, with no runner-up.
            masks: Add ``mask``, ``[H, W]`` booleans, if the model outlines.
            tile: Predict by overlapping tiles of this side; by default that of training, if any.
        """
        height, width = (rgb := self.read(image)).shape[:2]
        side, found, objects = tile or self.settings["tile"] or max(rgb.shape), list[Any](), []

        def look_at(windows: Any) -> Found:
            for window in windows:
                part, factors = seen_in(rgb, window, side)
                for each in self._detect(part, threshold, all_classes):
                    box = each["box"] * factors + np.array(window[:2] * 2, "f")
                    patch = None
                    if (outline := each.pop("outline")) is not None and masks:
                        mask = pasted(outline, each["box"], part.shape[:2])
                        patch = Patch.of(mask, window, factors)
                    found.append(each | {"box": box, "window": window, "patch": patch})
            boxes, scores, names, seen = (
                np.array([x[key] for x in found]) for key in ("box", "score", "name", "window")
            )
            kinds = names if all_classes else np.zeros(len(found))
            return Found(boxes.reshape(-1, 4), scores, kinds, seen.reshape(-1, 4))

        for pieces, box in objects_by_tiles(look_at, (width, height), side):
            objects.append(whole := found[pieces[0]] | {"box": box.tolist()})
            del whole["window"]
            if whole.pop("patch") is not None:
                whole["mask"] = joined_mask([found[x]["patch"] for x in pieces], (height, width))
        return sorted(objects, key=lambda each: -each["score"])

    def _detect(self, rgb: np.ndarray, threshold: float | None, all_classes: bool) -> list[dict]:
        images = self.preprocess(rgb)
        boxes, scores, *outlines = self.sessions["model"].run(None, {"images": images})
        boxes = boxes / np.tile(np.divide(images.shape[:1:-1], rgb.shape[1::-1]), 2).astype("f")
        own = self.settings["thresholds"] if threshold is None else [threshold] * len(self.classes)
        threshold = min(own)
        has_namer = "namer" in self.sessions
        unknown = self._name(rgb, boxes, scores, 0.999 * threshold) if has_namer else None
        floor = 0.999 * threshold if all_classes else min(0.999 * threshold, RUNNER_UP)
        rows, labels = np.nonzero(scores[:, :-1] > floor)
        kept = best_apart(boxes[rows], scores[rows, labels], labels, **self.settings["nms"])
        rows, labels = rows[kept], labels[kept]
        boxes, scores, objects = boxes[rows], scores[rows, labels], []
        for index in range(len(rows)) if all_classes else best_apart(boxes, scores):
            if (score := float(scores[index])) < own[labels[index]]:
                continue
            box = boxes[index]
            found = {"name": self.classes[labels[index]], "score": score, "box": box}
            found |= {} if unknown is None else {"unknown": bool(unknown[rows[index]])}
            rivals = (overlaps(box, boxes) > SAME_OBJECT) & (labels != labels[index])
            for second in () if all_classes else np.flatnonzero(rivals & (scores <= score))[:1]:
                found["second_name"] = self.classes[labels[second]]
                found["second_score"] = float(scores[second])
            objects.append(found | {"outline": outlines[0][rows[index]] if outlines else None})
        return objects

    def _name(self, rgb: np.ndarray, boxes: np.ndarray, scores: np.ndarray, lowest: float) -> Any:
        """Joins the namer's opinion into ``scores``, and gives which boxes are like no class."""
        namer, objectness = self.settings["namer"], 1 - scores[:, -1]
        scores[:, namer["never"]], unknown = 0, np.zeros(len(boxes), bool)
        # No class scores above its object.
        left = np.flatnonzero(objectness > max(namer["min_objectness"], lowest))
        objects = boxes[left][best_apart(boxes[left], objectness[left], limit=namer["max_objects"])]
        for box, (logits, familiarity) in zip(objects, self._opinions(rgb, objects), strict=True):
            same = overlaps(box, boxes[left]) > SAME_OBJECT
            rows, left = left[same], left[~same]
            unknown[rows] = familiarity < 0
            detected = np.log(scores[rows, :-1].clip(np.finfo("f").tiny))
            joined = detected + namer["weight"] * (logits - detected)
            # The namer alone gives their share to classes that the detector was not trained on.
            joined[:, new := namer["untaught"]] = np.finfo("f").min / 2
            shares = softmax(logits)[new]
            joined = softmax(joined) * (1 - shares.sum())
            joined[:, new] = shares
            # And the detector alone, to those that the namer has no samples of.
            kept = np.zeros_like(joined)
            kept[:, namer["detectors_own"]] = softmax(detected)[:, namer["detectors_own"]]
            joined = kept + (1 - kept.sum(1, keepdims=True)) * joined
            scores[rows, :-1] = objectness[rows, None] * joined
        return unknown if namer["tells_unknown"] else None

    def _opinions(self, rgb: np.ndarray, objects: np.ndarray) -> Iterator[tuple[Any, Any]]:
        sides = self.settings["namer"]["crop_sides"]
        for start in range(0, len(objects), CROPS_AT_ONCE):
            boxes = objects[start : start + CROPS_AT_ONCE]
            crops = {name: square_crops(rgb, boxes, side) for name, side in sides.items()}
            yield from zip(*self.sessions["namer"].run(None, crops | {"boxes": boxes}), strict=True)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def overlaps(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """``[R]`` IoUs."""
    shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return shared / (areas - shared).clip(1e-6)


def best_apart(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray | None = None,
    iou_threshold: float = SAME_OBJECT,
    limit: int = -1,
) -> list[int]:
    """Greedy NMS, within each class if there are ``labels``."""
    labels = np.zeros(len(scores)) if labels is None else labels
    kept, dropped = list[int](), np.zeros(len(scores), bool)
    for index in np.argsort(-scores, kind="stable").tolist():
        if len(kept) == limit:
            break
        if not dropped[index]:
            kept.append(index)
            alike = np.flatnonzero(labels == labels[index])
            dropped[alike] |= overlaps(boxes[index], boxes[alike]) > iou_threshold
    return kept


def pasted(outline: np.ndarray, box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """``[H, W]`` booleans, of a small square of probabilities that is stretched over the box."""
    spans, weights = [], []
    for start, end, side in zip(box[1::-1], box[:1:-1], shape, strict=True):
        spans.append(span := slice(max(int(start) - 1, 0), min(int(end) + 2, side)))
        places = (np.arange(span.start, span.stop) + 0.5 - start) / max(end - start, 1e-6)
        distances = np.abs(places[:, None] * len(outline) - 0.5 - np.arange(len(outline)))
        weights.append((1 - distances).clip(0).astype("f"))
    mask = np.zeros(shape, bool)
    mask[tuple(spans)] = weights[0] @ outline @ weights[1].T >= 0.5
    return mask
