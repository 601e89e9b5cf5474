"""A CSV file with a column of images and one of class names, among any others."""

import re
from collections import defaultdict
from pathlib import Path

from reot_mm.data.folders import is_image
from reot_mm.data.images import find_split_images
from reot_mm.data.survey import (
    SPLITS,
    Source,
    Survey,
    labelled_images,
    read_splits,
    sorted_classes,
    spelt_twice,
    split_named,
    split_paths,
)
from reot_mm.data.table import DELIMITERS, TITLE_LINES, Row, Table, cells_of, read_table, table_from
from reot_mm.data.text import class_name, loosely, read_lines
from reot_mm.errors import BadValue

from .image_list import lists_images
from .objects import as_path, label_files

TITLE = "a CSV of images and classes"
FLAGS = ("val", "images", "val_images", "label", "image_column", "split_column")
LABEL_HEADERS = re.compile(r"(label|class)( ?name)?s?")
MEASUREMENT = re.compile(r"-?\d*[.,]\d+")
SPLIT_HEADERS = ("split", "set", "subset")
BOX_HEADERS = ("xmin", "x min", "x1", "bbox", "bbox x")


def recognises(path: Path, source: Source) -> bool:
    is_table = path.suffix.lower() in (".csv", ".tsv")
    return is_table and bool(source.image_column or lists_images(path))


def tables_in(folder: Path) -> list[Path]:
    return list(filter(lists_images, label_files(folder, ".csv") + label_files(folder, ".tsv")))


def survey(path: Path, source: Source) -> Survey:
    if len(source.label) > 1:
        raise BadValue("An image has one class. Give --label once.")
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    files, faults = split_paths(path, source.val), list[str]()
    training, header = _read(path, "train", source, None, faults)
    others = read_splits(
        {name: file for name, file in files.items() if name != "train"},
        lambda name, file: _read(file, name, source, header, faults)[0],
        faults,
    )
    for table in (training, *others.values()):
        for split, found in table.items():
            labels[split] |= found
    if not labels["train"]:
        raise BadValue(f"{path} has no training image with a class. {' '.join(faults[:1])}")
    classes = sorted_classes(name for found in labels.values() for name in found.values())
    if twice := spelt_twice(classes):
        raise BadValue(f"{path}: {twice[0]}.")
    splits = {
        name: labelled_images(files.get(name, path), labels[name], classes)
        for name in SPLITS
        if labels[name]
    }
    return Survey("table", "images", classes, splits, faults)


def read_image_table(path: Path, image_column: str | None = None) -> tuple[Table, int]:
    """With the place of its column of images."""
    if image_column:
        return (table := read_table(path, [image_column])), table.column(image_column)
    lines = read_lines(path)
    cuts = (
        (index, delimiter, cells)
        for index, line in enumerate(lines[:TITLE_LINES])
        for delimiter in DELIMITERS
        if any(map(is_image, cells := cells_of(line, delimiter)))
    )
    if not (found := list(cuts)):
        raise BadValue(f"{path} names no image file. Give its column with --image-column.")
    first, delimiter, cells = min(found, key=lambda cut: (cut[0], -len(cut[2])))
    # The header is the highest line above it that is as wide; those higher still are titles.
    width = sum(map(bool, cells))
    wide = [
        i for i in range(first) if sum(map(bool, cells_of(lines[i], delimiter))) >= min(width, 2)
    ]
    widths = [sum(map(bool, cells_of(lines[i], delimiter))) for i in wide]
    if wide:
        table = table_from(path, lines, wide[widths.index(max(widths))], delimiter)
    else:
        table = table_from(path, lines, first, delimiter, [str(n + 1) for n in range(width)])
    columns = [
        column
        for column in range(len(table.header))
        if 2 * sum(is_image(row.cells[column]) for row in table.rows if not row.fault)
        >= len(table.rows)
    ]
    return table, _only(table, columns, "the images", "--image-column")


def _only(table: Table, columns: list[int], what: str, flag: str) -> int:
    if len(columns) != 1:
        raise BadValue(
            f"Cannot tell which column of {table.path} holds {what}. Name it with {flag}: it has "
            f"{', '.join(table.header)}."
        )
    return columns[0]


def _read(
    path: Path, name: str, source: Source, trained_on: str | None, faults: list[str]
) -> tuple[dict[str, dict[str, str]], str]:
    """Each split's images with their classes, and the header of the classes.

    ``trained_on`` is that header in the training file.
    """
    table, image = read_image_table(path, source.image_column)
    headers = [loosely(each) for each in table.header]
    if boxes := [each for each in headers if each in BOX_HEADERS]:
        raise BadValue(f"{path} has boxes ({boxes[0]}). Export those as COCO, YOLO or Pascal VOC.")
    split = next((headers.index(each) for each in SPLIT_HEADERS if each in headers), None)
    if split is not None and not any(
        split_named(r.cells[split]) for r in table.rows if not r.fault
    ):
        split = None
    if source.split_column:
        split = table.column(source.split_column)
    others = [i for i, each in enumerate(headers) if each and i not in (image, split)]
    named = [i for i in others if LABEL_HEADERS.fullmatch(headers[i])]
    if source.label:
        label = table.column(source.label[0])
    elif trained_on:  # an unlabelled file's only other column may hold ids
        if not (alike := [i for i in others if headers[i] == trained_on] or named):
            raise BadValue(f"{path} has no column {trained_on!r}, as the training file has.")
        label = _only(table, alike, "the classes", "--label")
    else:
        label = _only(table, named or others, "the classes", "--label")
        if not named and any(
            MEASUREMENT.fullmatch(r.cells[label]) for r in table.rows if not r.fault
        ):
            _only(table, [], "the classes", "--label")

    rows = [row for row in table.rows if _usable(row, (image, label), split, path, faults)]
    found: dict[str, dict[str, str]] = {}
    for own in SPLITS:
        part = [r for r in rows if own == (name if split is None else split_named(r.cells[split]))]
        listed = [as_path(row.cells[image]).as_posix() for row in part]
        folder = find_split_images(path, listed, source, own)
        classes = defaultdict(list)
        for each, row in zip(listed, part, strict=True):
            classes[str(folder / each)].append(class_name(row.cells[label]))
        for each, given in classes.items():
            if len(given) > 1:
                agreed = len(set(given)) == 1
                outcome = "counts once" if agreed else "is left out, since its classes differ"
                faults.append(f"{path} lists {each} {len(given)} times. It {outcome}")
        found[own] = {each: given[0] for each, given in classes.items() if len(set(given)) == 1}
    return found, headers[label]


def _usable(
    row: Row, needed: tuple[int, int], split: int | None, path: Path, faults: list[str]
) -> bool:
    fault = row.fault
    if not fault and not all(row.cells[column] for column in needed):
        fault = "has no image or no class"
    if not fault and split is not None and not split_named(row.cells[split]):
        fault = f"has the split {row.cells[split]!r}, not train, val or test"
    faults += [f"{path}, line {row.line} is left out: it {fault}"] * bool(fault)
    return not fault
