"""Applies decisions to a survey, and leaves out what a model's draft has marked as unknown."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reot_mm.checks import some_of
from reot_mm.errors import BadValue

from .annotation_file import AnnotationFile, image_name, is_trained_on
from .decisions import ClassChanges, Decision, check_agreement, label_id, nearest, read_decisions
from .drafts import LABELLED_BY, MODEL, REVIEWER, UNKNOWN
from .formats.coco import add_split
from .ledger import Ledger
from .manifest import file_digest
from .parts import objects_file
from .samples import corners_of
from .survey import Review, Split, Survey, labelled_images, union


@dataclass
class _Label:
    split: str
    path: str
    name: str
    is_draft: bool
    is_unknown: bool
    annotation: dict[str, Any] | None = None
    new_name: str | None = None
    id: str = ""
    decision: Decision | None = None

    @property
    def is_decided(self) -> bool:
        return self.decision is not None


def relabel(survey: Survey) -> None:
    """Its splits then hold their labels themselves, so the user's files stay as they are."""
    file = survey.source.decisions
    if not (file or any(survey.drafts.values())):
        return
    if survey.unit == "molecules":
        raise BadValue("--decisions is for images and objects. Edit the file of molecules itself.")
    decisions = read_decisions(file) if file else []
    changes = ClassChanges(survey.classes, decisions)
    files = {name: objects_file(x) for name, x in survey.splits.items() if not x.labels}
    labels = [y for name in survey.splits for y in _labels_of(survey, name, files.get(name))]
    for label in labels:
        label.new_name = changes.final[label.name]
    survey.faults[:0] = [
        f"{row.place} is not applied: there is no class {row.label!r}" for row in changes.strangers
    ] + _decide(labels, [row for row in decisions if row.id], changes)
    earlier = survey.classes
    survey.classes = union([filter(None, changes.final.values()), filter(None, _new_names(labels))])
    if file:
        survey.review = _review(labels, changes)
        survey.notes += _notes(
            file, labels, changes, [x for x in survey.classes if x not in earlier]
        )
        survey.labels_in[os.path.abspath(file)] = []
    if unknown := [x for x in labels if x.is_unknown and not x.is_decided and x.new_name]:
        survey.notes.append(
            f"{len(unknown):,} model-labelled {survey.unit} are marked as unknown, so they are "
            f"neither trained on nor scored, such as {unknown[0].path}"
        )
    for name, split in survey.splits.items():
        own = [label for label in labels if label.split == name]
        if split.labels:
            kept = (x for x in own if x.is_decided or not x.is_unknown)
            by_path = {x.path: x.new_name for x in kept if x.new_name}
            survey.splits[name] = labelled_images(split.path, by_path, survey.classes)
        else:
            survey.splits[name] = _with_objects(survey, split, *files[name], own, changes)
    undecided = [label for label in labels if label.is_draft and not label.is_decided]
    survey.drafts = {x.path: False for x in undecided} | {x.path: True for x in unknown}


def _new_names(labels: Sequence[_Label]) -> list[str | None]:
    return [label.new_name for label in labels if label.is_decided]


def _labels_of(
    survey: Survey, split: str, objects: tuple[AnnotationFile, Path] | None
) -> list[_Label]:
    if objects is None:
        drafts, labels = survey.drafts, survey.splits[split].labels
        return [_Label(split, x, labels[x], x in drafts, drafts.get(x, False)) for x in labels]
    (file, folder), found = objects, []
    names = file.category_names()
    for each in file.scorable_annotations():
        path = str(folder / image_name(file.images[each["image_id"]]))
        is_draft = each.get(LABELLED_BY) == MODEL
        is_unknown = is_draft and each.get(UNKNOWN) is True
        found.append(_Label(split, path, names[each["category_id"]], is_draft, is_unknown, each))
    return found


def _decide(labels: list[_Label], rows: list[Decision], changes: ClassChanges) -> list[str]:
    """Returns a fault for each row that no longer fits."""
    paths = {label.path for label in labels} if rows else ()
    digests, by_id = {x: file_digest(x) for x in paths if os.path.isfile(x)}, defaultdict(list)
    for label in (x for x in labels if x.path in digests and is_trained_on(x.annotation or {})):
        corners = corners_of(*label.annotation["bbox"]) if label.annotation else ()
        label.id = label_id(digests[label.path], corners)
        by_id[label.id].append(label)
    faults = []
    for row in rows:
        meant = [by_id[row.id][x] for x in nearest(row, [x.path for x in by_id[row.id]])]
        fitting = [x for x in meant if x.is_draft or changes.still_holds(row, x.name)]
        # Two labels on one box share an id too.
        for label in [x for x in fitting if x.name == row.label] or fitting:
            check_agreement(label.decision, row)
            label.new_name, label.decision = changes.given_by(row), row
        if not fitting:
            what = f"is now labelled {meant[0].name!r}" if meant else "has changed, or is gone"
            faults.append(f"{row.place} is not applied: its {row.label!r} in {row.path} {what}")
    return faults


def _is_changed(label: _Label, changes: ClassChanges, sources: Counter[str | None]) -> bool:
    """A class that only gets a new name keeps its labels."""
    own = changes.final[label.name]
    is_renamed = own is not None and own not in changes.final and sources[own] == 1
    return label.new_name != (own if is_renamed else label.name)


def _review(labels: list[_Label], changes: ClassChanges) -> Review:
    sources = Counter(changes.final.values())
    return Review(
        list(
            dict.fromkeys(x.decision._replace(new_label=x.new_name) for x in labels if x.decision)
        ),
        changes.final,
        {(label.path, label.id) for label in labels if label.is_decided},
        Counter((x.split, x.path) for x in labels if _is_changed(x, changes, sources)),
    )


def _notes(file: Path, labels: list[_Label], changes: ClassChanges, new: list[str]) -> list[str]:
    decided = [label for label in labels if label.is_decided]
    dropped = sum(label.new_name is None for label in decided)
    kept = sum(x.new_name is not None and x.new_name == changes.final[x.name] for x in decided)
    notes = [
        f"{file} keeps {kept:,} labels, gives {len(decided) - kept - dropped:,} another class, and "
        f"drops {dropped:,}"
    ]
    moved = {old: own for old, own in changes.final.items() if own != old}
    notes += [
        f"The class {x!r} {f'becomes {y!r}' if y else 'is dropped'}" for x, y in moved.items()
    ]
    if new := [name for name in new if name not in moved.values()]:
        notes.append(f"New classes: {some_of(new)}")
    return notes


def _with_objects(
    survey: Survey,
    split: Split,
    file: AnnotationFile,
    folder: Path,
    labels: list[_Label],
    changes: ClassChanges,
) -> Split:
    categories = _categories(file, survey.classes, changes)
    annotations, present = [], defaultdict(set)
    for label in labels:
        if label.annotation and label.new_name:
            own = label.annotation | {"category_id": categories[label.new_name]["id"]}
            if label.is_draft and label.is_decided:
                own |= {LABELLED_BY: REVIEWER, UNKNOWN: False}
            elif label.is_unknown:  # without its box, it would count as background
                own["iscrowd"] = 1
            annotations.append(own)
            present[own["image_id"]].add(own["category_id"])
    if file.is_lvis:
        names = file.category_names()
        ids = {key: categories[x]["id"] for key in names if (x := changes.final[names[key]])}
        for key, image in file.images.items():
            _move_lvis_lists(image, ids, present[key])
    contents = {"images": list(file.images.values()), "categories": list(categories.values())}
    edited = AnnotationFile(str(split.path), contents=contents | {"annotations": annotations})
    counted = Survey(survey.kind, survey.unit, [], {}, has_masks=survey.has_masks)
    add_split(counted, "val", edited, folder, Ledger())
    counted.splits["val"].dataset["ann_file"] = contents | {
        "annotations": edited.scorable_annotations()
    }
    return counted.splits["val"]


def _categories(
    file: AnnotationFile, classes: list[str], changes: ClassChanges
) -> dict[str, dict[str, Any]]:
    """A class keeps its entry, also under a new name."""
    names = file.category_names()
    entries = {names[each["id"]]: each for each in file.categories if each["id"] in names}
    kept = {name: entries[name] for name in classes if name in entries}
    for old, entry in entries.items():
        if (new := changes.final[old]) and old not in kept:
            kept.setdefault(new, {key: entry[key] for key in entry if key != "synonyms"})
    spare = 1 + max((key for key in file.category_ids if isinstance(key, int)), default=0)
    more = {"frequency": "r"} if file.is_lvis else {}
    return {
        name: kept.get(name, {"id": spare + place} | more) | {"name": name}
        for place, name in enumerate(classes)
    }


def _move_lvis_lists(image: dict[str, Any], ids: dict[Any, Any], present: set[Any]) -> None:
    """A merged class is known to be absent only where all of its parts were."""
    parts = Counter(ids.values())
    absent = Counter(ids[key] for key in set(image.get("neg_category_ids", ())) if key in ids)
    image["neg_category_ids"] = [x for x in absent if absent[x] == parts[x] and x not in present]
    partly = image.get("not_exhaustive_category_ids", ())
    image["not_exhaustive_category_ids"] = list(dict.fromkeys(ids[x] for x in partly if x in ids))
