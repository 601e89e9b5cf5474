"""A dataset as a value: what each sample shows, and how it is labelled."""

import hashlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .memory import collector_paused
from .wrappers import source_datasets

DIGEST_LETTERS = 16  # among a million images, two share a digest with a chance of 1 in 40 million
SAMPLES_AT_ONCE = 1000
LABEL_KEYS = ("task_labels", "labels", "gt_label")
NOT_ABOUT_PIXELS = ("img", "img_path", "gt_label", "sample_idx")


class Sample(NamedTuple):
    path: str
    content: str  # a digest of the file or the pixels; empty if they cannot be read here
    labels: list[int]
    outlines: str  # a digest of its boxes and masks


@dataclass(frozen=True)
class Manifest:
    classes: list[str]
    samples: list[Sample]
    photos: dict[str, str] = field(default_factory=dict)  # for each tile, its photo's digest

    @classmethod
    @collector_paused()
    def of(cls, dataset: Any) -> "Manifest | None":
        """Without the repeats of any wrapper. None for a dataset that cannot list its samples."""
        sources = source_datasets(dataset)
        if not all(hasattr(each, "get_data_info") for each in sources):
            return None
        samples: list[Sample] = []
        tiles: dict[str, str] = {}
        with ThreadPoolExecutor() as pool:  # it waits for the disk
            for source in sources:
                for start in range(0, len(source), SAMPLES_AT_ONCE):
                    indices = range(start, min(start + SAMPLES_AT_ONCE, len(source)))
                    infos = list(map(source.get_data_info, indices))
                    tiles |= {x["img_path"]: x["tile_of"] for x in infos if "tile_of" in x}
                    parts = [infos[i : i + 100] for i in range(0, len(infos), 100)]
                    for part in pool.map(lambda some: list(map(_sample, some)), parts):
                        samples += part
        classes = getattr(sources[0], "metainfo", {}).get("classes") or ()
        whole = {x: file_digest(x) if Path(x).is_file() else "" for x in set(tiles.values())}
        return cls(list(map(str, classes)), samples, {x: whole[tiles[x]] for x in tiles})

    @cached_property
    def hash(self) -> str:
        """The same wherever the files lie, and in whatever order they are listed."""
        rows = sorted((x.content or Path(x.path).name, x.labels, x.outlines) for x in self.samples)
        return _digest(repr([self.classes, rows]).encode())

    @property
    def contents(self) -> set[str]:
        return {each.content for each in self.samples}.union(self.photos.values()) - {""}

    def count_among(self, contents: Collection[str]) -> int:
        """Blank tiles of different photos are equal, and tell nothing of each other."""
        return sum(
            self.photos.get(x.path) in contents
            or (x.content in contents and bool(x.labels or x.path not in self.photos))
            for x in self.samples
        )

    def to_dict(self) -> dict[str, Any]:
        return {"hash": self.hash, "classes": self.classes, "samples": self.samples}


def image_digest(info: dict[str, Any]) -> bytes:
    """Of a sample's file or pixels, and of whatever else a pipeline may read, such as a crop."""
    if "img" in info:
        image = str(info["img"].shape).encode() + info["img"].tobytes()
    else:
        image = Path(info["img_path"]).read_bytes()
    rest = {key: np.asarray(info[key]).tolist() for key in info if key not in NOT_ABOUT_PIXELS}
    return hashlib.sha256(image + repr(rest).encode()).digest()


def file_digest(path: str) -> str:
    return _digest(Path(path).read_bytes())


def packed(contents: Collection[str]) -> str:
    """One text, which a checkpoint stores and loads far faster than a list."""
    return "".join(sorted(contents))


def unpacked(text: str) -> set[str]:
    return {text[i : i + DIGEST_LETTERS] for i in range(0, len(text), DIGEST_LETTERS)}


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:DIGEST_LETTERS]


def _sample(info: dict[str, Any]) -> Sample:
    path = str(info.get("img_path") or "")
    if Path(path).is_file():
        content = file_digest(path)
    else:
        arrays = [info["img"]] if "img" in info else info.get("graph_arrays", ())
        content = _digest(b"".join(np.asarray(x).tobytes() for x in arrays)) if arrays else ""
    if "instances" not in info:
        labels = np.ravel(next((info[key] for key in LABEL_KEYS if key in info), []))
        return Sample(path, content, labels.tolist(), "")
    objects = info["instances"]
    outlines = _digest(b"|".join(map(_outline, objects)))
    return Sample(path, content, [int(each["bbox_label"]) for each in objects], outlines)


def _outline(instance: dict[str, Any]) -> bytes:
    mask = instance.get("mask") or []
    numbers = [[bool(instance.get("ignore_flag"))], instance.get("bbox", [])]
    if isinstance(mask, list):  # as text, LVIS's polygons would take a minute
        numbers, mask = numbers + mask, ""
    return b"".join(np.asarray(each, np.float32).tobytes() for each in numbers) + str(mask).encode()
