"""Which images class folders or a list file name. Needs no toolkit, so `reot inspect` shares it."""

import re
from collections.abc import Iterator
from pathlib import Path

from reot_mm.engine.limits import MAX_CLASSES, check_class_count
from reot_mm.engine.text import class_name, numbered_lines

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
LEFTOVERS = {"__macosx", "thumbs.db", "desktop.ini"}
PATH_AND_LABEL = re.compile(r'"?(.*[^\s,;"])"?[\s,;]+"?([0-9]{1,18})(?:\.0+)?"?[\s,;]*')
# A file name of a known kind, or one of any kind before a label.
NAMES_IMAGE = re.compile(
    rf'[^\s*(]({"|".join(map(re.escape, IMAGE_SUFFIXES))})|\S\.[a-z]\w{{1,4}}"?[\s,;]+"?\d+\W*$',
    re.IGNORECASE,
)
LONGEST_LINE = 5000


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def _is_leftover(name: str) -> bool:
    """What file managers and notebooks leave behind."""
    return name.startswith(".") or name.lower() in LEFTOVERS


def files_under(folder: Path) -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        if not _is_leftover(path.name):
            yield from files_under(path) if path.is_dir() else [str(path)]


def class_folders(root: Path) -> dict[str, Path]:
    folders = [
        path for path in sorted(root.iterdir()) if path.is_dir() and not _is_leftover(path.name)
    ]
    check_class_count(len(folders), root)
    by_name: dict[str, Path] = {}
    for folder in folders:
        if by_name.setdefault(class_name(folder.name), folder) != folder:
            raise ValueError(f"{root} has two folders named {folder.name}. Merge them.")
    return by_name


def read_image_list(
    path: str | Path, num_classes: int = MAX_CLASSES
) -> tuple[list[tuple[str, int]], list[str]]:
    """The images with their labels, and what is wrong with the other lines."""
    lines = [(number, line) for number, line in numbered_lines(path) if line.strip(",;")]
    # Lines above the first image are a title or a header.
    names_image = (NAMES_IMAGE.search(line[:LONGEST_LINE]) for _, line in lines)
    first = next((index for index, found in enumerate(names_image) if found), 0)
    samples, faults = [], []
    for number, line in lines[first:]:
        fields = PATH_AND_LABEL.fullmatch(line) if len(line) < LONGEST_LINE else None
        # In "1.jpg 3 7" the path would end in " 3".
        if (
            fields
            and int(fields[2]) < num_classes
            and not re.search(r"\.\w+[\s,;]+\d+$", fields[1])
        ):
            samples.append((fields[1].replace("\\", "/"), int(fields[2])))
        else:
            faults.append(
                f"{path}, line {number}: expected a path, a space and a label from 0 to "
                f"{num_classes - 1}; got {line[:200]!r}."
            )
    if not samples:
        raise ValueError(
            faults[0] if faults else f"{path} lists no images. Write a line PATH LABEL for each."
        )
    return samples, faults
