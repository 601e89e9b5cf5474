"""Some of a split's images, as labels that `reot init` writes."""

from collections import Counter
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

from .annotation_file import AnnotationFile, image_name
from .survey import Split, labelled_images


def objects_file(split: Split) -> tuple[AnnotationFile, Path]:
    """The labels of a split of objects, and the folder of its images."""
    listed, folder = split.dataset["ann_file"], Path(split.dataset["data_prefix"]["img"])
    file = AnnotationFile(str(split.path), contents=listed if isinstance(listed, dict) else None)
    return file, folder


def part_of(whole: Split, kept: Set[str], classes: list[str]) -> Split:
    if whole.labels:
        labels = {path: name for path, name in whole.labels.items() if path in kept}
        return labelled_images(whole.path, labels, classes)
    file, folder = objects_file(whole)
    own = {key: each for key, each in file.images.items() if str(folder / image_name(each)) in kept}
    contents = {
        "images": list(own.values()),
        "categories": file.categories,
        "annotations": [a for a in file.scorable_annotations() if a["image_id"] in own],
    }
    images = {path: size for path, size in whole.images.items() if path in kept}
    objects = {path: names for path, names in whole.objects.items() if path in kept}
    counts = Counter(name for names in objects.values() for name in names)
    return Split(whole.path, counts, whole.dataset | {"ann_file": contents}, images, {}, objects)


def with_field(whole: Split, field: str, values: Mapping[str, Any], classes: list[str]) -> Split:
    """Whose labels give some images a value in that field, such as their group."""
    split = whole
    if not isinstance(whole.dataset.get("ann_file"), dict):
        split = part_of(whole, whole.images.keys(), classes)
    contents, folder = (
        split.dataset["ann_file"],
        split.dataset.get("data_prefix", {}).get("img", ""),
    )
    for entry in contents.get("images") or contents["data_list"]:
        if value := values.get(entry.get("img_path") or str(Path(folder, image_name(entry)))):
            entry[field] = value
    return split
