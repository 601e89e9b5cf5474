"""A classifier for MMPreTrain alone, and for ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import MODELS
from torch import Tensor

from reot_mm.checks import warn
from reot_mm.errors import BadValue
from reot_mm.features.lora import merged
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.exporter import TOLERANCE, Exporter
from reot_mm.tasks.image_inputs import ImageFile
from reot_mm.tasks.onnx_files import unshippable_step, write_description, write_graph, write_script
from reot_mm.tasks.predictor import PredictOptions, Reporter

from .biases import UNADJUSTED_HEADS, class_bias
from .shipped import OnnxClassifier

ROUNDING = 0.01  # of a score, from weights in 16 bits
INFERENCER = """
from mmpretrain import ImageClassificationInferencer
inferencer = ImageClassificationInferencer(config, weights, device)
results = [each["pred_scores"].tolist() for each in inferencer(paths)]
"""


class ClassifierExporter(Exporter):
    inferencer = INFERENCER

    def make_stock(self) -> dict[str, Any]:
        model, settings = self.stock.model, self.stock.cfg.to_dict()["model"]
        settings["head"]["loss"] = {"type": "CrossEntropyLoss"}
        if unadjusted := UNADJUSTED_HEADS.get(type_name(settings["head"])):
            settings["head"]["type"] = unadjusted
            class_bias(model.head).sub_(model.head.loss_module.tau * model.head.log_shares)
            model.head.log_shares.fill_(1)  # which corrects nothing more
        if settings["backbone"].pop("adapters", None):
            settings["backbone"]["frozen"] = False  # or it would be rounded to bfloat16
            weights = merged(model.backbone.state_dict())
            model.backbone = MODELS.build(settings["backbone"]).eval()
            model.backbone.load_state_dict(weights)
        if self.stock.wants_rgb:  # an export is given BGR, as files are loaded
            self.stock.wants_rgb = False
            settings["data_preprocessor"]["to_rgb"] = not model.data_preprocessor.to_rgb
            model.data_preprocessor.to_rgb = not model.data_preprocessor.to_rgb
        settings["type"] = "ImageClassifier"
        settings.pop("checkpoint", None)  # a linear probe's first stage
        dataset = {"type": "CustomDataset", "metainfo": {"classes": self.stock.classes}}
        return {"model": settings, "test_dataloader": {"dataset": dataset}}

    def _expected(self, paths: list[str]) -> np.ndarray:
        found = self.trained.class_scores(list(map(ImageFile, paths)), PredictOptions(), Reporter())
        return np.array([each.scores[:-1] for each in found])

    def fault(self, folder: Path, paths: list[str]) -> str | None:
        gap = np.abs(self._expected(paths) - self.run_inferencer(folder, paths)).max()
        return None if gap <= TOLERANCE else f"its probabilities differ by {gap:.2g}"

    def answers_agree(self, first: OnnxClassifier, second: OnnxClassifier, rgb: np.ndarray) -> bool:
        own, other = first.predict(rgb)[0], second.predict(rgb)[0]
        return abs(own.pop("score") - other.pop("score")) < ROUNDING and own == other

    def write_onnx(self, folder: Path, paths: list[str]) -> float:
        import onnxruntime

        model, prepared = self.stock.model, [self.stock.preprocess(x).inputs for x in paths]
        if len({each["inputs"].shape for each in prepared}) > 1:
            raise BadValue("--onnx needs images of one size. Add a Resize to the test pipeline.")
        images = model.data_preprocessor(pseudo_collate(prepared))["inputs"]
        outputs = ["probabilities", *["familiarity"] * self.stock.tells_unknown]

        def answers(images: Tensor) -> tuple[Tensor, ...]:
            features = model.extract_feat(images)
            scores = model.head(features).softmax(-1)
            return (scores, model.head.familiarity(features)) if outputs[1:] else (scores,)

        axes = {name: {0: "batch"} for name in ("images", *outputs)}
        graph = folder / "model.onnx"
        write_graph(graph, model, answers, {"images": images[:1]}, outputs, axes)
        write_description(
            folder,
            self.stock,
            model.data_preprocessor.to_rgb,
            input={"name": "images", "shape": ["batch", *images.shape[1:]], "type": "float32"},
            output={"name": "probabilities"},
        )
        if step := unshippable_step(self.stock):
            warn(f"There is no predict.py, since it could not repeat the step {step}.")
            session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        else:
            session = (shipped := write_script(folder, OnnxClassifier)).sessions["model"]
            own = [shipped.preprocess(shipped.read(path)) for path in paths]
            images = torch.from_numpy(np.concatenate(own))
        found, *_ = session.run(None, {"images": images.numpy()})
        return float(np.abs(found - self._expected(paths)).max())
