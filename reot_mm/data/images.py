"""Finds the folder of a file's images, and the images that training could not read."""

import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from joblib import cpu_count
from PIL import Image
from rich.console import Console
from rich.progress import track

from .holdout import identical_groups
from .image_guard import orientation, size_fault
from .survey import Source, Survey, existing

PROBES = 20  # images that are looked for in each candidate folder


def find_image_folder(
    file: Path, names: Sequence[str], given: Path | None, others: Sequence[Path] = ()
) -> Path:
    """The usual place that holds most of the images; the file's own folder if none holds any.

    ``others`` were given for other splits, whose different images may have the same names. So a
    folder that is named after this split comes before them.
    """
    if given is not None:
        return existing(given)
    words = [file.stem, *reversed(re.split(r"[_.-]", file.stem))]
    inner = [part for word in words for part in (word, f"{word}2017", f"images/{word}")]
    others = list(map(existing, others))
    roots = (file.parent, file.parent.parent)
    named = [root / part for root in (*roots, *(each.parent for each in others)) for part in inner]
    usual = [root / part for root in roots for part in (*inner, "", "images", "data")]
    candidates = [*named, *others, *usual] if others else usual
    probes = names[:: max(1, len(names) // PROBES)]
    found = {folder: sum((folder / name).is_file() for name in probes) for folder in candidates}
    return max(found, key=found.__getitem__) if any(found.values()) else file.parent


def image_faults(survey: Survey, decode: bool, console: Console) -> Iterator[str]:
    for name, split in survey.splits.items():
        present = [path for path in split.images if Path(path).is_file()]
        if split.images and not present:
            yield (
                f"None of the {len(split.images)} images of {split.path} is here, such as "
                f"{next(iter(split.images))}. Give their folder with "
                f"{'--images' if name == 'train' else '--val-images'}."
            )
            continue
        yield from (f"{path} is missing" for path in sorted(split.images.keys() - set(present)))
        if decode and present:
            with ThreadPoolExecutor(cpu_count()) as pool:
                faults = pool.map(_fault_of, present, map(split.images.get, present))
                title = f"Reading the {name} images"
                yield from filter(
                    None, track(faults, title, len(present), console=console, transient=True)
                )
    training = survey.splits["train"].images
    trained = set(training)
    if decode and len(survey.splits) > 1:  # also their copies
        paths = {path for split in survey.splits.values() for path in split.images}
        groups = (each for each in identical_groups(paths) if not training.keys().isdisjoint(each))
        trained.update(*groups)
    for name, split in survey.splits.items():
        if name != "train" and (shared := sorted(split.images.keys() & trained)):
            yield f"{len(shared)} {name} images are training images too, such as {shared[0]}"


def decoded(path: str) -> np.ndarray | None:
    """As training sees it; None if it is missing or corrupt."""
    try:
        encoded = Path(path).read_bytes()
        # Training decodes with OpenCV, which can take half a JPEG for a whole one.
        with Image.open(io.BytesIO(encoded)) as image:
            image.draft("L", (1, 1))
            image.load()
        return cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError, cv2.error):
        return None


def _fault_of(path: str, declared: tuple[int, int] | None) -> str | None:
    if (pixels := decoded(path)) is None:
        return f"{path} is corrupt, or in a format that training cannot read"
    fault = declared and size_fault(orientation(path), declared, pixels.shape[1::-1])
    return f"{path} {fault}" if fault else None


def typical_side(survey: Survey) -> int | None:
    """The median of the shorter side, over a few training images."""
    paths, sides = list(survey.splits["train"].images), []
    for path in paths[:: max(1, len(paths) // PROBES)]:
        try:
            with Image.open(path) as image:
                sides.append(min(image.size))
        except OSError:
            continue  # image_faults names it
    return int(np.median(sides)) if sides else None


def find_split_images(file: Path, names: list[str], source: Source, split: str) -> Path:
    given = {"val": source.val_images, "train": source.images}
    others = [] if split == "train" else list(filter(None, given.values()))
    return find_image_folder(file, names, given.get(split), others)
