"""Each image or object of a dataset, in the one shape that ``features.embedding`` reads."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from mmengine import fileio

from .annotation_file import image_name, is_trained_on
from .image_loading import LoadImage, guard_loading
from .memory import collector_paused
from .parts import objects_file
from .survey import GROUP, Scan, Split, Survey
from .wrappers import loading_steps

Corners = tuple[float, ...]  # x1, y1, x2 and y2


@dataclass
class Photo:
    path: str
    load: Callable[[dict[str, Any]], Any]  # a pipeline's first step
    size: tuple[int, ...] = ()  # the width and height that its objects' annotations give it
    group: str = ""  # the same for a photo, its copies and its tiles
    split: str = "train"

    @cached_property
    def digest(self) -> str:
        """Of all that decides its pixels."""
        contents = fileio.get(self.path, backend_args=getattr(self.load, "backend_args", None))
        how = (type(self.load).__name__, getattr(self.load, "color_type", None))
        sides = (*map(int, self.size), *(getattr(self.load, "value_range", None) or ()))
        return hashlib.sha256(contents + repr((how, sides)).encode()).hexdigest()

    def rgb(self) -> np.ndarray:
        labelled = dict(zip(("width", "height"), self.size, strict=False), instances=())
        return as_rgb(self.load({"img_path": self.path} | labelled)["img"])


class Sample(NamedTuple):
    photo: Photo
    label: int | None
    box: Corners = ()  # none for a whole image

    @property
    def id(self) -> bytes:
        """The same wherever its file lies, and however the data is ordered or labelled."""
        return sample_id(self.photo.digest, self.box)


def sample_id(digest: str, box: Corners) -> bytes:
    return hashlib.sha256(digest.encode() + np.array(box, np.float32).tobytes()).digest()


def as_rgb(loaded: np.ndarray) -> np.ndarray:
    """Of a loading step's BGR or grey pixels."""
    return loaded[..., 2::-1] if loaded.ndim == 3 else np.dstack([loaded] * 3)


def labels_and_groups(samples: list[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """Groups are numbered by their names, so photos that were taken in a row are neighbours."""
    names = sorted({each.photo.group for each in samples})
    numbers = {name: number for number, name in enumerate(names)}
    groups = [numbers[each.photo.group] for each in samples]
    return np.array([each.label for each in samples], int), np.array(groups, int)


@collector_paused()
def samples_of_dataset(dataset: Any) -> list[Sample]:
    """The objects of a built dataset, without any wrapper's repeats, photo by photo."""
    guard_loading(dataset)
    samples = []
    for source, steps in loading_steps(dataset):
        for info in map(source.get_data_info, range(len(source))):
            path, size = (
                info["img_path"],
                (info["width"], info["height"]) if "width" in info else (),
            )
            photo = Photo(path, steps[0], size, _group_of(info))
            used = (each for each in info["instances"] if not each.get("ignore_flag"))
            samples += [Sample(photo, each["bbox_label"], tuple(each["bbox"])) for each in used]
    return samples


def _group_of(info: dict[str, Any]) -> str:
    return info.get(GROUP) or info.get("tile_of") or info["img_path"]


def samples_of_images(dataset: Any, infos: list[dict[str, Any]]) -> list[Sample]:
    """One for each of a classifier's ``infos``."""
    guard_loading(dataset)
    _, (load, *_) = next(loading_steps(dataset))
    photos = (Photo(info["img_path"], load, group=_group_of(info)) for info in infos)
    return [Sample(x, int(info["gt_label"])) for x, info in zip(photos, infos, strict=True)]


def samples_of_survey(survey: Survey, scan: Scan, groups: dict[str, str]) -> list[Sample]:
    """Of every split, as training will read them. ``groups`` has that of each usable image."""
    load = LoadImage(scan.value_range)
    labels = {name: label for label, name in enumerate(survey.classes)}
    samples = []
    for name, split in survey.splits.items():
        for path, size, labelled in _photos_of(split):
            if path in groups:
                photo = Photo(path, load, size, groups[path], name)
                samples += [Sample(photo, labels[label], box) for label, box in labelled]
    return samples


def _photos_of(split: Split) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each one's path and declared size, with the class and the box of each of its samples."""
    if split.labels or not split.objects:
        yield from ((path, (), [(label, ())]) for path, label in split.labels.items())
        return
    file, folder = objects_file(split)
    file.annotations = [x for x in file.annotations if not file.fault_of(x) and is_trained_on(x)]
    classes, by_image = file.category_names(), file.annotations_by_image()
    for key, image in file.images.items():
        labelled = [(classes[x["category_id"]], corners_of(*x["bbox"])) for x in by_image[key]]
        yield str(folder / image_name(image)), (image["width"], image["height"]), labelled


def corners_of(left: float, top: float, width: float, height: float) -> Corners:
    return left, top, left + width, top + height
