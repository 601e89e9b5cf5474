"""Pascal VOC: an XML file for each image. Objects marked ``difficult`` count like any other."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element

from globox import BoundingBox

from reot_mm.data.folders import is_image
from reot_mm.data.ledger import Ledger
from reot_mm.data.survey import SPLITS, Source, Survey, split_called, split_paths
from reot_mm.data.text import numbered_lines, start_of

from .objects import (
    LabelledObjects,
    Photos,
    Shape,
    as_path,
    box_shape,
    first_label_files,
    inner_folder,
    label_files,
    label_files_under,
    read_each_split,
    read_xml,
    survey_of,
    training_folder,
)

TITLE = "Pascal VOC (a folder of .xml)"
FLAGS = ("val", "images", "val_images", "subset")


def _label_folder(path: Path) -> Path:
    return inner_folder(path, ("Annotations", "annotations", "labels", "xmls"))


def holds_labels(file: Path) -> bool:
    start = start_of(file) if file.suffix.lower() == ".xml" else b""
    return b"<annotation" in start and b"<annotations" not in start


def recognises(path: Path, source: Source) -> bool:
    if not path.is_dir():
        return False
    folder = training_folder(_label_folder(training_folder(path)))
    return any(map(holds_labels, first_label_files(folder, ".xml", folder != path)))


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    def read_folder(path: Path, images: Path | None) -> LabelledObjects:
        folder = _label_folder(path)
        files = label_files_under(folder, holds_labels, ".xml", source)
        return _read(LabelledObjects(folder, ledger), files, Photos(folder, images))

    folder = training_folder(_label_folder(training_folder(path)))
    lists = _lists(folder, source, ledger)
    if not lists:
        return survey_of("voc", read_each_split(folder, source, read_folder))
    photos, splits = Photos(folder, source.images), {}
    for name in SPLITS:
        if name == "val" and source.val:
            splits[name] = read_folder(split_paths(folder, source.val)[name], source.val_images)
        elif files := lists.get(name):
            split = LabelledObjects(next(iter(files.values())), ledger)
            for file in [each for each in files if not each.is_file()]:
                ledger.fault(f"{files.pop(file)} lists {file}, which is missing")
            splits[name] = _read(split, files, photos)
    return survey_of("voc", splits)


def _lists(folder: Path, source: Source, ledger: Ledger) -> dict[str, dict[Path, Path]]:
    """Each split's label files, with the list in ``ImageSets/Main`` that names each."""
    lists: dict[str, dict[Path, Path]] = defaultdict(dict)
    for file in label_files(folder.parent / "ImageSets/Main", ".txt"):
        ledger.open(file)
        both = "trainval" if file.stem.lower() == "trainval" else None
        lines = [line for _, line in numbered_lines(file)]
        if split := source.given_split(file.stem) or split_called(file.stem) or both:
            stems = (as_path(x).with_suffix("") if is_image(x) else as_path(x) for x in lines)
            lists[split] |= {folder / f"{stem}.xml": file for stem in stems}
        elif not all(line.split()[-1] in ("-1", "0", "1") and " " in line for line in lines):
            ledger.fault(  # unlike VOC's lists of one class, which have a second column
                f"{file} is not read, since it may be any split. Say which, as in --subset "
                f"'{file.stem}=val'"
            )
    pool = lists.pop("trainval", None)
    if (pool or any(lists.values())) and not lists.get("train"):
        every = label_files_under(folder, holds_labels, ".xml", source)
        scored = {file for files in lists.values() for file in files}
        pool = pool or dict.fromkeys(every, folder)
        lists["train"] = {file: listed for file, listed in pool.items() if file not in scored}
    return lists if lists.get("train") else {}


def _read(split: LabelledObjects, files: Iterable[Path], photos: Photos) -> LabelledObjects:
    for file in files:
        split.ledger.open(file)
        with split.ledger.reading(file, 0):
            root = read_xml(file)
            listed = photos.folders[-1] / as_path(root.findtext("filename") or file.stem).name
            size = [root.findtext(f"size/{side}") for side in ("width", "height")]
            if (photo := photos.find(file, listed)) is None:  # the survey reports it as missing
                photo = file.parent / listed.name if listed.is_file() else listed
            split.add_image(photo, file, size)
            nodes = enumerate(root.findall("object"), 1)
            split.add_shapes([(f"{file}: object {n}", node) for n, node in nodes], _shape)
    return split


def _shape(place: str, node: Element) -> Shape:
    degrees = node.findtext("attributes/attribute[name='rotation']/value")  # as CVAT exports it
    return box_shape(place, BoundingBox.from_xml(node), float(degrees or 0))
