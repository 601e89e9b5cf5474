"""LabelMe: a JSON file for each image."""

import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

from reot_mm.data.annotation_fields import box_around, corners
from reot_mm.data.annotation_file import read_json
from reot_mm.data.ledger import Ledger
from reot_mm.data.survey import Source, Survey
from reot_mm.data.text import start_of
from reot_mm.errors import BadValue

from .objects import (
    LabelledObjects,
    Photos,
    Shape,
    as_path,
    first_label_files,
    inner_folder,
    label_files_under,
    read_each_split,
    survey_of,
    training_folder,
)

TITLE = "LabelMe (a folder of .json)"
FLAGS = ("val", "images", "val_images")
LABEL_FOLDERS = ("annotations", "labels")
NOT_CLASSES = ("__ignore__", "_background_")  # as in LabelMe's own converters
CIRCLE_POINTS = 32


def _label_folder(path: Path) -> Path:
    return training_folder(inner_folder(path, LABEL_FOLDERS))


def holds_labels(file: Path) -> bool:
    start = start_of(file) if file.suffix.lower() == ".json" else b""
    return b'"shapes"' in start or b'"imagePath"' in start


def recognises(path: Path, source: Source) -> bool:
    if not path.is_dir():
        return False
    folder = _label_folder(training_folder(path))
    return any(map(holds_labels, first_label_files(folder, ".json", folder != path)))


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    def read(path: Path, images: Path | None) -> LabelledObjects:
        folder = _label_folder(path)
        split, photos = LabelledObjects(folder, ledger), Photos(folder, images)
        ignored: list[str] = []
        for file in label_files_under(folder, holds_labels, ".json", source):
            ledger.open(file)
            with ledger.reading(file, 0):
                contents = read_json(str(file))
                shapes = list(contents["shapes"])
                listed = Path(os.path.normpath(file.parent / as_path(contents["imagePath"])))
                in_place = not images and listed.stem == file.stem and listed.is_file()
                photo = listed if in_place else photos.find(file, listed) or listed
                size = contents.get("imageWidth"), contents.get("imageHeight")
                split.add_image(photo, file, size)
                _add_shapes(split, file, shapes, ignored)
        if ignored:
            ledger.note(
                f"{len(ignored):,} regions are marked {' or '.join(NOT_CLASSES)} and left out, "
                f"such as {ignored[0]}",
                len(ignored),
            )
        return split

    folder = _label_folder(training_folder(path))
    return survey_of("labelme", read_each_split(folder, source, read))


def _add_shapes(split: LabelledObjects, file: Path, shapes: list[Any], ignored: list[str]) -> None:
    def key(shape: dict[str, Any]) -> str:
        return repr((shape.get("label"), shape.get("group_id")))

    sizes = Counter(key(each) for each in shapes if isinstance(each, dict))

    def read(place: str, shape: dict[str, Any]) -> Shape | None:
        if (label := "" if shape["label"] is None else str(shape["label"])) in NOT_CLASSES:
            ignored.append(place)
            return None
        kind = (shape.get("shape_type") or "polygon").strip().lower()
        points = _outline(kind, [float(value) for x, y in shape["points"] for value in (x, y)])
        group = None if shape.get("group_id") is None else key(shape)
        # In a group, a rectangle is a part of the mask.
        is_box = kind == "rectangle" and (group is None or sizes[group] == 1)
        return Shape(place, label, points, is_box, group)

    split.add_shapes([(f"{file}: shape {n}", each) for n, each in enumerate(shapes, 1)], read)


def _outline(kind: str, points: list[float]) -> list[float]:
    if kind == "rectangle":
        return corners(box_around([points]))
    if kind == "circle":
        x, y, *edge = points
        radius = math.dist((x, y), edge)
        angles = (math.tau * step / CIRCLE_POINTS for step in range(CIRCLE_POINTS))
        return [v for a in angles for v in (x + radius * math.cos(a), y + radius * math.sin(a))]
    if kind != "polygon":
        raise BadValue(f"it is a {kind}, and only rectangles, circles and polygons are read")
    return points
