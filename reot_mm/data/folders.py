"""Which images a folder holds. Needs no toolkit, so `reot inspect` shares it."""

import re
from collections.abc import Iterator
from pathlib import Path

from reot_mm.errors import BadValue

from .limits import check_class_count
from .text import class_name

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
LEFTOVERS = {"__macosx", "thumbs.db", "desktop.ini"}


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def _is_leftover(name: str) -> bool:
    """What file managers and notebooks leave behind."""
    return name.startswith(".") or name.lower() in LEFTOVERS


def files_under(folder: Path) -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        if not _is_leftover(path.name):
            yield from files_under(path) if path.is_dir() else [str(path)]


def matching(folder: Path, pattern: str) -> list[Path]:
    """``glob`` in either case, since Windows does not mind ``TRAIN.JSON``."""
    return sorted(folder.glob(re.sub("[a-z]", lambda x: f"[{x[0]}{x[0].upper()}]", pattern)))


def class_folders(root: Path) -> dict[str, Path]:
    folders = [
        path for path in sorted(root.iterdir()) if path.is_dir() and not _is_leftover(path.name)
    ]
    check_class_count(len(folders), root)
    by_name: dict[str, Path] = {}
    for folder in folders:
        if by_name.setdefault(class_name(folder.name), folder) != folder:
            raise BadValue(f"{root} has two folders named {folder.name}. Merge them.")
    return by_name
