"""A detector for MMDetection alone."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config

from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.tasks.exporter import TOLERANCE, Exporter
from reot_mm.tasks.predictor import PredictOptions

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


class DetectorExporter(Exporter):
    inferencer = INFERENCER

    def make_stock(self) -> dict[str, Any]:
        family, cfg = self.stock.family, Config(self.stock.cfg.to_dict())
        ours = {method.loss["type"] for method in family.methods.values() if method.needs_counts}
        ours -= set(family.foreign_corrections)  # they score in a way of their own
        stock = family.methods.get("stock")
        for head, key in family.loss_sites(cfg):
            if stock and type_name(old := dict(head.get(key) or {})) in ours:
                kept = {name: old[name] for name in stock.shares if name in old}
                head[key] = (stock.built_on(old) if stock.built_on else kept) | stock.loss
        for part in parts_of(cfg.model):
            if type_name(part) in ("FastStandardRoIHead", "FastCascadeRoIHead"):
                part["type"] = type_name(part).removeprefix("Fast")
        dataset = {"type": "BaseDetDataset", "metainfo": {"classes": self.stock.classes}}
        settings = {
            "model": cfg.to_dict()["model"],
            "test_dataloader": {"dataset": dataset},
            "visualizer": {"type": "DetLocalVisualizer", "name": "visualizer"},
        }
        return settings | ({"score_threshold": x} if (x := self.stock.threshold) else {})

    def fault(self, folder: Path, paths: list[str]) -> str | None:
        for path, other in zip(paths, self.run_inferencer(folder, paths), strict=True):
            with torch.no_grad(), self.trained.keeping_from(0):
                (sample,) = self.trained.forward([self.trained.preprocess(path)], PredictOptions())
            if fault := _difference(sample.pred_instances.cpu().numpy(), other):
                return f"its {fault} differ on {path}"
        return None


def _difference(own: Any, other: dict[str, Any]) -> str | None:
    scores = np.sort(own.scores), np.sort(other["scores"])
    if len(scores[0]) != len(scores[1]) or not np.allclose(*scores, atol=TOLERANCE):
        return "scores"
    # Of equal scores at the limit of detections, either may be kept.
    for row in np.flatnonzero(own.scores > own.scores.min(initial=1) * (1 + TOLERANCE)):
        near = np.abs(other["bboxes"] - own.bboxes[row]).max(axis=1) < 0.1
        twins = np.flatnonzero(near & (other["labels"] == own.labels[row]))
        if "masks" in own:
            twins = twins[[(other["masks"][i] != own.masks[row]).mean() < 1e-3 for i in twins]]
        if not len(twins):
            return "boxes or masks"
    return None
