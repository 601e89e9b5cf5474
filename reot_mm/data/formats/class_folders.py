"""A folder for each class."""

from collections import Counter
from pathlib import Path

from reot_mm.data.folders import class_folders, files_under, is_image
from reot_mm.data.survey import SPLIT_NAME, Source, Split, Survey, read_splits, split_paths, union
from reot_mm.errors import BadValue

FLAGS = ("val",)


def recognises(path: Path, source: Source) -> bool:
    return path.is_dir()


def survey(path: Path, source: Source) -> Survey:
    faults: list[str] = []
    trained = class_folders(path).keys()

    def read(name: str, root: Path) -> Split:
        split = Split(root, Counter(), {"type": "ClassFolders", "data_root": str(root)})
        folders = class_folders(root)
        if folders and all(map(SPLIT_NAME.search, folders)):
            raise BadValue(
                f"The folders of {root} ({', '.join(folders)}) look like splits, not classes. Name "
                "the training one, which needs a folder for each class."
            )
        if len(folders) == 1 and name == "train":
            raise BadValue(
                f"{root} has one folder, {next(iter(folders))}, and each class needs its own. Name "
                "the folder that holds them, or a list or annotation file."
            )
        if folders and trained.isdisjoint(folders):
            raise BadValue(
                f"No folder of {root}, such as {next(iter(folders))}, is a training class. Sort "
                "its images into folders with the names of those."
            )
        for label, folder in folders.items():
            files = list(files_under(folder))
            images = list(filter(is_image, files))
            split.counts[label] = len(images)
            split.images |= dict.fromkeys(images)
            faults.extend(
                f"{file} is left out: not a known kind of image"
                for file in files
                if not is_image(file)
            )
        if not split.images:
            raise BadValue(f"{root} has no images in class folders, such as {root}/cat/1.jpg.")
        return split

    splits = read_splits(split_paths(path, source.val), read, faults)
    classes = sorted(union(split.counts for split in splits.values()))
    if all(name.isdecimal() for name in classes):
        classes.sort(key=int)
    return Survey("folders", "images", classes, splits, faults)
