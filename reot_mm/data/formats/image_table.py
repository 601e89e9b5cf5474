"""A CSV file with a column of images and one of class names, among any others."""

import re
from collections import defaultdict
from pathlib import Path

from reot_mm.checks import some_of
from reot_mm.data.drafts import LABELLED_BY, MODEL, UNKNOWN
from reot_mm.data.folders import is_image
from reot_mm.data.images import locate_images
from reot_mm.data.ledger import Ledger
from reot_mm.data.spreadsheet import from_cell
from reot_mm.data.survey import (
    SEQUENCE,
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
from .single_labels import MULTI_LABEL, one_class_each, refuse_joined_names

TITLE = "a CSV of images and classes"
FLAGS = (
    *("val", "images", "val_images", "subset"),
    *("label", "image_column", "split_column", "single_label"),
)
LABEL_HEADERS = re.compile(r"(label|class)( ?name)?s?")
MEASUREMENT = re.compile(r"-?\d*[.,](?!0+$)\d+")
WHOLE_NUMBER = re.compile(r"^(\d+)\.0$")  # as pandas writes a column of codes with gaps
NO_VALUE = re.compile(r"|nan|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)  # of pandas and spreadsheets
SPLIT_HEADERS = ("split", "set", "subset")
BOX_HEADERS = ("xmin", "x min", "x1", "bbox", "bbox x")


def recognises(path: Path, source: Source) -> bool:
    is_table = path.suffix.lower() in (".csv", ".tsv")
    return is_table and bool(source.image_column or lists_images(path))


def holds_labels(file: Path) -> bool:
    return file.suffix.lower() in (".csv", ".tsv") and lists_images(file)


def tables_in(folder: Path) -> list[Path]:
    return list(filter(lists_images, label_files(folder, ".csv") + label_files(folder, ".tsv")))


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    if len(source.label) > 1:
        raise BadValue(f"{MULTI_LABEL}. Give --label once.")
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    files = split_paths(path, source.val)
    survey = Survey("table", "images", [], {})
    training, header = _read(path, "train", source, None, ledger, survey)
    others = read_splits(
        {name: file for name, file in files.items() if name != "train"},
        lambda name, file: _read(file, name, source, header, ledger, survey)[0],
        ledger,
    )
    for table in (training, *others.values()):
        for split, found in table.items():
            if again := len(found.keys() & labels[split].keys()):
                ledger.fault(f"{again:,} {split} images are in two files. The last counts", again)
            labels[split] |= found
    if not labels["train"]:
        raise BadValue(f"{path} has no training image with a class. {' '.join(ledger.faults[:1])}")
    classes = sorted_classes(name for found in labels.values() for name in found.values())
    if not (source.single_label or survey.drafts):
        refuse_joined_names(path, classes)
    words = [name for name in classes if not name.isdecimal()]
    if words and 2 * len(words) < len(classes):
        ledger.fault(f"{path} has codes as classes, but also {some_of(words)}. Check those rows")
    if twice := spelt_twice(classes):
        raise BadValue(f"{path}: {twice[0]}.")
    survey.classes = classes
    survey.splits = {
        name: labelled_images(files.get(name, path), labels[name], classes)
        for name in SPLITS
        if labels[name]
    }
    return survey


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
    path: Path,
    name: str,
    source: Source,
    trained_on: str | None,
    ledger: Ledger,
    survey: Survey,
) -> tuple[dict[str, dict[str, str]], str]:
    """Each split's images with their classes, and the header of the classes.

    ``trained_on`` is that header in the training file. It adds to the survey's groups and drafts.
    """
    table, image = read_image_table(path, source.image_column)
    ledger.open(path, len(table.rows))
    headers = [loosely(each) for each in table.header]
    if boxes := [each for each in headers if each in BOX_HEADERS]:
        raise BadValue(f"{path} has boxes ({boxes[0]}). Export those as COCO, YOLO or Pascal VOC.")

    def split_of(cell: str) -> str | None:
        return source.given_split(cell) or split_named(cell)

    grouping = loosely(source.group_by or SEQUENCE)
    group = headers.index(grouping) if grouping in headers else None
    split = next((headers.index(each) for each in SPLIT_HEADERS if each in headers), None)
    if split is not None and not any(split_of(r.cells[split]) for r in table.rows if not r.fault):
        split = None
    if source.split_column:
        split = table.column(source.split_column)
    others = [i for i, each in enumerate(headers) if each and i not in (image, split, group)]
    named = [i for i in others if LABEL_HEADERS.fullmatch(headers[i])]
    if source.label:
        label = table.column(source.label[0])
    elif trained_on:  # an unlabelled file's only other column may hold ids
        if not (alike := [i for i in others if headers[i] == trained_on] or named):
            raise BadValue(f"{path} has no column {trained_on!r}, as the training file has.")
        label = _only(table, alike, "the classes", "--label")
    else:
        if not named and _has_several_ticks(table, others):
            raise BadValue(
                f"{path} has rows with a 1 in several columns. {MULTI_LABEL}. To learn one of "
                "them, name it with --label."
            )
        label = _only(table, named or others, "the classes", "--label")
        if not named and any(
            MEASUREMENT.fullmatch(r.cells[label]) for r in table.rows if not r.fault
        ):
            _only(table, [], "the classes", "--label")

    rows: dict[str, list[Row]] = {own: [] for own in SPLITS}
    for row in table.rows:
        with ledger.reading(f"{path}, line {row.line}"):
            if row.fault or not row.cells[image] or NO_VALUE.fullmatch(row.cells[label]):
                raise BadValue(f"it {row.fault or 'has no image or no class'}")
            if not (own := name if split is None else split_of(cell := row.cells[split])):
                raise BadValue(
                    f"it has the split {cell!r}, not train, val or test. Say which it is with "
                    "--subset"
                )
            rows[own].append(row)
    found, by = {}, headers.index(x) if (x := loosely(LABELLED_BY)) in headers else None
    for own, part in rows.items():
        listed = [as_path(row.cells[image]).as_posix() for row in part]
        folder, files = locate_images(path, listed, source, own)
        pairs, have_suffixes = [], 2 * sum(map(is_image, files)) >= len(files)
        for row, file in zip(part, files, strict=True):
            with ledger.reading(f"{path}, line {row.line}"):
                if have_suffixes and not (is_image(file) or (folder / file).is_file()):
                    raise BadValue(f"{file!r} is no image")  # a total, or a second header
                given = class_name(WHOLE_NUMBER.sub(r"\1", from_cell(row.cells[label])))
                pairs.append((str(folder / file), given))
                if group is not None and not NO_VALUE.fullmatch(row.cells[group]):
                    survey.groups[pairs[-1][0]] = WHOLE_NUMBER.sub(r"\1", row.cells[group])
                if by is not None and row.cells[by].lower() == MODEL:
                    flag = row.cells[headers.index(UNKNOWN)] if UNKNOWN in headers else ""
                    survey.drafts[pairs[-1][0]] = flag.lower() == "true"
        found[own] = one_class_each(path, pairs, ledger)
    return found, headers[label]


def _has_several_ticks(table: Table, columns: list[int]) -> bool:
    rows = [row.cells for row in table.rows if not row.fault]
    ticked = [i for i in columns if all(cells[i] in ("0", "1") for cells in rows)]
    return any(sum(cells[i] == "1" for i in ticked) > 1 for cells in rows)
