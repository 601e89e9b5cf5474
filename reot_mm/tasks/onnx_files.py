"""Writes the files of ``reot export --onnx``."""

import inspect
import runpy
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reot_mm.data.resizing import can_apply
from reot_mm.errors import BadState
from reot_mm.files import write_json, write_text
from reot_mm.runtime.config_parts import type_name
from reot_mm.runtime.standalone import standalone_source

from .image_predictor import ImagePredictor

FORMAT = 1  # of model.json
OPSET = 17
SCRIPT = "predict.py"
TITLE = "Runs an exported model, with numpy, Pillow and ONNX Runtime."
ENDING = """

Model = {name}

if __name__ == "__main__":
    Model.main()
"""


class _Graph(nn.Module):
    def __init__(self, owner: nn.Module, compute: Callable) -> None:
        super().__init__()
        self.owner, self.compute = owner, compute

    def forward(self, *inputs: Tensor) -> Any:
        return self.compute(*inputs)


@torch.no_grad()
def write_graph(
    path: Path,
    owner: nn.Module,
    compute: Callable,
    inputs: dict[str, Tensor],
    outputs: Sequence[str],
    free_axes: dict[str, dict[int, str]],
) -> None:
    """Traces ``compute``, whose weights are those of ``owner``."""
    # The newer exporter needs more packages, and the older one is in every torch.
    older = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of tracing; comparing the predictions is the real check
        try:
            torch.onnx.export(
                _Graph(owner, compute).eval(),
                tuple(inputs.values()),
                str(path),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes=free_axes,
                opset_version=OPSET,
                **older,  # type: ignore[arg-type]
            )
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0][:300]
            raise BadState(f"torch cannot write this model as ONNX: {cause} Drop --onnx.") from None


def resizing_steps(predictor: ImagePredictor) -> list[dict[str, Any]]:
    steps = map(dict, predictor.steps[1:])
    return [x for x in steps if type_name(x) not in ("PackInputs", "PackDetInputs", "KeepPhoto")]


def unshippable_step(predictor: ImagePredictor) -> dict[str, Any] | None:
    """The first one of the test pipeline that ``predict.py`` cannot repeat."""
    if predictor.load.color_type != "color" or predictor.load.to_float32:
        return dict(predictor.steps[0])
    return next((step for step in resizing_steps(predictor) if not can_apply(step)), None)


def write_description(folder: Path, predictor: ImagePredictor, takes_rgb: bool, **own: Any) -> None:
    preprocessor = predictor.model.data_preprocessor
    preprocessing = {
        "value_range": predictor.load.value_range,
        "steps": resizing_steps(predictor),
        "channels": "RGB" if takes_rgb else "BGR",
    }
    for key, plain in (("mean", torch.zeros(3)), ("std", torch.ones(3))):
        preprocessing[key] = getattr(preprocessor, key, plain).flatten().tolist()
    common = {"format": FORMAT, "classes": predictor.classes, "preprocessing": preprocessing}
    write_json(folder / "model.json", common | own)


def write_script(folder: Path, kind: type) -> Any:
    """``predict.py``. Returns the model as that very file loads it."""
    source = standalone_source([kind], TITLE) + ENDING.format(name=kind.__name__)
    write_text(folder / SCRIPT, source)
    return shipped_model(folder)


def shipped_model(folder: Path) -> Any:
    return runpy.run_path(str(folder / SCRIPT))["Model"](folder, torch.get_num_threads())
