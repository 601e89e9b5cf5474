"""A detector for MMDetection alone."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.device import get_device

from reot_mm.runtime.configs import parts_of, type_name
from reot_mm.runtime.threshold_hook import noted_threshold
from reot_mm.tasks.base import Task
from reot_mm.tasks.image_model import ImageModel
from reot_mm.tasks.stock_run import TOLERANCE, run_stock

from .predict import class_count, score_limits

# Without its threshold, so that even a weak model has detections to compare.
INFERENCER = """
from mmdet.apis import DetInferencer
inferencer = DetInferencer(config, weights, device, show_progress=False)
for part in inferencer.model.modules():
    if {"score_thr", "nms"} <= set(getattr(part, "test_cfg", None) or ()):
        part.test_cfg["score_thr"] = 0
samples = inferencer(paths, return_datasamples=True)["predictions"]
results = [each.pred_instances.cpu().numpy().to_dict() for each in samples]
"""


def make_stock(task: Task, model: ImageModel, checkpoint: str) -> dict[str, Any]:
    threshold = noted_threshold(checkpoint, model.model)
    cfg, stock = type(model.cfg)(model.cfg.to_dict()), task.methods.get("stock")
    ours = {method.loss["type"] for method in task.methods.values() if method.needs_counts}
    for head, key in task.loss_sites(cfg):
        if stock and type_name(old := dict(head.get(key) or {})) in ours:
            kept = (
                stock.built_on(old)
                if stock.built_on
                else {x: old[x] for x in stock.shares if x in old}
            )
            head[key] = kept | stock.loss
    for part in parts_of(cfg.model):
        if type_name(part) in ("FastStandardRoIHead", "FastCascadeRoIHead"):
            part["type"] = type_name(part).removeprefix("Fast")
    metainfo = {"classes": model.class_names(class_count(model))}
    settings = {
        "model": cfg.to_dict()["model"],
        "test_dataloader": {"dataset": {"type": "BaseDetDataset", "metainfo": metainfo}},
        "visualizer": {"type": "DetLocalVisualizer", "name": "visualizer"},
    }
    return settings | ({"score_threshold": threshold} if threshold else {})


def export_fault(model: ImageModel, folder: Path, paths: list[str]) -> str | None:
    for limit in score_limits(model):
        limit["score_thr"] = 0
    ours = [each.pred_instances.cpu().numpy() for _, each in model.predictions(paths, 1)]
    for path, own, other in zip(
        paths, ours, run_stock(INFERENCER, folder, paths, get_device()), strict=True
    ):
        scores = np.sort(own.scores), np.sort(other["scores"])
        if len(scores[0]) != len(scores[1]) or not np.allclose(*scores, atol=TOLERANCE):
            return f"its scores differ on {path}"
        # Of equal scores at the limit of detections, either may be kept.
        for row in np.flatnonzero(own.scores > own.scores.min(initial=1) * (1 + TOLERANCE)):
            near = np.abs(other["bboxes"] - own.bboxes[row]).max(axis=1) < 0.1
            twins = np.flatnonzero(near & (other["labels"] == own.labels[row]))
            if "masks" in own:
                twins = twins[[(other["masks"][i] != own.masks[row]).mean() < 1e-3 for i in twins]]
            if not len(twins):
                return f"its boxes or masks differ on {path}"
    return None
