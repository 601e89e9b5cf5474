"""Writes a model that the stock toolkit runs without this package, and checks it."""

import copy
import hashlib
import math
import shutil
import tempfile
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
from reot_mm.errors import BadState, BadValue, FileFault
from reot_mm.features.fast import in_float32
from reot_mm.files import refuse_existing, write_text, written_folder
from reot_mm.patches import skip_multimodal_models
from reot_mm.registration import our_part
from reot_mm.runtime.checkpoints import write_checkpoint
from reot_mm.runtime.config_parts import as_list, parts_of, type_name
from reot_mm.runtime.config_source import Code, config_source
from reot_mm.runtime.standalone import standalone_source
from reot_mm.tasks.exporter import Exporter
from reot_mm.tasks.image_predictor import ImagePredictor, scored_dataset
from reot_mm.tasks.onnx_files import shipped_model, unshippable_step
from reot_mm.tasks.onnx_weights import write_shared
from reot_mm.tasks.predictor import PredictOptions, Predictor

CHECKED_IMAGES, ROUNDED_IMAGES = 3, 20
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
        test_images: How many it was checked on; 0 if it got random pixels.
        onnx_error: The largest difference between ONNX Runtime's scores and PyTorch's.
        needs_decoder: Whether only its ``decoder.py`` reads the images as training did.
        tile: The side of the tiles that the model was trained on, if it was.
        bits: Of an ONNX-only export's weights: 16, or 32 where 16 would change an answer.
        megabytes: Of all its files.
    """

    folder: Path
    files: list[str]
    test_images: int
    onnx_error: float | None
    needs_decoder: bool
    tile: int | None = None
    bits: int | None = None
    megabytes: float = 0


def export(
    predictor: Predictor, out: Path, options: PredictOptions, onnx: bool, onnx_only: bool
) -> Export:
    """The predictor stays as it is. ``out`` appears only once all checks have passed."""
    kind = predictor.family.exporter or predictor.family.refuse("`reot export`")
    refuse_existing(out, as_folder=True)
    trained, error, bits = _on_cpu(predictor), None, None
    if options.thresholds:
        own = {"score_thresholds": trained.lowest_scores(options)[0].tolist()}
        trained.cfg = Config(trained.cfg.to_dict() | own)
    exporter = kind(trained, _on_cpu(trained))
    if onnx or onnx_only:
        exporter.check_onnx()
        require("onnx", "onnxruntime", purpose="--onnx")
    if onnx_only and (step := unshippable_step(trained)):
        raise BadValue(f"--onnx-only cannot repeat the step {step}. Give --onnx.")
    # In float32, so that rounding neither hides a fault nor looks like one.
    with written_folder(out) as folder, trained.scope(), in_float32():
        real = _test_images(trained, ROUNDED_IMAGES if onnx_only else CHECKED_IMAGES)
        paths, settings = real or _noise_images(folder.parent), exporter.make_stock()
        if not onnx_only:
            _write_for_toolkit(exporter, settings, folder, paths)
        if onnx or onnx_only:
            error = _write_onnx(exporter, folder, paths[:CHECKED_IMAGES])
        if onnx_only:
            bits = _shrink(exporter, folder, paths)
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    files, has_range = sorted(out.iterdir()), bool(trained.load.value_range)
    return Export(
        out,
        [path.name for path in files],
        len(real),
        error,
        has_range and not onnx_only,
        trained.cfg.get("tile"),
        bits,
        sum(path.stat().st_size for path in files) / 1e6,
    )


def _write_for_toolkit(
    exporter: Exporter, settings: dict[str, Any], folder: Path, paths: list[str]
) -> None:
    _write(exporter.stock, settings, folder)
    for name, source in exporter.helper_files().items():
        write_text(folder / name, source)
    if fault := exporter.fault(folder, paths):
        raise BadState(
            f"Nothing is exported, since without this plugin {fault}. A loss with an epsilon "
            "other than 1 does that."
        )


def _write_onnx(exporter: Exporter, folder: Path, paths: list[str]) -> float:
    if (error := exporter.write_onnx(folder, paths)) <= exporter.onnx_tolerance:
        return error
    gap = "finds other objects" if math.isinf(error) else f"has scores that differ by {error:.2g}"
    raise BadState(f"Nothing is exported, since in ONNX Runtime the model {gap}. Drop --onnx.")


def _shrink(exporter: Exporter, folder: Path, paths: list[str]) -> int:
    """Returns the bits of a weight."""
    whole, aside = shipped_model(folder), Path(tempfile.mkdtemp(dir=folder.parent))
    graphs = [path.rename(aside / path.name) for path in sorted(folder.glob("*.onnx"))]
    write_shared(graphs, folder, halved=True)
    halved = shipped_model(folder)
    if all(exporter.answers_agree(whole, halved, whole.read(path)) for path in paths):
        return 16
    del halved  # which holds the file open
    write_shared(graphs, folder, halved=False)
    return 32


def _on_cpu(predictor: Predictor) -> Any:
    twin = copy.copy(predictor)
    twin.model = copy.deepcopy(predictor.model).cpu()
    return twin


def _test_images(trained: ImagePredictor, most: int) -> list[str]:
    paths = []
    # The data need not be at hand, nor be what it was.
    with suppress(OSError, KeyError, ValueError, RuntimeError, AssertionError):
        dataset = DATASETS.build(scored_dataset(trained.cfg))
        for index in range(0, len(dataset), 1 + len(dataset) // most):
            with suppress(FileFault):
                trained.preprocess(path := dataset.get_data_info(index)["img_path"])
                paths.append(str(path))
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


def _write(model: ImagePredictor, settings: dict[str, Any], folder: Path) -> None:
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
