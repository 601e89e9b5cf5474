"""CVAT for images: one XML file."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import hotcoco
import numpy as np
from globox import BoundingBox

from reot_mm.checks import some_of
from reot_mm.data.annotation_fields import corners
from reot_mm.data.images import locate_images
from reot_mm.data.ledger import Ledger
from reot_mm.data.survey import SPLITS, Source, Survey, split_called, split_named, split_paths
from reot_mm.data.text import start_of
from reot_mm.errors import BadValue

from .objects import LabelledObjects, Shape, as_path, box_shape, label_files, read_xml, survey_of

TITLE = "CVAT for images (.xml)"
FLAGS = ("val", "images", "val_images", "subset")


def recognises(path: Path, source: Source) -> bool:
    return path.suffix.lower() == ".xml"


def holds_labels(file: Path) -> bool:
    return file.suffix.lower() == ".xml" and b"<annotations" in start_of(file)


def files_in(folder: Path) -> list[Path]:
    return list(filter(holds_labels, label_files(folder, ".xml")[:5]))


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    splits, declared = dict[str, LabelledObjects](), list[str]()
    files = split_paths(path, source.val)
    for name, file in files.items():
        root = read_xml(file)
        ledger.open(file)
        if root.find("image") is None:
            raise BadValue(
                f"{file} has no <image>. Export it as 'CVAT for images'; for Pascal VOC, name the "
                "folder."
            )
        if tracks := len(root.findall("track")):
            ledger.fault(f"{file}: {tracks} tracks are left out. Export as 'CVAT for images'")
        if tags := len(root.findall("image/tag")):
            ledger.note(f"{file}: {tags:,} tags of whole images are not objects, and are left out")
        declared += [each.text or "" for each in root.iterfind("meta//labels/label/name")]
        subsets = defaultdict(list)
        for image in root.iterfind("image"):
            subsets[image.get("subset", "")].append(image)
        for subset, own in _splits_of(file, subsets, name, source).items():
            images = subsets[subset]
            listed = [as_path(each.get("name", "")).as_posix() for each in images]
            folder, names = locate_images(file, listed, source, own or name, subset)
            if own is None:
                ledger.fault(
                    f"{file}: the {len(images):,} images of the subset {subset!r} are left out, "
                    f"since it may be any split. Say which, as in --subset '{subset}=val'"
                )
                for each in names:
                    ledger.open(folder / each)
                continue
            split = splits.setdefault(own, LabelledObjects(file, ledger))
            for image, each in zip(images, names, strict=True):
                _add_image(split, folder / each, f"{file}: {each}", image)
    return survey_of("cvat", {name: splits[name] for name in SPLITS if name in splits}, declared)


def _splits_of(
    file: Path, subsets: Collection[str], own: str, source: Source
) -> dict[str, str | None]:
    """A project's export has all its splits in one file. ``own`` is the split of the file."""
    if own != "train" or len(subsets) == 1:
        return dict.fromkeys(subsets, own)
    named = {
        x: source.given_split(x) or split_called(x or "default") or split_named(x) for x in subsets
    }
    if "train" not in named.values():
        raise BadValue(
            f"Cannot tell which of the subsets of {file} to train on: {some_of(list(subsets))}. "
            "Say so with --subset NAME=train."
        )
    return named


def _add_image(split: LabelledObjects, photo: Path, where: str, image: Element) -> None:
    with split.ledger.reading(where, 0):
        size = split.add_image(photo, where, (image.get("width"), image.get("height")))
        shapes = enumerate((each for each in image if each.tag != "tag"), 1)
        split.add_shapes([(f"{where}, shape {n}", x) for n, x in shapes], partial(_shape, size))


def _shape(size: tuple[int, int], place: str, node: Element) -> Shape:
    if node.tag == "box":
        shape = box_shape(place, BoundingBox.from_cvat(node), float(node.get("rotation", 0)))
    elif node.tag == "polygon":
        points = list(map(float, re.split("[,;]", node.attrib["points"])))
        if len(points) % 2:
            raise BadValue("its points must be pairs of numbers")
        shape = Shape(place, node.attrib["label"], points)
    elif node.tag == "mask":
        shape = _painted(size, place, node)
    else:
        raise BadValue(f"it is a {node.tag}, and only boxes, polygons and masks are read")
    return shape._replace(group=int(node.get("group_id") or 0) or None)


def _painted(size: tuple[int, int], place: str, node: Element) -> Shape:
    """Its runs go row by row through its box, and the first is of background."""
    box = [int(float(node.attrib[key])) for key in ("left", "top", "width", "height")]
    left, top, width, height = box
    runs = [int(each) for each in node.attrib["rle"].split(",")]
    if min(box) < 0 or left + width > size[0] or top + height > size[1]:
        raise BadValue("its mask reaches outside the image")
    if sum(runs) != width * height:
        raise BadValue("its runs do not fill its box")
    mask = np.zeros(size[::-1], np.uint8, order="F")
    inside = np.repeat(np.arange(len(runs)) % 2, runs).reshape(height, width)
    mask[top : top + height, left : left + width] = inside
    return Shape(place, node.attrib["label"], corners(box), painted=hotcoco.mask.encode(mask))
