"""LabelMe: a JSON file for each image."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from reot_mm.data.annotation_file import read_json
from reot_mm.data.survey import Source, Survey
from reot_mm.data.text import start_of
from reot_mm.errors import BadValue

from .objects import (
    LabelledObjects,
    Photos,
    as_path,
    box_around,
    inner_folder,
    label_files,
    read_each_split,
    survey_of,
    training_folder,
)

TITLE = "LabelMe (a folder of .json)"
FLAGS = ("val", "images", "val_images")


def _label_folder(path: Path) -> Path:
    return training_folder(inner_folder(path, ("annotations", "labels")))


def _is_labelme(file: Path) -> bool:
    start = start_of(file)
    return b'"shapes"' in start or b'"imagePath"' in start


def recognises(path: Path, source: Source) -> bool:
    return path.is_dir() and any(
        map(_is_labelme, label_files(_label_folder(training_folder(path)), ".json")[:5])
    )


def survey(path: Path, source: Source) -> Survey:
    folder = _label_folder(training_folder(path))
    return survey_of("labelme", read_each_split(folder, source, _read))


def _read(path: Path, images: Path | None) -> LabelledObjects:
    folder = _label_folder(path)
    split, photos = LabelledObjects(folder), Photos(folder, images)
    for file in label_files(folder, ".json"):
        with split.reading(file):
            contents = read_json(str(file))
            shapes, listed = contents["shapes"], folder / as_path(contents["imagePath"])
            listed = Path(os.path.normpath(listed))
            size = contents.get("imageWidth"), contents.get("imageHeight")
            if split.add_image(photos.find(file.stem, listed) or listed, size):
                _add_shapes(split, file, shapes)
    split.report_nested(".json", _is_labelme)
    return split


def _add_shapes(split: LabelledObjects, file: Path, shapes: list[dict[str, Any]]) -> None:
    """Polygons of one label and ``group_id`` are the parts of one object."""
    objects: dict[Any, list[tuple[str, list[float]]]] = defaultdict(list)
    for number, shape in enumerate(shapes, 1):
        with split.reading(place := f"{file}: shape {number}"):
            kind = (shape.get("shape_type") or "polygon").strip().lower()
            label = "" if shape["label"] is None else str(shape["label"])
            group = shape.get("group_id")
            if kind not in ("rectangle", "polygon"):
                raise BadValue(f"it is a {kind}, and only rectangles and polygons are read")
            points = [float(value) for x, y in shape["points"] for value in (x, y)]
            if kind == "rectangle":
                split.add(place, box_around(label, [points]))
            else:
                objects[label, place if group is None else group].append((place, points))
    for (label, _), parts in objects.items():
        places, polygons = zip(*parts, strict=True)
        with split.reading(places[0]):
            split.add(places[0], box_around(label, polygons), polygons)
