"""What the readers of labelling tools' formats share: they all turn into COCO's."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import globox
from PIL import Image

from reot_mm.data.annotation_file import AnnotationFile
from reot_mm.data.folders import class_folders, files_under, is_image, matching
from reot_mm.data.image_guard import SIDEWAYS, orientation
from reot_mm.data.limits import MAX_ANNOTATION_BYTES, check_file_size
from reot_mm.data.survey import (
    Source,
    Survey,
    existing,
    sorted_classes,
    spelt_twice,
    split_paths,
    union,
)
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue

from .coco import add_split

TRAINING_NAMES = ("train", "training")
IMAGE_FOLDERS = ("images", "JPEGImages", "imgs", "img")
# What a library raises on an entry that it cannot read.
UNREADABLE = (globox.ParsingError, ValueError, TypeError, KeyError, AssertionError, AttributeError)


class LabelledObjects:
    """One split, as it is read."""

    def __init__(self, path: Path) -> None:
        self.path, self.faults = path, list[str]()
        self.images: list[dict[str, Any]] = []
        self.objects: list[dict[str, Any]] = []
        self.places: list[str] = []

    def add_image(self, path: Path, size: Sequence[Any] = ()) -> tuple[int, int] | None:
        """Its size: the declared one, or else the photo's own. Without either it is left out."""
        try:
            width, height = (int(float(side)) for side in size)
        except (TypeError, ValueError, OverflowError):
            width = height = 0
        try:
            if min(width, height) <= 0:
                with Image.open(path) as image:
                    width, height = image.size[:: -1 if orientation(str(path)) in SIDEWAYS else 1]
        except (OSError, Image.DecompressionBombError):
            self.faults.append(f"{path} is missing or corrupt, so its objects are left out")
            return None
        entry = {"id": len(self.images) + 1, "file_name": path, "width": width, "height": height}
        self.images.append(entry)
        return width, height

    def add(
        self, place: str, box: globox.BoundingBox, polygons: Sequence[list[float]] = ()
    ) -> None:
        """An object of the last image."""
        if not (name := class_name(box.label).strip()):
            raise BadValue("it has no class name")
        found = {"image_id": len(self.images), "category_id": name, "bbox": list(box.ltwh)}
        area = sum(map(_area, polygons)) if polygons else box.area
        masks = {"segmentation": list(polygons)} if polygons else {}
        self.objects.append(found | {"area": area, "iscrowd": 0} | masks)
        self.places.append(place)

    def report_nested(self, suffix: str, is_label_file: Callable[[Path], bool]) -> None:
        """They are not read, since a subfolder may be another split, or an older copy."""
        files = (each for each in map(Path, files_under(self.path)) if each.parent != self.path)
        if nested := [x for x in files if x.suffix.lower() == suffix and is_label_file(x)]:
            self.faults.append(
                f"{len(nested)} label files in subfolders are left out, such as {nested[0]}. To "
                f"use them, move them into {self.path}"
            )

    @contextmanager
    def reading(self, place: object) -> Iterator[None]:
        """One faulty entry costs only itself."""
        try:
            yield
        except UNREADABLE as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            self.faults.append(f"{place} is left out: {getattr(error, 'reason', cause)}")


def box_around(label: str, polygons: Sequence[list[float]]) -> globox.BoundingBox:
    xs, ys = ([value for each in polygons for value in each[axis::2]] for axis in (0, 1))
    return globox.BoundingBox.create(label=label, coords=(min(xs), min(ys), max(xs), max(ys)))


def _area(polygon: list[float]) -> float:
    xs, ys = polygon[::2], polygon[1::2]
    return abs(sum(xs[i - 1] * ys[i] - xs[i] * ys[i - 1] for i in range(len(xs)))) / 2


def survey_of(
    kind: str, splits: dict[str, LabelledObjects], declared: Iterable[str] = ()
) -> Survey:
    used = sorted_classes(
        each["category_id"] for split in splits.values() for each in split.objects
    )
    classes = union([(class_name(name).strip() for name in declared), used])
    ids = {name: number for number, name in enumerate(classes, 1)}
    found = Survey(kind, "objects", classes, {}, spelt_twice(classes))
    for name, split in splits.items():
        found.faults += split.faults
        if not split.objects:
            if name == "train":
                raise BadValue(f"Found no objects in {split.path}. {' '.join(split.faults[:1])}")
            found.faults.append(f"The {name} split is left out: {split.path} has no objects")
            continue
        root = Path(os.path.commonpath([image["file_name"].parent for image in split.images]))
        contents = {
            "images": [
                image | {"file_name": image["file_name"].relative_to(root).as_posix()}
                for image in split.images
            ],
            "categories": [{"id": number, "name": each} for each, number in ids.items()],
            "annotations": [
                each | {"id": number, "category_id": ids[each["category_id"]]}
                for number, each in enumerate(split.objects, 1)
            ],
        }
        file = AnnotationFile(str(split.path), contents=contents)
        add_split(found, name, file, root, split.places)
        sound = [each for each in contents["annotations"] if not file.fault_of(each)]
        found.splits[name].dataset["ann_file"] = contents | {"annotations": sound}
    return found


class Photos:
    """Finds the photo of a label file, in the given folder or else in the usual ones."""

    def __init__(self, labels: Path, given: Path | None) -> None:
        near = [root / name for root in (labels, *labels.parents[:2]) for name in IMAGE_FOLDERS]
        self.folders = [existing(given)] if given else [labels, *filter(Path.is_dir, near)]
        self._by_stem = cache(_images_by_stem)

    def find(self, stem: str, listed: Path | None = None) -> Path | None:
        """A file's own name comes first, since the one inside it is stale after a renaming."""
        for folder in self.folders:
            if len(found := self._by_stem(folder).get(stem, [])) == 1:
                return found[0]
            if listed and (named := [each for each in found if each.name == listed.name]):
                named = [each for each in named if each.parent.name == listed.parent.name] or named
                if len(named) == 1:
                    return named[0]
            if found:
                raise BadValue(
                    f"it may label {found[0]} or {found[1]}. Name one's folder with --images"
                )
        if listed and listed.is_file():
            return listed
        return self.find(listed.stem) if listed and listed.stem != stem else None


def _images_by_stem(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in map(Path, filter(is_image, files_under(folder))):
        found[path.stem].append(path)
    return found


def training_folder(path: Path) -> Path:
    """The folder named after the training split, or else the one given."""
    named = [each for each in class_folders(path).values() if each.name.lower() in TRAINING_NAMES]
    return named[0] if named else path


def inner_folder(path: Path, names: Sequence[str]) -> Path:
    """The first of these that it holds, or else itself."""
    return next((path / name for name in names if (path / name).is_dir()), path)


def read_each_split(
    folder: Path, source: Source, read: Callable[[Path, Path | None], LabelledObjects]
) -> dict[str, LabelledObjects]:
    """``read`` gets a split's labels, and the folder that the user gave for its images."""
    given = {"train": source.images, "val": source.val_images}
    return {
        name: read(path, given.get(name)) for name, path in split_paths(folder, source.val).items()
    }


def label_files(folder: Path, suffix: str) -> list[Path]:
    return matching(folder, f"[!.]*{suffix}")


def read_xml(path: Path) -> ElementTree.Element:
    check_file_size(path, MAX_ANNOTATION_BYTES)
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BadValue(f"{path} is not a whole XML file: {error}. Export it again.") from None


def as_path(text: str) -> Path:
    """Of a path that was written on any system."""
    return Path(text.strip().replace("\\", "/"))
