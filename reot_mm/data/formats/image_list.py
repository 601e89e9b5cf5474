"""A text file with a line ``PATH LABEL`` for each image."""

import re
from collections import Counter
from pathlib import Path

from reot_mm.data.folders import IMAGE_SUFFIXES
from reot_mm.data.images import find_split_images
from reot_mm.data.limits import MAX_CLASSES
from reot_mm.data.survey import Source, Split, Survey, read_splits, split_paths, union
from reot_mm.data.text import numbered_lines, start_of
from reot_mm.errors import BadValue

PATH_AND_LABEL = re.compile(r'"?(.*[^\s,;"])"?[\s,;]+"?([0-9]{1,18})(?:\.0+)?"?[\s,;]*')
# A file name of a known kind, or one of any kind before a label.
NAMES_IMAGE = re.compile(
    rf'[^\s*(]({"|".join(map(re.escape, IMAGE_SUFFIXES))})|\S\.[a-z]\w{{1,4}}"?[\s,;]+"?\d+\W*$',
    re.IGNORECASE,
)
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
        return 2 * len(plain) > len(pairs)
    return path.suffix.lower() in (".txt", ".lst")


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


def survey(path: Path, source: Source) -> Survey:
    faults: list[str] = []

    def read(name: str, path: Path) -> Split:
        samples, problems = read_image_list(path)
        files = [file for file, _ in samples]
        folder = find_split_images(path, files, source, name)
        dataset = {"type": "ImageList", "ann_file": str(path), "data_prefix": str(folder)}
        faults.extend(problems)
        faults.extend(
            f"{path} lists {file} {n} times" for file, n in Counter(files).items() if n > 1
        )
        counts = Counter(str(label) for _, label in samples)
        labels = {str(folder / file): str(label) for file, label in samples}
        return Split(path, counts, dataset, dict.fromkeys(labels), labels)

    splits = read_splits(split_paths(path, source.val), read, faults)
    largest = max(map(int, union(split.counts for split in splits.values())))
    return Survey("list", "images", list(map(str, range(largest + 1))), splits, faults)
