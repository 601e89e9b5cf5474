"""A COCO or LVIS annotation file."""

from collections import Counter
from pathlib import Path

from reot_mm.data.annotation_file import AnnotationFile, has_mask, image_name, is_trained_on
from reot_mm.data.images import find_split_images
from reot_mm.data.survey import Source, Split, Survey, split_paths, union

FLAGS = ("val", "images", "val_images")


def recognises(path: Path, source: Source) -> bool:
    return path.suffix.lower() == ".json"


def survey(path: Path, source: Source) -> Survey:
    found = Survey("coco", "objects", [], {})
    for name, file_path in split_paths(path, source.val).items():
        file = AnnotationFile(str(file_path), keep_masks=False)
        if not file.annotations and name == "test":  # one for an evaluation server
            continue
        if name == "train":
            masked = sum(isinstance(each, dict) and has_mask(each) for each in file.annotations)
            found.has_masks = 2 * masked > len(file.annotations)
        found.kind = "lvis" if file.is_lvis else "coco"  # the scored file decides the metric
        names, counts = file.category_names(), Counter[str]()
        for index, annotation in enumerate(file.annotations):
            fault = file.fault_of(annotation)
            if not fault and found.has_masks:
                fault = file.mask_fault_of(annotation)
            if fault:
                found.faults.append(f"{file_path}: annotations[{index}] {fault}")
            elif is_trained_on(annotation):
                counts[names[annotation["category_id"]]] += 1
        sizes = {image_name(i): (i.get("width"), i.get("height")) for i in file.images.values()}
        listed = Counter(map(image_name, file.images.values()))
        found.faults += [
            f"{file_path} lists {name} {n} times" for name, n in listed.items() if n > 1
        ]
        folder = find_split_images(file_path, list(sizes), source, name)
        dataset = {
            "type": "AnnotatedImages",
            "ann_file": str(file_path),
            "data_prefix": {"img": str(folder)},
        }
        images: dict = {str(folder / image): size for image, size in sizes.items()}
        found.splits[name] = Split(file_path, counts, dataset, images)
        found.classes = union([found.classes, names.values()])
    return found
