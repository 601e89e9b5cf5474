"""Picks the unlabelled images that are most likely to hold rare classes, or none that is known."""

import hashlib
import heapq
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from reot_mm.checks import some_of
from reot_mm.data.manifest import file_digest
from reot_mm.data.rarity import rare_limit
from reot_mm.data.scan import UNREADABLE, first_copies
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue, FileFault
from reot_mm.features.cache import read_arrays, weights_digest, write_arrays
from reot_mm.features.cache_hook import cache_folder
from reot_mm.features.store import Rows
from reot_mm.runtime.config_parts import parts_of
from reot_mm.tasks.image_files import image_files
from reot_mm.tasks.image_inputs import ImageFile, common_folder
from reot_mm.tasks.image_predictor import ClassScores, ImagePredictor
from reot_mm.tasks.predictor import PredictOptions, Predictor, Reporter

from .progress import with_bar

RAREST_SHARE = 0.2  # of the classes, where none is rare by its count
FORMAT = 1  # of what is stored
UNKNOWN = "(unknown)"  # in the place of a class


class Pick(NamedTuple):
    path: str
    label: str
    score: float
    box: tuple[float, ...] = ()  # of a detector's object: left, top, width and height
    size: tuple[int, ...] = ()  # of the image, if a COCO file gives one


class Search(NamedTuple):
    count: int  # type: ignore[assignment]
    copies: str = "similar"
    look_for: Sequence[str] = ()
    unknown: bool = False


@dataclass(frozen=True, repr=False)
class RareImages:
    picks: list[Pick]
    searched: int  # images
    classes: int  # the rare ones: those with at most ``limit`` of ``unit`` in training
    limit: int
    unit: str
    copies: int  # the images that were skipped as copies of training images or of each other
    files: Sequence[Path] = ()
    asked: Sequence[str] = ()  # what was looked for in the place of the rare classes

    def __repr__(self) -> str:
        return f"<RareImages: {len(self.picks):,} picks of {self.searched:,} images>"


def find_rare(
    predictor: Predictor,
    source: Path,
    search: Search,
    options: PredictOptions,
    drafts: Path | None,
    reporter: Reporter,
) -> RareImages:
    """``drafts`` gets the picked images' predictions, for a labelling tool."""
    if not isinstance(predictor, ImagePredictor):
        predictor.family.refuse("--find-rare")
    names, asked = [*predictor.classes, UNKNOWN], _asked(predictor, search)
    labels, limit, unit = (asked, 0, "") if asked else _rare(predictor)
    files = image_files(predictor).still_images(source, options.image_column, reporter)
    digests = {x.path: file_digest(x.path) for x in files if os.path.isfile(x.path)}
    store = cache_folder(predictor.cfg)
    fresh = files
    if search.copies != "keep":
        copies = _copies(predictor, digests, search.copies == "similar", store)
        fresh = [each for each in files if each.path not in copies]
    with predictor.storing_vectors() as twin:
        scored = _remembered(twin, fresh, digests, options, reporter, store)
        by_path, picks = (
            {x.path: x for x in fresh},
            spread_over(labels, scored, search.count, names),
        )
        picks = [each._replace(size=tuple(by_path[each.path].declared)) for each in picks]
        if drafts and picks:
            image_files(twin).write_drafts(
                [by_path[x.path] for x in picks], options, common_folder(files), drafts
            )
    skipped = len(files) - len(fresh)
    return RareImages(
        picks, len(files), len(labels), limit, unit, skipped, (), [names[x] for x in asked]
    )


def _asked(predictor: ImagePredictor, search: Search) -> list[int]:
    classes, named = (
        list(map(class_name, predictor.classes)),
        list(map(class_name, search.look_for)),
    )
    if strangers := [name for name in named if name not in classes]:
        raise BadValue(
            f"The model has no class {some_of(strangers)}; it has {some_of(classes)}. To look for "
            "a new one, add it with `reot init --add-class`."
        )
    if search.unknown and not predictor.tells_unknown:
        raise BadValue("This model cannot tell what is unknown. The defaults of `reot init` can.")
    return [*dict.fromkeys(map(classes.index, named)), *[len(classes)] * search.unknown]


def _rare(predictor: ImagePredictor) -> tuple[list[int], int, str]:
    """With the largest count that is rare, and what is counted."""
    known, unit = predictor.training_counts()
    counts, limit = np.array(known), rare_limit(predictor.unit)
    if (trained := counts[counts > 0]).min() > limit:
        limit = int(np.quantile(trained, RAREST_SHARE, method="lower"))
    settings = (part["names"] for part in parts_of([predictor.cfg.model]) if part.get("names"))
    by_name = np.isin(predictor.classes, [x for each in settings for x in each.get("added", ())])
    return np.flatnonzero(((counts > 0) | by_name) & (counts <= limit)).tolist(), limit, unit


def _copies(
    predictor: ImagePredictor, digests: dict[str, str], similar: bool, store: Path
) -> set[str]:
    """Away from its training images, a checkpoint still knows identical files."""
    trained, seen = predictor.training_images(), predictor.record.seen or ()
    question = repr([FORMAT, similar, list(map(file_digest, trained)), list(digests.values())])
    answer = store / "copies" / f"{hashlib.sha256(question.encode()).hexdigest()[:32]}.npz"
    if not (stored := read_arrays(answer)):
        stored = (torch.tensor(first_copies([*trained, *digests], similar, with_bar)),)
        write_arrays(answer, stored)
    firsts = stored[0].tolist()[len(trained) :]
    return {
        path
        for place, (path, first) in enumerate(zip(digests, firsts, strict=True), len(trained))
        if first not in (place, UNREADABLE) or digests[path] in seen
    }


def _remembered(
    predictor: ImagePredictor,
    files: list[ImageFile],
    digests: dict[str, str],
    options: PredictOptions,
    reporter: Reporter,
    store: Path,
) -> Iterator[ClassScores]:
    """A model reads each image once, whatever is looked for."""
    settings = [
        FORMAT,
        predictor.cfg.model,
        predictor.steps,
        predictor.cfg.get("tile"),
        options.tile,
    ]
    model = weights_digest(f"class scores {settings}", predictor.model.state_dict())
    rows = Rows(store / model, torch.float32)
    ids = {
        x.path: hashlib.sha256(f"{digests.get(x.path)} {x.declared}".encode()).digest()
        for x in files
    }
    known, new = (
        [x for x in files if ids[x.path] in rows.rows],
        [x for x in files if ids[x.path] not in rows.rows],
    )
    try:
        for path, scores, boxes in predictor.class_scores(new, options, reporter):
            table = scores[:, None] if boxes is None else np.column_stack([scores, boxes])
            rows.add([ids[path]], torch.from_numpy(table)[None])
    except FileFault:
        if not known:  # or the only images that are left to read are broken, and have been named
            raise
    finally:
        rows.save()
    for path in (each.path for each in files if ids[each.path] in rows.rows):
        table = rows.rows[ids[path]].numpy()
        yield ClassScores(path, table[:, 0], table[:, 1:] if table.shape[1] > 1 else None)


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
