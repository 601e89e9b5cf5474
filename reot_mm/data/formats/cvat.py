"""CVAT for images: one XML file."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from globox import BoundingBox

from reot_mm.data.images import find_split_images
from reot_mm.data.survey import SPLITS, Source, Survey, split_named, split_paths
from reot_mm.data.text import start_of
from reot_mm.errors import BadValue

from .objects import LabelledObjects, as_path, box_around, label_files, read_xml, survey_of

TITLE = "CVAT for images (.xml)"
FLAGS = ("val", "images", "val_images")


def recognises(path: Path, source: Source) -> bool:
    return path.suffix.lower() == ".xml"


def files_in(folder: Path) -> list[Path]:
    return [each for each in label_files(folder, ".xml")[:5] if b"<annotations" in start_of(each)]


def survey(path: Path, source: Source) -> Survey:
    splits, declared = dict[str, LabelledObjects](), list[str]()
    files = split_paths(path, source.val)
    for name, file in files.items():
        root = read_xml(file)
        if root.find("image") is None:
            raise BadValue(
                f"{file} has no <image>. Export it as 'CVAT for images'; for Pascal VOC, name the "
                "folder."
            )
        declared += [each.text or "" for each in root.iterfind("meta//labels/label/name")]
        subsets = defaultdict(list)
        for image in root.iterfind("image"):
            subsets[image.get("subset", "")].append(image)
        # A project's export has all its splits in one file.
        divided = len(files) == 1 and any(split_named(x) in ("train", None) for x in subsets)
        for subset, images in subsets.items():
            own = (divided and split_named(subset)) or name
            names = [str(as_path(each.get("name", ""))) for each in images]
            folder = find_split_images(file, names, source, own)
            if (inner := file.parent / "images" / subset).is_dir() and folder == file.parent:
                folder = inner if (inner / names[0]).is_file() else folder
            split = splits.setdefault(own, LabelledObjects(file))
            for image, listed in zip(images, names, strict=True):
                if split.add_image(folder / listed, (image.get("width"), image.get("height"))):
                    _add_shapes(split, f"{file}: {listed}", image)
    return survey_of("cvat", {name: splits[name] for name in SPLITS if name in splits}, declared)


def _add_shapes(split: LabelledObjects, where: str, image: Element) -> None:
    for number, shape in enumerate((each for each in image if each.tag != "tag"), 1):
        with split.reading(place := f"{where}, shape {number}"):
            if float(shape.get("rotation", 0)) % 180:
                raise BadValue("it is rotated, and only upright boxes are read")
            if shape.tag == "box":
                split.add(place, BoundingBox.from_cvat(shape))
            elif shape.tag == "polygon":
                polygon = list(map(float, re.split("[,;]", shape.attrib["points"])))
                split.add(place, box_around(shape.attrib["label"], [polygon]), [polygon])
            else:
                raise BadValue(f"it is a {shape.tag}, which is not read. Export as COCO instead")
