"""Surveys each kind of data with the readers that training uses."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from reot_mm.cls.listing import (
    IMAGE_SUFFIXES,
    class_folders,
    files_under,
    is_image,
    read_image_list,
)
from reot_mm.det.annotation_file import AnnotationFile, has_mask, image_name, is_trained_on
from reot_mm.environment import MOLECULE_LIBRARIES, require

from .images import find_image_folder
from .survey import Source, Split, Survey, existing, split_paths

TRAINING_FILES = ("annotations/instances_*.json", "annotations/*.json", "*.json", "*.txt")
TRAINING_TABLES = ("*.lst", "*.csv", "*.tsv")  # beside class folders, these only describe them
TRAIN = re.compile(r"(?<![a-z])train(?![a-z])|^training\.", re.IGNORECASE)
SPLIT_NAME = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?)(?![a-z])", re.IGNORECASE
)


def survey_data(source: Source) -> Survey:
    path = _training_path(existing(source.path))
    suffix = path.suffix.lower()
    if path.is_dir():
        return _folders(split_paths(path, source.val))
    if suffix == ".json":
        return _annotations(split_paths(path, source.val), source)
    if source.label or (suffix in (".csv", ".tsv") and not _lists_images(path)):
        return _molecules(path, source)
    if suffix in (".txt", ".lst", ".csv", ".tsv"):
        return _image_lists(split_paths(path, source.val), source)
    raise ValueError(
        f"Cannot tell what {path} is. Give a COCO or LVIS .json, a folder of class folders, a .txt "
        "list of images and labels, or a .csv of SMILES."
    )


def _training_path(path: Path) -> Path:
    """A dataset's top folder stands for its training split."""
    if not path.is_dir():
        return path
    folders = [each for each in class_folders(path).values() if "train" in each.name.lower()]
    # A class may be named "train" too, but then it holds images and no class folders.
    with_classes = [
        each for each in folders if SPLIT_NAME.search(each.name) and class_folders(each)
    ]
    kinds = TRAINING_FILES + (() if with_classes else TRAINING_TABLES)
    patterns = ([each for each in path.glob(kind) if TRAIN.search(each.name)] for kind in kinds)
    beside_images = [file for each in folders if not with_classes for file in each.glob("*.json")]
    files = next(filter(None, patterns), beside_images)
    found = sorted(each for each in files + with_classes if not each.name.startswith("."))
    if len(found) > 1:
        raise ValueError(f"{path} has both {found[0].name} and {found[1].name}. Name one.")
    return found[0] if found else path


def _read_splits(
    paths: dict[str, Path], read: Callable[[str, Path], Split], faults: list[str]
) -> dict[str, Split]:
    splits = {}
    for name, path in paths.items():
        try:
            splits[name] = read(name, path)
        except ValueError as error:
            if name != "test":  # which often has no labels
                raise
            faults.append(f"The test split is left out: {error}")
    return splits


def _lists_images(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(10_000).lower()
    return b"smiles" not in start and any(each.encode() in start for each in IMAGE_SUFFIXES)


def _folders(paths: dict[str, Path]) -> Survey:
    faults: list[str] = []
    trained = class_folders(paths["train"]).keys()

    def read(name: str, root: Path) -> Split:
        split = Split(root, Counter(), {"type": "ClassFolders", "data_root": str(root)})
        folders = class_folders(root)
        if folders and all(map(SPLIT_NAME.search, folders)):
            raise ValueError(
                f"The folders of {root} ({', '.join(folders)}) look like splits, not classes. Name "
                "the training one, which needs a folder for each class."
            )
        if len(folders) == 1 and name == "train":
            raise ValueError(
                f"{root} has one folder, {next(iter(folders))}, and each class needs its own. Name "
                "the folder that holds them, or a list or annotation file."
            )
        if folders and trained.isdisjoint(folders):
            raise ValueError(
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
            raise ValueError(f"{root} has no images in class folders, such as {root}/cat/1.jpg.")
        return split

    splits = _read_splits(paths, read, faults)
    classes = sorted(_union(split.counts for split in splits.values()))
    if all(name.isdecimal() for name in classes):
        classes.sort(key=int)
    return Survey("folders", classes, splits, faults)


def _image_lists(paths: dict[str, Path], source: Source) -> Survey:
    faults: list[str] = []

    def read(name: str, path: Path) -> Split:
        samples, problems = read_image_list(path)
        files = [file for file, _ in samples]
        folder = _image_folder(path, files, source, name)
        dataset = {"type": "ImageList", "ann_file": str(path), "data_prefix": str(folder)}
        faults.extend(problems)
        faults.extend(
            f"{path} lists {file} {n} times" for file, n in Counter(files).items() if n > 1
        )
        counts = Counter(str(label) for _, label in samples)
        return Split(path, counts, dataset, {str(folder / file): None for file in files})

    splits = _read_splits(paths, read, faults)
    largest = max(map(int, _union(split.counts for split in splits.values())))
    return Survey("list", list(map(str, range(largest + 1))), splits, faults)


def _annotations(paths: dict[str, Path], source: Source) -> Survey:
    survey = Survey("coco", [], {})
    for name, path in paths.items():
        file = AnnotationFile(str(path), keep_masks=False)
        if not file.annotations and name == "test":  # one for an evaluation server
            continue
        if name == "train":
            masked = sum(isinstance(each, dict) and has_mask(each) for each in file.annotations)
            survey.has_masks = 2 * masked > len(file.annotations)
        survey.kind = "lvis" if file.is_lvis else "coco"  # the scored file decides the metric
        names, counts = file.category_names(), Counter[str]()
        for index, annotation in enumerate(file.annotations):
            fault = file.fault_of(annotation)
            if not fault and survey.has_masks:
                fault = file.mask_fault_of(annotation)
            if fault:
                survey.faults.append(f"{path}: annotations[{index}] {fault}")
            elif is_trained_on(annotation):
                counts[names[annotation["category_id"]]] += 1
        sizes = {image_name(i): (i.get("width"), i.get("height")) for i in file.images.values()}
        folder = _image_folder(path, list(sizes), source, name)
        dataset = {
            "type": "AnnotatedImages",
            "ann_file": str(path),
            "data_prefix": {"img": str(folder)},
        }
        images: dict = {str(folder / image): size for image, size in sizes.items()}
        survey.splits[name] = Split(path, counts, dataset, images)
        survey.classes = _union([survey.classes, names.values()])
    return survey


def _molecules(path: Path, source: Source) -> Survey:
    require(*MOLECULE_LIBRARIES, purpose="Reading SMILES")
    from reot_mm.mol.csv_set import read_labelled
    from reot_mm.mol.splits import scaffold_split
    from reot_mm.mol.table import read_table

    if source.val:
        raise ValueError("Molecules are split within one file. Use --split-column, not --val.")
    if not source.label:
        columns = ", ".join(read_table(path, [source.smiles_column]).header)
        raise ValueError(f"Name the labels' column with --label. {path} has {columns}.")
    file = read_labelled(
        path, source.smiles_column, source.label, source.classes, source.split_column, strict=False
    )
    dataset = {"type": "SmilesCSV", "ann_file": str(path), "label_columns": list(source.label)}
    for key in ("smiles_column", "classes", "split_column"):
        if getattr(source, key) != getattr(Source, key):
            dataset[key] = getattr(source, key)
    names = {
        (task, label): f"{column}={name}" if len(source.label) > 1 else name
        for task, column in enumerate(source.label)
        for label, name in enumerate(source.classes)
    }
    placed = file.given_splits or scaffold_split(file.scaffolds)
    splits: dict[str, Split] = {
        name: Split(path, Counter(), dataset | {"split": name})
        for name in ("train", "val", "test")
        if name == "train" or name in placed
    }
    for split, labels in zip(placed, file.labels.tolist(), strict=True):
        splits[split].counts.update(names[key] for key in enumerate(labels) if key in names)
    faults = [f"{path}: {fault}" for fault in file.faults]
    faults += [
        f"{other} is not read. Put all molecules in one file, and give --split-column"
        for name, other in split_paths(path, None).items()
        if name != "train"
    ]
    return Survey("smiles", list(names.values()), splits, faults)


def _image_folder(file: Path, names: list[str], source: Source, split: str) -> Path:
    given = {"val": source.val_images, "train": source.images}
    others = [] if split == "train" else list(filter(None, given.values()))
    return find_image_folder(file, names, given.get(split), others)


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
