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
from reot_mm.files import write_json
from reot_mm.runtime.adapters import merged
from reot_mm.runtime.configs import type_name
from reot_mm.tasks.image_model import ImageModel
from reot_mm.tasks.stock_run import TOLERANCE, run_stock

from . import UNADJUSTED_HEADS, class_bias
from .predict import class_scores

ONNX_FORMAT = 1  # of model.json
INFERENCER = """
from mmpretrain import ImageClassificationInferencer
inferencer = ImageClassificationInferencer(config, weights, device)
results = [each["pred_scores"].tolist() for each in inferencer(paths)]
"""


def make_stock(model: ImageModel) -> dict[str, Any]:
    settings, head = model.cfg.to_dict()["model"], model.model.head
    settings["head"]["loss"] = {"type": "CrossEntropyLoss"}
    if unadjusted := UNADJUSTED_HEADS.get(type_name(settings["head"])):
        settings["head"]["type"] = unadjusted
        class_bias(head).sub_(head.loss_module.tau * head.log_shares)
        head.log_shares.fill_(1)  # which corrects nothing more
    if settings["backbone"].pop("adapters", None):
        weights = merged(model.model.backbone.state_dict())
        model.model.backbone = MODELS.build(settings["backbone"]).to(get_device()).eval()
        model.model.backbone.load_state_dict(weights)
    settings["type"] = "ImageClassifier"
    settings.pop("checkpoint", None)  # a linear probe's first stage
    classes = model.class_names(head.num_classes)
    dataset = {"type": "CustomDataset", "metainfo": {"classes": classes}}
    return {"model": settings, "test_dataloader": {"dataset": dataset}}


def export_fault(model: ImageModel, folder: Path, paths: list[str]) -> str | None:
    ours = np.array([scores for _, scores in class_scores(model, paths)])
    gap = np.abs(ours - run_stock(INFERENCER, folder, paths, get_device())).max()
    return None if gap <= TOLERANCE else f"its probabilities differ by {gap:.2g}"


class _Probabilities(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images, mode="tensor").softmax(-1)


def write_onnx(model: ImageModel, folder: Path, paths: list[str]) -> float:
    import onnxruntime

    expected = np.array([scores for _, scores in class_scores(model, paths)])
    preprocessor, prepared = model.model.data_preprocessor, list(map(model.prepared, paths))
    if len({each["inputs"].shape for each in prepared if each}) > 1:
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
    steps = [dict(step) for step in model.cfg.pipeline[1:] if type_name(step) != "PackInputs"]
    plain = {"mean": [0.0] * 3, "std": [1.0] * 3}
    description = {
        "format": ONNX_FORMAT,
        "classes": model.class_names(expected.shape[1]),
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
