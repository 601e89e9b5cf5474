"""The images or objects that are to get a class: a folder, a list, or the boxes of a COCO file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

from reot_mm.checks import some_of
from reot_mm.errors import BadValue

from .annotation_file import IMAGE_FOLDER, AnnotationFile, image_name, is_trained_on, read_json
from .drafts import LABELLED_BY, UNKNOWN, Draft
from .folders import is_image
from .formats.coco import add_split
from .image_loading import LoadImage
from .images import locate_images
from .ledger import Ledger
from .samples import Photo, Sample, corners_of
from .scan import Progress, check_images, scan_for_training
from .survey import Source, Survey, existing, labelled_images
from .unlabelled import images_named_by, other_files

GIVEN = "reot_given_category"  # where an object's own class waits, while all count as one
OF_ANOTHER_CLASS = (GIVEN, "second_category_id", "second_score")


@dataclass(frozen=True)
class ToLabel:
    survey: Survey  # in which all are of one class
    samples: list[Sample]
    annotations: list[dict[str, Any]]  # of objects, one for each sample
    file: dict[str, Any] | None = None  # their COCO file's contents

    @property
    def classes(self) -> list[str]:
        return list(self._names.values())

    @property
    def _names(self) -> dict[Any, str]:
        return {x["id"]: x["name"] for x in self.file["categories"]} if self.file else {}

    def given_classes(self, field: str = GIVEN) -> list[str | None]:
        names = self._names
        return [names.get(each.get(field)) for each in self.annotations]

    def take(self, kept: Sequence[bool]) -> "ToLabel":
        samples, annotations = (list(compress(x, kept)) for x in (self.samples, self.annotations))
        return replace(self, samples=samples, annotations=annotations)  # type: ignore[arg-type]

    def as_coco(self, drafts: Sequence[Draft], classes: Sequence[str]) -> dict[str, Any] | None:
        if self.file is None:
            return None
        ids = {name: key for key, name in enumerate(classes, 1)}
        annotations = [
            {"iscrowd": 0, "segmentation": [], "area": own["bbox"][2] * own["bbox"][3]}
            | {key: own[key] for key in own if key not in OF_ANOTHER_CLASS}
            | {"id": number, "category_id": ids[draft.label], "score": draft.score}
            | {UNKNOWN: draft.unknown, LABELLED_BY: draft.labelled_by}
            for number, (own, draft) in enumerate(zip(self.annotations, drafts, strict=True), 1)
        ]
        categories = [{"id": key, "name": name} for name, key in ids.items()]
        return self.file | {"categories": categories, "annotations": annotations}


def read_to_label(
    path: Path, images: Path | None, progress: Progress, name: Path | None = None
) -> ToLabel:
    """``name`` is what the user has given, if that is not ``path``."""
    path = existing(path)
    contents = read_json(str(path)) if path.suffix.lower() == ".json" else None
    if isinstance(contents, list):
        raise BadValue(f"{path} is a list, which names no images. Give a COCO file with `images`.")
    has_objects = isinstance(contents, dict) and (contents.get("annotations") or name)
    found = _objects(path, contents, images) if has_objects else _images(path, images)  # type: ignore[arg-type]
    check_images(found.survey, True, progress)
    scan = scan_for_training(found.survey)
    load, photos = LoadImage(scan.value_range), dict[str, Photo]()
    usable = found.take(
        [x.photo.path not in scan.unusable and os.path.isfile(x.photo.path) for x in found.samples]
    )
    if not usable.samples:
        what = f"Found nothing to label in {name or path}."
        raise BadValue(f"{what} {''.join(found.survey.faults[:1])}".strip())
    for each in (sample.photo for sample in usable.samples):
        photos.setdefault(each.path, replace(each, load=load, group=f"{scan.groups[each.path]:09}"))
    return replace(usable, samples=[x._replace(photo=photos[x.photo.path]) for x in usable.samples])


def _images(path: Path, folder: Path | None) -> ToLabel:
    named = list(map(os.path.abspath, images_named_by(path, folder=folder)))
    paths = list(filter(is_image, named))
    survey = Survey("folders", "images", [""], {})
    survey.splits["train"] = labelled_images(path, dict.fromkeys(paths, ""), [""])
    if others := [x for x in named if not is_image(x)] + other_files(path):
        survey.notes.append(
            f"{len(others):,} files are left out, as training would: {some_of(others)}"
        )
    return ToLabel(survey, [Sample(Photo(each, LoadImage()), None) for each in paths], [])


def _objects(path: Path, contents: dict[str, Any], images: Path | None) -> ToLabel:
    listed = contents.get("annotations")
    for each in (x for x in listed if isinstance(x, dict)) if isinstance(listed, list) else ():
        each[GIVEN], each["category_id"] = each.get("category_id"), 1
    file = AnnotationFile(str(path), contents=contents | {"categories": [{"id": 1, "name": "-"}]})
    source = Source(path, images=images or file.image_folder)
    folder, names = locate_images(
        path, list(map(image_name, file.images.values())), source, "train"
    )
    for image, name in zip(file.images.values(), names, strict=True):
        image["file_name"] = name
    survey, ledger = Survey("coco", "objects", [], {}), Ledger()
    add_split(survey, "train", file, folder, ledger)
    survey.faults, survey.notes = ledger.faults, ledger.notes
    file.annotations = [x for x in file.annotations if not file.fault_of(x) and is_trained_on(x)]
    annotations, samples = [x for own in file.annotations_by_image().values() for x in own], []
    for each in annotations:
        image = file.images[each["image_id"]]
        size = image["width"], image["height"]
        photo = Photo(str(folder / image_name(image)), LoadImage(), size)
        samples.append(Sample(photo, None, corners_of(*each["bbox"])))
    info = {"description": "Model-labelled by reot label", IMAGE_FOLDER: str(folder)}
    kept = {"images": list(file.images.values()), "categories": contents.get("categories") or []}
    return ToLabel(survey, samples, annotations, {"info": info, "licenses": []} | kept)
