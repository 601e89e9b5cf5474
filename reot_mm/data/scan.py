"""Reads each image of a survey once: for its faults, its depth, and its copies."""

import hashlib
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from reot_mm.errors import FileFault

from .copies import Look, copy_groups, look_of
from .decoder import FULL_RANGE, BrokenImage, read_picture
from .image_loading import is_ordinary, size_fault, usable_range
from .images import probes
from .ledger import UNUSED
from .memory import collector_paused
from .survey import Scan, Survey

IMAGES_A_TASK = 32
THREADS_FROM_BYTES = 5000  # on smaller files, threads only wait for each other
LEAST_FILLED = 0.4  # of a camera's range; data that fills less is stretched
FEW_LEVELS = 16
UNREADABLE = -1
Progress = Callable[[Iterable, int], Iterable]  # wraps so many steps, to show them


class _Seen(NamedTuple):
    digest: str
    fault: str | None = None
    size: tuple[int, int] | None = None
    orientation: int = 1
    own_range: tuple[int, int] | None = None
    ordinary: bool = True
    look: Look | None = None
    pages: int = 1


def check_images(survey: Survey, decode: bool = True, progress: Progress | None = None) -> None:
    """Adds the images' faults to the survey. With ``decode``, it also gets its ``scan``."""
    present = _present(survey)
    seen = _read_all(present, _decoded, progress) if decode else {x: _Seen(x) for x in present}
    scan = _scan_of(survey, seen)
    survey.faults += [*_file_faults(survey, seen), *_depth_faults(scan, seen)]
    survey.scan, survey.copies = scan if decode else None, _copies(survey, scan)
    for name in list(survey.splits)[1:]:
        if shared := sorted(survey.splits[name].images.keys() & survey.copies.keys()):
            path, twin = shared[0], survey.copies[shared[0]][0]
            survey.faults.append(
                f"{len(shared):,} {name} images are training images too, such as {path}"
                + f", a copy of {twin}" * (twin != path)
            )
    survey.faults.sort(key=lambda fault: fault.endswith(UNUSED))  # only the first are printed


def scan_for_training(survey: Survey) -> Scan:
    """Without decoding, copies are still known by their bytes, and depth by a few images."""
    if survey.scan is None:
        present = _present(survey)
        ordinary = all(_decoded(path).ordinary for path in probes(present))
        survey.scan = _scan_of(survey, _read_all(present, _hashed if ordinary else _decoded))
        survey.copies = _copies(survey, survey.scan)
    return survey.scan


def first_copies(paths: Sequence[str], similar: bool, progress: Progress | None) -> list[int]:
    """For each image, the place of the first that it is a copy of, its own, or ``UNREADABLE``."""
    seen = _read_all(paths, _decoded if similar else _hashed, progress)
    digests, looks = [seen[x].digest for x in paths], [seen[x].look for x in paths]
    firsts = copy_groups(digests, looks, [()] * len(paths))
    return [UNREADABLE if seen[x].fault else first for x, first in zip(paths, firsts, strict=True)]


def _present(survey: Survey) -> list[str]:
    paths = dict.fromkeys(path for split in survey.splits.values() for path in split.images)
    return list(filter(os.path.isfile, paths))


@collector_paused()
def _read_all(
    paths: Sequence[str], read: Callable[[str], _Seen], progress: Progress | None = None
) -> dict[str, _Seen]:
    tasks = [paths[start : start + IMAGES_A_TASK] for start in range(0, len(paths), IMAGES_A_TASK)]
    is_small = all(os.path.getsize(path) < THREADS_FROM_BYTES for path in probes(paths))
    with ThreadPoolExecutor(1 if is_small else cpu_count()) as pool:
        done: Iterable = pool.map(lambda some: [(path, read(path)) for path in some], tasks)
        return dict(x for some in (progress(done, len(tasks)) if progress else done) for x in some)


def _digest(encoded: bytes) -> str:
    return hashlib.sha256(encoded).hexdigest()[:24]


def _hashed(path: str) -> _Seen:
    return _Seen(_digest(Path(path).read_bytes()))


def _decoded(path: str) -> _Seen:
    try:
        with open(path, "rb") as file:
            picture = read_picture(encoded := file.read(), path)
    except BrokenImage:
        return _Seen(path, f"{path} is corrupt, or in a format that training cannot read")
    except FileFault as error:
        return _Seen(path, str(error).rstrip("."))
    except OSError as error:
        return _Seen(path, f"{path} cannot be read: {error.strerror}")
    facts = picture.size, picture.orientation, usable_range(picture), is_ordinary(picture)
    return _Seen(_digest(encoded), None, *facts, look_of(path, picture), picture.pages)


def _scan_of(survey: Survey, seen: dict[str, _Seen]) -> Scan:
    classes: dict[str, Sequence[str]] = {}
    unusable: set[str] = set()
    for split in survey.splits.values():
        for path in split.images:
            classes[path] = split.classes_on(path)
        if not seen.keys().isdisjoint(split.images):  # otherwise the folder is on another machine
            unusable.update(x for x in split.images if x not in seen or seen[x].fault)
    # An image that is not here is known by its name.
    found = [seen.get(path) or _Seen(_digest(os.fsencode(path))) for path in classes]
    digests = [each.digest for each in found]
    looks = [each.look if survey.source.copies == "similar" else None for each in found]
    trained = [seen[path] for path in survey.splits["train"].images if path in seen]
    paths, boxes = list(classes), {k: x for y in survey.splits.values() for k, x in y.boxes.items()}

    def boxes_of(index: int) -> np.ndarray:
        return np.reshape(boxes.get(paths[index], ()), (-1, 4))

    groups = copy_groups(digests, looks, list(classes.values()), boxes_of if boxes else None)
    return Scan(
        dict(zip(classes, digests, strict=True)),
        dict(zip(classes, groups, strict=True)),
        frozenset(unusable),
        _value_range(trained) or _value_range(found),
        all(each.ordinary for each in found),
        {path: look for path, look in zip(classes, looks, strict=True) if look},
    )


def _value_range(images: Sequence[_Seen]) -> tuple[int, int] | None:
    """One for all, so that brightness keeps its meaning. It is the camera's, if that is filled."""
    if not (ranges := [each.own_range for each in images if each.own_range]):
        return None
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    top = 2 ** max(8, high.bit_length()) - 1
    return (0, top) if low >= 0 and high - low >= LEAST_FILLED * top else (low, max(high, low + 1))


def _copies(survey: Survey, scan: Scan) -> dict[str, list[str]]:
    trained, *others = survey.splits.values()
    members = defaultdict(list)
    for path in trained.images:
        members[scan.groups[path]].append(path)
    scored = (path for split in others for path in split.images)
    return {path: members[scan.groups[path]] for path in scored if scan.groups[path] in members}


def _file_faults(survey: Survey, seen: dict[str, _Seen]) -> Iterator[str]:
    for name, split in survey.splits.items():
        if split.images and seen.keys().isdisjoint(split.images):
            yield (
                f"None of the {len(split.images)} images of {split.path} is here, such as "
                f"{next(iter(split.images))}. Give their folder with "
                f"{'--images' if name == 'train' else '--val-images'}."
            )
            continue
        yield from (f"{path} is missing" for path in sorted(split.images.keys() - seen.keys()))
        for path, declared in split.images.items():
            with suppress(KeyError):
                if (own := seen[path]).fault:
                    yield own.fault
                elif declared and own.size:
                    fault = size_fault(own.orientation, declared, own.size)
                    yield from [f"{path} {fault}"] * bool(fault)
        if stacks := [x for x in split.images if x in seen and seen[x].pages > 1]:
            yield f"Only the first page is read of {len(stacks):,} images, such as {stacks[0]}"
        turned = [x for x in split.images if x in seen and seen[x].orientation != 1]
        if survey.kind == "yolo" and (webp := [x for x in turned if x.lower().endswith(".webp")]):
            yield (  # its labels give no size that could tell
                f"{len(webp):,} WebP photos have an EXIF rotation, such as {webp[0]}. Their labels "
                "are taken to follow it; if they were made with OpenCV, remove the tag"
            )


def _depth_faults(scan: Scan, seen: dict[str, _Seen]) -> Iterator[str]:
    if not scan.value_range:
        return
    low, high = scan.value_range
    spans = [x.own_range[1] - x.own_range[0] for x in seen.values() if x.own_range]
    if scan.value_range != FULL_RANGE:
        yield (
            f"{len(spans):,} images have 16 bits, and use only a part of them. `reot init` stores "
            f"value_range=({low}, {high}); a config without it loses their contrast"
        )
    if (levels := 256 * statistics.median(spans) / (high - low)) < FEW_LEVELS:
        yield (
            f"In the range {low} to {high}, half of the 16-bit images get at most {levels:.0f} "
            "grey levels. If a few stray values widen it, narrow value_range in the config"
        )
