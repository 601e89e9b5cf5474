"""What all of MMDetection's detectors share."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import DATASETS, HOOKS, MODELS

from reot_mm.data.survey import Survey
from reot_mm.environment import require
from reot_mm.errors import BadValue
from reot_mm.runtime.configs import as_list, parts_of, type_name
from reot_mm.tasks.base import Choices, Task, Wanted
from reot_mm.tasks.image_model import ImageModel, model_and_images, scored_dataset
from reot_mm.tasks.image_recipes import resize, swap_dataset, swap_metric

from .additions import paste, repeat_factors
from .recipe import (
    DEFAULT_BACKBONE,
    fit_to_freezing,
    load_masks_as_bitmaps,
    set_backbone,
    training_steps,
)
from .weights import start_from_weights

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


class Detector(Task):
    title = "this kind of detector"
    unit = "objects"
    packages = ("mmdet",)
    parts: ClassVar = {
        "dataset": (DATASETS, "AnnotatedImages"),
        "pasting": (DATASETS, "PastedRareObjects"),
        "pyramid": (MODELS, "LightPyramid"),
        "fixed_ap": (HOOKS, "FixedAPHook"),
    }
    additions: ClassVar = {"repeat_factors": repeat_factors, "paste": paste}
    headlines = (
        *([f"{kind}_{item}" for item in SHOWN] for kind in ("segm", "bbox")),
        ("segm_mAP", "bbox_mAP"),
        ("bbox_mAP",),
    )
    foreign_corrections = ("SeesawLoss", "EQLV2Loss", "SigmoidEQLV2Loss")
    has_background = takes_weights = True
    predict_flags = (
        "show_dir",
        "threshold",
        "thresholds",
        "all_classes",
        "find_rare",
        "image_column",
    )
    predictions_suffix = ".json"
    dump_metric = "DumpDetResults"

    def recognises(self, cfg: Config) -> bool:
        return cfg.get("default_scope") == "mmdet" or "bbox_head" in (cfg.get("model") or {})

    def predicts_masks(self, cfg: Config) -> bool:
        heads = (cfg.model.get(name) for name in ("mask_head", "panoptic_head"))
        return any(heads) or "loss_mask" in class_head(cfg)

    def metrics_need_counts(self, cfg: Config) -> bool:
        metrics = as_list(cfg.get("val_evaluator")) + as_list(cfg.get("test_evaluator"))
        return "FastCocoMetric" in map(type_name, metrics)

    def why_no_methods(self, cfg: Config) -> str:
        return (
            f"{type_name(class_head(cfg)) or type_name(cfg.model)} cannot take a prior or another "
            "loss by name. That needs an R-CNN, DETR, Mask2Former, or a head whose config has a "
            "loss_cls with use_sigmoid=True."
        )

    def fixed_ap_fault(self, cfg: Config) -> str | None:
        """Why the model cannot give fixed AP, in words that follow "Fixed AP"."""
        return f"is not available for {type_name(class_head(cfg)) or self.title}"

    def collecting(self, model: Any, present: dict[Any, list[int]]) -> AbstractContextManager:
        """Within it, predicted samples get ``unlimited_instances``.

        Args:
            present: The labels of each image's objects, where masks are scored.
        """
        raise NotImplementedError

    def before_masks(
        self, model: Any, select: Callable[[Any], Any], lowest: float
    ) -> AbstractContextManager | None:
        """Within it, only the detections that ``select`` returns get masks. None if all do.

        Args:
            lowest: No detection that scores less will be selected.
        """
        return None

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

    def predict(self, cfg: Config, checkpoint: str, source: Path, out: Path, wanted: Wanted) -> str:
        model, paths = model_and_images(self, cfg, checkpoint, source, wanted.image_column)
        from .predict import write_objects

        return write_objects(self, model, checkpoint, paths, out, wanted)

    def for_new_images(self, cfg: Config) -> Config:
        require(*self.packages, purpose="Detecting objects")
        cfg, steps = Config(cfg.to_dict()), scored_dataset(cfg)["pipeline"]
        cfg.pipeline = [step for step in steps if "Annotations" not in type_name(step)]
        cfg.default_scope = "mmdet"
        return cfg

    def class_scores(self, model: ImageModel, paths: list[str]) -> Iterator[tuple[str, Any]]:
        from .predict import class_scores

        return class_scores(self, model, paths)

    def make_stock(self, model: ImageModel, checkpoint: str) -> dict[str, Any]:
        from .export import make_stock

        return make_stock(self, model, checkpoint)

    def export_fault(self, model: ImageModel, folder: Path, paths: list[str]) -> str | None:
        from .export import export_fault

        return export_fault(model, folder, paths)

    def set_class_count(self, cfg: Config, count: int) -> None:
        for part in parts_of(cfg.model):
            if "num_classes" in part:
                part["num_classes"] = count

    def pyramid_strides(self, cfg: Config) -> list[int]:
        """Of the levels that the head reads; none if it has no pyramid."""
        return []

    def fit_model(self, cfg: Config, survey: Survey, choices: Choices) -> list[str]:
        if self.predicts_masks(cfg) and not survey.has_masks:
            raise BadValue(
                "The base predicts masks, and the data has only boxes. Use a base without masks, "
                "such as Faster R-CNN."
            )
        self.set_class_count(cfg, len(survey.classes))
        for step in training_steps(cfg):
            if step.get("with_mask") and not self.predicts_masks(cfg):
                step["with_mask"] = False
        if survey.has_run_lengths:
            load_masks_as_bitmaps(cfg)
        if choices.backbone or not choices.base:
            name = choices.backbone or DEFAULT_BACKBONE
            set_backbone(cfg, name, choices.freeze, self.pyramid_strides(cfg))
        if choices.image_size:
            resize(cfg, (choices.image_size * 5 // 3, choices.image_size))
        if not choices.base:
            fit_to_freezing(cfg, choices.freeze)
        if not choices.weights:
            return []
        self.set_class_count(wider := Config(cfg.to_dict()), len(survey.classes) + 1)
        return [start_from_weights(cfg, wider, choices.weights, choices.base)]

    def fit_split(self, cfg: Config, survey: Survey, split: str, dataset: dict[str, Any]) -> None:
        masks, lvis = self.predicts_masks(cfg), survey.kind == "lvis"
        settings = {"with_masks": masks} if split == "train" else {"test_mode": True}
        swap_dataset(cfg[f"{split}_dataloader"], dataset, **settings)
        metric = {
            "type": "FastLVISMetric" if lvis else "FastCocoMetric",
            "ann_file": dataset["ann_file"],
            "metric": ["bbox", "segm"] if masks else ["bbox"],
        } | ({} if lvis else {"rare_by": "photos"})
        swap_metric(cfg, split, metric, f"{'lvis' if lvis else 'coco'}/bbox_AP")
