"""Which files of a folder are the user's data. Needs no toolkit, so `reot inspect` shares it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from reot_mm.errors import BadValue

from .limits import check_class_count
from .text import class_name, start_of

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp"),
    *(".ppm", ".pgm", ".tif", ".tiff", ".webp"),
)
LEFTOVERS = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "work_dirs"}
OUR_ENDINGS = (
    ".train.json",
    ".val.json",
    ".test.json",
    ".split.json",
    ".source.json",
    ".labels.csv",
    "-classes.png",
)
SIGNATURE = "Written by reot init"  # near the start of each JSON file that it writes


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def _is_config(path: Path) -> bool:
    return path.is_file() and b"reot_mm" in start_of(path)


def is_leftover(folder: str | Path, name: str) -> bool:
    """What file managers, notebooks and our own commands leave among the data."""
    if name.startswith(".") or name.lower() in LEFTOVERS:
        return True
    if (stem := name.removesuffix(".tiles").removesuffix(".classes.txt")) != name:
        return _is_config(Path(folder, f"{stem}.py"))
    if not (name.endswith(OUR_ENDINGS) and (path := Path(folder, name)).is_file()):
        return False
    if name.endswith(".png"):
        return b"Matplotlib" in start_of(path)[:200]
    config = path.with_suffix("").with_suffix(".py")  # release 0.2.0 signed nothing
    return SIGNATURE.encode() in start_of(path)[:200] or _is_config(config)


def _entries(folder: str | Path) -> list[os.DirEntry]:
    with os.scandir(folder) as entries:
        kept = [each for each in entries if not is_leftover(folder, each.name)]
    return sorted(kept, key=lambda each: each.name)


def files_under(folder: str | Path) -> Iterator[str]:
    for entry in _entries(folder):
        path = entry.name if str(folder) == "." else entry.path
        yield from files_under(path) if entry.is_dir() else [path]


def matching(folder: Path, pattern: str) -> list[Path]:
    """``glob`` in either case, since Windows does not mind ``TRAIN.JSON``."""
    found = folder.glob(re.sub("[a-z]", lambda x: f"[{x[0]}{x[0].upper()}]", pattern))
    return sorted(each for each in found if not is_leftover(each.parent, each.name))


def _is_our_folder(folder: Path) -> bool:
    """A run's or a config's."""
    return any(map(_is_config, folder.glob("*.py"))) and not any(map(is_image, files_under(folder)))


def class_folders(root: Path) -> dict[str, Path]:
    folders = [root / each.name for each in _entries(root) if each.is_dir()]
    check_class_count(len(folders), root)
    by_name: dict[str, Path] = {}
    for folder in (each for each in folders if not _is_our_folder(each)):
        if by_name.setdefault(class_name(folder.name), folder) != folder:
            raise BadValue(f"{root} has two folders named {folder.name}. Merge them.")
    return by_name
