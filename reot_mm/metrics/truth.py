"""An annotation file as the truth, by COCO's rules or by LVIS's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reot_mm.checks import warn
from reot_mm.data.annotation_file import OUTSIDE, TOO_SMALL, AnnotationFile, box_as_mask, has_mask
from reot_mm.data.rarity import COMMON_UP_TO, RARE_UP_TO, frequency_group
from reot_mm.errors import BadValue

from .detections import Detections

FREQUENCIES = ("r", "c", "f")


class Truth(AnnotationFile):
    """What the two benchmarks answer differently."""

    lvis_style: bool
    max_dets: int
    sized_by_box: bool  # whether a predicted mask is small or large by its box's area

    def check_scorable(self, masks: bool) -> None:
        raise NotImplementedError

    def scored_object(self, annotation: dict[str, Any], kind: str) -> dict[str, Any] | None:
        """Its area and crowd flag; None if the benchmark leaves it out."""
        raise NotImplementedError

    def within_limit(self, found: Detections, kind: str) -> np.ndarray:
        """The rows that the benchmark's limit on detections keeps."""
        raise NotImplementedError

    def judged(self, found: Detections, present: Sequence[int]) -> np.ndarray:
        """Whether each detection can be told right or wrong, given the labels that are present."""
        return np.ones(len(found.labels), bool)

    def check_results(self, results: Sequence[Detections]) -> None:
        path, seen = self.path, set()
        for each in results:
            image = self.images.get(each.image_id)
            fault = None
            if image is None:
                fault = f"is not in {path}. Give the dataset and the metric the same ann_file"
            elif each.image_id in seen:
                fault = "was predicted twice. Take any repeating wrapper off the dataset"
            elif ((each.labels < 0) | (each.labels >= len(self.categories))).any():
                fault = (
                    f"has labels outside the {len(self.categories)} categories of {path}. "
                    "Set the head's num_classes to that number"
                )
            elif np.isnan(each.scores).any() or np.isnan(each.scores_of("segm")).any():
                fault = "has NaN scores. Training has diverged: lower the learning rate"
            elif each.masks and each.mask_size != (image.get("height"), image.get("width")):
                fault = (
                    f"has masks of height and width {each.mask_size}, unlike its entry in {path}. "
                    "Fix the entry; a photo's EXIF rotation is a common cause"
                )
            if fault:
                raise BadValue(f"Image {each.image_id!r} {fault}.")
            seen.add(each.image_id)

    def group_by_counts(
        self, counts: Sequence[float], rare: float = RARE_UP_TO, common: float = COMMON_UP_TO
    ) -> None:
        for category, count in zip(self.categories, counts, strict=True):
            category["frequency"] = frequency_group(count, rare, common)

    def labels_in(self, image_id: Any, field: str) -> list[int]:
        """Of one of LVIS's lists of categories."""
        listed = self.images[image_id][field] if self.lvis_style else ()
        return [self.label_of[key] for key in listed if key in self.label_of]

    def among(self, labels: np.ndarray, listed: Sequence[int]) -> np.ndarray:
        """As ``np.isin``, which is ten times as slow on one image's labels."""
        is_listed = np.zeros(len(self.categories), bool)
        is_listed[listed] = True
        return is_listed[labels]


class CocoFile(Truth):
    """Every class is labelled in every image, crowds excuse, and the limit is for each class."""

    lvis_style, max_dets, sized_by_box = False, 100, False

    def check_scorable(self, masks: bool) -> None:
        # COCO scores an object that is too small to train on.
        whole = [a for a in self.annotations if self.fault_of(a) in (None, TOO_SMALL, OUTSIDE)]
        if masks and any(map(has_mask, whole)):
            for each in whole:  # as in training; left out, finding it would count as a mistake
                if not has_mask(each):
                    each["segmentation"] = box_as_mask(each)
        maskless = sum(bool(self.mask_fault_of(each)) for each in whole) if masks else 0
        if left_out := len(self.annotations) - len(whole) + maskless:
            warn(
                f"{self.path}: {left_out} faulty objects are left out of the scores that they "
                "would spoil. See `reot inspect`."
            )
        if whole and maskless == len(whole):
            raise BadValue(f"{self.path} has no masks to score against. Use metric='bbox'.")
        self.annotations = whole
        self.check_references()

    def scored_object(self, annotation: dict[str, Any], kind: str) -> dict[str, Any] | None:
        if kind == "segm" and self.mask_fault_of(annotation):
            return None
        width, height = annotation["bbox"][2:]
        area = width * height if annotation.get("area") is None else annotation["area"]
        return {"area": area, "iscrowd": int(bool(annotation.get("iscrowd")))}

    def within_limit(self, found: Detections, kind: str) -> np.ndarray:
        return best_of_each_class(found.labels, found.scores_of(kind), self.max_dets)


class LVISFile(Truth):
    """An image is labelled for some classes only, and the limit is for all classes together."""

    lvis_style, max_dets, sized_by_box = True, 300, True

    def check_scorable(self, masks: bool) -> None:
        self.check_references()
        verified = ("neg_category_ids", "not_exhaustive_category_ids")
        try:
            self.check_fields("categories", self.categories, ("name", "frequency"))
            self.check_fields("images", list(self.images.values()), verified)
        except ValueError as error:
            raise BadValue(f"{error} For a plain COCO file, use FastCocoMetric.") from None
        fields = ("area", "segmentation") if masks else ("area",)
        self.check_fields("annotations", self.annotations, fields)
        for category in self.categories:
            if category["frequency"] not in FREQUENCIES:
                raise BadValue(
                    f"{self.path}: the frequency of {category['name']!r} must be 'r', 'c' or 'f', "
                    f"got {category['frequency']!r}."
                )

    def scored_object(self, annotation: dict[str, Any], kind: str) -> dict[str, Any] | None:
        """LVIS knows no crowds, and treats an object marked ``ignore`` as one of no valid size."""
        if annotation["area"] <= 0:
            return None
        return {"area": -1 if annotation.get("ignore") else annotation["area"]}

    def within_limit(self, found: Detections, kind: str) -> np.ndarray:
        return np.argsort(-found.scores_of(kind), kind="stable")[: self.max_dets]

    def judged(self, found: Detections, present: Sequence[int]) -> np.ndarray:
        verified = [*present, *self.labels_in(found.image_id, "neg_category_ids")]
        return self.among(found.labels, verified) & (found.boxes[:, 2] * found.boxes[:, 3] > 0)


def best_of_each_class(labels: np.ndarray, scores: np.ndarray, limit: int) -> np.ndarray:
    """Their rows, in the given order. Of equal scores the first wins."""
    order = np.lexsort((-scores, labels))
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[ranks < limit])


def read_truth(path: str) -> Truth:
    """By LVIS's rules if the file has LVIS's fields, and else by COCO's."""
    file = CocoFile(path)
    if not file.is_lvis:
        return file
    truth = LVISFile.__new__(LVISFile)
    vars(truth).update(vars(file))  # so that a large file is read only once
    return truth
