"""Scores a checkpoint, with the options of the toolkits' test.py."""

import re
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import METRICS
from mmengine.runner import Runner

from .launch import build_runner

# For a detector whose config has no test-time augmentation of its own: a flip, as in mmdet.
FLIP_MODEL = {
    "type": "DetTTAModel",
    "tta_cfg": {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100},
}
CLASSIFIERS = ("head.", "roi_head.bbox_head.")
FLIP_META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "flip")


class _HeadCheck(Hook):
    """mmengine only warns of a head that does not fit, and scores what it could load."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        def shapes(weights: dict[str, Any]) -> set[tuple[str, Any]]:
            named = ((re.sub(r"^(module\.)+", "", key), each) for key, each in weights.items())
            return {(key, each.shape) for key, each in named if key.startswith(CLASSIFIERS)}

        stored = checkpoint.get("state_dict", checkpoint)
        if odd := sorted(shapes(stored) ^ shapes(runner.model.state_dict())):
            raise ValueError(
                f"The checkpoint does not fit the config's head, at {odd[0][0]}. Give the config, "
                "--loss and --cfg-options that trained it."
            )


def score_checkpoint(cfg: Config, checkpoint: str, out: str | None = None) -> dict[str, Any]:
    if out is not None and not out.endswith((".pkl", ".pickle")):
        raise ValueError(f"--out must end in .pkl or .pickle, got {out}.")
    if cfg.get("test_dataloader") is None:
        raise ValueError(
            "The config has no test set. Add test_dataloader, test_evaluator, test_cfg."
        )
    cfg.load_from, cfg.resume = checkpoint, False
    runner = build_runner(cfg)
    runner.register_hook(_HeadCheck())
    if out is not None:
        dump = "DumpDetResults" if _is_detector(cfg) else "DumpResults"
        runner.test_evaluator.metrics.append(METRICS.build({"type": dump, "out_file_path": out}))
    return runner.test()


def enable_visualization(cfg: Config, show: bool, folder: str | None, wait_time: float) -> None:
    hook = (cfg.get("default_hooks") or {}).get("visualization")
    if hook is None:
        raise ValueError(
            "--show and --show-dir need default_hooks.visualization, which the config lacks. "
            "Inherit the toolkit's default_runtime.py."
        )
    switch, out = ("draw", "test_out_dir") if _is_detector(cfg) else ("enable", "out_dir")
    hook.update({switch: True, out: folder, "show": show, "wait_time": wait_time})


def enable_tta(cfg: Config) -> None:
    dataset = cfg.test_dataloader.dataset
    while "dataset" in dataset:
        dataset = dataset["dataset"]
    model, pipeline = cfg.get("tta_model"), cfg.get("tta_pipeline")
    if _is_detector(cfg):
        if (cfg.model.get("roi_head") or {}).get("mask_head"):
            raise ValueError("--tta cannot merge masks: MMDetection does so only for boxes.")
        flips = [{"type": "RandomFlip", "prob": chance} for chance in (1.0, 0.0)]
        pack = [{"type": "PackDetInputs", "meta_keys": (*FLIP_META_KEYS, "flip_direction")}]
        flipped = [*dataset.pipeline[:-1], {"type": "TestTimeAug", "transforms": [flips, pack]}]
        model, pipeline = model or FLIP_MODEL, pipeline or flipped
    if model is None or pipeline is None:
        raise ValueError("--tta needs tta_model and tta_pipeline in the config. Add both.")
    cfg.model = {**model, "module": cfg.model}
    dataset["pipeline"] = pipeline


def _is_detector(cfg: Config) -> bool:
    return cfg.get("default_scope") == "mmdet"
