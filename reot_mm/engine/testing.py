"""Scores a checkpoint, with the options of the toolkits' test.py."""

import re
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.registry import METRICS
from mmengine.runner import Runner

from .launch import build_runner

# For a detector whose config has no test-time augmentation of its own: a flip, as in mmdet.
FLIP_MODEL = {
    "type": "DetTTAModel",
    "tta_cfg": {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100},
}
CLASSIFIERS = ("head.", "roi_head.bbox_head.")
FEATURES = ("backbone.", "neck.")
FLIP_META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "flip")


class _FitCheck(Hook):
    """mmengine only warns of weights that do not fit, and scores what it could load."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        model = runner.model
        while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
            model = model.module
        weights = checkpoint.get("state_dict", checkpoint).items()
        stored = {re.sub(r"^(module\.)+", "", key): each.shape for key, each in weights}
        wanted = {key: each.shape for key, each in model.state_dict().items()}
        for key in sorted(stored.keys() | wanted.keys()):
            if key.startswith(CLASSIFIERS) and stored.get(key) != wanted.get(key):
                _refuse("head", key)
            if (
                key.endswith(".weight")
                and key in stored
                and wanted.get(key, stored[key]) != stored[key]
            ):
                _refuse("model", key)
        # Some backbones rename old keys as they load, so what is missing is known only after that.
        model.register_load_state_dict_post_hook(self._check_features)

    @staticmethod
    def _check_features(model: Any, keys: Any) -> None:
        for key in (*keys.missing_keys, *keys.unexpected_keys):
            if key.startswith(FEATURES) and key.endswith(".weight"):
                _refuse("model", key)


def _refuse(part: str, key: str) -> None:
    raise ValueError(
        f"The checkpoint does not fit the config's {part}, at {key}. Give the config, --loss and "
        "--cfg-options that trained it."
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
    runner.register_hook(_FitCheck())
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
    if not _is_detector(cfg):
        hook.setdefault("interval", 1)  # or only one image in 5,000 is drawn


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
