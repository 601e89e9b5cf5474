"""Reads a COCO or LVIS annotation file, and tells which of its objects can be trained on."""

import difflib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from os.path import isdir
from pathlib import Path
from typing import Any

import hotcoco
from mmengine import fileio

from reot_mm.checks import warn
from reot_mm.errors import BadValue

from .annotation_fields import FAULT, OUTLINE, TEXT, corners, read_annotation, read_image
from .limits import MAX_ANNOTATION_BYTES, check_class_count, check_file_size
from .memory import collector_paused
from .text import class_name, loosely, not_utf8

TOO_SMALL = "has no area, or a box under a pixel wide or high"
OUTSIDE = "has a box outside its image"
NOTHING = ("empty", "blank", "background", "nothing")


IMAGE_FOLDER = "reot_images"  # in the `info` of a file that we write away from its images


class AnnotationFile:
    """``category_ids`` are those of the labels: in the file's order, as in mmdet's datasets.

    Without ``keep_masks``, polygons become True or False and run-length masks keep only their
    size, which saves most of the memory. Given ``contents``, it reads no file.
    """

    @collector_paused()
    def __init__(
        self,
        path: str,
        backend_args: dict | None = None,
        keep_masks: bool = True,
        contents: Any = None,
    ) -> None:
        self.path = path
        if contents is None:
            contents = read_json(path, backend_args, None if keep_masks else _without_mask)
        for section in ("categories", "images"):
            if not (isinstance(contents, dict) and isinstance(contents.get(section), list)):
                raise BadValue(f"{path} is not a COCO or LVIS file: it has no list of `{section}`.")
            self.check_fields(section, contents[section], ("id",))
            ids = Counter(_key(entry["id"]) for entry in contents[section])
            if repeated := [key for key, times in ids.items() if times > 1]:
                raise BadValue(f"{path}: two `{section}` have the id {repeated[0]}. Change one.")
        check_class_count(len(contents["categories"]), path)
        self.categories: list[dict[str, Any]] = contents["categories"]
        for category in self.categories:
            if category.get("name") is not None:
                category["name"] = class_name(category["name"])
        self.images = {_key(each["id"]): each for each in contents["images"]}
        self.annotations: list[dict[str, Any]] = contents.get("annotations") or []
        if not isinstance(self.annotations, list):
            raise BadValue(f"{path}: `annotations` must be a list.")
        self.category_ids: list[int] = [_key(category["id"]) for category in self.categories]
        self._known_categories = set(self.category_ids)
        self._read_fields(keep_masks)
        folder = info.get(IMAGE_FOLDER) if isinstance(info := contents.get("info"), dict) else None
        self.image_folder = Path(folder) if isinstance(folder, str) and isdir(folder) else None

    def _read_fields(self, keep_masks: bool) -> None:
        for index, image in enumerate(self.images.values()):
            read_image(image)
            if FAULT in image:
                raise BadValue(f"{self.path}: images[{index}] {image[FAULT]}.")
        known = {"image_id": self.images, "category_id": self._known_categories}
        by_text = {field: {str(key): key for key in ids} for field, ids in known.items()}
        for annotation in (each for each in self.annotations if isinstance(each, dict)):
            if keep_masks:  # otherwise it was read as it was parsed
                read_annotation(annotation)
            for field, ids in known.items():  # "7" and 7 are the same id
                value = _key(annotation.get(field))
                if value not in ids and str(value) in by_text[field]:
                    annotation[field], annotation[TEXT] = by_text[field][str(value)], field
        for image in self.images.values():
            for field in ("neg_category_ids", "not_exhaustive_category_ids"):
                if isinstance(image.get(field), list):
                    image[field] = [
                        by_text["category_id"].get(str(key), _key(key)) for key in image[field]
                    ]

    @cached_property
    def label_of(self) -> dict[Any, int]:
        return {key: label for label, key in enumerate(self.category_ids)}

    @property
    def is_lvis(self) -> bool:
        return any("neg_category_ids" in image for image in self.images.values())

    def category_names(self) -> dict[Any, str]:
        """By id, without unused namesakes, such as the parent category of Roboflow's exports."""
        self.check_fields("categories", self.categories, ("name",))
        names = {_key(each["id"]): str(each["name"]) for each in self.categories}
        if blank := [key for key, name in names.items() if not name.strip()]:
            raise BadValue(f"{self.path}: the category {blank[0]} has an empty name. Name it.")
        if len(set(names.values())) < len(names):
            used = {_key(a.get("category_id")) for a in self.annotations if isinstance(a, dict)}
            taken = {name for key, name in names.items() if key in used}
            names = {key: name for key, name in names.items() if key in used or name not in taken}
        if repeated := [name for name, times in Counter(names.values()).items() if times > 1]:
            raise BadValue(f"{self.path}: two categories are named {repeated[0]!r}. Rename one.")
        return names

    def check_spelling(self, classes: Sequence[str], labels_shift: bool = False) -> None:
        """A class that a config spells otherwise than the file would be dropped.

        Args:
            labels_shift: Whether the reader numbers only the classes that it finds.
        """
        names, wanted = (
            [str(each.get("name")) for each in self.categories],
            list(map(class_name, classes)),
        )
        absent, dropped = sorted({*wanted} - {*names}), sorted({*names} - {*wanted})
        alike = {loosely(name): name for name in dropped}
        for name in absent:
            near = difflib.get_close_matches(loosely(name), alike, n=1)
            if not (near or labels_shift):
                continue
            fault = f"The config's class {name!r} is not in {self.path}"
            fault += (
                f", which has {alike[near[0]]!r}. Spell them alike." if near else ". Remove it."
            )
            if loosely(name) in alike or (labels_shift and near):
                raise BadValue(fault)
            warn(fault)

    def label_by_name(self, classes: Sequence[str]) -> None:
        """Make label i the category named ``classes[i]``, adding those that the file lacks."""
        self.check_spelling(classes)
        names = self.category_names()
        by_name = {names[each["id"]]: each for each in self.categories if each["id"] in names}
        spare = 1 + max((key for key in self._known_categories if isinstance(key, int)), default=0)
        self.categories = [
            by_name.get(class_name(name)) or {"id": spare + label, "name": name, "frequency": "r"}
            for label, name in enumerate(classes)
        ]
        self.category_ids = [each["id"] for each in self.categories]
        self.label_of = {key: label for label, key in enumerate(self.category_ids)}
        self.annotations = [a for a in self.annotations if a["category_id"] in self.label_of]

    def fault_of(self, annotation: Any) -> str | None:
        """Why an object cannot be trained on. The rules on boxes are those of mmdet's datasets."""
        if not isinstance(annotation, dict):
            return "is not an object"
        if FAULT in annotation:
            return annotation[FAULT]
        if (image := self.images.get(_key(annotation.get("image_id")))) is None:
            return f"has image_id {annotation.get('image_id')!r}, which the file does not list"
        if _key(annotation.get("category_id")) not in self._known_categories:
            return (
                f"has category_id {annotation.get('category_id')!r}, which the file does not list"
            )
        try:
            left, top, width, height = annotation["bbox"]
            area = annotation.get("area")
            if not (width >= 1 and height >= 1 and (area is None or area > 0)):
                return TOO_SMALL
            if not (-width < left < image["width"] and -height < top < image["height"]):
                return OUTSIDE
        except (KeyError, TypeError, ValueError):
            return "needs a bbox of four numbers, and an image with a width and a height"
        return None

    def scorable_annotations(self) -> list[dict[str, Any]]:
        """COCO also scores an object that is too small to train on."""
        return [a for a in self.annotations if self.fault_of(a) in (None, TOO_SMALL, OUTSIDE)]

    def _first_listings(self) -> dict[Any, Any]:
        """For each image's id, that of the first image with its name."""
        first: dict[str, Any] = {}
        return {key: first.setdefault(image_name(x) or key, key) for key, x in self.images.items()}

    def _repeated_objects(self, same: dict[Any, Any]) -> set[int]:
        def identity(each: dict[str, Any]) -> tuple:
            """A mask is told by its box and area, since it may not have been kept."""
            shape = (*each["bbox"], each.get("area"), has_mask(each))
            return same[each["image_id"]], each["category_id"], is_trained_on(each), shape

        first: dict[Any, int] = {}
        sound = ((i, x) for i, x in enumerate(self.annotations) if not self.fault_of(x))
        return {index for index, each in sound if first.setdefault(identity(each), index) != index}

    def repeats(self) -> bool:
        """Whether it lists an image or an object twice, as a merge of two files does."""
        same = self._first_listings()
        return len(set(same.values())) < len(same) or bool(self._repeated_objects(same))

    def merge_repeats(self) -> set[int]:
        """Lists each image once. Returns the places of the objects that are now a fault."""
        repeated = self._repeated_objects(same := self._first_listings())
        for index, annotation in enumerate(self.annotations):
            if isinstance(annotation, dict) and (key := _key(annotation.get("image_id"))) in same:
                annotation["image_id"] = same[key]
            if index in repeated:
                annotation[FAULT] = "repeats another object"
        self.images = {key: image for key, image in self.images.items() if same[key] == key}
        return repeated

    def says_empty(self, annotation: Any) -> bool:
        """Whether it labels a whole photo as showing nothing, as camera traps' files do."""
        return _lacks_box(annotation) and _key(annotation.get("category_id")) in self._empty_ids

    @cached_property
    def _empty_ids(self) -> set[Any]:
        return {_key(x["id"]) for x in self.categories if loosely(str(x.get("name"))) in NOTHING}

    def unboxed_images(self, with_empty: bool = False) -> set[Any]:
        """The ids of those that show an object whose place is not given."""
        unboxed = (
            x for x in filter(_lacks_box, self.annotations) if with_empty or not self.says_empty(x)
        )
        return {_key(each.get("image_id")) for each in unboxed} & self.images.keys()

    def mask_fault_of(self, annotation: dict[str, Any]) -> str | None:
        """For an object that has no other fault."""
        if not has_mask(annotation):
            return "has no mask"
        mask, image = annotation["segmentation"], self.images[_key(annotation["image_id"])]
        if isinstance(mask, dict) and mask["size"] != [image.get("height"), image.get("width")]:
            return f"has a mask of height and width {mask['size']}, unlike its image"
        return None

    def annotations_by_image(self) -> dict[int, list[dict[str, Any]]]:
        by_image = defaultdict(list)
        for annotation in self.annotations:
            by_image[annotation["image_id"]].append(annotation)
        return by_image

    def check_fields(self, section: str, entries: list[Any], fields: tuple[str, ...]) -> None:
        for index, entry in enumerate(entries):
            for field in fields:
                if not isinstance(entry, dict) or entry.get(field) is None:
                    raise BadValue(f"{self.path}: {section}[{index}] has no `{field}`. Add it.")

    def check_references(self) -> None:
        if not self.annotations:
            raise BadValue(
                f"{self.path} has no annotations to score against. To export results for an "
                "evaluation server, set format_only=True and outfile_prefix."
            )
        self.check_fields("images", list(self.images.values()), ("height", "width"))
        self.check_fields("annotations", self.annotations, ("image_id", "category_id", "bbox"))
        known = {"image_id": self.images.keys(), "category_id": self._known_categories}
        for index, annotation in enumerate(self.annotations):
            if FAULT in annotation:
                raise BadValue(f"{self.path}: annotations[{index}] {annotation[FAULT]}.")
            for key, ids in known.items():
                if _key(annotation[key]) not in ids:
                    raise BadValue(
                        f"{self.path}: annotations[{index}] has {key} {annotation[key]!r}, which "
                        "the file does not list. Add that entry, or remove the annotation."
                    )
            # Both official APIs never match an id of 0, and lose one of two equal ids.
            annotation["id"] = index + 1


def read_json(path: str, backend_args: dict | None = None, object_hook: Any = None) -> Any:
    if backend_args is None:
        check_file_size(path, MAX_ANNOTATION_BYTES)
    try:
        return json.loads(fileio.get(path, backend_args=backend_args), object_hook=object_hook)
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    except (ValueError, RecursionError) as error:
        raise BadValue(f"{path} is not a whole JSON file: {error}") from None


def image_name(image: dict[str, Any]) -> str:
    """LVIS v1 has only a URL, whose last two parts are the path."""
    name = image.get("file_name") or "/".join(str(image.get("coco_url", "")).split("/")[-2:])
    name = str(name).replace("\\", "/")
    # LVIS v0.5 gives the names of COCO 2014 to the photos of 2017.
    return name[-16:] if "neg_category_ids" in image and name.startswith("COCO_") else name


def _lacks_box(annotation: Any) -> bool:
    return isinstance(annotation, dict) and not annotation.get("bbox")


def is_trained_on(annotation: dict[str, Any]) -> bool:
    return not (annotation.get("iscrowd") or annotation.get("ignore"))


def has_mask(annotation: dict[str, Any]) -> bool:
    """As mmdet judges it: a run-length encoding, or a polygon of three points."""
    mask = annotation.get("segmentation")
    if isinstance(mask, list):
        return any(
            isinstance(each, list) and len(each) >= 6 and len(each) % 2 == 0 for each in mask
        )
    return mask is True or (isinstance(mask, dict) and {"counts", "size"} <= mask.keys())


def box_as_mask(annotation: dict[str, Any]) -> list[list[float]]:
    """For a box among masks, as in LabelMe's converter. Left out, it would train as background."""
    return [annotation.get(OUTLINE) or corners(annotation["bbox"])]


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    if "image_id" in entry:
        read_annotation(entry)
    if isinstance(mask := entry.get("segmentation"), dict) and "counts" in mask:
        mask["counts"] = None
    elif "segmentation" in entry:
        entry["segmentation"] = has_mask(entry)
    return entry


def _key(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return str(value) if isinstance(value, list | dict) else value


def whole_polygons(polygons: list[Any]) -> list[Any]:
    return [each for each in polygons if len(each) >= 6 and len(each) % 2 == 0]


def as_rle(mask: Any, height: int, width: int) -> dict[str, Any]:
    """Polygons, or run lengths as a list or as text, in COCO's compressed form."""
    if isinstance(mask, list):
        return hotcoco.mask.merge(hotcoco.mask.frPyObjects(whole_polygons(mask), height, width))
    if isinstance(mask["counts"], list):
        return hotcoco.mask.frPyObjects(mask, *mask["size"])
    return mask
