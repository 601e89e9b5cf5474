"""YOLO boxes and polygons: a text file for each image, in Ultralytics' or Darknet's layout."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from globox import BoundingBox

from reot_mm.data.folders import files_under, is_image, matching
from reot_mm.data.limits import MAX_CLASSES
from reot_mm.data.survey import (
    SPLITS,
    Source,
    Survey,
    existing,
    split_called,
    split_named,
    split_paths,
)
from reot_mm.data.text import numbered_lines, read_lines, start_of
from reot_mm.errors import BadValue

from .objects import LabelledObjects, Photos, as_path, label_files, survey_of, training_folder

TITLE = "YOLO (its folder, .yaml or .data)"
FLAGS = ("val", "images", "val_images")
OBJECT_LINE = re.compile(rb"^\W*[\d.]+([ \t]+[-+\d.e]+){4,}\s*$", re.MULTILINE)
NAME_FILES = ("*.names", "classes.txt", "_darknet.labels")
SLACK = 0.05  # a box may reach this far past the edge; pixels would reach much further


def _descriptions(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] * (path.suffix.lower() in (".yaml", ".yml", ".data"))
    files = (each for suffix in (".yaml", ".yml", ".data") for each in label_files(path, suffix))
    return [each for each in files if re.search(rb"\bnames\s*[:=]", start_of(each))]


def _training_images(path: Path) -> Path:
    """Of a folder without a description: ``images/train``, ``train/images``, or simpler."""
    folder = training_folder(path)
    return training_folder(folder / "images") if (folder / "images").is_dir() else folder


def _beside(images: Path) -> Path:
    """Where the labels of an image, or of a folder of them, lie."""
    for index in reversed(range(len(images.parts))):
        if images.parts[index] in ("images", "JPEGImages"):
            if Path(*images.parts[:index], "labels").is_dir():
                return Path(*images.parts[:index], "labels", *images.parts[index + 1 :])
            break
    return images


def recognises(path: Path, source: Source) -> bool:
    if _descriptions(path) or not path.is_dir():
        return bool(_descriptions(path))
    files = label_files(_beside(_training_images(path)), ".txt")
    return any(OBJECT_LINE.search(start_of(each)) for each in files[:100])


def _described(path: Path) -> tuple[dict[str, Any], Path]:
    """The settings of its description, if it has one, and the folder that they start from."""
    # A split's own folder may be named, and its description then lies above it.
    above = path.parents[:2] if path.is_dir() and any(map(split_named, path.parts[-2:])) else ()
    described = next(filter(None, map(_descriptions, [path, *above])), [])
    if len(described) > 1:
        raise BadValue(f"There are both {described[0]} and {described[1].name}. Name one.")
    return (_settings(described[0]), described[0].parent) if described else ({}, path)


def survey(path: Path, source: Source) -> Survey:
    (settings, home), faults = _described(path), list[str]()
    places = _listed_places(settings, home, faults)
    if "train" not in places:
        found = split_paths(_training_images(path if path.is_dir() else home), None)
        places = {name: [each] for name, each in found.items()}
    if source.val:
        places["val"] = [_training_images(split_paths(places["train"][0], source.val)["val"])]
    for name in [name for name in SPLITS[1:] if places.get(name) == places["train"]]:
        faults.append(f"The {name} split is left out: it is the training split again")
        del places[name]
    names = _names(settings, home, places["train"][0])
    if not names:
        faults.append(f"Found no class names in {home}, so the classes are named by their numbers")
    given = {"train": source.images, "val": source.val_images}
    splits = {"train": _read(places["train"], home, names, given["train"])}
    for name in filter(places.__contains__, SPLITS[1:]):
        # Another export, or another folder of labelImg, may number the classes in its own order.
        apart = _described(existing(source.val)) if name == "val" and source.val else None
        own = _names(*(apart or (settings, home)), places[name][0]) or names
        splits[name] = _read(places[name], home, own, given.get(name))
    surveyed = survey_of("yolo", splits, names.values())
    surveyed.faults[:0] = faults
    return surveyed


def _settings(file: Path) -> dict[str, Any]:
    lines = read_lines(file)
    if file.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in lines)
        return {key.strip(): value.strip() for key, _, value in pairs}
    try:
        settings = yaml.load("".join(lines), yaml.BaseLoader)  # so that a class "no" stays text
    except (yaml.YAMLError, RecursionError) as error:
        raise BadValue(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not (isinstance(settings, dict) and settings.get("names")):
        raise BadValue(f"{file} has no `names`. Add the list of class names.")
    if "kpt_shape" in settings:
        raise BadValue(f"{file} describes keypoints, which are not read. Export boxes or polygons.")
    return settings


def _located(entry: Path, home: Path) -> Path | None:
    """A path from someone else's disk loses its leading parts until it lies in ``home``."""
    if entry.is_absolute() and entry.exists():
        return entry
    parts = [part for part in entry.parts if part not in ("..", entry.anchor)]
    # Without its split's name, the path of a missing split would lead to another one's images.
    kept = 2 if len(parts) > 1 and split_named(parts[-2]) else 1
    inside = [home.joinpath(*parts[start:]) for start in range(len(parts) - kept + 1)]
    return next((existing(each) for each in [*inside, home / entry] if each.exists()), None)


def _listed_places(
    settings: dict[str, Any], home: Path, faults: list[str]
) -> dict[str, list[Path]]:
    places: dict[str, list[Path]] = {}
    root = as_path(str(settings.get("path") or ""))
    for key, value in settings.items():
        if not (split := split_called(key)) or value in ("", "null", "~"):
            continue
        for entry in map(str, value if isinstance(value, list) else [value]):
            if found := _located(root / as_path(entry), home):
                places.setdefault(split, []).append(found)
            else:
                faults.append(f"The {key} split's {entry} is not in {home}")
    return places


def _names(settings: dict[str, Any], home: Path, images: Path) -> dict[int, str]:
    names = settings.get("names")
    if not isinstance(names, list | dict):
        folders = (_beside(images), images, home, home.parent)
        files = [_located(as_path(names), home)] if names else []
        files += [x for folder in folders for name in NAME_FILES for x in matching(folder, name)]
        file = next(filter(None, files), None)
        names = [line for _, line in numbered_lines(file)] if file else []
    listed = list(names.items() if isinstance(names, dict) else enumerate(names))
    if not all(str(key).isdecimal() and isinstance(name, str) for key, name in listed):
        raise BadValue(f"The `names` in {home} must be a list, or have a name for each number.")
    if len({name.strip() for _, name in listed}) < len(listed):
        raise BadValue(f"Two classes in {home} have the same name. Rename one.")
    return dict(sorted((int(key), name) for key, name in listed))


def _pairs(place: Path, home: Path) -> Iterator[tuple[Path | None, Path]]:
    """Each photo with its label file; and the label files whose photo is not where it should be."""
    by_stem = cache(lambda folder: {each.stem: each for each in label_files(folder, ".txt")})

    def labels_of(photo: Path) -> Path:
        usual = _beside(photo).with_suffix(".txt")
        return by_stem(usual.parent).get(usual.stem, usual)

    if place.is_dir():
        photos = [Path(each) for each in files_under(place) if is_image(each)]
        labels = list(map(labels_of, photos))
        yield from zip(photos, labels, strict=True)
        taken, folder = set(labels), _beside(place)
        files = map(Path, files_under(folder)) if folder.is_dir() else ()
        spare = (each for each in files if each.suffix.lower() == ".txt" and each not in taken)
        yield from ((None, each) for each in spare if OBJECT_LINE.search(start_of(each)))
        return
    for _, line in numbered_lines(place):
        entry = as_path(line)
        if photo := _located(entry, place.parent) or _located(entry, home):
            yield photo, labels_of(photo)
        else:
            labels_at = entry.with_suffix(".txt")
            yield None, _located(labels_at, home) or home / labels_at


def _read(
    places: Iterable[Path], home: Path, names: dict[int, str], images: Path | None
) -> LabelledObjects:
    pairs = [pair for place in places for pair in _pairs(place, home)]
    split, unlabelled = LabelledObjects(next(iter(places))), []
    # Where some photos are in place, a namesake elsewhere is another split's.
    elsewhere = Photos(home, images) if images or not any(photo for photo, _ in pairs) else None
    for photo, file in pairs:
        with split.reading(file):
            if not (photo := photo or (elsewhere.find(file.stem) if elsewhere else None)):
                raise BadValue("its photo is missing. If it is elsewhere, give --images")
            lines = numbered_lines(file) if file.is_file() else []
            unlabelled += [photo] * (not file.is_file())
            if size := split.add_image(photo):
                for number, line in lines:
                    with split.reading(place := f"{file}, line {number}"):
                        split.add(place, *_object(line, size, names))
    if unlabelled:
        split.faults.append(
            f"{len(unlabelled)} photos have no label file, such as {unlabelled[0]}. They count as "
            "photos without objects"
        )
    return split


def _object(
    line: str, size: tuple[int, int], names: dict[int, str]
) -> tuple[BoundingBox, list[list[float]]]:
    label, *values = map(float, line.split())
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise BadValue(f"it has {len(values)} numbers after its class, and a box has 4")
    if not all(-SLACK <= value <= 1 + SLACK for value in values):
        raise BadValue("its numbers must be shares of the image's size, from 0 to 1")
    if not (label.is_integer() and int(label) in (names or range(MAX_CLASSES))):
        raise BadValue(f"its class {label:g} has no name")
    read = BoundingBox.from_yolo if len(values) == 4 else BoundingBox.from_yolo_seg
    box = read(line, image_size=size)
    box.label = names.get(int(label), str(int(label)))
    polygon = [value * size[axis % 2] for axis, value in enumerate(values)]
    return box, [polygon] * (len(values) > 4)
