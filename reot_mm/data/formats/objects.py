"""What the readers of labelling tools' formats share: they all turn into COCO's."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import globox
import hotcoco

from reot_mm.data.annotation_fields import OUTLINE, box_around, corners
from reot_mm.data.annotation_file import AnnotationFile, as_rle
from reot_mm.data.decoder import upright_size
from reot_mm.data.folders import class_folders, files_under, is_image, matching
from reot_mm.data.ledger import Ledger
from reot_mm.data.limits import MAX_ANNOTATION_BYTES, check_file_size
from reot_mm.data.survey import (
    Source,
    Survey,
    existing,
    sorted_classes,
    spelt_twice,
    split_called,
    split_paths,
    union,
)
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue, FileFault

from .coco import add_split

TRAINING_NAMES = ("train", "training")
IMAGE_FOLDERS = ("images", "JPEGImages", "imgs", "img")


class Shape(NamedTuple):
    """Shapes of one image, label and ``group`` are the parts of one object."""

    place: str
    label: str
    points: list[float]  # x and y by turns: a polygon, or the corners of a box
    is_box: bool = False
    group: Hashable = None
    painted: dict[str, Any] | None = None  # a mask as run lengths, with `points` around it


def box_shape(place: str, box: globox.BoundingBox, degrees: float = 0) -> Shape:
    return Shape(place, box.label, corners(box.ltwh, degrees), is_box=True)


class LabelledObjects:
    """One split, as it is read."""

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.path, self.ledger = path, ledger
        self.images: list[dict[str, Any]] = []
        self.objects: list[dict[str, Any]] = []
        self.places: list[str] = []
        self._labelled_by: dict[Path, object] = {}

    def add_image(self, path: Path, by: object, size: Sequence[Any] = ()) -> tuple[int, int]:
        """Its size: the declared one, or else the photo's own. ``by`` is what labels it."""
        if path in self._labelled_by:
            raise BadValue(f"{path} already has its labels from {self._labelled_by[path]}")
        self.ledger.open(path)
        try:
            width, height = (int(float(side)) for side in size)
        except (TypeError, ValueError, OverflowError):
            width = height = 0
        if min(width, height) <= 0:
            try:
                width, height = upright_size(path)
            except FileFault as error:
                raise BadValue(str(error).rstrip(".")) from None
        entry = {"id": len(self.images) + 1, "file_name": path, "width": width, "height": height}
        self.images.append(entry)
        self._labelled_by[path] = by
        return width, height

    def add_shapes(
        self, entries: Sequence[tuple[str, Any]], read: Callable[[str, Any], Shape | None]
    ) -> None:
        """Of the last image, each with its place. ``read`` gives None for one that it has noted."""
        self.ledger.entries += len(entries)
        objects: dict[Hashable, list[Shape]] = defaultdict(list)
        for place, entry in entries:
            with self.ledger.reading(place):
                if shape := read(place, entry):
                    if not (name := class_name(shape.label).strip()):
                        raise BadValue("it has no class name")
                    if len(shape.points) < 4 or not math.isfinite(sum(shape.points)):
                        raise BadValue("it needs at least two points, of finite numbers")
                    objects[place if shape.group is None else (name, shape.group)].append(shape)
        for parts in objects.values():
            self.ledger.join(len(parts))
            self.objects.append(self._object(parts))
            self.places.append(parts[0].place)

    def _object(self, parts: list[Shape]) -> dict[str, Any]:
        box, name = box_around([each.points for each in parts]), class_name(parts[0].label).strip()
        found = {"image_id": len(self.images), "category_id": name, "bbox": box, "iscrowd": 0}
        polygons = [each.points for each in parts if not (each.is_box or each.painted)]
        if masks := [each.painted for each in parts if each.painted]:
            size = self.images[-1]["height"], self.images[-1]["width"]
            mask = hotcoco.mask.merge(masks + ([as_rle(polygons, *size)] if polygons else []))
            counts = mask["counts"]
            stored = {"size": list(size), "counts": getattr(counts, "decode", counts.__str__)()}
            return found | {"area": float(hotcoco.mask.area(mask)), "segmentation": stored}
        if polygons:
            return found | {"area": sum(map(_area, polygons)), "segmentation": polygons}
        is_rotated = len(parts) == 1 and parts[0].points[1] != parts[0].points[3]
        return (
            found | {"area": box[2] * box[3]} | ({OUTLINE: parts[0].points} if is_rotated else {})
        )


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
    found, ledger = Survey(kind, "objects", classes, {}), splits["train"].ledger
    ledger.faults[:0] = spelt_twice(classes)
    for name, split in splits.items():
        if not split.objects:
            if name == "train":
                raise BadValue(f"Found no objects in {split.path}. {' '.join(ledger.faults[:1])}")
            ledger.fault(f"The {name} split is left out: {split.path} has no objects")
            continue
        root = Path(os.path.commonpath({image["file_name"].parent for image in split.images}))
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
        add_split(found, name, file, root, ledger, split.places)
        sound = [each for each in contents["annotations"] if not file.fault_of(each)]
        found.splits[name].dataset["ann_file"] = contents | {"annotations": sound}
    return found


class Photos:
    """Finds the photo of a label file, in the given folder or else in the usual ones."""

    def __init__(self, labels: Path, given: Path | None) -> None:
        near = [root / name for root in (labels, *labels.parents[:2]) for name in IMAGE_FOLDERS]
        self.folders = [existing(given)] if given else [labels, *filter(Path.is_dir, near)]
        self._given, self._index = given, cache(_images_by_stem)

    def find(self, file: Path, listed: Path | None = None, stem: str = "") -> Path | None:
        """A file's own name comes first, since the one inside it is stale after a renaming."""
        stem = stem or file.stem
        for folder in self.folders:
            index = self._index(folder)
            found = index.get((file.parent.name, stem)) or index.get((None, stem), [])
            if found := [each for each in found if self._given or not _is_anothers(each, file)]:
                return _nearest(found, file, listed)
        if listed and listed.is_file() and not _is_anothers(listed, file):
            return listed
        return self.find(file, None, listed.stem) if listed and listed.stem != stem else None


def _images_by_stem(folder: Path) -> dict[tuple[str | None, str], list[Path]]:
    """Also by their folder's name, since every clip may have a frame 0."""
    found = defaultdict(list)
    for path in map(Path, filter(is_image, files_under(folder))):
        for parent in (None, path.parent.name):
            found[parent, path.stem].append(path)
    return found


def _is_anothers(photo: Path, file: Path) -> bool:
    """Whether it is a namesake: of another split, or with a label file nearer to it."""
    splits = [split_called(each.parent.name) for each in (photo, file)]
    if None not in splits and splits[0] != splits[1]:
        return True
    nearer = photo.with_suffix(file.suffix), file.parent.parent / photo.parent.name / file.name
    return any(each != file and each.is_file() for each in nearer)


def _nearest(photos: list[Path], file: Path, listed: Path | None) -> Path:
    if len(photos) == 1:
        return photos[0]

    def distance(photo: Path) -> tuple[Any, ...]:
        own, other = Counter(photo.parent.parts), Counter(file.parent.parts)
        named = listed is not None and photo.name == listed.name
        in_place = listed is not None and photo.parent.name == listed.parent.name
        return (own - other).total() + (other - own).total(), not named, not in_place

    first, second, *_ = sorted(photos, key=distance)
    if distance(first) == distance(second):
        raise BadValue(f"it may label {first} or {second}. Name one's folder with --images")
    return first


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
    return matching(folder, f"*{suffix}")


def label_files_under(
    folder: Path, holds_labels: Callable[[Path], bool], suffix: str, source: Source
) -> Iterator[Path]:
    """Its own first, so that an older copy in a subfolder is the one to be left out.

    A subfolder that is another split is not entered.
    """
    yield from label_files(folder, suffix)
    for inner in class_folders(folder).values():
        is_given = source.val is not None and inner.samefile(source.val)
        if not is_given and split_called(inner.name) in ("train", None):
            yield from filter(holds_labels, label_files_under(inner, holds_labels, suffix, source))


def first_label_files(folder: Path, suffix: str, nested: bool, count: int = 5) -> list[Path]:
    """To tell a folder's kind by. ``nested`` is for one that is named as a folder of labels."""
    if (own := label_files(folder, suffix)) or not (nested and folder.is_dir()):
        return own[:count]
    files = (each for each in files_under(folder) if each.lower().endswith(suffix))
    return list(map(Path, islice(files, count)))


def read_xml(path: Path) -> ElementTree.Element:
    check_file_size(path, MAX_ANNOTATION_BYTES)
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BadValue(f"{path} is not a whole XML file: {error}. Export it again.") from None


def as_path(text: str) -> Path:
    """Of a path that was written on any system."""
    return Path(text.strip().replace("\\", "/"))
