"""YOLO boxes and polygons: a text file for each image, in Ultralytics' or Darknet's layout."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml
from globox import BoundingBox

from reot_mm.data.folders import files_under, is_image, matching
from reot_mm.data.ledger import Ledger
from reot_mm.data.limits import MAX_CLASSES, check_class_count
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

from .keypoints import refuse_keypoints
from .objects import (
    LabelledObjects,
    Photos,
    Shape,
    as_path,
    box_shape,
    first_label_files,
    label_files,
    survey_of,
    training_folder,
)

TITLE = "YOLO (its folder, .yaml or .data)"
FLAGS = ("val", "images", "val_images", "subset", "yolo_lines")
OBJECT_LINE = re.compile(rb"^\W*[\d.]+([ \t]+[-+\d.e]+){4,}\s*$", re.MULTILINE)
NAME_FILES = ("*.names", "classes.txt", "_darknet.labels")
SLACK = 0.05  # a box may reach this far past the edge; pixels would reach much further
NOTHING = ("", "null", "~")
Lines = list[tuple[int, str]]


def _descriptions(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] * (path.suffix.lower() in (".yaml", ".yml", ".data"))
    files = (each for suffix in (".yaml", ".yml", ".data") for each in label_files(path, suffix))
    return [each for each in files if re.search(rb"\b(names|nc)\s*[:=]", start_of(each))]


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
    labels = _beside(images := _training_images(path))
    return any(map(holds_labels, first_label_files(labels, ".txt", labels != images, 100)))


def holds_labels(file: Path) -> bool:
    return file.suffix.lower() == ".txt" and bool(OBJECT_LINE.search(start_of(file)))


def _described(path: Path) -> tuple[dict[str, Any], Path]:
    """The settings of its description, if it has one, and the folder that they start from."""
    # A split's own folder may be named, and its description then lies above it.
    above = path.parents[:2] if path.is_dir() and any(map(split_named, path.parts[-2:])) else ()
    described = next(filter(None, map(_descriptions, [path, *above])), [])
    if len(described) > 1:
        raise BadValue(f"There are both {described[0]} and {described[1].name}. Name one.")
    return (_settings(described[0]), described[0].parent) if described else ({}, path)


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    settings, home = _described(path)
    if "kpt_shape" in settings and source.yolo_lines != "keypoints":
        raise BadValue(
            f"{path} describes keypoints, which are not learnt. To train on their boxes alone, "
            "give --yolo-lines keypoints."
        )
    places = _listed_places(settings, home, source, ledger)
    if "train" not in places:
        found = split_paths(_training_images(path if path.is_dir() else home), None)
        places = {name: [each] for name, each in found.items()}
    if source.val:
        places["val"] = [_training_images(split_paths(places["train"][0], source.val)["val"])]
    for name in [name for name in SPLITS[1:] if places.get(name) == places["train"]]:
        ledger.fault(f"The {name} split is left out: it is the training split again")
        del places[name]
    if not (names := _names(settings, home, places["train"][0], ledger)):
        ledger.fault(f"Found no class names in {home}, so the classes are named by their numbers")
    given, splits = {"train": source.images, "val": source.val_images}, {}
    for name in filter(places.__contains__, SPLITS):
        # Another export, or another folder of labelImg, may number the classes in its own order.
        apart = _described(existing(source.val)) if name == "val" and source.val else None
        own = _names(*(apart or (settings, home)), places[name][0], ledger) or names
        splits[name] = LabelledObjects(places[name][0], ledger)
        labelled = _labelled(places[name], home, given.get(name), ledger)
        _read(splits[name], labelled, own, source.yolo_lines)
    return survey_of("yolo", splits, filter(None, names.values()))


def _settings(file: Path) -> dict[str, Any]:
    lines = read_lines(file)
    if file.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in lines)
        return {key.strip(): value.strip() for key, _, value in pairs}
    try:
        settings = yaml.load("".join(lines), yaml.BaseLoader)  # so that a class "no" stays text
    except (yaml.YAMLError, RecursionError) as error:
        raise BadValue(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not (isinstance(settings, dict) and (settings.get("names") or settings.get("nc"))):
        raise BadValue(f"{file} has no `names`. Add the list of class names.")
    return settings


def _located(entry: Path, home: Path) -> Path | None:
    """As written; or else it is from another disk, and loses parts until it lies in ``home``."""
    if (written := _as_written(entry, home)).exists():
        return written
    parts = [part for part in entry.parts if part not in ("..", entry.anchor)]
    # Without its split's name, the path of a missing split would lead to another one's images.
    kept = 2 if len(parts) > 1 and split_named(parts[-2]) else 1
    inside = (home.joinpath(*parts[start:]) for start in range(len(parts) - kept + 1))
    return next((existing(each) for each in inside if each.exists()), None)


def _as_written(entry: Path, home: Path) -> Path:
    return Path(os.path.abspath(home / entry))


def _listed_places(
    settings: dict[str, Any], home: Path, source: Source, ledger: Ledger
) -> dict[str, list[Path]]:
    places: dict[str, list[Path]] = {}
    root = as_path(str(settings.get("path") or ""))
    for key, value in settings.items():
        if not (split := source.given_split(key) or split_called(key)) or value in NOTHING:
            continue
        for entry in map(str, value if isinstance(value, list) else [value]):
            found = _located(written := root / as_path(entry), home)
            if not found or found in places.get(split, ()):
                state = "is listed twice, or missing" if found else f"is not in {home}"
                ledger.fault(f"The {key} split's {entry} {state}")
                continue
            places.setdefault(split, []).append(found)
            if found != _as_written(written, home):
                ledger.note(f"The {key} split's {written} is not there, so {found} is read")
    return places


def _names(settings: dict[str, Any], home: Path, images: Path, ledger: Ledger) -> dict[int, str]:
    """A class's number is its line, as in Darknet. So a blank line has a number, and no name."""
    names, count = settings.get("names"), str(settings.get("nc", ""))
    if not isinstance(names, list | dict):
        folders = (_beside(images), images, home, home.parent)
        files = [_located(as_path(names), home)] if names else []
        files += [x for folder in folders for name in NAME_FILES for x in matching(folder, name)]
        if file := next(filter(None, files), None):
            names = [line.strip() for line in "".join(read_lines(file)).rstrip().splitlines()]
            note = f"{file} has a blank line. It keeps its class number, so no name moves up"
            ledger.faults += [note] * ("" in names and note not in ledger.faults)
        else:
            total = check_class_count(int(count), home) if count.isdecimal() else 0
            names = list(map(str, range(total)))
    listed = list(names.items() if isinstance(names, dict) else enumerate(names))
    if not all(str(key).isdecimal() and isinstance(name, str) for key, name in listed):
        raise BadValue(f"The `names` in {home} must be a list, or have a name for each number.")
    if count.isdecimal() and int(count) != len(listed):
        raise BadValue(f"{home} has `nc: {count}` and {len(listed)} names. Make them agree.")
    if len(set(named := [name.strip() for _, name in listed if name])) < len(named):
        raise BadValue(f"Two classes in {home} have the same name. Rename one.")
    return dict(sorted((int(key), name) for key, name in listed))


def _pairs(place: Path, home: Path) -> Iterator[tuple[Path | None, Path]]:
    """Each photo with its label file; and the label files whose photo is not where it should be."""
    by_stem = cache(lambda folder: {each.stem: each for each in label_files(folder, ".txt")})
    folder_of = cache(_beside)

    def labels_of(photo: Path) -> Path:
        folder = folder_of(photo.parent)
        return by_stem(folder).get(photo.stem) or folder / f"{photo.stem}.txt"

    if place.is_dir():
        photos = [Path(each) for each in files_under(place) if is_image(each)]
        labels = list(map(labels_of, photos))
        yield from zip(photos, labels, strict=True)
        taken, folder = set(labels), _beside(place)
        files = map(Path, files_under(folder)) if folder.is_dir() else ()
        yield from ((None, each) for each in files if each not in taken and holds_labels(each))
        return
    for _, line in numbered_lines(place):
        entry = as_path(line)
        if photo := _located(entry, place.parent) or _located(entry, home):
            yield photo, labels_of(photo)
        else:
            labels_at = entry.with_suffix(".txt")
            yield None, _located(labels_at, home) or home / labels_at


def _labelled(
    places: Iterable[Path], home: Path, images: Path | None, ledger: Ledger
) -> list[tuple[Path, Path, Lines]]:
    """Each photo, with its label file and the lines of that."""
    pairs: list[tuple[Path | None, Path]] = []
    found, unlabelled = [], []
    for place in places:
        pairs += _pairs(place, home)
        if place.is_file():
            ledger.open(place)
    # Where some photos are in place, a namesake elsewhere is another split's.
    elsewhere = Photos(home, images) if images or not any(photo for photo, _ in pairs) else None
    for photo, file in pairs:
        ledger.open(file)
        with ledger.reading(file, 0):
            if not (photo := photo or (elsewhere.find(file) if elsewhere else None)):
                raise BadValue("its photo is missing. If it is elsewhere, give --images")
            has_file = file.is_file()
            found.append((photo, file, numbered_lines(file) if has_file else []))
            unlabelled += [photo] * (not has_file)
    if unlabelled:
        ledger.fault(
            f"{len(unlabelled)} photos have no label file, such as {unlabelled[0]}. They count as "
            "photos without objects"
        )
    return found


def _read(
    split: LabelledObjects,
    labelled: list[tuple[Path, Path, Lines]],
    names: dict[int, str],
    kind: str | None,
) -> None:
    if kind is None:
        refuse_keypoints(split.path, (line for *_, lines in labelled for _, line in lines))
    for number in (number for number, name in names.items() if not name):
        for _, file, lines in labelled:
            if any(line.split()[0] == str(number) for _, line in lines):
                raise BadValue(
                    f"{file} has the class {number}, whose line in the list of names is blank. "
                    "Name it there, or delete the blank lines if they are no classes."
                )
    for photo, file, lines in labelled:
        with split.ledger.reading(file, 0):
            read = partial(_shape, split.add_image(photo, file), names, kind, set())
            split.add_shapes([(f"{file}, line {number}", line) for number, line in lines], read)


def _shape(
    size: tuple[int, int],
    names: dict[int, str],
    kind: str | None,
    earlier: set[tuple[float, ...]],
    place: str,
    line: str,
) -> Shape:
    label, *values = map(float, words := line.split())
    if kind == "keypoints":
        values, line = values[:4], " ".join(words[:5])
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise BadValue(f"it has {len(values)} numbers after its class, and a box has 4")
    if not all(-SLACK <= value <= 1 + SLACK for value in values):
        raise BadValue("its numbers must be shares of the image's size, from 0 to 1")
    if not (label.is_integer() and int(label) in (names or range(MAX_CLASSES))):
        raise BadValue(f"its class {label:g} has no name")
    if (label, *values) in earlier:  # Ultralytics counts it once too
        raise BadValue("it repeats an earlier line")
    earlier.add((label, *values))
    name = names.get(int(label), str(int(label)))
    if len(values) == 4:
        return box_shape(place, BoundingBox.from_yolo(line, image_size=size))._replace(label=name)
    return Shape(place, name, [value * size[axis % 2] for axis, value in enumerate(values)])
