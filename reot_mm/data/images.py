"""Finds the images that a file names."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from reot_mm.errors import FileFault

from .decoder import upright_size
from .folders import is_image
from .survey import Source, Survey, existing, split_named

PROBES = 20  # images that are looked for in each candidate folder
FRAME_SUFFIXES = (".PNG", ".png", ".jpg", ".JPG", ".jpeg")
FOREIGN = re.compile(r"/|\.\./|[a-zA-Z]:/|\w+://")  # how a path on another machine starts


def probes(names: Sequence[str]) -> Sequence[str]:
    return names[:: max(1, len(names) // PROBES)]


def _folders(file: Path, given: Path | None, others: Sequence[Path]) -> list[Path]:
    """``others`` were given for other splits, whose different images may have the same names.

    So a folder that is named after this split comes before them.
    """
    if given is not None:
        return [existing(given)]
    words = [file.stem, *reversed(re.split(r"[_.-]", file.stem))]
    inner = [part for word in words for part in (word, f"{word}2017", f"images/{word}")]
    others = list(map(existing, others))
    roots = (file.parent, file.parent.parent)
    named = [root / part for root in (*roots, *(each.parent for each in others)) for part in inner]
    usual = [root / part for root in roots for part in (*inner, "", "images", "data")]
    return [*named, *others, *usual] if others else usual


def _fullest(folders: Sequence[Path], names: Sequence[str]) -> tuple[int, Path]:
    found = {x: sum((x / name).is_file() for name in probes(names)) for x in folders}
    return max(found.values()), max(found, key=found.__getitem__)


def find_image_folder(file: Path, names: Sequence[str]) -> Path:
    """The usual place that holds most of the images; the file's own folder if none holds any."""
    found, folder = _fullest(_folders(file, None, ()), names)
    return folder if found else file.parent


def locate_images(
    file: Path,
    names: list[str],
    source: Source,
    split: str,
    subset: str = "",
    noted: Path | None = None,
) -> tuple[Path, list[str]]:
    """Their folder, and their names in it. ``subset`` may be a folder of their own, and ``noted``
    is the one that the file itself names.
    """
    flags = {"val": source.val_images, "train": source.images}
    others = [] if split == "train" else list(filter(None, flags.values()))
    folders = _folders(file, given := flags.get(split), others)
    if noted and not given:
        folders.insert(0, noted)
    if subset:
        folders[:0] = [(existing(given) if given else file.parent / "images") / subset]
    best = 0, existing(given) if given else file.parent, names
    for spelt in _spellings(names, given is not None):
        found, folder = _fullest(folders, spelt)
        if found > best[0] and len(set(spelt)) == len(set(names)):
            best = found, folder, spelt
        if best[0] == len(probes(names)):
            break
    return best[1:]


def _spellings(names: list[str], moved: bool) -> Iterator[list[str]]:
    """As written; with the suffix that a video's frames get; without a server's folders."""
    yield names
    if not all(map(is_image, names)):
        yield from ([x if is_image(x) else x + suffix for x in names] for suffix in FRAME_SUFFIXES)
    if moved or any(map(FOREIGN.match, names)):
        paths = [name.rpartition("?d=")[2].split("/") for name in names]  # Label Studio's links
        # Without its split's name, a path would lead to another split's namesake.
        least = [1 + bool(not moved and x[1:] and split_named(x[-2])) for x in paths]
        for kept in range(max(map(len, paths), default=0), 0, -1):
            yield ["/".join(x[-max(kept, n) :]) for x, n in zip(paths, least, strict=True)]


def typical_side(survey: Survey) -> int | None:
    """The median of the shorter side, over a few training images."""
    sides = []
    for path in probes(list(survey.splits["train"].images)):
        with suppress(FileFault):  # the survey's faults name it
            sides.append(min(upright_size(path)))
    return int(np.median(sides)) if sides else None
