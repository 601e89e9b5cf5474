"""What all of MMDetection's detectors share."""

from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import DATASETS

from reot_mm.data.survey import Survey
from reot_mm.errors import BadValue
from reot_mm.tasks.base import Task
from reot_mm.tasks.image_recipes import swap_dataset, swap_metric

# For a detector whose config has no test-time augmentation of its own: a flip, as in mmdet.
FLIP_MODEL = {
    "type": "DetTTAModel",
    "tta_cfg": {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100},
}
SHOWN = ("AP", "APr", "APf", "fixed_AP", "fixed_APr", "pooled_AP", "macro_F1")
FLIP_META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "flip")


class Detector(Task):
    title = "a detector that is not an R-CNN"
    packages = ("mmdet",)
    parts: ClassVar = {
        "dataset": (DATASETS, "AnnotatedImages"),
        "pasting": (DATASETS, "PastedRareObjects"),
    }
    headlines = (
        *([f"{kind}_{item}" for item in SHOWN] for kind in ("segm", "bbox")),
        ("segm_mAP", "bbox_mAP"),
        ("bbox_mAP",),
    )
    has_background = True
    dump_metric = "DumpDetResults"

    def recognises(self, cfg: Config) -> bool:
        return cfg.get("default_scope") == "mmdet" or "bbox_head" in (cfg.get("model") or {})

    def predicts_masks(self, cfg: Config) -> bool:
        return bool(cfg.model.get("mask_head"))

    def drawing_settings(self, folder: str | None) -> dict[str, Any]:
        return {"draw": True, "test_out_dir": folder}

    def default_tta(self, cfg: Config, pipeline: list[Any]) -> tuple[Any, Any]:
        if self.predicts_masks(cfg):
            raise BadValue("--tta cannot merge masks: MMDetection does so only for boxes.")
        flips = [{"type": "RandomFlip", "prob": chance} for chance in (1.0, 0.0)]
        pack = [{"type": "PackDetInputs", "meta_keys": (*FLIP_META_KEYS, "flip_direction")}]
        return FLIP_MODEL, [*pipeline[:-1], {"type": "TestTimeAug", "transforms": [flips, pack]}]

    def fit_split(self, cfg: Config, survey: Survey, split: str, dataset: dict[str, Any]) -> None:
        masks = self.predicts_masks(cfg)
        settings = {"with_masks": masks} if split == "train" else {"test_mode": True}
        swap_dataset(cfg[f"{split}_dataloader"], dataset, **settings)
        metric = {
            "type": "FastLVISMetric" if survey.kind == "lvis" else "FastCocoMetric",
            "ann_file": dataset["ann_file"],
            "metric": ["bbox", "segm"] if masks else ["bbox"],
        }
        swap_metric(cfg, split, metric, f"{survey.kind}/bbox_AP")
