"""Surveys users' data with the readers that training uses.

A format is a module with ``recognises(path, source)``, ``survey(path, source)``, a ``TITLE``, and
``FLAGS``: the fields of ``Source`` that it reads. One with ``files_in(folder)`` is also found by
its folder.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import islice
from pathlib import Path

from reot_mm.checks import some_of
from reot_mm.data import folders as on_disk
from reot_mm.data.survey import (
    SPLIT_NAME,
    Source,
    Survey,
    existing,
)
from reot_mm.errors import BadValue

from . import class_folders, coco, cvat, image_list, image_table, labelme, smiles, voc, yolo

LABEL_FOLDERS = (yolo, voc, labelme)  # a label file for each image
# The first that recognises a path reads it.
FORMATS = (*LABEL_FOLDERS, class_folders, coco, cvat, image_list, image_table, smiles)
TRAINING_FILES = ("annotations/instances_*.json", "annotations/*.json", "*.json", "*.txt")
TRAINING_TABLES = ("*.lst", "*.csv", "*.tsv")  # beside class folders, these only describe them
FILES_LOOKED_AT = 100_000
TRAIN = re.compile(r"(?<![a-z])train(?![a-z])|^training\.", re.IGNORECASE)


def survey_data(source: Source) -> Survey:
    path = _training_path(existing(source.path), source)
    for kind in FORMATS:
        if kind.recognises(path, source):
            survey = kind.survey(path, source)
            survey.faults += [*_ignored_flags(source, kind.FLAGS), *survey.namesakes()]
            return survey
    raise BadValue(
        f"Cannot tell what kind of data {path} is.{_contents(path)} We read: "
        f"{'; '.join(kind.TITLE for kind in FORMATS)}."
    )


def _contents(path: Path) -> str:
    if not path.is_dir():
        return ""
    files = islice(on_disk.files_under(path), FILES_LOOKED_AT)
    kinds = Counter(Path(each).suffix.lower() or "other" for each in files)
    found = [f"{count} {suffix} files" for suffix, count in kinds.most_common(5)]
    if folders := list(on_disk.class_folders(path)):
        found.append(f"the folders {some_of(folders)}")
    return f" It holds {', '.join(found) or 'nothing'}."


def _ignored_flags(source: Source, used: Sequence[str]) -> Iterator[str]:
    for each in fields(Source)[1:]:
        if each.name not in used and getattr(source, each.name) != each.default:
            yield f"--{each.name.replace('_', '-')} is ignored: it is for another kind of data"


def _training_path(path: Path, source: Source) -> Path:
    """A dataset's top folder stands for its training split."""
    if not path.is_dir():
        return path
    if any(kind.recognises(path, source) for kind in LABEL_FOLDERS):
        return path
    folders = [
        each for each in on_disk.class_folders(path).values() if "train" in each.name.lower()
    ]
    # A class may be named "train" too, but then it holds images and no class folders.
    with_classes = [
        each for each in folders if SPLIT_NAME.search(each.name) and on_disk.class_folders(each)
    ]
    kinds = TRAINING_FILES + (() if with_classes else TRAINING_TABLES)
    patterns = ([x for x in on_disk.matching(path, kind) if TRAIN.search(x.name)] for kind in kinds)
    beside_images = [
        x for each in folders if not with_classes for x in on_disk.matching(each, "*.json")
    ]
    files = next(filter(None, patterns), beside_images)
    found = sorted(each for each in files + with_classes if not each.name.startswith("."))
    if not found:  # one file, without a split
        found = sorted(
            x for kind in FORMATS if hasattr(kind, "files_in") for x in kind.files_in(path)
        )
    if not found and not class_folders.recognises(path, source):
        found = image_table.tables_in(path)
    if len(found) > 1:
        raise BadValue(f"{path} has both {found[0].name} and {found[1].name}. Name one.")
    return found[0] if found else path
