"""Looks for wrong labels, classes that look like one, and copies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from reot_mm.core.suspects import judge
from reot_mm.data.copies import copy_groups
from reot_mm.data.limits import MAX_AUDITED, MAX_AUDITED_CLASSES
from reot_mm.data.samples import Labelled, labelled_samples
from reot_mm.data.scan import scan_for_training
from reot_mm.data.survey import Scan, Survey
from reot_mm.errors import BadValue
from reot_mm.features.cached_backbone import DEFAULT_FOLDER
from reot_mm.tasks import FAMILIES
from reot_mm.tasks.recipe import RecipeOptions

from .progress import with_bar

EXAMPLES = 8  # of a class
ALIKE_FROM, FEWEST_TO_TELL = 0.25, 5  # the error between two classes; and the photos of each


class Suspect(NamedTuple):
    """``score`` rises as ``label`` fits worse and ``suggested`` better. Only its order counts."""

    path: str
    label: str
    suggested: str
    score: float
    split: str
    box: tuple[float, ...]  # left, top, width and height; empty for a whole image
    size: tuple[int, ...]


class ClassRow(NamedTuple):
    name: str
    photos: int  # of training
    typical: list[Labelled]  # by split: a list of classes may be wrong in only one
    judged: bool  # not if it is on one photo


class AlikePair(NamedTuple):
    first: str
    second: str
    error: float  # in telling them apart, where guessing gives 0.5


class Copies(NamedTuple):
    images: dict[str, list[str]]  # each with its labels
    differ: bool


@dataclass(frozen=True)
class Audit:
    """What ``audit`` has found.

    Attributes:
        classes: Each with its typical examples, rarest first.
        suspects: The labels that another class fits better, most suspect first.
        alike: The pairs of classes that look like one, most alike first.
        copies: Groups of images that look the same, those with different labels first.
        samples: How many labels were checked.
        faults: What could not be read, as ``inspect`` lists it.
    """

    classes: list[ClassRow]
    suspects: list[Suspect]
    alike: list[AlikePair]
    copies: list[Copies]
    samples: int
    faults: list[str]


class Described(NamedTuple):
    samples: list[Labelled]
    descriptions: Tensor  # [N, D]
    photos: np.ndarray  # [N], the same for a photo and its copies


def describe(survey: Survey, backbone: str | None, side: int | None) -> Described:
    options = RecipeOptions(backbone=backbone, image_size=side, freeze=True)
    family = next(x for x in FAMILIES if x.recipe and x.recipe.unit == survey.unit)
    reading = family.recipe(family, survey, options).reading()  # type: ignore[misc]
    backbones, side = reading or family.refuse("An audit")
    count = sum(sum(split.counts.values()) for split in survey.splits.values())
    if count > MAX_AUDITED or len(survey.classes) > MAX_AUDITED_CLASSES:
        raise BadValue(
            f"The data has {count:,} labels of {len(survey.classes):,} classes, and an audit takes "
            f"up to {MAX_AUDITED:,} of {MAX_AUDITED_CLASSES:,}. Give it a part."
        )
    scan = scan_for_training(survey)
    samples = [x for x in labelled_samples(survey) if x.path not in scan.unusable]
    samples = [x for x in samples if Path(x.path).is_file()]
    if not samples:
        raise BadValue(f"There is no labelled image to look at. {''.join(survey.faults[:1])}")
    from reot_mm.features.descriptions import described

    vectors = described(samples, scan, backbones, side, Path(DEFAULT_FOLDER), with_bar)
    groups = _groups_in_any_class(scan)
    return Described(samples, vectors, np.array([groups[each.path] for each in samples]))


def audit_labels(survey: Survey, data: Described) -> Audit:
    samples, names = data.samples, survey.classes
    label_of = {name: label for label, name in enumerate(names)}
    labels = np.array([label_of[each.label] for each in samples])
    found = judge(data.descriptions, labels, data.photos, len(names))
    suspects = [
        Suspect(
            suggested=names[found.suggested[row]],
            score=round(float(found.scores[row]), 4),
            **samples[row]._asdict(),
        )
        for row in np.argsort(-found.scores, kind="stable").tolist()
        if found.suggested[row] != labels[row]
    ]
    typical, photos = _typical(data, found.scores), survey.splits["train"].photo_counts()
    judged = set(labels[np.isfinite(found.scores)].tolist())
    rows = [ClassRow(x, photos[x], typical[x], label_of[x] in judged) for x in names]
    alike = _alike(found.preferred, found.photos >= FEWEST_TO_TELL, names)
    rows.sort(key=lambda row: row.photos)
    return Audit(rows, suspects, alike, _copies(data), len(samples), survey.faults)


def _groups_in_any_class(scan: Scan) -> dict[str, int]:
    """Unlike the scan's own, since two labels on one picture are what an audit looks for."""
    looks = [scan.looks.get(path) for path in scan.digests]
    groups = copy_groups(list(scan.digests.values()), looks, [()] * len(looks))
    return dict(zip(scan.digests, groups, strict=True))


def _typical(data: Described, scores: np.ndarray) -> dict[str, list[Labelled]]:
    """The best of each split in turn, each from another photo."""
    best: dict[tuple[str, str], dict[int, Labelled]] = defaultdict(dict)
    for row in np.argsort(scores, kind="stable").tolist():
        sample = data.samples[row]
        if len(own := best[sample.label, sample.split]) < EXAMPLES:
            own.setdefault(data.photos[row], sample)
    ranked: dict[str, list[tuple[int, bool, Labelled]]] = defaultdict(list)
    for (name, split), own in best.items():
        ranked[name] += [(rank, split != "train", x) for rank, x in enumerate(own.values())]
    chosen = {name: [each[2] for each in sorted(own)[:EXAMPLES]] for name, own in ranked.items()}
    return defaultdict(list, chosen)


def _alike(preferred: np.ndarray, enough: np.ndarray, names: Sequence[str]) -> list[AlikePair]:
    errors = np.triu((preferred + preferred.T) / 2, 1) * enough * enough[:, None]
    pairs = np.argwhere(errors >= ALIKE_FROM).tolist()
    found = (AlikePair(names[a], names[b], round(float(errors[a, b]), 3)) for a, b in pairs)
    return sorted(found, key=lambda pair: -pair.error)


def _copies(data: Described) -> list[Copies]:
    groups: dict[int, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for sample, photo in zip(data.samples, data.photos.tolist(), strict=True):
        groups[photo][sample.path].add(sample.label)
    found = [
        Copies({x: sorted(own[x]) for x in own}, len(set(map(frozenset, own.values()))) > 1)
        for own in groups.values()
        if len(own) > 1
    ]
    return sorted(found, key=lambda each: not each.differ)
