"""Each labelled image or object of a survey."""

from typing import NamedTuple

from .annotation_file import image_name, is_trained_on
from .parts import objects_file
from .survey import Split, Survey


class Labelled(NamedTuple):
    path: str
    label: str
    split: str
    box: tuple[float, ...] = ()  # left, top, width and height
    size: tuple[int, ...] = ()  # the width and height that the annotations give its image


def labelled_samples(survey: Survey) -> list[Labelled]:
    """Those of one image follow each other."""
    return [each for name, split in survey.splits.items() for each in _of_split(name, split)]


def _of_split(name: str, split: Split) -> list[Labelled]:
    if split.labels or not split.objects:
        return [Labelled(path, label, name) for path, label in split.labels.items()]
    file, folder = objects_file(split)
    file.annotations = [x for x in file.annotations if not file.fault_of(x) and is_trained_on(x)]
    classes, by_image = file.category_names(), file.annotations_by_image()
    return [
        Labelled(
            str(folder / image_name(image)),
            classes[each["category_id"]],
            name,
            tuple(each["bbox"]),
            (image["width"], image["height"]),
        )
        for key, image in file.images.items()
        for each in by_image[key]
    ]
