"""Pascal VOC: an XML file for each image. Objects marked ``difficult`` count like any other."""

from collections.abc import Iterable
from pathlib import Path

from globox import BoundingBox

from reot_mm.data.survey import SPLITS, Source, Survey, split_called, split_paths
from reot_mm.data.text import numbered_lines, start_of

from .objects import (
    LabelledObjects,
    Photos,
    as_path,
    inner_folder,
    label_files,
    read_each_split,
    read_xml,
    survey_of,
    training_folder,
)

TITLE = "Pascal VOC (a folder of .xml)"
FLAGS = ("val", "images", "val_images")


def _label_folder(path: Path) -> Path:
    return inner_folder(path, ("Annotations", "annotations", "labels", "xmls"))


def _is_voc(file: Path) -> bool:
    start = start_of(file)
    return b"<annotation" in start and b"<annotations" not in start


def recognises(path: Path, source: Source) -> bool:
    if not path.is_dir():
        return False
    files = label_files(training_folder(_label_folder(training_folder(path))), ".xml")
    return any(map(_is_voc, files[:5]))


def survey(path: Path, source: Source) -> Survey:
    folder = training_folder(_label_folder(training_folder(path)))
    if "train" not in (lists := _lists(folder.parent / "ImageSets/Main")):
        return survey_of("voc", read_each_split(folder, source, _read_folder))
    photos, splits = Photos(folder, source.images), {}
    for name in SPLITS:
        if name == "val" and source.val:
            splits[name] = _read_folder(split_paths(folder, source.val)[name], source.val_images)
        elif name in lists:
            files = (folder / f"{stem}.xml" for _, stem in numbered_lines(lists[name]))
            splits[name] = _read(lists[name], files, photos)
    return survey_of("voc", splits)


def _lists(folder: Path) -> dict[str | None, Path]:
    files = label_files(folder, ".txt")
    lists = {split_called(each.stem): each for each in files}
    both = [each for each in files if each.stem.lower() == "trainval"]
    if both and "train" not in lists:
        lists["train"] = both[0]
        lists.pop("val", None)  # it is a part of that
    return lists


def _read_folder(path: Path, images: Path | None) -> LabelledObjects:
    folder = _label_folder(path)
    split = _read(folder, label_files(folder, ".xml"), Photos(folder, images))
    split.report_nested(".xml", _is_voc)
    return split


def _read(path: Path, files: Iterable[Path], photos: Photos) -> LabelledObjects:
    split = LabelledObjects(path)
    for file in files:
        if not file.is_file():
            split.faults.append(f"{path} lists {file}, which is missing")
            continue
        with split.reading(file):
            root = read_xml(file)
            listed = photos.folders[-1] / as_path(root.findtext("filename") or file.stem).name
            size = [root.findtext(f"size/{side}") for side in ("width", "height")]
            if not split.add_image(photos.find(file.stem, listed) or listed, size):
                continue
            for number, node in enumerate(root.findall("object"), 1):
                with split.reading(place := f"{file}: object {number}"):
                    split.add(place, BoundingBox.from_xml(node))
    return split
