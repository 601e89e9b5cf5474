"""Picks the unlabelled images that are most likely to hold rare classes."""

import heapq
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reot_mm.data.manifest import file_digest
from reot_mm.data.rarity import rare_limit
from reot_mm.data.scan import first_copies
from reot_mm.runtime.config_parts import parts_of
from reot_mm.tasks.image_inputs import ImageFile, common_folder
from reot_mm.tasks.image_predictor import ClassScores, ImagePredictor
from reot_mm.tasks.predictor import PredictOptions, Reporter

from .progress import with_bar

RAREST_SHARE = 0.2  # of the classes, where none is rare by its count


class Pick(NamedTuple):
    path: str
    label: str
    score: float
    box: tuple[float, ...] = ()  # of a detector's object: left, top, width and height
    size: tuple[int, ...] = ()  # of the image, if a COCO file gives one


@dataclass(frozen=True)
class RareImages:
    picks: list[Pick]
    searched: int  # images
    classes: int  # the rare ones: those with at most ``limit`` of ``unit`` in training
    limit: int
    unit: str
    copies: int  # the images that were skipped as copies of training images or of each other
    files: Sequence[Path] = ()


def find_rare(
    predictor: Any,
    source: Path,
    size: int,
    options: PredictOptions,
    copies: str,
    drafts: Path | None,
    reporter: Reporter,
) -> RareImages:
    """``drafts`` gets the picked images' predictions, for a labelling tool."""
    if not isinstance(predictor, ImagePredictor):
        predictor.family.refuse("--find-rare")
    files = predictor.still_images(source, options.image_column, reporter)
    known, unit = predictor.training_counts()
    counts, limit = np.array(known), rare_limit(predictor.family.recipe.unit)
    if (trained := counts[counts > 0]).min() > limit:
        limit = int(np.quantile(trained, RAREST_SHARE, method="lower"))
    settings = (part["names"] for part in parts_of([predictor.cfg.model]) if part.get("names"))
    by_name = np.isin(predictor.classes, [x for each in settings for x in each.get("added", ())])
    rare = np.flatnonzero(((counts > 0) | by_name) & (counts <= limit)).tolist()
    fresh = files if copies == "keep" else _without_copies(predictor, files, copies == "similar")
    picks = spread_over(
        rare, predictor.class_scores(fresh, options, reporter), size, predictor.classes
    )
    by_path = {each.path: each for each in fresh}
    picks = [each._replace(size=tuple(by_path[each.path].declared)) for each in picks]
    if drafts and picks:
        predictor.write_drafts(
            [by_path[x.path] for x in picks], options, common_folder(files), drafts
        )
    return RareImages(picks, len(files), len(rare), limit, unit, len(files) - len(fresh))


def _without_copies(
    predictor: ImagePredictor, files: list[ImageFile], similar: bool
) -> list[ImageFile]:
    """Away from its training images, a checkpoint still knows identical files."""
    trained, seen = predictor.training_images(), predictor.record.seen or ()
    present = [each.path for each in files if os.path.isfile(each.path)]
    firsts = first_copies([*trained, *present], similar, with_bar)[len(trained) :]
    copies = {
        path
        for place, (path, first) in enumerate(zip(present, firsts, strict=True), len(trained))
        if first != place or file_digest(path) in seen
    }
    return [each for each in files if each.path not in copies]


def spread_over(
    labels: Sequence[int], scored: Iterable[ClassScores], size: int, names: Sequence[str]
) -> list[Pick]:
    """In rounds: each class takes its likeliest image that is left, the surest class first."""
    best: dict[int, list[tuple[float, str, tuple]]] = {label: [] for label in labels}
    for path, scores, boxes in scored:
        for label in (label for label in labels if scores[label] > 0):
            keep = heapq.heappush if len(best[label]) < size else heapq.heappushpop
            keep(best[label], (float(scores[label]), path, _box_of(boxes, label)))
    queues = {label: sorted(heap) for label, heap in best.items()}
    picks: dict[str, Pick] = {}
    while len(picks) < size and any(queues.values()):
        for label in sorted(filter(queues.get, queues), key=lambda x: queues[x][-1], reverse=True):
            while queues[label] and queues[label][-1][1] in picks:
                queues[label].pop()
            if queues[label]:
                score, path, box = queues[label].pop()
                picks[path] = Pick(path, names[label], round(score, 6), box)
    return list(picks.values())[:size]


def _box_of(boxes: np.ndarray | None, label: int) -> tuple[float, ...]:
    if boxes is None:
        return ()
    x1, y1, x2, y2 = boxes[label].tolist()
    return tuple(round(each, 1) for each in (x1, y1, x2 - x1, y2 - y1))
