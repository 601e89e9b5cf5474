"""A detector for MMDetection alone, and for ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from torch import Tensor

from reot_mm.errors import BadValue
from reot_mm.operators import supply_operators
from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.runtime.standalone import standalone_source
from reot_mm.tasks.exporter import TOLERANCE, Exporter
from reot_mm.tasks.onnx_files import (
    resizing_steps,
    unshippable_step,
    write_description,
    write_graph,
    write_script,
)
from reot_mm.tasks.predictor import PredictOptions

from . import onnx_check
from .predictor import DetectorPredictor, keeping_from
from .shipped import OnnxDetector

OPERATORS = "Import this before MMDetection, where mmcv has no compiled operators."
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
    trained: DetectorPredictor
    stock: DetectorPredictor
    inferencer = INFERENCER
    onnx_tolerance = onnx_check.TOLERANCE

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
        settings |= {key: cfg[key] for key in ("tile", "score_thresholds") if cfg.get(key)}
        return settings | ({"score_threshold": x} if (x := self.stock.threshold) else {})

    def fault(self, folder: Path, paths: list[str]) -> str | None:
        for path, other in zip(paths, self.run_inferencer(folder, paths), strict=True):
            with torch.no_grad():
                model = keeping_from(self.trained.model, 0)
                (sample,) = self.trained.forward([self.trained.preprocess(path)], model)
            if fault := _difference(sample.pred_instances.cpu().numpy(), other):
                return f"its {fault} differ on {path}"
        return None

    def answers_agree(self, first: OnnxDetector, second: OnnxDetector, rgb: np.ndarray) -> bool:
        return onnx_check.report_the_same(first, second, rgb)

    def helper_files(self) -> dict[str, str]:
        source = standalone_source([supply_operators], OPERATORS)
        return {"mmcv_operators.py": f"{source}\n\nsupply_operators()\n"}

    def has_graph(self) -> bool:
        return False

    def find(self, images: Tensor) -> tuple[Tensor, ...]:
        """Of one normalised image: boxes, their scores with background last, and any masks."""
        raise NotImplementedError

    def write_later_stages(self, folder: Path) -> dict[str, Any]:
        """Returns their settings for ``model.json``."""
        return {}

    def check_onnx(self) -> None:
        if not self.has_graph():
            raise BadValue(
                f"--onnx is for the detectors that `reot init` writes without --base, with our "
                f"losses; not for this {type_name(self.stock.cfg.model)}. Export without it, and "
                "convert that folder with MMDeploy."
            )
        nms = dict(self.stock.score_limits[-1]["nms"])
        other_nms = nms.keys() - {"type", "iou_threshold"} or nms.get("type", "nms") != "nms"
        if step := unshippable_step(self.stock) or (other_nms and nms):
            raise BadValue(f"--onnx cannot repeat {step}. Take that out of the config.")

    def write_onnx(self, folder: Path, paths: list[str]) -> float:
        from .tracing import traceable

        model, limits = self.stock.model, self.stock.score_limits[-1]
        sides = [np.max(step.get("scale", 0)) for step in resizing_steps(self.stock)]
        outputs = ["boxes", "scores", "masks"][
            : 2 + self.stock.family.predicts_masks(self.stock.cfg)
        ]
        axes = {"images": {2: "height", 3: "width"}} | {name: {0: "boxes"} for name in outputs}
        with traceable(model, int(max([*sides, 96]))):
            example = {"images": torch.randn(1, 3, 60, 90, generator=torch.Generator())}
            write_graph(folder / "model.onnx", model, self.find, example, outputs, axes)
        lowest, _ = self.stock.lowest_scores(PredictOptions())
        write_description(
            folder,
            self.stock,
            model.data_preprocessor._channel_conversion,
            threshold=float(lowest.min()),
            thresholds=lowest.tolist(),
            tile=self.stock.cfg.get("tile"),
            nms={"iou_threshold": limits["nms"]["iou_threshold"], "limit": limits["max_per_img"]},
            **self.write_later_stages(folder),
        )
        return onnx_check.largest_error(self.trained, write_script(folder, OnnxDetector), paths)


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
