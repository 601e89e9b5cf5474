"""A folder for each class."""

from collections import Counter
from pathlib import Path

from reot_mm.checks import some_of
from reot_mm.data.folders import class_folders, files_under, is_image
from reot_mm.data.survey import (
    SPLIT_NAME,
    Source,
    Split,
    Survey,
    read_splits,
    sorted_classes,
    split_paths,
    union,
)
from reot_mm.errors import BadValue

from . import coco, cvat, labelme, voc, yolo

TITLE = "a folder for each class"
NOT_CLASSES = {"images", "jpegimages", "imgs", "annotations"}
FLAGS = ("val",)


def recognises(path: Path, source: Source) -> bool:
    """Not if its folders are a detection set's, or if one holds only files of other kinds."""
    folders = class_folders(path) if path.is_dir() else {}
    if not folders or not NOT_CLASSES.isdisjoint(map(str.lower, folders)):
        return False
    return all(
        any(map(is_image, files_under(each))) or not any(files_under(each))
        for each in folders.values()
    )


def _holds_objects(folder: Path, source: Source) -> bool:
    return any(kind.recognises(folder, source) for kind in (yolo, voc, labelme)) or any(
        kind.files_in(folder) for kind in (coco, cvat)
    )


def survey(path: Path, source: Source) -> Survey:
    faults: list[str] = []
    trained = class_folders(path)
    if all(_holds_objects(each, source) for each in trained.values()):
        raise BadValue(
            f"The folders of {path} ({some_of(list(trained))}) each hold labelled objects, so they "
            "are not taken for classes. Name one of them, or merge them. To classify the images "
            "by their folder, list them in a CSV file."
        )

    def read(name: str, root: Path) -> Split:
        split = Split(root, Counter(), {"type": "ClassFolders", "data_root": str(root)})
        folders = class_folders(root)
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
        if len(folders) == 1 and name == "train":
            raise BadValue(
                f"{root} has one folder, {next(iter(folders))}, and each class needs its own. Name "
                "the folder that holds them, or a list or annotation file."
            )
        if folders and trained.keys().isdisjoint(folders):
            raise BadValue(
                f"No folder of {root}, such as {next(iter(folders))}, is a training class. Sort "
                "its images into folders with the names of those."
            )
        for label, folder in folders.items():
            files = list(files_under(folder))
            images = list(filter(is_image, files))
            split.counts[label] = len(images)
            split.images |= dict.fromkeys(images)
            split.labels |= dict.fromkeys(images, label)
            faults.extend(
                f"{file} is left out: not a known kind of image"
                for file in files
                if not is_image(file)
            )
        if not split.images:
            raise BadValue(f"{root} has no images in class folders, such as {root}/cat/1.jpg.")
        return split

    splits = read_splits(split_paths(path, source.val), read, faults)
    classes = sorted_classes(union(split.counts for split in splits.values()))
    return Survey("folders", "images", classes, splits, faults)
