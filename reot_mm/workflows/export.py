"""Writes a model that the stock toolkit runs without this package, and checks it."""

import copy
import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS, MODELS
from PIL import Image

from reot_mm.data.decoder import decode
from reot_mm.data.image_guard import STOCK_STEP
from reot_mm.environment import require
from reot_mm.errors import BadState, ExistingFile
from reot_mm.files import write_text
from reot_mm.registration import our_part
from reot_mm.runtime.config_source import Code, config_source
from reot_mm.runtime.configs import as_list, parts_of, type_name
from reot_mm.runtime.standalone import standalone_source
from reot_mm.tasks import task_of
from reot_mm.tasks.image_model import ImageModel, scored_dataset
from reot_mm.tasks.stock_run import TOLERANCE

CHECKED_IMAGES = 3
# mmengine fills in the folder. Quoted so, it may hold any character that a folder is likely to.
FIND_PARTS = '''import sys

sys.path.append(r"""{{ fileDirname }}""")
del sys
'''
READ_IMAGE = '''

def read_image(source, channels="BGR"):
    """A path, a PIL image or an RGB array, as training saw it. The toolkits take BGR."""
    pixels = decode(source, value_range={value_range!r})
    return pixels[..., :: dict(RGB=1, BGR=-1)[channels]].copy()
'''


def export(cfg: Config, checkpoint: str, out: Path, onnx: bool) -> Iterator[str]:
    """Tells each check as it passes. ``out`` appears only once all have."""
    task = task_of(cfg)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ExistingFile(f"{out} exists, and is never overwritten. Give another --out.")
    if onnx and not task.has_onnx:
        task.refuse("--onnx")
    if onnx:
        require("onnx", "onnxruntime", purpose="--onnx")
    model = ImageModel(task.for_new_images(cfg), checkpoint)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, suffix=".partial") as scratch:
        (folder := Path(scratch, "model").absolute()).mkdir()
        paths, what = _images_to_check(cfg, model, Path(scratch))
        stock = copy.copy(model)
        stock.model = copy.deepcopy(model.model)
        _write(stock, task.make_stock(stock, checkpoint), folder)
        if fault := task.export_fault(model, folder, paths):
            raise BadState(
                f"Nothing is exported, since without this plugin {fault}. A loss with an epsilon "
                "other than 1 does that."
            )
        yield f"Without this plugin, the toolkit's inferencer predicts the same on {what}."
        if onnx:
            model.model = stock.model
            if not (gap := task.write_onnx(model, folder, paths)) <= TOLERANCE:
                raise BadState(f"ONNX Runtime's probabilities differ by {gap:.2g}. Drop --onnx.")
            yield f"ONNX Runtime's probabilities are within {gap:.1g} of PyTorch's."
        if model.load.value_range:
            yield "Read images with its decoder.py: the toolkit's own loader lacks the value_range."
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        folder.replace(out)


def _images_to_check(cfg: Config, model: ImageModel, scratch: Path) -> tuple[list[str], str]:
    with suppress(FileNotFoundError, KeyError):  # the data need not be at hand
        dataset = DATASETS.build(scored_dataset(cfg))
        indices = range(0, len(dataset), 1 + len(dataset) // CHECKED_IMAGES)
        listed = (dataset.get_data_info(index)["img_path"] for index in indices)
        if paths := [path for path in listed if model.prepared(path) is not None]:
            return paths, f"{len(paths)} test images"
    noise = np.random.default_rng(0).integers(256, size=(CHECKED_IMAGES, 96, 96, 3), dtype=np.uint8)
    paths = [str(scratch / f"{index}.png") for index in range(CHECKED_IMAGES)]
    for path, pixels in zip(paths, noise, strict=True):
        Image.fromarray(pixels).save(path)
    return paths, "random pixels, since the test images are not here"


def _write_decoder(step: dict[str, Any], folder: Path) -> None:
    """The inferencers know only the stock step, so they get arrays from ``decoder.py``."""
    step["type"], value_range = STOCK_STEP, step.pop("value_range", None)
    source = standalone_source([decode]) + READ_IMAGE.format(value_range=value_range)
    if step.get("color_type", "color") == "color":  # the inferencers take no other arrays
        write_text(folder / "decoder.py", source)
    elif value_range:
        raise BadState("A value_range can be exported only with color_type='color'. Use that.")


def _write(model: ImageModel, settings: dict[str, Any], folder: Path) -> None:
    dataset = settings["test_dataloader"]["dataset"]
    settings["test_pipeline"] = model.cfg.to_dict()["pipeline"]  # MMDeploy reads it by this name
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
    torch.save({"meta": meta, "state_dict": weights}, folder / "weights.pth")

    own = [part for part in parts_of(settings) if our_part(type_name(part))]
    imported = model.cfg.get("custom_imports", {}).get("imports", [])
    imports, opening = [name for name in as_list(imported) if name != "reot_mm"], ""
    if own:
        source = standalone_source(our_part(type_name(part)) for part in own)
        # Named by its contents, so that one program can load several exports.
        module = f"parts_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
        write_text(folder / f"{module}.py", source)
        for part in own:
            part["type"] = f"{module}.{type_name(part)}"
        imports, opening = [*imports, module], FIND_PARTS
    first = {"default_scope": model.cfg.default_scope}
    first |= {"custom_imports": {"imports": imports}} if imports else {}
    write_text(folder / "config.py", opening + config_source(first | settings))
