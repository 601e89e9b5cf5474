"""A text file with a line ``PATH LABEL`` for each image."""

import re
from collections import Counter
from pathlib import Path

from reot_mm.data.folders import IMAGE_SUFFIXES
from reot_mm.data.images import locate_images
from reot_mm.data.ledger import Ledger
from reot_mm.data.limits import MAX_CLASSES
from reot_mm.data.survey import (
    Source,
    Split,
    Survey,
    labelled_images,
    read_splits,
    split_paths,
    union,
)
from reot_mm.data.text import numbered_lines, start_of
from reot_mm.errors import BadValue

from .single_labels import MULTI_LABEL, one_class_each

PATH_AND_LABEL = re.compile(r'"?(.*[^\s,;"])"?[\s,;]+"?([0-9]{1,18})(?:\.0+)?"?[\s,;]*')
# A file name of a known kind, or one of any kind before a label.
NAMES_IMAGE = re.compile(
    rf'[^\s*(]({"|".join(map(re.escape, IMAGE_SUFFIXES))})|\S\.[a-z]\w{{1,4}}"?[\s,;]+"?\d+\W*$',
    re.IGNORECASE,
)
SEVERAL_LABELS = re.compile(r"\.\w+([\s,;|]+\d+){2,}$")
LONGEST_LINE = 5000

TITLE = "a list of images and labels (.txt)"
FLAGS = ("val", "images", "val_images")


def recognises(path: Path, source: Source) -> bool:
    if source.label or source.image_column:
        return False
    if path.suffix.lower() in (".csv", ".tsv") and lists_images(path):
        # With class names, or with more columns, it is a table.
        lines = start_of(path).decode(errors="replace").splitlines()[:1000]
        pairs = [path_and_label(line.strip()) for line in lines if NAMES_IMAGE.search(line)]
        plain = [pair for pair in pairs if pair and not re.search("[,;\t]", pair[0])]
        if 2 * len(plain) <= len(pairs):
            return False
        # In a table, numbers that do not run from 0 are codes, which name the classes.
        has_cells = any(re.search("[,;\t]", line) for line in lines if NAMES_IMAGE.search(line))
        return not has_cells or _counts_from_zero(path)
    return path.suffix.lower() in (".txt", ".lst")


def _counts_from_zero(path: Path) -> bool:
    lines = (line for _, line in numbered_lines(path) if NAMES_IMAGE.search(line[:LONGEST_LINE]))
    labels = {pair[1] for pair in map(path_and_label, lines) if pair}
    return max(labels, default=0) == len(labels) - 1


def holds_labels(file: Path) -> bool:
    if file.suffix.lower() not in (".txt", ".lst", ".csv", ".tsv"):
        return False
    lines = start_of(file).lower().split(b"\n")[:100]
    return 2 * sum(map(_names_image, lines)) >= max(1, sum(bool(each.strip()) for each in lines))


def lists_images(path: Path) -> bool:
    """A file of molecules may name pictures too, but then it has a column of SMILES."""
    start = start_of(path).lower()
    has_smiles = any(b"smiles" in line and not _names_image(line) for line in start.splitlines())
    return _names_image(start) and not has_smiles


def _names_image(text: bytes) -> bool:
    return any(suffix.encode() in text for suffix in IMAGE_SUFFIXES)


def read_image_list(
    path: str | Path, num_classes: int = MAX_CLASSES
) -> tuple[list[tuple[str, int]], list[str]]:
    """The images with their labels, and what is wrong with the other lines."""
    lines = [(number, line) for number, line in numbered_lines(path) if line.strip(",;")]
    parsed = [path_and_label(line) for _, line in lines]
    names_image = (NAMES_IMAGE.search(line[:LONGEST_LINE]) for _, line in lines)
    first = next((index for index, found in enumerate(names_image) if found), 0)
    largest = max((sample[1] for sample in parsed[first:] if sample), default=0)
    samples, faults = [], []
    for index, ((number, line), sample) in enumerate(zip(lines, parsed, strict=True)):
        # Above the first image stands a title or a header; or an image without a suffix.
        if index < first and (sample is None or (" " in sample[0] and sample[1] > largest + 1)):
            continue
        if sample and sample[1] < num_classes and not (index < first and " " in sample[0]):
            samples.append(sample)
        else:
            faults.append(
                f"{path}, line {number}: expected two columns, a path and a label from 0 to "
                f"{num_classes - 1}; got {line[:200]!r}."
                + f" {MULTI_LABEL}."
                * bool(SEVERAL_LABELS.search(line[:LONGEST_LINE]))
            )
    if not samples:
        raise BadValue(
            faults[0] if faults else f"{path} lists no images. Write a line PATH LABEL for each."
        )
    return samples, faults


def path_and_label(line: str) -> tuple[str, int] | None:
    fields = PATH_AND_LABEL.fullmatch(line) if len(line) < LONGEST_LINE else None
    # In "1.jpg 3 7" the path would end in " 3", and after pandas's index it would start with "0,".
    if not fields or re.search(r"\.\w+[\s,;]+\d+$|^\d+[,;\t]", fields[1]):
        return None
    return fields[1].replace("\\", "/"), int(fields[2])


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    def read(name: str, path: Path) -> Split:
        samples, faults = read_image_list(path)
        ledger.open(path, len(samples) + len(faults))
        for fault in faults:
            ledger.fault(fault, 1)
        listed = [file for file, _ in samples]
        folder, files = locate_images(path, listed, source, name)
        rows = ((str(folder / x), str(label)) for x, (_, label) in zip(files, samples, strict=True))
        labels = one_class_each(path, rows, ledger)
        dataset = {"type": "ImageList", "ann_file": str(path), "data_prefix": str(folder)}
        if faults or files != listed or len(labels) < len(samples):
            edited.append(name)
        return Split(path, Counter(labels.values()), dataset, dict.fromkeys(labels), labels)

    edited: list[str] = []  # the splits that training cannot read as they are
    splits = read_splits(split_paths(path, source.val), read, ledger)
    largest = max(map(int, union(split.counts for split in splits.values())), default=0)
    classes = list(map(str, range(largest + 1)))
    for name in edited:
        splits[name] = labelled_images(splits[name].path, splits[name].labels, classes)
    return Survey("list", "images", classes, splits)
