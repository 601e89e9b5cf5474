"""A COCO or LVIS annotation file."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reot_mm.data.annotation_file import AnnotationFile, has_mask, image_name, is_trained_on
from reot_mm.data.folders import matching
from reot_mm.data.images import find_split_images
from reot_mm.data.survey import Source, Split, Survey, split_paths, union
from reot_mm.data.text import start_of

TITLE = "COCO or LVIS (.json)"
FLAGS = ("val", "images", "val_images")


def recognises(path: Path, source: Source) -> bool:
    return path.suffix.lower() == ".json"


def files_in(folder: Path) -> list[Path]:
    files = matching(folder, "[!.]*.json") + matching(folder, "annotations/[!.]*.json")
    return [each for each in files if re.search(rb'"(images|categories)"\s*:', start_of(each))]


def survey(path: Path, source: Source) -> Survey:
    found = Survey("coco", "objects", [], {})
    for name, file_path in split_paths(path, source.val).items():
        file = AnnotationFile(str(file_path), keep_masks=False)
        if not file.annotations and name == "test":  # one for an evaluation server
            continue
        found.kind = "lvis" if file.is_lvis else "coco"  # the scored file decides the metric
        names = list(map(image_name, file.images.values()))
        add_split(found, name, file, find_split_images(file_path, names, source, name))
    return found


def add_split(
    found: Survey, name: str, file: AnnotationFile, folder: Path, places: Sequence[str] = ()
) -> None:
    """``places`` tell where each annotation stands in the user's files, if not in ``file``."""
    if name == "train":
        masked = sum(isinstance(each, dict) and has_mask(each) for each in file.annotations)
        found.has_masks = 2 * masked > len(file.annotations)
    names, counts = file.category_names(), Counter[str]()
    for index, annotation in enumerate(file.annotations):
        fault = file.fault_of(annotation)
        if not fault and found.has_masks:
            fault = file.mask_fault_of(annotation)
        if fault:
            place = places[index] if places else f"{file.path}: annotations[{index}]"
            found.faults.append(f"{place} {fault}")
        elif is_trained_on(annotation):
            found.has_run_lengths |= isinstance(annotation.get("segmentation"), dict)
            counts[names[annotation["category_id"]]] += 1
    sizes = {image_name(i): (i.get("width"), i.get("height")) for i in file.images.values()}
    listed = Counter(map(image_name, file.images.values()))
    found.faults += [f"{file.path} lists {each} {n} times" for each, n in listed.items() if n > 1]
    dataset = {"type": "AnnotatedImages", "ann_file": file.path}
    images: dict = {str(folder / image): size for image, size in sizes.items()}
    found.splits[name] = Split(
        Path(file.path), counts, dataset | {"data_prefix": {"img": str(folder)}}, images
    )
    found.classes = union([found.classes, names.values()])
