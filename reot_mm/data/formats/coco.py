"""A COCO or LVIS annotation file."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from reot_mm.checks import some_of
from reot_mm.data.annotation_file import (
    AnnotationFile,
    box_as_mask,
    has_mask,
    image_name,
    is_trained_on,
)
from reot_mm.data.drafts import LABELLED_BY, MODEL, UNKNOWN
from reot_mm.data.folders import matching
from reot_mm.data.images import locate_images
from reot_mm.data.ledger import Ledger
from reot_mm.data.survey import SEQUENCE, Source, Split, Survey, split_paths, union
from reot_mm.data.text import start_of

TITLE = "COCO or LVIS (.json)"
FLAGS = ("val", "images", "val_images")
SIZES_KEPT = 2000


def recognises(path: Path, source: Source) -> bool:
    return path.suffix.lower() == ".json"


def holds_labels(file: Path) -> bool:
    is_json = file.suffix.lower() == ".json"
    return is_json and bool(re.search(rb'"(images|categories)"\s*:', start_of(file)))


def files_in(folder: Path) -> list[Path]:
    files = matching(folder, "*.json") + matching(folder, "annotations/*.json")
    return list(filter(holds_labels, files))


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    found = Survey("coco", "objects", [], {})
    for name, file_path in split_paths(path, source.val).items():
        file = AnnotationFile(str(file_path), keep_masks=False)
        ledger.open(file_path, len(file.annotations))
        listed = list(map(image_name, file.images.values()))
        folder, names = locate_images(file_path, listed, source, name, noted=file.image_folder)
        if not file.annotations and name == "test":  # one for an evaluation server
            ledger.note(f"The test split is left out: {file_path} has no annotations")
            for each in names:
                ledger.open(folder / each)
            continue
        found.kind = "lvis" if file.is_lvis else "coco"  # the scored file decides the metric
        has_masks = _mostly_masks(file) if name == "train" else found.has_masks
        boxes = (a for a in file.annotations if isinstance(a, dict) and not has_mask(a))
        untidy = file.repeats() or file.unboxed_images(with_empty=True)
        if edited := names != listed or (has_masks and any(boxes)) or untidy:
            file = AnnotationFile(str(file_path))
            for image, each in zip(file.images.values(), names, strict=True):
                image["file_name"] = each
        for image in file.images.values():
            if (group := image.get(source.group_by or SEQUENCE)) not in (None, ""):
                found.groups[str(folder / image_name(image))] = str(group)
        add_split(found, name, file, folder, ledger)
        if edited:
            found.splits[name].dataset["ann_file"] = {
                "images": list(file.images.values()),
                "categories": file.categories,
                "annotations": file.scorable_annotations(),
            }
    return found


def _mostly_masks(file: AnnotationFile) -> bool:
    masked = sum(isinstance(each, dict) and has_mask(each) for each in file.annotations)
    return 2 * masked > len(file.annotations)


def add_split(
    found: Survey,
    name: str,
    file: AnnotationFile,
    folder: Path,
    ledger: Ledger,
    places: Sequence[str] = (),
) -> None:
    """Among masks, a box in ``file`` becomes its own mask.

    ``places`` tell where each annotation stands in the user's files, if not in ``file``.
    """
    if name == "train":
        found.has_masks = _mostly_masks(file)
    listed = Counter(map(image_name, file.images.values()))
    repeats = file.merge_repeats()
    paths = {key: str(folder / image_name(image)) for key, image in file.images.items()}
    names, objects, crowds, odd = file.category_names(), defaultdict(list), Counter[str](), []
    boxes: dict[str, array] = defaultdict(lambda: array("f"))  # LVIS has over a million

    def place(index: int) -> str:
        return places[index] if places else f"{file.path}: annotations[{index}]"

    for index, annotation in enumerate(file.annotations):
        if not (fault := file.fault_of(annotation)):
            if has_mask(annotation) != found.has_masks:
                odd.append(index)
                if found.has_masks:
                    annotation["segmentation"] = box_as_mask(annotation)
            fault = file.mask_fault_of(annotation) if found.has_masks else None
        if index in repeats:
            continue
        if fault and file.says_empty(annotation):
            ledger.join(2)  # it and its image make one sample, which is background
        elif fault:
            ledger.fault(f"{place(index)} {fault}", 1)
        elif is_trained_on(annotation):
            found.has_run_lengths |= isinstance(annotation.get("segmentation"), dict)
            objects[paths[annotation["image_id"]]].append(names[annotation["category_id"]])
            if annotation.get(LABELLED_BY) == MODEL:
                path = paths[annotation["image_id"]]
                found.drafts[path] = found.drafts.get(path) or annotation.get(UNKNOWN) is True
            photo, (x, y, width, height) = file.images[annotation["image_id"]], annotation["bbox"]
            wide, high = photo["width"], photo["height"]
            corners = x / wide, y / high, (x + width) / wide, (y + height) / high
            boxes[paths[annotation["image_id"]]].extend(corners)
            if name == "train" and index % (1 + len(file.annotations) // SIZES_KEPT) == 0:
                found.object_sizes.append(((width * height) ** 0.5, wide, high))
        else:
            crowds[names[annotation["category_id"]]] += 1
    counts = Counter(each for own in objects.values() for each in own)
    if odd:
        what = "no mask, so their box is their mask" if found.has_masks else "masks, unlike most"
        unused = "" if found.has_masks else ". Only their boxes are used"
        ledger.note(f"{len(odd):,} {name} objects have {what}, such as {place(odd[0])}{unused}")
    _list_crowds(file.path, crowds, counts, ledger)
    for path in (path for path, times in listed.items() if times > 1):
        ledger.fault(f"{file.path} lists {folder / path} {listed[path]} times. It counts once")
    if repeats:
        first = place(min(repeats))
        ledger.note(
            f"{len(repeats):,} repeated {name} objects count once, such as {first}", len(repeats)
        )
    found.unboxed |= {paths[key] for key in file.unboxed_images()}
    sizes: dict = {paths[key]: (x.get("width"), x.get("height")) for key, x in file.images.items()}
    dataset = {
        "type": "AnnotatedImages",
        "ann_file": file.path,
        "data_prefix": {"img": str(folder)},
    }
    found.splits[name] = Split(
        Path(file.path), counts, dataset, sizes, {}, dict(objects), dict(boxes)
    )
    found.classes = union([found.classes, names.values()])


def _list_crowds(path: str, crowds: Counter[str], counts: Counter[str], ledger: Ledger) -> None:
    if total := crowds.total():
        ledger.note(f"{path} marks {total:,} regions as crowds, which are not trained on", total)
    if mostly := [name for name, count in crowds.items() if count > max(1, counts[name])]:
        ledger.fault(
            f"{path} marks most objects of {some_of(mostly)} as crowds, which are neither trained "
            "on nor scored. If they are single objects, set their `iscrowd` to 0"
        )
