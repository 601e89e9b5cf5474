"""Looks for wrong labels, classes that look like one, and copies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from mmengine.device import get_device
from torch import Tensor

from reot_mm.core.name_order import better_order, is_gain, name_fits
from reot_mm.core.suspects import LEAST_SKILL, judge
from reot_mm.data.copies import copy_groups
from reot_mm.data.decisions import label_id
from reot_mm.data.limits import MAX_AUDITED, MAX_AUDITED_CLASSES
from reot_mm.data.samples import Sample, labels_and_groups, samples_of_survey
from reot_mm.data.scan import scan_for_training
from reot_mm.data.survey import Review, Scan, Survey
from reot_mm.errors import BadValue
from reot_mm.features.cache import DEFAULT_FOLDER
from reot_mm.features.names import Names
from reot_mm.tasks import FAMILIES
from reot_mm.tasks.recipe import RecipeOptions

from .progress import with_bar

if TYPE_CHECKING:
    from reot_mm.features.encoder import Encoder

EXAMPLES = 8  # of a class
WORTH_A_LOOK = 0.3  # the chance that a label is wrong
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
    id: str  # by which a decision names it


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


@dataclass(frozen=True, repr=False)
class Audit:
    """What ``audit`` has found.

    Attributes:
        classes: Each with its typical examples, rarest first.
        suspects: A table of the labels that may well be wrong, most suspect first.
        alike: The pairs of classes that look like one, most alike first.
        copies: Groups of images that look the same, those with different labels first.
        samples: How many labels were checked.
        faults: What could not be read, as ``inspect`` lists it.
        wrong: About how many labels are wrong.
        stop: How many of the suspects are worth a review.
        order: If the class list is in the wrong order, the name that fits each class better.
        warnings: Of that, and of classes that the networks cannot tell apart.
    """

    classes: list[ClassRow]
    suspects: list[Suspect]
    alike: list[AlikePair]
    copies: list[Copies]
    samples: int
    faults: list[str]
    wrong: int = 0
    stop: int = 0
    order: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    review: Review | None = None

    def __repr__(self) -> str:
        return (
            f"<Audit of {self.samples:,} labels: about {self.wrong:,} wrong, "
            f"{len(self.suspects):,} suspects, {len(self.warnings)} warnings>"
        )


class Described(NamedTuple):
    samples: list[Sample]
    descriptions: Tensor  # [N, D]
    widths: list[int]  # of each network's part in those
    texts: Tensor | None  # [K, T], if there is an encoder that reads the classes' names


def default_reader(survey: Survey, options: RecipeOptions) -> "Encoder":
    """That of the default model of ``reot init``, so that each finds what the other has read."""
    family = next(x for x in FAMILIES if x.recipe and x.recipe.unit == survey.unit)
    return family.recipe(family, survey, options).reader() or family.refuse("An audit")  # type: ignore[misc]


def embedded(
    reader: "Encoder", samples: list[Sample], classes: Sequence[str], about: str | None
) -> Described:
    from reot_mm.features.embedding import Embedder
    from reot_mm.features.recogniser import class_phrases

    reader.load_pretrained()
    embedder = Embedder(reader.to(get_device()), Path(DEFAULT_FOLDER))
    texts = embedder.texts(class_phrases(classes, Names(about or ""))) if reader.encoder else None
    return Described(samples, embedder.embed(samples, with_bar), reader.widths, texts)


def check_size(count: int, classes: int) -> None:
    if count > MAX_AUDITED or classes > MAX_AUDITED_CLASSES:
        raise BadValue(
            f"The data has {count:,} labels of {classes:,} classes, and this takes up to "
            f"{MAX_AUDITED:,} of {MAX_AUDITED_CLASSES:,}. Give a part."
        )


def describe(survey: Survey, options: RecipeOptions) -> Described:
    check_size(sum(x.counts.total() for x in survey.splits.values()), len(survey.classes))
    reader = default_reader(survey, options)
    groups = _groups_in_any_class(scan := scan_for_training(survey))
    usable = {x: groups[x] for x in groups if x not in scan.unusable and Path(x).is_file()}
    if not (samples := samples_of_survey(survey, scan, usable)):
        raise BadValue(f"There is no labelled image to look at. {''.join(survey.faults[:1])}")
    return embedded(reader, samples, survey.classes, options.about)


def audit_labels(survey: Survey, data: Described) -> Audit:
    names, (labels, groups) = survey.classes, labels_and_groups(data.samples)
    shown, digests = (
        [Labelled.of(x, names) for x in data.samples],
        scan_for_training(survey).digests,
    )
    found = judge(data.descriptions, data.widths, labels, groups, len(names), data.texts)
    decided, suspects, stop = survey.review.decided if survey.review else (), [], 0
    wrong, chances = found.wrong, found.chances
    for rank, row in enumerate(found.listed.tolist()):
        sample = shown[row]
        key = label_id(digests[sample.path], data.samples[row].box)
        if (sample.path, key) not in decided:
            own = names[found.suggested[row]], round(float(found.scores[row]), 2)
            suspects.append(Suspect(*sample[:2], *own, *sample[2:], key))  # type: ignore[call-arg]
            stop += bool(chances[row] >= WORTH_A_LOOK or rank < round(found.wrong))
        else:
            wrong -= float(chances[row])
    typical, photos = typical_of(shown, groups, found.scores), survey.splits["train"].photo_counts()
    judged = set(labels[np.isfinite(found.scores)].tolist())
    rows = [ClassRow(x, photos[x], typical[x], label in judged) for label, x in enumerate(names)]
    order, warnings = _wrong_order(survey, data)
    if found.skill < LEAST_SKILL:
        warnings.append(
            "the networks can hardly tell these classes apart: on photos that they have not seen, "
            f"they agree with {found.recalls.mean():.0%} of the labels (mean recall). So do not "
            "rely on the suspects. Try another --backbone, or a larger --image-size."
        )
    return Audit(
        sorted(rows, key=lambda row: row.photos),
        suspects,
        _alike(found.preferred, found.photos >= FEWEST_TO_TELL, names),
        _copies(shown, groups),
        len(shown),
        survey.faults,
        max(0, round(wrong)),
        stop,
        order,
        warnings,
        survey.review,
    )


def _wrong_order(survey: Survey, data: Described) -> tuple[dict[str, str], list[str]]:
    """A file's own list may be wrong, too. Decisions can only correct one that all splits share."""
    if data.texts is None:
        return {}, []
    names, (labels, groups) = survey.classes, labels_and_groups(data.samples)
    splits, vectors = np.array([x.photo.split for x in data.samples]), data.descriptions
    own = {split: splits == split for split in dict.fromkeys(splits.tolist())}
    pictures = {x: name_fits(vectors[y], labels[y], groups[y], data.texts) for x, y in own.items()}
    # Many tools sort the names, or expect them sorted.
    by_name = [np.argsort(np.array(x)) for x in (names, [name.casefold() for name in names])]
    likely = [*by_name, *map(np.argsort, by_name)]
    orders = {split: better_order(fits, likely) for split, fits in pictures.items()}
    if not any(orders.values()):
        return {}, []
    shared = better_order(name_fits(vectors, labels, groups, data.texts), likely)
    if shared and all(is_gain(fits, shared) for fits in pictures.values()):
        orders, where = {"all": shared}, {"all": "the class list"}
    else:
        shared, where = {}, {split: f"the class list of the {split} split" for split in orders}
    warnings = [
        f"{where[split]} seems to be in the wrong order. The pictures fit this one: "
        f"{', '.join(repr(names[order.get(x, x)]) for x in range(len(names)))}. Check it against "
        "the examples of each class: it is a guess among alike ones."
        for split, order in orders.items()
        if order
    ]
    return {names[old]: names[new] for old, new in shared.items()}, warnings


def _groups_in_any_class(scan: Scan) -> dict[str, str]:
    """Unlike the scan's own, since two labels on one picture are what an audit looks for."""
    looks = [scan.looks.get(path) for path in scan.digests]
    groups = copy_groups(list(scan.digests.values()), looks, [()] * len(looks))
    return dict(zip(scan.digests, map(str, groups), strict=True))


def typical_of(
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
