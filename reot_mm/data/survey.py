"""What a user's data holds, whatever its kind."""

import os
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from reot_mm.checks import check_choice
from reot_mm.choices import CHOICES
from reot_mm.errors import BadType, BadValue

from .copies import Look
from .decisions import Decision
from .ledger import Ledger
from .rarity import rare_limit
from .text import loosely

SPLITS = ("train", "val", "test")
SEQUENCE = "seq_id"  # of a burst, in COCO Camera Traps: what --group-by is by default
GROUP = "reot_group"  # the field that holds an image's group, in the labels that `init` writes
SPLIT_NAME = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?)(?![a-z])", re.IGNORECASE
)
SPLIT_WORDS = {"val": ("val", "valid", "validation"), "test": ("test", "testing")}
Read = TypeVar("Read")
Places = dict[str, list[str]]  # files; and folders, each with the suffixes of the files that count


@dataclass(frozen=True)
class Source:
    """The flags that say where the data is, and how to read it."""

    path: Path
    val: Path | None = None
    images: Path | None = None
    val_images: Path | None = None
    label: tuple[str, ...] = ()
    smiles_column: str = "smiles"
    classes: tuple[str, ...] = ("0", "1")
    split_column: str | None = None
    image_column: str | None = None
    format: str | None = None
    subset: tuple[str, ...] = ()
    class_level: str | None = None
    single_label: bool = False
    yolo_lines: str | None = None
    copies: str = "similar"
    group_by: str | None = None
    decode: bool = True
    decisions: Path | None = None

    @classmethod
    def of(cls, path: Any, **flags: Any) -> "Source":
        """Of a caller's values: texts for paths, and one name where a list is wanted."""
        if strangers := flags.keys() - {each.name for each in fields(cls)}:
            raise BadType(f"There is no argument {min(strangers)!r}.")
        for name in flags.keys() & {"val", "images", "val_images", "decisions"}:
            flags[name] = None if flags[name] is None else Path(flags[name])
        for name in flags.keys() & {"label", "classes", "subset"}:
            is_one = isinstance(flags[name], str | int)
            flags[name] = tuple(map(str, [flags[name]] if is_one else flags[name]))
        return cls(Path(path), **flags)

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(f"--{name.replace('_', '-')}", value, allowed)
        for each in self.subset:
            if "=" not in each or each.rpartition("=")[2] not in SPLITS:
                raise BadValue(f"--subset must be NAME=train, NAME=val or NAME=test, got {each!r}.")

    def given_split(self, subset: str) -> str | None:
        """As ``--subset`` has it."""
        pairs = (each.rpartition("=") for each in self.subset)
        return next((split for name, _, split in pairs if loosely(name) == loosely(subset)), None)


@dataclass
class Split:
    path: Path
    counts: Counter[str]
    # Its config, without the classes and the pipeline. An `ann_file` that is a dict is the contents
    # of a file that `reot init` must write.
    dataset: dict[str, Any]
    images: dict[str, tuple[int, int] | None] = field(default_factory=dict)  # declared (w, h)
    labels: dict[str, str] = field(default_factory=dict)  # the class of each image, if it has one
    objects: dict[str, list[str]] = field(default_factory=dict)  # the class of each, by image
    boxes: dict[str, array] = field(default_factory=dict)  # their corners, as shares of its sides

    def classes_on(self, image: str) -> Sequence[str]:
        return [self.labels[image]] if self.labels else self.objects.get(image, ())

    def photo_counts(self) -> Counter[str]:
        """Of the images that each class is on."""
        if not self.objects:
            return self.counts
        return Counter(name for names in self.objects.values() for name in set(names))


@dataclass(frozen=True)
class Scan:
    """What reading the images has shown. The keys are their paths."""

    digests: dict[str, str]
    groups: dict[str, int]  # the same for an image and its copies
    unusable: frozenset[str]  # missing or corrupt
    value_range: tuple[int, int] | None  # of those with more than 8 bits
    all_ordinary: bool  # whether the toolkits' own loader reads each as we do
    looks: dict[str, Look] = field(default_factory=dict)  # of those that may count as similar


class Review(NamedTuple):
    """What ``--decisions`` has done."""

    rows: list[Decision]  # those about a sample that were applied, each with its last class
    classes: dict[str, str | None]  # what has become of each
    decided: set[tuple[str, str]]  # each such sample's path and id
    changed: Counter[tuple[str, str]]  # how many labels, by split and image


def labelled_images(path: Path, labels: dict[str, str], classes: list[str]) -> Split:
    """As MMEngine's own kind of annotation file."""
    numbers = {name: number for number, name in enumerate(classes)}
    samples = [{"img_path": image, "gt_label": numbers[name]} for image, name in labels.items()]
    contents = {"metainfo": {"classes": classes}, "data_list": samples}
    dataset = {"type": "BaseDataset", "ann_file": contents}
    return Split(path, Counter(labels.values()), dataset, dict.fromkeys(labels), labels)


def sorted_classes(names: Iterable[str]) -> list[str]:
    classes = sorted(set(names))
    return sorted(classes, key=int) if all(map(str.isdecimal, classes)) else classes


def spelt_twice(classes: Iterable[str]) -> list[str]:
    """A fault for each name that differs from an earlier one only in letter case or spaces."""
    first: dict[str, str] = {}
    pairs = ((first.setdefault(loosely(name), name), name) for name in classes)
    return [f"{a!r} and {b!r} count as two classes. Spell them alike" for a, b in pairs if a != b]


def split_named(word: str) -> str | None:
    """``'val'`` for ``'Validation'`` or ``'val2017'``."""
    found = SPLIT_NAME.search(word)
    return next(each for each in SPLITS if found[0].lower().startswith(each)) if found else None


def split_called(name: str) -> str | None:
    """As ``split_named``, for a whole name only. CVAT calls images of no subset ``default``."""
    if name.lower() == "default":
        return "train"
    return split_named(name) if SPLIT_NAME.fullmatch(name) else None


@dataclass
class Survey:
    kind: str  # its format, such as "coco", "yolo" or "folders"
    unit: str  # what is labelled: "objects", "images" or "molecules"
    classes: list[str]
    splits: dict[str, Split]  # "train" first
    faults: list[str] = field(default_factory=list)
    has_masks: bool = False
    has_run_lengths: bool = False  # masks that are not polygons
    # Of some training objects: a side of a square as large, and the photo's width and height.
    object_sizes: list[tuple[float, int, int]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what is left out or changed on purpose
    unused: list[str] = field(default_factory=list)  # the images and label files in no split
    copies: dict[str, list[str]] = field(default_factory=dict)  # in training, of each scored image
    groups: dict[str, str] = field(default_factory=dict)  # of the images that belong to one
    unboxed: set[str] = field(default_factory=set)  # the images with an object that has no box
    # The model-labelled images, each with whether it has something that is marked as unknown.
    drafts: dict[str, bool] = field(default_factory=dict)
    review: Review | None = None
    labels_in: Places = field(default_factory=dict)
    source: Source = field(default_factory=lambda: Source(Path()))
    scan: Scan | None = None

    def counts(self, split: str = "train") -> dict[str, int]:
        return {name: self.splits[split].counts[name] for name in self.classes}

    def rare(self) -> list[str]:
        """Those that the metrics call rare, or few-shot. Objects count by their photos."""
        limit, photos = rare_limit(self.unit), self.splits["train"].photo_counts()
        return [name for name in self.classes if 0 < photos[name] <= limit]

    def missing(self) -> dict[str, list[str]]:
        return {
            split: [name for name in self.classes if not each.counts[name]]
            for split, each in self.splits.items()
        }

    def namesakes(self) -> list[str]:
        """A fault for each class that a held-out split spells otherwise than training does."""
        counts = self.counts()
        trained = {loosely(name): name for name in self.classes if counts[name]}
        return [
            f"{name!r} of the {split} split is {trained[loosely(name)]!r} in training. Spell them "
            "alike"
            for split, each in self.splits.items()
            for name in self.classes
            if each.counts[name] and not counts[name] and loosely(name) in trained
        ]

    def imbalance(self) -> float | None:
        present = [count for count in self.counts().values() if count]
        return max(present) / min(present) if present else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "counts": self.counts(),
            "kind": self.kind,
            "unit": self.unit,
            "imbalance": self.imbalance(),
            "rare": self.rare(),
            "missing": self.missing(),
            "splits": {
                name: {"path": str(split.path), "counts": self.counts(name)}
                for name, split in self.splits.items()
            },
            "faults": self.faults,
            "notes": self.notes,
            "unused": self.unused,
            "copies": self.copies,
        }


def existing(path: Path) -> Path:
    """Absolute, with links kept: the other splits and the images lie beside a link."""
    path.stat()
    return Path(os.path.abspath(path))


def split_paths(train: Path, val: Path | None) -> dict[str, Path]:
    """The other splits are those named like the training one, unless ``val`` is given."""
    if val is not None and val.samefile(train):
        raise BadValue("--val is the training data, so its scores would mislead. Name another.")
    paths = {"train": train} | ({"val": existing(val)} if val else {})
    for split, words in SPLIT_WORDS.items():
        candidates = (path for word in words for path in _renamed(train, word))
        if found := next((path for path in candidates if path != train and path.exists()), None):
            paths.setdefault(split, found)
    return paths


def _renamed(train: Path, word: str) -> list[Path]:
    def swap(name: str) -> str:
        for old in ("training", "train"):
            for case in (str.lower, str.title, str.upper):
                name = name.replace(case(old), case(word))
        return name

    in_sibling = train.parent.parent / swap(train.parent.name) / swap(train.name)
    return [train.with_name(swap(train.name)), in_sibling]


def read_splits(
    paths: dict[str, Path], read: Callable[[str, Path], Read], ledger: Ledger
) -> dict[str, Read]:
    splits = {}
    for name, path in paths.items():
        entries = ledger.entries
        try:
            splits[name] = read(name, path)
        except ValueError as error:
            if name != "test":  # which often has no labels
                raise
            ledger.fault(f"The test split is left out: {error}", ledger.entries - entries)
            ledger.open(path)
    return splits


def union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
