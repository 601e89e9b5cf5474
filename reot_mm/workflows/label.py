"""Drafts a class for each unlabelled image or object, from names, examples and decisions."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from reot_mm.checks import some_of
from reot_mm.core.discriminant import ranks_within
from reot_mm.core.drafting import NO_LABEL, Drafted, draft
from reot_mm.core.exemplars import capped
from reot_mm.data.decisions import ClassChanges, Decision, check_agreement, label_id, nearest
from reot_mm.data.drafts import MODEL, REVIEWER, Draft
from reot_mm.data.samples import Sample, labels_and_groups, samples_of_survey
from reot_mm.data.scan import scan_for_training
from reot_mm.data.survey import Review, Survey, spelt_twice, union
from reot_mm.data.to_label import ToLabel, read_to_label
from reot_mm.errors import BadValue
from reot_mm.features.names import SIGLIP2
from reot_mm.tasks.image_files import image_files
from reot_mm.tasks.image_inputs import common_folder
from reot_mm.tasks.image_predictor import ImagePredictor
from reot_mm.tasks.predictor import PredictOptions, Predictor
from reot_mm.tasks.recipe import RecipeOptions

from .audit import (
    Audit,
    ClassRow,
    Labelled,
    Suspect,
    check_size,
    default_reader,
    embedded,
    typical_of,
)
from .progress import TerminalReporter, with_bar

OBJECTS_A_CLASS = 60  # of the examples, as many as a namer reads


@dataclass(frozen=True, repr=False)
class Drafts:
    """What ``label`` has drafted. Those labels that no reviewer has decided are model-labelled.

    Attributes:
        rows: A table: each image or object with its ``path``, ``label``, ``score``, ``unknown``,
            ``labelled_by``, ``box`` and ``id``.
        notes: What was left out, and how the names were used.
        files: What was written.
    """

    rows: list[Draft]
    classes: list[str]
    notes: list[str]
    to_review: Audit
    coco: dict[str, Any] | None  # of objects
    files: Sequence[Path] = ()

    def __repr__(self) -> str:
        drafted = sum(each.labelled_by == MODEL for each in self.rows)
        return (
            f"<Drafts: {len(self.rows):,} labels of {len(self.classes):,} classes; {drafted:,} "
            f"model-labelled, of which {sum(each.unknown for each in self.rows):,} unknown>"
        )


def found_by(predictor: Predictor, source: Path) -> ToLabel:
    """The objects that a trained detector reports."""
    if not (isinstance(predictor, ImagePredictor) and image_files(predictor).drafts_suffix):
        raise BadValue(
            "--weights takes a detector, to find the objects. For a classifier's labels, use `reot "
            "predict`, or give its data as --examples."
        )
    files = image_files(predictor).still_images(source, None, reporter := TerminalReporter())
    with tempfile.TemporaryDirectory() as scratch, predictor.storing_vectors() as twin:
        root, out = common_folder(files), Path(scratch, "found.json")
        image_files(twin).write_drafts(files, PredictOptions(), root, out, reporter)
        return read_to_label(out, root, with_bar, name=source)


def draft_labels(
    data: ToLabel,
    names: Sequence[str],
    examples: Survey | None,
    decisions: Sequence[Decision],
    options: RecipeOptions,
) -> Drafts:
    """Without names and examples, the objects keep the classes that a detector has given them."""
    shown = [x for x in examples.classes if examples.counts()[x]] if examples else []
    given = union([shown, names]) or data.classes
    if twice := spelt_twice(given):
        raise BadValue(f"{twice[0]}.")
    changes, scan = ClassChanges(given, decisions), scan_for_training(data.survey)
    ids = [label_id(scan.digests[each.photo.path], each.box) for each in data.samples]
    decided, notes = _decided(decisions, data, ids, changes)
    # The classes are drafted as they were given, and only then renamed, merged or dropped.
    said = union([filter(None, (row.new_label for row in decided.values()))])
    new = [name for name in said if name not in changes.final.values()]
    fates, classes = (
        [*changes.final.values(), *new],
        union([filter(None, changes.final.values()), new]),
    )
    check_size(len(ids), len(fates))
    labels = np.full(len(ids), NO_LABEL)
    for place, row in decided.items():
        labels[place] = fates.index(row.new_label) if row.new_label else NO_LABEL
    if names or examples:
        found = _recognised(data, labels, [*given, *new], examples, options, notes)
    else:
        found = _as_detected(data, labels, given)
    numbers = np.array([classes.index(x) if x else NO_LABEL for x in (*fates, None)])
    best, second = numbers[found.best], numbers[found.second]
    kept = best != NO_LABEL
    kept[[place for place, row in decided.items() if not row.new_label]] = False
    if not kept.any():
        raise BadValue("The decisions drop everything. Keep some of it.")
    second[second == best] = NO_LABEL
    found = Drafted(best[kept], second[kept], found.scores[kept], found.unknown[kept], True)
    data, labels, ids = data.take(kept.tolist()), labels[kept], np.array(ids)[kept].tolist()
    samples = [x._replace(label=y) for x, y in zip(data.samples, found.best.tolist(), strict=True)]
    seen = [Labelled.of(each, classes) for each in samples]
    rows = [
        Draft(
            x.path,
            x.label,
            round(score, 4),
            flag,
            MODEL if own == NO_LABEL else REVIEWER,
            x.box,
            key,
        )
        for x, score, flag, own, key in zip(
            seen, found.scores.tolist(), found.unknown.tolist(), labels, ids, strict=True
        )
    ]
    review = Review(list(dict.fromkeys(decided.values())), changes.final, set(), Counter())
    page = replace(
        _to_review(rows, seen, samples, found, classes), review=review, faults=data.survey.faults
    )
    return Drafts(rows, classes, data.survey.notes + notes, page, data.as_coco(rows, classes))


def _decided(
    decisions: Sequence[Decision], data: ToLabel, ids: list[str], changes: ClassChanges
) -> tuple[dict[int, Decision], list[str]]:
    """By the places of their samples, with the classes in the end; and notes of the other rows."""
    notes = [f"{x.place} is not applied: there is no class {x.label!r}" for x in changes.strangers]
    places, decided = defaultdict(list), dict[int, Decision]()
    for place, key in enumerate(ids):
        places[key].append(place)
    for row in (x._replace(new_label=changes.given_by(x)) for x in decisions if x.id):
        if not (own := places[row.id]):
            notes.append(f"{row.place} is not applied: {row.path} has changed, or is gone")
        for each in nearest(row, [data.samples[place].photo.path for place in own]):
            check_agreement(decided.setdefault(own[each], row), row)
    return decided, notes


def _recognised(
    data: ToLabel,
    labels: np.ndarray,
    classes: list[str],
    examples: Survey | None,
    options: RecipeOptions,
    notes: list[str],
) -> Drafted:
    if len(classes) < 2 or not data.samples:
        raise BadValue(
            "There is nothing to tell apart. Give at least two classes, and some images."
        )
    taught = _examples(examples, data.survey.unit, classes) if examples else []
    known = {each.label for each in taught}
    by_name = [name for label, name in enumerate(classes) if label not in known]
    needed = [name for name in by_name if classes.index(name) not in labels]
    if needed and options.encoder == "none":
        raise BadValue(f"{some_of(needed)} have no examples, so they need an encoder. Allow one.")
    if odd := [name for name in needed if not any(map(str.isalpha, name))]:
        raise BadValue(f"The names {some_of(odd)} describe nothing. Give words, or --examples.")
    if by_name and not options.encoder:
        options = replace(options, encoder=SIGLIP2)
    samples = [x._replace(label=y) for x, y in zip(data.samples, labels.tolist(), strict=True)]
    if taught and taught[0].photo.load.value_range:  # type: ignore[attr-defined]
        for each in samples:  # so that brightness means the same in both
            each.photo.load = taught[0].photo.load
    samples = taught + samples
    read = embedded(
        default_reader(examples or data.survey, options), samples, classes, options.about
    )
    found = draft(
        read.descriptions,
        read.widths,
        *labels_and_groups(samples),
        len(classes),
        read.texts,
        len(taught),
    )
    if read.texts is not None and not found.uses_names:
        notes.append("The examples' names do not describe their pictures, so they are not used")
    return found


def _examples(survey: Survey, unit: str, classes: list[str]) -> list[Sample]:
    """Of its training split alone, so that the drafts can be trained on and still be validated."""
    if survey.unit != unit:
        raise BadValue(
            f"--examples labels {survey.unit}, and {unit} are to be labelled. Give such."
        )
    scan = scan_for_training(survey)
    paths = (
        x for x in survey.splits["train"].images if x not in scan.unusable and Path(x).is_file()
    )
    training = replace(survey, splits={"train": survey.splits["train"]})
    samples = samples_of_survey(training, scan, {x: f"example {scan.groups[x]:09}" for x in paths})
    if not samples:
        raise BadValue(f"--examples has no labelled image. {''.join(survey.faults[:1])}")
    rows = capped(
        *labels_and_groups(samples), OBJECTS_A_CLASS if unit == "objects" else len(samples)
    )
    own = (samples[row] for row in rows)
    return [x._replace(label=classes.index(survey.classes[x.label or 0])) for x in own]


def _as_detected(data: ToLabel, decided: np.ndarray, classes: list[str]) -> Drafted:
    numbers: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    own, second = (
        np.array([numbers.get(name, NO_LABEL) for name in names])
        for names in (data.given_classes(), data.given_classes("second_category_id"))
    )
    is_open, objects = decided == NO_LABEL, data.annotations
    scores = np.where(is_open, [each["score"] for each in objects], 1)
    unknown = is_open & np.array([each.get("unknown", False) for each in objects], bool)
    return Drafted(np.where(is_open, own, decided), second, scores, unknown, False)


def _to_review(
    rows: list[Draft],
    seen: list[Labelled],
    samples: list[Sample],
    found: Drafted,
    classes: list[str],
) -> Audit:
    """The classes take turns, each with its least sure first."""
    order = np.argsort(found.scores, kind="stable")
    order = order[np.array([rows[x].labelled_by == MODEL for x in order], bool)]
    order = order[np.argsort(ranks_within(found.best[order]), kind="stable")]
    listed = []
    for place in order.tolist():
        row, second = (
            rows[place],
            "" if found.second[place] == NO_LABEL else classes[found.second[place]],
        )
        state = "like no class" if row.unknown else "drafted"
        listed.append(
            Suspect(
                row.path, row.label, second, row.score, state, row.box, seen[place].size, row.id
            )
        )
    blank = [each._replace(split="") for each in seen]
    typical = typical_of(blank, labels_and_groups(samples)[1], found.unknown - found.scores)
    photos = Counter(name for name, _ in {(each.label, each.path) for each in rows})
    by_size = sorted(
        (ClassRow(x, photos[x], typical[x], True) for x in classes), key=lambda x: x.photos
    )
    return Audit(by_size, listed, [], [], len(rows), [])
