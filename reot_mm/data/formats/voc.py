"""Pascal VOC: an XML file for each image. Objects marked ``difficult`` count like any other."""

from collections.abc import Iterable
from pathlib import Path

from globox import BoundingBox

from reot_mm.data.survey import SPLITS, Source, Survey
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


def recognises(path: Path, source: Source) -> bool:
    if not path.is_dir():
        return False
    files = label_files(training_folder(_label_folder(training_folder(path))), ".xml")
    return any(b"<annotation" in (x := start_of(f)) and b"<annotations" not in x for f in files[:5])


def survey(path: Path, source: Source) -> Survey:
    folder = training_folder(_label_folder(training_folder(path)))
    lists = {name: folder.parent / "ImageSets/Main" / f"{name}.txt" for name in SPLITS}
    if not lists["train"].is_file():
        lists["train"] = lists["train"].with_name("trainval.txt")
        del lists["val"]  # it is a part of that
    if source.val or not lists["train"].is_file():
        splits = read_each_split(folder, source, _read_folder)
    else:
        photos = Photos(folder, source.images)
        splits = {
            name: _read(listed, (folder / f"{x}.xml" for _, x in numbered_lines(listed)), photos)
            for name, listed in lists.items()
            if listed.is_file()
        }
    return survey_of("voc", splits)


def _read_folder(path: Path, images: Path | None) -> LabelledObjects:
    folder = _label_folder(path)
    return _read(folder, label_files(folder, ".xml"), Photos(folder, images))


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
