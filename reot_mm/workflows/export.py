"""Writes a model that the stock toolkit runs without this package, and checks it."""

import copy
import hashlib
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS, MODELS
from PIL import Image

from reot_mm.data.decoder import decode
from reot_mm.data.image_loading import STOCK_STEP
from reot_mm.environment import require
from reot_mm.errors import BadState, FileFault
from reot_mm.files import refuse_existing, write_text, written_folder
from reot_mm.patches import skip_multimodal_models
from reot_mm.registration import our_part
from reot_mm.runtime.checkpoints import write_checkpoint
from reot_mm.runtime.config_parts import as_list, parts_of, type_name
from reot_mm.runtime.config_source import Code, config_source
from reot_mm.runtime.standalone import standalone_source
from reot_mm.tasks.image_predictor import scored_dataset
from reot_mm.tasks.predictor import PredictOptions

CHECKED_IMAGES = 3
PARTS = "The parts of an exported model that the toolkit lacks."
# mmengine fills in the folder. Quoted so, it may hold any character that a folder is likely to.
FIND_PARTS = '''import sys

sys.path.append(r"""{{ fileDirname }}""")
del sys
'''
RUN_FIX = '''__import__("runpy").run_path(r"""{{ fileDirname }}/beside_transformers.py""")
'''
SKIP_MULTIMODAL = """

if __import__("importlib.util").util.find_spec("mmpretrain"):
    from mmpretrain.utils import dependency

    skip_multimodal_models(dependency)
"""
READ_IMAGE = '''

def read_image(source, channels="BGR"):
    """A path, a PIL image or an RGB array, as training saw it. The toolkits take BGR."""
    pixels = decode(source, value_range={value_range!r})
    return pixels[..., :: dict(RGB=1, BGR=-1)[channels]].copy()
'''


@dataclass(frozen=True)
class Export:
    """A folder that has passed its checks.

    Attributes:
        test_images: How many the toolkit's inferencer was checked on; 0 if it got random pixels.
        onnx_error: The largest difference between ONNX Runtime's scores and PyTorch's.
        needs_decoder: Whether only its ``decoder.py`` reads the images as training did.
        tile: The side of the tiles that the model was trained on, if it was.
    """

    folder: Path
    files: list[str]
    test_images: int
    onnx_error: float | None
    needs_decoder: bool
    tile: int | None = None


def export(trained: Any, out: Path, onnx: bool, options: PredictOptions) -> Export:
    """Of a predictor, which stays as it is. ``out`` appears only once all checks have passed."""
    family = trained.family
    kind = family.exporter or family.refuse("`reot export`")
    refuse_existing(out, as_folder=True)
    trained = _on_cpu(trained)
    if options.thresholds:
        own = {"score_thresholds": trained.lowest_scores(options)[0].tolist()}
        trained.cfg = Config(trained.cfg.to_dict() | own)
    exporter = kind(trained, stock := _on_cpu(trained))
    if onnx:
        exporter.check_onnx()
        require("onnx", "onnxruntime", purpose="--onnx")
    with written_folder(out) as folder, trained.scope():
        paths = (real := _test_images(trained)) or _noise_images(folder.parent)
        _write(stock, exporter.make_stock(), folder)
        for name, source in exporter.helper_files().items():
            write_text(folder / name, source)
        if fault := exporter.fault(folder, paths):
            raise BadState(
                f"Nothing is exported, since without this plugin {fault}. A loss with an epsilon "
                "other than 1 does that."
            )
        error = exporter.write_onnx(folder, paths) if onnx else None
        if error is not None and not error <= exporter.onnx_tolerance:
            gap = (
                "finds other objects"
                if math.isinf(error)
                else f"has scores that differ by {error:.2g}"
            )
            raise BadState(
                f"Nothing is exported, since in ONNX Runtime the model {gap}. Drop --onnx."
            )
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    files = sorted(path.name for path in out.iterdir())
    return Export(
        out, files, len(real), error, bool(trained.load.value_range), trained.cfg.get("tile")
    )


def _on_cpu(predictor: Any) -> Any:
    twin = copy.copy(predictor)
    twin.model = copy.deepcopy(predictor.model).cpu()
    return twin


def _test_images(trained: Any) -> list[str]:
    paths = []
    # The data need not be at hand, nor be what it was.
    with suppress(OSError, KeyError, ValueError, RuntimeError, AssertionError):
        dataset = DATASETS.build(scored_dataset(trained.cfg))
        for index in range(0, len(dataset), 1 + len(dataset) // CHECKED_IMAGES):
            with suppress(FileFault):
                paths.append(trained.preprocess(dataset.get_data_info(index)["img_path"]).path)
    return paths


def _noise_images(scratch: Path) -> list[str]:
    noise = np.random.default_rng(0).integers(256, size=(CHECKED_IMAGES, 96, 96, 3), dtype=np.uint8)
    paths = [str(scratch / f"{index}.png") for index in range(CHECKED_IMAGES)]
    for path, pixels in zip(paths, noise, strict=True):
        Image.fromarray(pixels).save(path)
    return paths


def _write_decoder(step: dict[str, Any], folder: Path) -> None:
    """The inferencers know only the stock step, so they get arrays from ``decoder.py``."""
    step["type"], value_range = STOCK_STEP, step.pop("value_range", None)
    source = standalone_source([decode], "Reads images as training did.") + READ_IMAGE.format(
        value_range=value_range
    )
    if step.get("color_type", "color") == "color":  # the inferencers take no other arrays
        write_text(folder / "decoder.py", source)
    elif value_range:
        raise BadState("A value_range can be exported only with color_type='color'. Use that.")


def _write(model: Any, settings: dict[str, Any], folder: Path) -> None:
    dataset = settings["test_dataloader"]["dataset"]
    settings["test_pipeline"] = copy.deepcopy(
        list(map(dict, model.steps))
    )  # MMDeploy reads it by this name
    _write_decoder(settings["test_pipeline"][0], folder)
    settings["test_dataloader"] = settings.pop("test_dataloader")
    dataset["pipeline"] = Code("test_pipeline")
    # Only what the stock model has a place for: a loss may have kept state of its own.
    stock = MODELS.build(copy.deepcopy(Config(settings).model))
    spare = stock.load_state_dict(model.model.state_dict(), strict=False).unexpected_keys
    weights = {
        key: each.cpu() for key, each in model.model.state_dict().items() if key not in spare
    }
    meta = {"dataset_meta": dict(dataset["metainfo"])}
    write_checkpoint(folder / "weights.pth", {"meta": meta, "state_dict": weights})

    own = [part for part in parts_of(settings) if our_part(type_name(part))]
    imported = model.cfg.get("custom_imports", {}).get("imports", [])
    imports, opening = [name for name in as_list(imported) if name != "reot_mm"], ""
    if own:
        source = standalone_source((our_part(type_name(part)) for part in own), PARTS)
        # Named by its contents, so that one program can load several exports.
        module = f"parts_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
        write_text(folder / f"{module}.py", source)
        for part in own:
            part["type"] = f"{module}.{type_name(part)}"
        imports, opening = [*imports, module], FIND_PARTS
    first = {"default_scope": model.cfg.default_scope}
    first |= {"custom_imports": {"imports": imports}} if imports else {}
    title = "The config runs this, so that MMPreTrain loads beside a current transformers."
    source = standalone_source([skip_multimodal_models], title) + SKIP_MULTIMODAL
    write_text(folder / "beside_transformers.py", source)
    write_text(folder / "config.py", RUN_FIX + opening + config_source(first | settings))
