"""A folder for each class."""

import os
from collections import Counter
from pathlib import Path

from reot_mm.checks import some_of
from reot_mm.data.folders import class_folders, files_under, is_image
from reot_mm.data.ledger import Ledger
from reot_mm.data.survey import (
    SPLIT_NAME,
    Source,
    Split,
    Survey,
    labelled_images,
    read_splits,
    sorted_classes,
    split_called,
    split_paths,
    union,
)
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue

from . import coco, cvat, image_table, labelme, voc, yolo

TITLE = "a folder for each class"
NOT_CLASSES = {"images", "jpegimages", "imgs", "annotations"}
FLAGS = ("val", "class_level")


def recognises(path: Path, source: Source) -> bool:
    """Not if its folders are a detection set's, or if one holds only files of other kinds."""
    folders = class_folders(path) if path.is_dir() else {}
    if not folders or not NOT_CLASSES.isdisjoint(map(str.lower, folders)):
        return False
    return all(
        any(map(is_image, files_under(each))) or not any(files_under(each))
        for each in folders.values()
    )


def holds_labels(file: Path) -> bool:
    return False


def _holds_objects(folder: Path, source: Source) -> bool:
    return any(kind.recognises(folder, source) for kind in (yolo, voc, labelme)) or any(
        kind.files_in(folder) for kind in (coco, cvat)
    )


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    trained = class_folders(path)
    if not source.format and all(_holds_objects(each, source) for each in trained.values()):
        raise BadValue(
            f"The folders of {path} ({some_of(list(trained))}) each hold labelled objects, so they "
            "may not be classes. Name one of them, or say what they hold with --format."
        )
    by_outer_name = source.class_level in (None, "outer")

    def read(name: str, root: Path) -> Split:
        folders = class_folders(root)
        _check_are_classes(root, folders, name)
        if folders and by_outer_name and trained.keys().isdisjoint(folders):
            raise BadValue(
                f"No folder of {root}, such as {next(iter(folders))}, is a training class. Sort "
                "its images into folders with the names of those."
            )
        split = Split(root, Counter(), {"type": "ClassFolders", "data_root": str(root)})
        for outer, folder in folders.items():
            split.labels |= _labels(folder, outer, source.class_level, ledger)
        if not split.labels:
            raise BadValue(f"{root} has no images in class folders, such as {root}/cat/1.jpg.")
        split.counts.update(dict.fromkeys(folders if by_outer_name else (), 0))
        split.counts.update(split.labels.values())
        split.images = dict.fromkeys(split.labels)
        return split

    splits = read_splits(split_paths(path, source.val), read, ledger)
    classes = sorted_classes(union(split.counts for split in splits.values()))
    if not by_outer_name:
        splits = {name: labelled_images(x.path, x.labels, classes) for name, x in splits.items()}
    if not source.format:
        labels = {image: name for x in splits.values() for image, name in x.labels.items()}
        for folder in {path, Path(os.path.abspath(source.path))}:
            for table in image_table.tables_in(folder):
                _check_table_agrees(table, labels, ledger)
    return Survey("folders", "images", classes, splits)


def _check_are_classes(root: Path, folders: dict[str, Path], split: str) -> None:
    if folders and all(map(SPLIT_NAME.search, folders)):
        raise BadValue(
            f"The folders of {root} ({', '.join(folders)}) look like splits, not classes. Name "
            "the training one, which needs a folder for each class."
        )
    for folder in folders.values():
        if SPLIT_NAME.search(folder.name) and folders.keys() & class_folders(folder):
            raise BadValue(
                f"{folder} holds class folders, so it looks like a split, not a class. Move it "
                f"out of {root}, and name it with --val."
            )
    if len(folders) == 1 and split == "train":
        raise BadValue(
            f"{root} has one folder, {next(iter(folders))}, and each class needs its own. Name "
            "the folder that holds them, or a list or annotation file."
        )


def _labels(folder: Path, outer: str, level: str | None, ledger: Ledger) -> dict[str, str]:
    """The class of each of its images."""
    inner, start = {}, len(str(folder)) + 1
    for file in files_under(folder):
        if is_image(file):
            name, is_nested, _ = file[start:].partition(os.sep)
            inner[file] = class_name(name) if is_nested else ""
        else:
            ledger.open(file)
            ledger.fault(f"{file} is left out: not a known kind of image")
    if level in ("inner", "both"):
        parent = f"{outer}/" if level == "both" else ""
        return {file: parent + name if name else outer for file, name in inner.items()}
    nested = sorted(set(inner.values()) - {""})
    if level is None and (len(nested) > 1 or any(split_called(x) for x in nested)):
        raise BadValue(
            f"{folder} has the subfolders {some_of(nested)}, which may be classes or splits. Say "
            "which folders name the classes: --class-level outer, inner, or both."
        )
    if level is None and nested and "" in inner.values():
        ledger.fault(f"{folder} has the subfolder {nested[0]!r}, whose images count as {outer!r}")
    return dict.fromkeys(inner, outer)


def _check_table_agrees(table: Path, by_folder: dict[str, str], ledger: Ledger) -> None:
    """A table beside class folders may only describe them, under any names."""
    try:
        splits = image_table.survey(table, Source(table), Ledger()).splits.values()
    except BadValue:
        pairs = set()
    else:
        by_name: dict[str, set[str]] = {}
        for image, name in by_folder.items():
            for key in (image, os.path.basename(image)):
                by_name.setdefault(key, set()).add(name)
        pairs = {
            (name, label)
            for split in splits
            for image, label in split.labels.items()
            for name in by_name.get(image) or by_name.get(os.path.basename(image)) or ()
        }
    if not pairs or any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
        raise BadValue(
            f"{table} lists images too, so the folders may not be their classes. Name that file, "
            "or give --format folders."
        )
    ledger.open(table)
    ledger.note(f"{table} is not read: it has the same classes as the folders")
