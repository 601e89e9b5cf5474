"""A classifier for MMPreTrain alone, and for ONNX Runtime."""

import inspect
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.registry import MODELS
from torch import Tensor, nn

from reot_mm.errors import BadValue
from reot_mm.features.lora import merged
from reot_mm.files import write_json
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.exporter import TOLERANCE, Exporter
from reot_mm.tasks.predictor import Reporter

from .biases import UNADJUSTED_HEADS, class_bias

ONNX_FORMAT = 1  # of model.json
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
            weights = merged(model.backbone.state_dict())
            model.backbone = MODELS.build(settings["backbone"]).to(get_device()).eval()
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
        return np.array([scores for _, scores in self.trained.class_scores(paths, Reporter())])

    def fault(self, folder: Path, paths: list[str]) -> str | None:
        gap = np.abs(self._expected(paths) - self.run_inferencer(folder, paths)).max()
        return None if gap <= TOLERANCE else f"its probabilities differ by {gap:.2g}"

    def write_onnx(self, folder: Path, paths: list[str]) -> float:  # type: ignore[override]
        return _write_onnx(self.stock, folder, paths, self._expected(paths))


class _Probabilities(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images, mode="tensor").softmax(-1)


def _write_onnx(model: Any, folder: Path, paths: list[str], expected: np.ndarray) -> float:
    import onnxruntime

    preprocessor, prepared = (
        model.model.data_preprocessor,
        [model.preprocess(x).inputs for x in paths],
    )
    if len({each["inputs"].shape for each in prepared}) > 1:
        raise BadValue("--onnx needs images of one size. Add a Resize to the test pipeline.")
    images = preprocessor(pseudo_collate(prepared))["inputs"].cpu()
    # The newer exporter needs more packages, and the older one is in every torch.
    older = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of tracing; the comparison below is the real check
        torch.onnx.export(
            _Probabilities(model.model.cpu()).eval(),
            (images[:1],),
            str(folder / "model.onnx"),
            input_names=["images"],
            output_names=["probabilities"],
            dynamic_axes={name: {0: "batch"} for name in ("images", "probabilities")},
            opset_version=17,
            **older,  # type: ignore[arg-type]
        )
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", providers=["CPUExecutionProvider"]
    )
    (found,) = session.run(None, {"images": images.numpy()})
    steps = [dict(step) for step in model.steps[1:] if type_name(step) != "PackInputs"]
    plain = {"mean": [0.0] * 3, "std": [1.0] * 3}
    description = {
        "format": ONNX_FORMAT,
        "classes": model.classes,
        "input": {"name": "images", "shape": ["batch", *images.shape[1:]], "type": "float32"},
        "output": {"name": "probabilities"},
        "preprocessing": {
            "value_range": model.load.value_range,
            "steps": steps,
            "channels": "RGB" if preprocessor.to_rgb else "BGR",
            **{
                key: getattr(preprocessor, key).flatten().tolist()
                if hasattr(preprocessor, key)
                else value
                for key, value in plain.items()
            },
        },
    }
    write_json(folder / "model.json", description)
    return float(np.abs(found - expected).max())
