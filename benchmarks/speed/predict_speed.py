"""`reot predict` beside the toolkit's inferencer, and its memory on many images. Linux only.

python -m benchmarks.speed.predict_speed CONFIG CHECKPOINT FOLDER [--images N] [--memory]
python -m benchmarks.speed.predict_speed lvis random FOLDER --images 2

Both are timed from the config to the last result, in fresh processes with one thread, after their
imports. `lvis random` is the stock LVIS Mask R-CNN with random weights and a long-tailed bias.
"""

import argparse
import importlib
import itertools
import tempfile
from pathlib import Path

import torch
from mmengine.registry import MODELS, init_default_scope

import reot_mm
from benchmarks.speed.timing import Usage, in_fresh_process
from reot_mm.data.unlabelled import images_named_by
from reot_mm.environment import describe_machine
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.configs import load_base, load_config

INFERENCERS = {"mmdet": "DetInferencer", "mmpretrain": "ImageClassificationInferencer"}


def lvis_model(folder: Path) -> tuple[str, str]:
    cfg = load_base("mmdet::lvis/mask-rcnn_r50_fpn_sample1e-3_ms-1x_lvis-v1.py")
    init_default_scope("mmdet")
    torch.manual_seed(0)
    weights = MODELS.build(cfg.model).state_dict()
    weights["roi_head.bbox_head.fc_cls.bias"][:-1] = -torch.arange(1, 1204).log()
    weights["roi_head.bbox_head.fc_cls.weight"] *= 20
    meta = {"dataset_meta": {"classes": list(map(str, range(1203)))}}
    torch.save({"state_dict": weights, "meta": meta}, folder / "lvis.pth")
    write_config(folder / "lvis.py", cfg)
    return str(folder / "lvis.py"), str(folder / "lvis.pth")


def run(
    who: str, config: str, checkpoint: str, folder: Path, threshold: float | None
) -> tuple[float, float]:
    torch.set_num_threads(1)
    scope = load_config(config).default_scope
    inferencer = getattr(importlib.import_module(f"{scope}.apis"), INFERENCERS[scope])
    importlib.import_module(f"{scope}.models")
    importlib.import_module("reot_mm.api")
    usage = Usage()
    if who == "inferencer":
        inferencer(config, checkpoint, "cpu")(list(images_named_by(folder)))
    else:
        print(
            reot_mm.load(config, checkpoint).predict_to_file(
                folder, folder / "out", threshold=threshold
            )
        )
    return usage.so_far()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("config", "checkpoint", "folder"):
        parser.add_argument(name)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--memory", action="store_true", help="also predict ten times as many")
    parser.add_argument("--threshold", type=float)
    arguments = parser.parse_args()
    photos, size = list(images_named_by(Path(arguments.folder))), arguments.images
    runs = [("inferencer", size), ("predict", size)] + [("predict", 10 * size)] * arguments.memory
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        model = arguments.config, arguments.checkpoint
        model = lvis_model(Path(scratch)) if model == ("lvis", "random") else model
        for who, count in runs:
            (folder := Path(scratch, f"{who}{count}")).mkdir()
            for index, photo in zip(range(count), map(Path, itertools.cycle(photos)), strict=False):
                (folder / f"{index}{photo.suffix}").symlink_to(photo.absolute())
            seconds, megabytes = in_fresh_process(run, who, *model, folder, arguments.threshold)
            print(f"{who}, {count:,} images: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
