"""Reads an LVIS annotation file, and refuses one that would fail or mislead at validation."""

import json
from collections import Counter, defaultdict
from typing import Any

from mmengine import fileio

FREQUENCIES = ("r", "c", "f")
# What evaluation reads of each entry.
FIELDS = {
    "categories": ("id", "name", "frequency"),
    "images": ("id", "height", "width", "neg_category_ids", "not_exhaustive_category_ids"),
    "annotations": ("image_id", "category_id", "bbox", "area"),
}


class LVISFile:
    """The contents of one file. Label i is the i-th category, as in mmdet's datasets."""

    def __init__(self, path: str, backend_args: dict | None = None) -> None:
        self.path = path
        try:
            contents = json.loads(fileio.get(path, backend_args=backend_args))
        except ValueError as error:
            raise ValueError(f"{path} is not a whole JSON file: {error}") from None
        for section in ("categories", "images"):
            if not (isinstance(contents, dict) and isinstance(contents.get(section), list)):
                raise ValueError(f"{path} is not an LVIS file: it has no list of `{section}`.")
            self._check_fields(section, contents[section], ("id",))
            ids = Counter(entry["id"] for entry in contents[section])
            if repeated := [key for key, times in ids.items() if times > 1]:
                raise ValueError(f"{path}: two `{section}` have the id {repeated[0]}. Change one.")
        self.categories: list[dict[str, Any]] = contents["categories"]
        self.images: dict[int, dict[str, Any]] = {each["id"]: each for each in contents["images"]}
        self.annotations: list[dict[str, Any]] = contents.get("annotations") or []
        self.category_ids: list[int] = [category["id"] for category in self.categories]

    def check_scorable(self, masks: bool) -> None:
        if not self.annotations:
            raise ValueError(
                f"{self.path} has no annotations to score against. To export results for the "
                "evaluation server, set format_only=True and outfile_prefix."
            )
        self._check_fields("categories", self.categories, FIELDS["categories"])
        self._check_fields("images", list(self.images.values()), FIELDS["images"])
        fields = FIELDS["annotations"] + (("segmentation",) if masks else ())
        self._check_fields("annotations", self.annotations, fields)
        for category in self.categories:
            if category["frequency"] not in FREQUENCIES:
                raise ValueError(
                    f"{self.path}: the frequency of {category['name']!r} must be 'r', 'c' or 'f', "
                    f"got {category['frequency']!r}."
                )
        known = {"image_id": self.images.keys(), "category_id": set(self.category_ids)}
        for index, annotation in enumerate(self.annotations):
            for key, ids in known.items():
                if annotation[key] not in ids:
                    raise ValueError(
                        f"{self.path}: annotations[{index}] has {key} {annotation[key]!r}, which "
                        "the file does not list. Add that entry, or remove the annotation."
                    )
            # The lvis package never matches an id of 0, and loses one of two equal ids.
            annotation["id"] = index + 1

    def annotations_by_image(self) -> dict[int, list[dict[str, Any]]]:
        by_image = defaultdict(list)
        for annotation in self.annotations:
            by_image[annotation["image_id"]].append(annotation)
        return by_image

    def _check_fields(self, section: str, entries: list[Any], fields: tuple[str, ...]) -> None:
        for index, entry in enumerate(entries):
            for field in fields:
                if not isinstance(entry, dict) or entry.get(field) is None:
                    raise ValueError(
                        f"{self.path}: {section}[{index}] has no `{field}`, which LVIS evaluation "
                        "needs. Add it; or, for a plain COCO file, use mmdet's CocoMetric."
                    )
