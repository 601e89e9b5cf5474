"""Reads a COCO or LVIS results file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import hotcoco
import numpy as np

from reot_mm.checks import warn
from reot_mm.data.annotation_file import (
    OUTSIDE,
    TOO_SMALL,
    AnnotationFile,
    as_rle,
    image_name,
    read_json,
)
from reot_mm.data.memory import collector_paused
from reot_mm.errors import BadValue

from .detections import EXACT_MASK, Detections
from .matching import FIXED_AP_LIMIT
from .truth import Truth

UNLIMITED_BELOW = 1e-4  # the lowest score threshold in common use, which is LVIS's
UNLIMITED_METRICS = ("fixed_AP", "pooled_AP")


class Limit(NamedTuple):
    """What shows that a threshold or a limit has dropped detections, and the metrics it lowers."""

    sign: str = ""
    lowers: tuple[str, ...] = ()


class ResultsFile:
    """A list of detections, or a COCO file whose ``annotations`` have scores."""

    @collector_paused()
    def __init__(self, path: Path, truth: Truth) -> None:
        self.path, self.truth = path, truth
        records = read_json(str(path))
        if isinstance(records, dict):
            records = self._in_truths_ids(records)
        if not isinstance(records, list):
            raise BadValue(f"{path} is not a results file, which is a list of scored detections.")
        first = records[0] if records and isinstance(records[0], dict) else {}
        self.has_masks, self.has_boxes = bool(first.get("segmentation")), bool(first.get("bbox"))
        self.detections = self._by_image(records) if records else []

    def _in_truths_ids(self, contents: dict[str, Any]) -> Any:
        """A whole COCO file has ids of its own, so its images and classes are matched by name."""
        records = contents.get("annotations")
        if not (
            isinstance(records, list) and contents.get("images") and contents.get("categories")
        ):
            return records
        own = AnnotationFile(str(self.path), contents=contents)
        if not all(map(image_name, [*own.images.values(), *self.truth.images.values()])):
            return records
        images = _same_images(own, self.truth)
        by_name = {name: key for key, name in self.truth.category_names().items()}
        classes = {key: by_name.get(name) for key, name in own.category_names().items()}
        if set(classes.values()) == {None}:
            raise BadValue(f"{self.path} has no class of {self.truth.path}. Spell them alike.")
        self.truth.check_spelling(list(own.category_names().values()))
        if absent := len(self.truth.images) - len(images):
            warn(
                f"{absent} images of {self.truth.path} are not in {self.path}, and count as missed."
            )
        _warn_of_other_sizes(own, self.truth, images)
        moved = []
        for index, record in enumerate(records):
            if (fault := own.fault_of(record)) not in (None, TOO_SMALL, OUTSIDE):
                raise BadValue(f"{self.path}: annotations[{index}] {fault}.")
            ids = images.get(record["image_id"]), classes.get(record["category_id"])
            if None not in ids:
                moved.append(record | {"image_id": ids[0], "category_id": ids[1]})
        return moved

    def _by_image(self, records: list[Any]) -> list[Detections]:
        """A field at a time, since a file can hold millions of detections."""
        keys = list(self.truth.images)
        sizes = [[each.get("height"), each.get("width")] for each in self.truth.images.values()]
        place_of = {key: place for place, key in enumerate(keys)}

        def field(name: str) -> Iterator[Any]:
            return map(itemgetter(name), records)

        def mask_of(record: Any, place: int) -> Any:
            mask, size = record.get(EXACT_MASK) or record.get("segmentation"), sizes[place]
            if mask or self.has_masks:
                mask = as_rle(mask, *size)
                if mask["size"] != size or not self.has_masks:
                    raise ValueError
            return mask

        read = partial(self._read, records)
        places = read("image_id", map(place_of.__getitem__, field("image_id")))
        labels = read("category_id", map(self.truth.label_of.__getitem__, field("category_id")))
        scores = np.array(read("score", map(float, field("score"))))
        masks = read("segmentation", map(mask_of, records, places))
        given = self.has_boxes or not self.has_masks
        listed = field("bbox") if given else map(hotcoco.mask.toBbox, masks)
        boxes = np.array(
            read("bbox", ((float(a), float(b), float(c), float(d)) for a, b, c, d in listed))
        )
        sound = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] >= 0).all(axis=1)
        for name, valid in (("score", np.isfinite(scores)), ("bbox", sound)):
            if not valid.all():
                raise self._refusal(records, name, int(valid.argmin()))
        counts = [each["counts"] for each in masks] if self.has_masks else None
        every = Detections(0, boxes, scores, np.array(labels), masks=counts)
        order = np.argsort(places, kind="stable")
        images, starts = np.unique(np.array(places)[order], return_index=True)
        return [
            replace(every.take(rows), image_id=keys[place], mask_size=tuple(sizes[place]))
            for place, rows in zip(images, np.split(order, starts[1:]), strict=True)
        ]

    def _read(self, records: list[Any], field: str, values: Iterator[Any]) -> list[Any]:
        read: list[Any] = []
        try:
            read.extend(values)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise self._refusal(records, field, len(read)) from None
        return read

    def _refusal(self, records: list[Any], field: str, index: int) -> BadValue:
        wanted = {
            "score": "a number",
            "bbox": "four numbers: left, top, width and height",
            "segmentation": "a mask of its image's size, in all detections or in none",
        }.get(field, f"an id that {self.truth.path} lists")
        record = records[index]
        got = repr(record.get(field) if isinstance(record, dict) else record)[:60]
        return BadValue(f"{self.path}: `{field}` of detection {index} must be {wanted}; got {got}.")

    def limit(self) -> Limit:
        if not self.detections:
            return Limit("it has no detections", ("AP", *UNLIMITED_METRICS))
        labels = np.concatenate([each.labels for each in self.detections])
        lowest = min(each.scores.min() for each in self.detections)
        if np.bincount(labels, minlength=len(self.truth.categories)).min() >= FIXED_AP_LIMIT:
            return Limit()
        sizes = np.array([len(each.labels) for each in self.detections])
        full = int((sizes == sizes.max()).sum())
        if full >= max(2, len(sizes) / 10):
            sign = f"{full} images have exactly {sizes.max()} detections, and none has more"
            cuts_ap = sizes.max() < self.truth.max_dets
        elif lowest >= UNLIMITED_BELOW:
            sign, cuts_ap = f"no score is below {lowest:.2g}", True
        else:
            return Limit()
        return Limit(sign, ("AP", *UNLIMITED_METRICS) if cuts_ap else UNLIMITED_METRICS)


def _warn_of_other_sizes(own: AnnotationFile, truth: Truth, same: dict[Any, Any]) -> None:
    pairs = [(own.images[key], truth.images[other]) for key, other in same.items()]
    sides = ("width", "height")
    differing = [a for a, b in pairs if any(a[x] != b[x] for x in sides if x in a and x in b)]
    if differing:
        warn(
            f"{len(differing)} images, such as {image_name(differing[0])}, have another size in "
            f"{truth.path}, so their detections do not fit and the scores are too low. If they "
            "were labelled without their EXIF rotation, run `reot predict` on that file."
        )


def _same_images(own: AnnotationFile, truth: Truth) -> dict[Any, Any]:
    """The truth's id for each id of ours that has one. One path may be the end of the other."""
    whole, by_ending = defaultdict(list), defaultdict(list)
    for key, image in own.images.items():
        whole[parts := tuple(image_name(image).split("/"))].append(key)
        for start in range(1, len(parts)):
            by_ending[parts[start:]].append(key)
    found: dict[Any, Any] = {}
    for key, image in truth.images.items():
        parts = tuple(image_name(image).split("/"))
        shorter = (each for start in range(1, len(parts)) for each in whole.get(parts[start:], ()))
        fitting = whole.get(parts) or [*by_ending.get(parts, ()), *shorter]
        if len(fitting) > 1 or (fitting and fitting[0] in found):
            raise BadValue(
                f"Several images are named {parts[-1]}, so {own.path} cannot be matched with "
                f"{truth.path}. Run `reot predict` on the latter."
            )
        found |= dict.fromkeys(fitting, key)
    if not found:
        raise BadValue(
            f"{own.path} has no image of {truth.path}. Run `reot predict` on the latter."
        )
    return found
