"""Picks the unlabelled images that are most likely to hold rare classes."""

import heapq
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mmengine.config import Config

from reot_mm.data.rarity import rare_limit
from reot_mm.runtime.checkpoints import our_entry
from reot_mm.tasks import task_of
from reot_mm.tasks.base import Wanted
from reot_mm.tasks.image_model import model_and_images

RAREST_SHARE = 0.2  # of the classes, where none is rare by its count


class Pick(NamedTuple):
    path: str
    label: str
    score: float


def find_rare(cfg: Config, checkpoint: str, source: Path, wanted: Wanted) -> tuple[list[Pick], str]:
    """With a summary."""
    task = task_of(cfg)
    model, paths = model_and_images(task, cfg, checkpoint, source, wanted.image_column)
    photos = our_entry(model.meta).get("train_photos")
    counts, unit = np.array(photos or model.train_counts), "photos" if photos else task.unit
    trained = counts[counts > 0]
    limit = rare_limit(task.unit)
    if trained.min() > limit:
        limit = int(np.quantile(trained, RAREST_SHARE, method="lower"))
    rare = np.flatnonzero((counts > 0) & (counts <= limit)).tolist()
    scored = task.class_scores(model, paths)
    picks = spread_over(rare, scored, wanted.find_rare or 0, model.class_names(len(counts)))
    return picks, (
        f"{len(picks):,} of {len(paths):,} images, for the {len(rare)} classes with at most "
        f"{limit} training {unit}."
    )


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
