"""The light FCOS, and the loss for a sigmoid head."""

from mmengine.config import Config

from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.detector import class_head
from reot_mm.tasks.detector.recipe import DetectorRecipe

# What had the best macro F1 on TACO's tuning split, for the heads that have been measured.
MEASURED_BEST = {"LightFCOSHead": "reot"}


class DenseRecipe(DetectorRecipe):
    name = "dense"

    def starter(self) -> str:
        return "light_fcos.py"

    def default_method(self, cfg: Config) -> str:
        return MEASURED_BEST.get(type_name(class_head(cfg)), "stock")

    def pyramid_strides(self, cfg: Config) -> list[int]:
        head = class_head(cfg)
        return list((head.get("anchor_generator") or head).get("strides", ()))
