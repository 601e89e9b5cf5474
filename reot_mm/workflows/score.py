"""Scores results files, without a model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reot_mm.data.annotation_file import AnnotationFile, has_mask, is_trained_on
from reot_mm.data.drafts import is_unreviewed
from reot_mm.data.memory import collector_paused
from reot_mm.errors import BadValue
from reot_mm.metrics.benchmark_ap import AP_ITEMS, tables_of
from reot_mm.metrics.detector_scores import RESAMPLES, detector_scores, image_interval
from reot_mm.metrics.matching import match
from reot_mm.metrics.results_file import Limit, ResultsFile
from reot_mm.metrics.thresholds import Price, Thresholds, price_of, thresholds_for
from reot_mm.metrics.truth import Truth, read_truth

from .compare.summary import CONFIDENCE

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class FileScores(NamedTuple):
    path: Path
    values: dict[str, float | None]  # None for a group without objects
    resampled: dict[str, list[float]]
    limit: Limit
    thresholds: Thresholds | None
    price: Price | None = None
    unreviewed: int = 0  # of the truth's labels, those that only a model has given


@collector_paused()
def score_files(
    truth_path: Path,
    paths: Sequence[Path],
    train: Path | None,
    precision: float | None = None,
    rare_by: str = "objects",
) -> list[FileScores]:
    """Two files are also resampled, and scored only on what they both have."""
    truth = read_truth(str(truth_path))
    files = [ResultsFile(path, truth) for path in paths]
    masks = any(each.has_masks for each in files) and all(
        each.has_masks or not each.detections for each in files
    )
    if masks and not any(isinstance(each, dict) and has_mask(each) for each in truth.annotations):
        masks = False
    truth.check_scorable(masks)
    if train and truth.lvis_style:
        raise BadValue("An LVIS file says itself which classes are rare. Leave out --train.")
    for category in () if truth.lvis_style else truth.categories:
        category.pop("frequency", None)
    if train:
        counts = _class_counts(AnnotationFile(str(train), keep_masks=False), rare_by)
        truth.category_names()  # classes are matched by name
        if counts.keys().isdisjoint(each["name"] for each in truth.categories):
            raise BadValue(
                f"{train} has no object of a class of {truth_path}. Name its training file."
            )
        truth.group_by_counts([counts[each["name"]] for each in truth.categories])
    resamples = RESAMPLES if len(files) > 1 else 0
    return [
        _score(truth, each, ["bbox", "segm"][: 1 + masks], resamples, precision) for each in files
    ]


def _class_counts(file: AnnotationFile, unit: str) -> Counter[str]:
    """By class name: the objects that training would use, or the photos that those are in."""
    names = file.category_names()
    usable = (each for each in file.annotations if not file.fault_of(each) and is_trained_on(each))
    pairs = [(names[each["category_id"]], each["image_id"]) for each in usable]
    return Counter(name for name, _ in (set(pairs) if unit == "photos" else pairs))


def _score(
    truth: Truth, file: ResultsFile, kinds: list[str], resamples: int, precision: float | None
) -> FileScores:
    truth.sized_by_box = file.has_boxes  # as both official APIs read a file
    values: dict[str, float | None] = {}
    resampled: dict[str, list[float]] = {}
    for kind in kinds:
        matches = match(truth, file.detections, kind, IOU_THRESHOLDS, by_size=True)
        summary = tables_of(matches, truth, IOU_THRESHOLDS).summary()
        more = detector_scores(truth, matches, matches, len(IOU_THRESHOLDS), resamples)
        for item, value in ({item: summary[item] for item in AP_ITEMS} | more.values).items():
            values[f"{kind}_{item}"] = None if value == -1 else value
        resampled |= {f"{kind}_{item}": each for item, each in more.resampled.items()}
    thresholds = price = None
    if precision is not None:
        truth.category_names()  # refuses two of one name, which would share a threshold
        names = [each["name"] for each in truth.categories]
        thresholds = thresholds_for(precision, matches, names)
        rare = np.array([each.get("frequency") == "r" for each in truth.categories])
        price = price_of(thresholds, matches, names, rare)
    unreviewed = sum(map(is_unreviewed, truth.annotations))
    return FileScores(file.path, values, resampled, file.limit(), thresholds, price, unreviewed)


def differences(first: FileScores, second: FileScores) -> dict[str, tuple[float, float, float]]:
    """The second less the first, with a paired bootstrap interval over the images."""
    found = {}
    for name, series in first.resampled.items():
        before, after = first.values[name], second.values[name]
        ends = image_interval(np.subtract(second.resampled[name], series), CONFIDENCE)
        if ends and before is not None and after is not None:
            found[name] = (after - before, *ends)
    return found
