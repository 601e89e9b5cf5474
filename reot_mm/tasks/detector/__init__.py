"""What all of MMDetection's detectors share."""

from collections.abc import Callable
from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import DATASETS, HOOKS, MODELS

from reot_mm.errors import BadValue
from reot_mm.runtime.config_parts import as_list, parts_of, type_name
from reot_mm.tasks.family import Family

from . import placement  # noqa: F401
from .additions import flip, paste, repeat_factors
from .exporter import DetectorExporter
from .files import DetectorFiles
from .predictor import DetectorPredictor
from .recipe import DetectorRecipe

# For a detector whose config has no test-time augmentation of its own: a flip, as in mmdet.
FLIP_MODEL = {
    "type": "DetTTAModel",
    "tta_cfg": {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100},
}
SHOWN = ("AP", "APr", "APf", "fixed_AP", "fixed_APr", "pooled_AP", "macro_F1")
FLIP_META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "flip")


def class_head(cfg: Config) -> Any:
    """The config of the head that classifies, in a detector without RoI heads."""
    model = cfg.get("model") or {}
    heads = (model.get(name) for name in ("bbox_head", "panoptic_head", "mask_head"))
    return next((head for head in heads if isinstance(head, dict)), {})


class Detector(Family):
    title = "this kind of detector"
    packages = ("mmdet",)
    parts: ClassVar = {
        "dataset": (DATASETS, "AnnotatedImages"),
        "pasting": (DATASETS, "PastedRareObjects"),
        "pyramid": (MODELS, "LightPyramid"),
        "fixed_ap": (HOOKS, "FixedAPHook"),
    }
    additions: ClassVar = {"repeat_factors": repeat_factors, "flip": flip, "paste": paste}
    headlines = (
        *([f"{kind}_{item}" for item in SHOWN] for kind in ("segm", "bbox")),
        ("segm_mAP", "bbox_mAP"),
        ("bbox_mAP",),
    )
    foreign_corrections = ("SeesawLoss", "EQLV2Loss", "SigmoidEQLV2Loss")
    recipe: type[DetectorRecipe] = DetectorRecipe
    predictor: type[DetectorPredictor] = DetectorPredictor
    files = DetectorFiles
    exporter: type[DetectorExporter] = DetectorExporter
    has_background = True
    dump_metric = "DumpDetResults"
    visualizer = "mmdet.DetLocalVisualizer"

    def recognises(self, cfg: Config) -> bool:
        return cfg.get("default_scope") == "mmdet" or "bbox_head" in (cfg.get("model") or {})

    def predicts_masks(self, cfg: Config) -> bool:
        heads = (cfg.model.get(name) for name in ("mask_head", "panoptic_head"))
        return any(heads) or "loss_mask" in class_head(cfg)

    def metrics_need_counts(self, cfg: Config) -> bool:
        metrics = as_list(cfg.get("val_evaluator")) + as_list(cfg.get("test_evaluator"))
        return "FastCocoMetric" in map(type_name, metrics)

    def prepare_run(self, cfg: Config) -> None:
        hooks = dict(cfg.get("default_hooks") or {})
        present = map(type_name, [*hooks.values(), *(cfg.get("custom_hooks") or [])])
        losses = (type_name(head.get(key)) for head, key in self.loss_sites(cfg))
        needed = self.metrics_need_counts(cfg) or "SigmoidEQLV2Loss" in losses
        if needed and {"ClassCountsHook", "QSchedulerHook"}.isdisjoint(present):
            cfg.default_hooks = hooks | {"class_counts": {"type": "ClassCountsHook"}}

    def why_no_methods(self, cfg: Config) -> str:
        return (
            f"{type_name(class_head(cfg)) or type_name(cfg.model)} cannot take a prior or another "
            "loss by name. That needs an R-CNN, DETR, Mask2Former, or a head whose config has a "
            "loss_cls with use_sigmoid=True."
        )

    def fixed_ap_fault(self, cfg: Config) -> str | None:
        """Why the model cannot give fixed AP, in words that follow "Fixed AP"."""
        return f"is not available for {type_name(class_head(cfg)) or self.title}"

    def unlimited(self, model: Any, present: dict[Any, list[int]]) -> Callable:
        """A stand-in for the model's ``predict``, whose samples also get ``unlimited_instances``.

        Args:
            present: The labels of each image's objects, where masks are scored.
        """
        raise NotImplementedError

    def add_fixed_ap(self, cfg: Config) -> str | None:
        if fault := self.fixed_ap_fault(cfg):
            return fault
        metrics = as_list(cfg.get("val_evaluator")) + as_list(cfg.get("test_evaluator"))
        if {"FastCocoMetric", "FastLVISMetric"}.isdisjoint(map(type_name, metrics)):
            return "needs FastCocoMetric or FastLVISMetric as the evaluator"
        hooks = [*(cfg.get("default_hooks") or {}).values(), *(cfg.get("custom_hooks") or [])]
        if "FixedAPHook" not in map(type_name, hooks):
            cfg.merge_from_dict({"default_hooks.fixed_ap": {"type": "reot_mm.FixedAPHook"}})
        return None

    def drawing_settings(self, folder: str | None) -> dict[str, Any]:
        return {"draw": True, "test_out_dir": folder}

    def default_tta(self, cfg: Config, pipeline: list[Any]) -> tuple[Any, Any]:
        if self.predicts_masks(cfg):
            raise BadValue("--tta cannot merge masks: MMDetection does so only for boxes.")
        flips = [{"type": "RandomFlip", "prob": chance} for chance in (1.0, 0.0)]
        keys = dict.fromkeys([*FLIP_META_KEYS, *pipeline[-1].get("meta_keys", ())])
        pack = [{"type": "PackDetInputs", "meta_keys": (*keys, "flip_direction")}]
        return FLIP_MODEL, [*pipeline[:-1], {"type": "TestTimeAug", "transforms": [flips, pack]}]

    def set_class_count(self, cfg: Config, count: int) -> None:
        for part in parts_of(cfg.model):
            if "num_classes" in part:
                part["num_classes"] = count
