"""Picks the unlabelled images that are most likely to hold rare classes."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reot_mm.data.rarity import rare_limit
from reot_mm.tasks.image_predictor import ImagePredictor
from reot_mm.tasks.predictor import Reporter

RAREST_SHARE = 0.2  # of the classes, where none is rare by its count


class Pick(NamedTuple):
    path: str
    label: str
    score: float


@dataclass(frozen=True)
class RareImages:
    picks: list[Pick]
    searched: int  # images
    classes: int  # the rare ones: those with at most ``limit`` of ``unit`` in training
    limit: int
    unit: str


def find_rare(
    predictor: Any, source: Path, size: int, image_column: str | None, reporter: Reporter
) -> RareImages:
    if not isinstance(predictor, ImagePredictor):
        predictor.family.refuse("--find-rare")
    files = predictor.files_named_by(source, image_column, reporter)
    known, unit = predictor.training_counts()
    counts, limit = np.array(known), rare_limit(predictor.family.recipe.unit)
    if (trained := counts[counts > 0]).min() > limit:
        limit = int(np.quantile(trained, RAREST_SHARE, method="lower"))
    rare = np.flatnonzero((counts > 0) & (counts <= limit)).tolist()
    picks = spread_over(rare, predictor.class_scores(files, reporter), size, predictor.classes)
    return RareImages(picks, len(files), len(rare), limit, unit)


def spread_over(
    labels: Sequence[int], scored: Iterable[tuple[str, np.ndarray]], size: int, names: Sequence[str]
) -> list[Pick]:
    """In rounds: each class takes its likeliest image that is left, the surest class first."""
    best: dict[int, list[tuple[float, str]]] = {label: [] for label in labels}
    for path, scores in scored:
        for label in (label for label in labels if scores[label] > 0):
            keep = heapq.heappush if len(best[label]) < size else heapq.heappushpop
            keep(best[label], (float(scores[label]), path))
    queues = {label: sorted(heap) for label, heap in best.items()}
    picks: dict[str, Pick] = {}
    while len(picks) < size and any(queues.values()):
        for label in sorted(filter(queues.get, queues), key=lambda x: queues[x][-1], reverse=True):
            while queues[label] and queues[label][-1][1] in picks:
                queues[label].pop()
            if queues[label]:
                score, path = queues[label].pop()
                picks[path] = Pick(path, names[label], round(score, 6))
    return list(picks.values())[:size]
