"""Looks for wrong labels, classes that look like one, and copies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mmengine.device import get_device
from torch import Tensor

from reot_mm.core.suspects import judge
from reot_mm.data.copies import copy_groups
from reot_mm.data.limits import MAX_AUDITED, MAX_AUDITED_CLASSES
from reot_mm.data.samples import Sample, labels_and_groups, samples_of_survey
from reot_mm.data.scan import scan_for_training
from reot_mm.data.survey import Scan, Survey
from reot_mm.errors import BadValue
from reot_mm.features.cache import DEFAULT_FOLDER
from reot_mm.tasks import FAMILIES
from reot_mm.tasks.recipe import RecipeOptions

from .progress import with_bar

EXAMPLES = 8  # of a class
ALIKE_FROM, FEWEST_TO_TELL = 0.25, 5  # the error between two classes; and the photos of each


class Labelled(NamedTuple):
    """An image or an object, as an audit shows it."""

    path: str
    label: str
    split: str
    box: tuple[float, ...]  # left, top, width and height; empty for a whole image
    size: tuple[int, ...]  # the width and height that the annotations give its image

    @classmethod
    def of(cls, sample: Sample, names: Sequence[str]) -> "Labelled":
        photo, corner = sample.photo, sample.box[:2]
        sides = (round(end - start, 6) for start, end in zip(corner, sample.box[2:], strict=True))
        return cls(photo.path, names[sample.label or 0], photo.split, (*corner, *sides), photo.size)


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
    samples: list[Sample]
    descriptions: Tensor  # [N, D]
    widths: list[int]  # of each network's part in those


def describe(survey: Survey, options: RecipeOptions) -> Described:
    """As the default model of ``reot init`` does, so that either finds what the other has read."""
    count = sum(sum(split.counts.values()) for split in survey.splits.values())
    if count > MAX_AUDITED or len(survey.classes) > MAX_AUDITED_CLASSES:
        raise BadValue(
            f"The data has {count:,} labels of {len(survey.classes):,} classes, and an audit takes "
            f"up to {MAX_AUDITED:,} of {MAX_AUDITED_CLASSES:,}. Give it a part."
        )
    family = next(x for x in FAMILIES if x.recipe and x.recipe.unit == survey.unit)
    reader = family.recipe(family, survey, options).reader() or family.refuse("An audit")  # type: ignore[misc]
    groups = _groups_in_any_class(scan := scan_for_training(survey))
    usable = {x: groups[x] for x in groups if x not in scan.unusable and Path(x).is_file()}
    if not (samples := samples_of_survey(survey, scan, usable)):
        raise BadValue(f"There is no labelled image to look at. {''.join(survey.faults[:1])}")
    from reot_mm.features.embedding import Embedder

    reader.load_pretrained()
    embedder = Embedder(reader.to(get_device()), Path(DEFAULT_FOLDER))
    return Described(samples, embedder.embed(samples, with_bar), reader.widths)


def audit_labels(survey: Survey, data: Described) -> Audit:
    names, (labels, groups) = survey.classes, labels_and_groups(data.samples)
    shown = [Labelled.of(each, names) for each in data.samples]
    found = judge(data.descriptions, data.widths, labels, groups, len(names))
    suspects = [
        Suspect(
            suggested=names[found.suggested[row]],
            score=round(float(found.scores[row]), 4),
            **shown[row]._asdict(),
        )
        for row in np.argsort(-found.scores, kind="stable").tolist()
        if found.suggested[row] != labels[row]
    ]
    typical, photos = _typical(shown, groups, found.scores), survey.splits["train"].photo_counts()
    judged = set(labels[np.isfinite(found.scores)].tolist())
    rows = [ClassRow(x, photos[x], typical[x], label in judged) for label, x in enumerate(names)]
    alike = _alike(found.preferred, found.photos >= FEWEST_TO_TELL, names)
    rows.sort(key=lambda row: row.photos)
    return Audit(rows, suspects, alike, _copies(shown, groups), len(shown), survey.faults)


def _groups_in_any_class(scan: Scan) -> dict[str, str]:
    """Unlike the scan's own, since two labels on one picture are what an audit looks for."""
    looks = [scan.looks.get(path) for path in scan.digests]
    groups = copy_groups(list(scan.digests.values()), looks, [()] * len(looks))
    return dict(zip(scan.digests, map(str, groups), strict=True))


def _typical(
    shown: list[Labelled], photos: np.ndarray, scores: np.ndarray
) -> dict[str, list[Labelled]]:
    """The best of each split in turn, each from another photo."""
    best: dict[tuple[str, str], dict[int, Labelled]] = defaultdict(dict)
    for row in np.argsort(scores, kind="stable").tolist():
        sample = shown[row]
        if len(own := best[sample.label, sample.split]) < EXAMPLES:
            own.setdefault(photos[row], sample)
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


def _copies(shown: list[Labelled], photos: np.ndarray) -> list[Copies]:
    groups: dict[int, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for sample, photo in zip(shown, photos.tolist(), strict=True):
        groups[photo][sample.path].add(sample.label)
    found = [
        Copies({x: sorted(own[x]) for x in own}, len(set(map(frozenset, own.values()))) > 1)
        for own in groups.values()
        if len(own) > 1
    ]
    return sorted(found, key=lambda each: not each.differ)
