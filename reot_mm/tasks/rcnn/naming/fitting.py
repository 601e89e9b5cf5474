"""Fits a namer to the true objects of a training set.

Shapes: N objects, K classes, D numbers in a description.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.logging import MMLogger
from torch import Tensor

from reot_mm.core.discriminant import fit_discriminant, photo_weights
from reot_mm.core.exemplars import capped
from reot_mm.data.image_loading import guard_loading
from reot_mm.data.memory import collector_paused
from reot_mm.data.wrappers import loading_steps
from reot_mm.errors import BadValue
from reot_mm.features.cached_backbone import DEFAULT_FOLDER, SECONDS_BETWEEN_LOGS
from reot_mm.features.descriptions import crop_cache
from reot_mm.patches import replaced
from reot_mm.runtime.config_parts import parts_of, type_name

from .namer import Namer


def cache_folder(cfg: Config) -> Path:
    """That of ``FitNamerHook``, or else that of ``FeatureCacheHook``."""
    hooks = list(parts_of([cfg.get("default_hooks"), cfg.get("custom_hooks")]))
    kinds = ("FitNamerHook", "FeatureCacheHook")
    named = (hook.get("folder") for kind in kinds for hook in hooks if type_name(hook) == kind)
    return Path(next(filter(None, named), DEFAULT_FOLDER))


def through_cache(namer: Namer, folder: Path) -> AbstractContextManager:
    """Within it, a crop that was read before is not read again."""
    cache = crop_cache(namer.reader, folder)

    def cached(crops: Tensor) -> tuple[Tensor]:
        return (torch.stack([vector for (vector,) in cache.features(list(crops))]),)

    return replaced(namer.reader, "forward", cached)


@torch.no_grad()
def fit_to_objects(namer: Namer, dataset: Any, folder: Path) -> None:
    """Every rank must call it, and reads a share of the photos."""
    guard_loading(dataset)
    sources = list(loading_steps(dataset))
    photos = [(source, steps[0], i) for source, steps in sources for i in range(len(source))]
    with collector_paused():
        objects = [_objects(source.get_data_info(index)) for source, _, index in photos]
    owners = np.repeat(np.arange(len(objects)), list(map(len, objects)))
    table = np.concatenate(objects)
    labels, classes = table[:, 4].astype(int), len(namer.counts)
    if not len(labels) or labels.max() >= classes:
        raise BadValue(
            f"The namer needs training objects of its {classes} classes. Check the data."
        )
    rows = capped(labels, owners, namer.crops_a_class)
    by_photo = defaultdict(list)
    for row in rows.tolist():
        by_photo[int(owners[row])].append(row)
    described = {}
    with through_cache(namer, folder):
        for photo in _with_progress(list(by_photo)[dist.get_rank() :: dist.get_world_size()]):
            source, load, index = photos[photo]
            boxes = torch.from_numpy(table[by_photo[photo], :4])
            pixels = load(source.get_data_info(index))["img"]
            described[photo] = namer.describe(pixels, boxes).half().cpu()
    parts = dist.gather_object(described)
    if dist.is_main_process():
        described = {photo: vectors for part in parts for photo, vectors in part.items()}
        counts = np.bincount(labels, photo_weights(labels, owners), classes)
        fit_classifier(
            namer,
            torch.cat([described.pop(photo) for photo in by_photo]),
            torch.from_numpy(labels[rows]),
            torch.from_numpy(photo_weights(labels[rows], owners[rows])).float(),
        )
        namer.counts.copy_(torch.from_numpy(counts))
        MMLogger.get_current_instance().info(f"Fitted the namer to {len(rows):,} objects.")
    for weight in namer.parameters(recurse=False):
        dist.broadcast(weight.data)


def _objects(info: dict[str, Any]) -> np.ndarray:
    """``[N, 5]``: each box's corners, and its label."""
    used = (each for each in info["instances"] if not each.get("ignore_flag"))
    return np.array([[*x["bbox"], x["bbox_label"]] for x in used], np.float32).reshape(-1, 5)


def _with_progress(photos: list[int]) -> Iterator[int]:
    started = logged = time.monotonic()
    for done, photo in enumerate(photos):
        if time.monotonic() - logged > SECONDS_BETWEEN_LOGS:
            logged = time.monotonic()
            left = (logged - started) * (len(photos) / max(done, 1) - 1) / 60
            MMLogger.get_current_instance().info(
                f"Read the crops of {done} of {len(photos)} photos; {left:.0f} min left."
            )
        yield photo


@torch.no_grad()
def fit_classifier(namer: Namer, descriptions: Tensor, labels: Tensor, weights: Tensor) -> None:
    fitted = fit_discriminant(descriptions, labels, weights, len(namer.counts))
    for name, values in fitted._asdict().items():
        getattr(namer, name).copy_(values)
