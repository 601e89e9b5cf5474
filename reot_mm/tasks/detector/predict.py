"""Finds the objects in new images, and writes them as a COCO file."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.visualization import DetLocalVisualizer

from reot_mm.checks import check_range
from reot_mm.errors import BadValue
from reot_mm.files import written_whole
from reot_mm.metrics.detections import Detections, mended
from reot_mm.metrics.thresholds import NEVER, Thresholds
from reot_mm.patches import replaced
from reot_mm.runtime.configs import parts_of
from reot_mm.runtime.threshold_hook import noted_threshold
from reot_mm.tasks.base import Wanted
from reot_mm.tasks.image_model import ImageModel, as_drawn, common_folder, picture_path

from .objects import NO_LABEL, one_label_each

DEFAULT_THRESHOLD = 0.3
RUNNER_UP = 1e-4  # the lowest score that is reported as one


def class_count(model: ImageModel) -> int:
    heads = (each for name, each in model.model.named_modules() if "rpn_head" not in name)
    return next(each.num_classes for each in heads if getattr(each, "num_classes", None))


def score_limits(model: ImageModel) -> list[Any]:
    """The settings in the built model that drop low scores before its last NMS."""
    settings = (getattr(each, "test_cfg", None) for each in model.model.modules())
    return [part for part in parts_of(list(settings)) if "score_thr" in part and "nms" in part]


def choose_thresholds(model: ImageModel, checkpoint: str, wanted: Wanted) -> tuple[Thresholds, str]:
    """With where they come from."""
    if wanted.thresholds:
        return Thresholds.read(wanted.thresholds), f"the thresholds of {wanted.thresholds}"
    if (shared := wanted.threshold) is not None:
        return Thresholds(check_range("--threshold", shared, 0, 1), {}), f"threshold {shared:g}"
    if (shared := noted_threshold(checkpoint, model.model)) is not None:
        return Thresholds(shared, {}), f"threshold {shared:.3f}, the best in validation"
    return Thresholds(DEFAULT_THRESHOLD, {}), (
        f"threshold {DEFAULT_THRESHOLD}, since no validation of these weights is on record beside "
        "the checkpoint. `reot test` on the validation set records one"
    )


def class_scores(task: Any, model: ImageModel, paths: list[str]) -> Iterator[tuple[str, Any]]:
    """From below every threshold and limit, since that is where rare classes score."""
    classes, lifts_limits = class_count(model), not task.fixed_ap_fault(model.cfg)
    for limit in score_limits(model):
        limit["score_thr"] = NEVER if lifts_limits else 0  # what passes it would get a mask
    with task.collecting(model.model, defaultdict(list)) if lifts_limits else _unscaled(model):
        for path, sample in model.predictions(paths, 1):
            found, best = (
                sample.get("unlimited_instances", sample.pred_instances),
                np.zeros(classes),
            )
            np.maximum.at(
                best, found.labels.long().cpu().numpy(), found.scores.float().cpu().numpy()
            )
            yield path, best


def _unscaled(model: ImageModel) -> AbstractContextManager:
    """Masks stay as small as the model's input."""
    predict = model.model.predict

    def small(inputs: Any, samples: list[Any]) -> Any:
        for sample in samples:
            sample.set_metainfo({"ori_shape": sample.img_shape, "scale_factor": (1.0, 1.0)})
        return predict(inputs, samples)

    return replaced(model.model, "predict", small)


def _detected(
    task: Any, model: ImageModel, paths: list[str], lowest: np.ndarray, all_classes: bool
) -> Iterator[tuple[str, Any]]:
    """Each image's sample, with the detections that reach their class's ``lowest`` score."""

    def select(found: Any) -> Any:
        if found.scores.isnan().any():
            raise BadValue("The model predicts NaN. It has diverged: lower the learning rate.")
        found = found if all_classes or "second_labels" in found else one_label_each(found)
        reached = found.scores.double().cpu().numpy() >= lowest[found.labels.long().cpu().numpy()]
        return found[torch.from_numpy(np.flatnonzero(reached))]

    with ExitStack() as stack:
        early = task.before_masks(model.model, select, float(lowest.min()))
        stack.enter_context(early or nullcontext())
        # A runner-up scores low, but is not worth a mask as large as the photo.
        wants_low = not all_classes and (early or not task.predicts_masks(model.cfg))
        for limit in score_limits(model):
            limit["score_thr"] = min(0.999 * float(lowest.min()), RUNNER_UP if wants_low else 1)
        for path, sample in model.predictions(paths, 1):
            (found := sample.pred_instances).set_data(mended(found, sample.ori_shape))
            sample.pred_instances = select(found).cpu()
            yield path, sample


def write_objects(
    task: Any, model: ImageModel, checkpoint: str, paths: list[str], out: Path, wanted: Wanted
) -> str:
    names, root = model.class_names(class_count(model)), common_folder(paths)
    thresholds, origin = choose_thresholds(model, checkpoint, wanted)
    lowest = thresholds.of(names)
    if not wanted.thresholds and wanted.threshold is None:  # only the user may go below the config
        lowest = lowest.clip(min=max((x["score_thr"] for x in score_limits(model)), default=0))
    visualizer = DetLocalVisualizer() if wanted.show_dir else None
    if visualizer:
        visualizer.dataset_meta = {"classes": as_drawn(names), "palette": "random"}
    images: list[str] = []
    objects = with_objects = 0
    with written_whole(out) as partial, partial.open("w") as file:
        file.write('{"annotations": [')  # one image at a time, so that memory stays flat
        for path, sample in _detected(task, model, paths, lowest, wanted.all_classes):
            found = sample.pred_instances
            with_objects += bool(len(found))
            height, width = sample.ori_shape
            name = Path(os.path.abspath(path)).relative_to(root).as_posix()
            entry = {"id": len(images) + 1, "file_name": name, "width": width, "height": height}
            images.append(json.dumps(entry))
            for record in _annotations(len(images), found, len(names)):
                objects += 1
                file.write(",\n"[objects == 1 :] + json.dumps({"id": objects} | record))
            if visualizer and wanted.show_dir:
                picture = str(picture_path(wanted.show_dir, path, root))
                image = model.shown(path)
                drawing = {"draw_gt": False, "pred_score_thr": 0, "out_file": picture}
                visualizer.add_datasample(name, image, sample, **drawing)
        categories = [{"id": key, "name": name} for key, name in enumerate(names, 1)]
        file.write(f'],\n"images": [{",".join(images)}],\n"categories": {json.dumps(categories)},')
        file.write('\n"info": {"description": "Predicted by a model"}, "licenses": []}\n')
    what = "detections" if wanted.all_classes else "objects"
    return f"{objects:,} {what} in {with_objects:,} of {len(images):,} images, at {origin}."


def _annotations(image_id: int, found: Any, classes: int) -> Iterator[dict[str, Any]]:
    detections = Detections.from_sample({"img_id": image_id, "pred_instances": found.to_dict()})
    for index, record in enumerate(detections.records("segm", range(1, classes + 1))):
        area = found.masks[index].sum() if "masks" in found else np.prod(record["bbox"][2:])
        if "second_labels" in found and (second := int(found.second_labels[index])) != NO_LABEL:
            record["second_category_id"] = second + 1
            record["second_score"] = float(found.second_scores[index])
        yield record | {"area": float(area), "iscrowd": 0}
