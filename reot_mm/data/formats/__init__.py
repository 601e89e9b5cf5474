"""Surveys users' data with the readers that training uses.

A format is a module with ``recognises(path, source)``, ``survey(path, source, ledger)``,
``holds_labels(file)``, a ``TITLE``, and ``FLAGS``: the fields of ``Source`` that it reads. One with
``files_in(folder)`` is also found by its folder.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import islice
from pathlib import Path

from reot_mm.checks import some_of
from reot_mm.data import folders as on_disk
from reot_mm.data.ledger import Ledger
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
BY_FLAG = {"yolo": yolo, "voc": voc, "labelme": labelme, "folders": class_folders}  # --format
COMMON_FLAGS = ("format", "copies", "group_by", "decode", "decisions")
TRAINING_FILES = ("annotations/instances_*.json", "annotations/*.json", "*.json", "*.txt")
TRAINING_TABLES = ("*.lst", "*.csv", "*.tsv")  # beside class folders, these only describe them
FILES_LOOKED_AT = 100_000
TRAIN = re.compile(r"(?<![a-z])train(?![a-z])|^training\.", re.IGNORECASE)


def survey_data(source: Source) -> Survey:
    """Of the labels. ``scan.check_images`` adds what only reading the images can tell."""
    top, ledger = existing(source.path), Ledger()
    path = _training_path(top, source)
    if source.format and not (path.is_dir() or source.format == "yolo"):
        raise BadValue(f"--format {source.format} is for a folder, and {path} is a file.")
    fitting = (each for each in FORMATS if each.recognises(path, source))
    if not (kind := BY_FLAG.get(source.format or "") or next(fitting, None)):
        raise BadValue(
            f"Cannot tell what kind of data {path} is.{_contents(path)} We read: "
            f"{'; '.join(kind.TITLE for kind in FORMATS)}."
        )
    survey = kind.survey(path, source, ledger)
    _close(ledger, survey, top, whole=top.is_dir() or kind in LABEL_FOLDERS)
    survey.source, survey.notes, survey.unused = source, ledger.notes, ledger.unused
    survey.faults = [*ledger.faults, *_ignored_flags(source, kind.FLAGS)]
    images = list(on_disk.IMAGE_SUFFIXES)
    survey.labels_in = {os.path.abspath(each.path): images for each in survey.splits.values()}
    survey.labels_in |= ledger.label_folders() if kind in LABEL_FOLDERS else {}
    from reot_mm.data.relabelling import relabel  # which counts with the COCO reader

    relabel(survey)
    survey.faults += survey.namesakes()
    _add_groups(survey, source.group_by)
    return survey


def _add_groups(survey: Survey, field: str | None) -> None:
    """A format whose images have fields has read its groups by itself."""
    if field == "none":
        survey.groups = {}
        return
    if field == "folder" and not survey.groups:
        paths = (path for split in survey.splits.values() for path in split.images)
        survey.groups = {path: os.path.dirname(path) for path in paths}
    if field and not survey.groups:
        raise BadValue(
            f"No image has a {field!r}. --group-by takes a field of a COCO file's images, a column "
            "of a CSV file of images, `folder` or `none`."
        )


def _close(ledger: Ledger, survey: Survey, top: Path, whole: bool) -> None:
    """``whole``: the user named all of a folder, and not one label file among others."""
    home, splits = top if top.is_dir() else top.parent, survey.splits.values()
    folders = [home] * whole + [split.path for split in splits if split.path.is_dir()]
    for split in (each for each in splits if each.images):
        parents = {os.path.abspath(x) for x in {os.path.dirname(path) for path in split.images}}
        shared = Path(os.path.commonpath(parents))
        folders += map(Path, parents) if shared in home.parents else [shared]
    ledger.close(
        sum(split.counts.total() for split in splits),
        [path for split in splits for path in split.images],
        folders,
        home,
        lambda file: whole and any(kind.holds_labels(file) for kind in FORMATS),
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
        if each.name not in (*used, *COMMON_FLAGS) and getattr(source, each.name) != each.default:
            yield f"--{each.name.replace('_', '-')} is ignored: it is for another kind of data"


def _training_path(path: Path, source: Source) -> Path:
    """A dataset's top folder stands for its training split."""
    if not path.is_dir() or BY_FLAG.get(source.format or "") in LABEL_FOLDERS:
        return path
    if not source.format and any(kind.recognises(path, source) for kind in LABEL_FOLDERS):
        return path
    folders = [
        each for each in on_disk.class_folders(path).values() if "train" in each.name.lower()
    ]
    # A class may be named "train" too, but then it holds images and no class folders.
    with_classes = [
        each for each in folders if SPLIT_NAME.search(each.name) and on_disk.class_folders(each)
    ]
    if source.format:
        return with_classes[0] if with_classes else path
    names_column = bool(source.label or source.image_column)
    with_classes = [] if names_column and image_table.tables_in(path) else with_classes
    kinds = TRAINING_FILES + (() if with_classes else TRAINING_TABLES)
    patterns = ([x for x in on_disk.matching(path, kind) if TRAIN.search(x.name)] for kind in kinds)
    beside_images = [
        x for each in folders if not with_classes for x in on_disk.matching(each, "*.json")
    ]
    files = next(filter(None, patterns), beside_images)
    found = sorted(files + with_classes)
    if not found:  # one file, without a split
        found = sorted(
            x for kind in FORMATS if hasattr(kind, "files_in") for x in kind.files_in(path)
        )
    has_classes = len(on_disk.class_folders(path)) > 1 and class_folders.recognises(path, source)
    if not found and (names_column or not has_classes):
        found = image_table.tables_in(path)
    if len(found) > 1:
        raise BadValue(f"{path} has both {found[0].name} and {found[1].name}. Name one.")
    return found[0] if found else path
