"""Faster, Mask and Cascade R-CNN, and every other detector with RoI heads."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import HOOKS, MODELS, TRANSFORMS
from torch import Tensor, nn

from reot_mm.errors import BadValue
from reot_mm.losses import LOSSES
from reot_mm.losses.method import Method, methods_of
from reot_mm.runtime.config_parts import as_list, type_name
from reot_mm.tasks.detector import Detector
from reot_mm.tasks.detector.additions import norcal, retrain
from reot_mm.tasks.family import Site

from .exporter import RCNNExporter
from .naming import RCNNNaming
from .predictor import RCNNPredictor
from .recipe import RCNNRecipe

ROI_HEADS = ("StandardRoIHead", "CascadeRoIHead", "HybridTaskCascadeRoIHead")
# Their last step is NMS on a softmax's or a sigmoid's scores, and masks do not change those.
SCORED_BY_BOXES = (
    "StandardRoIHead",
    "CascadeRoIHead",
    "HybridTaskCascadeRoIHead",
    "DoubleHeadRoIHead",
    "DynamicRoIHead",
    "PISARoIHead",
)
STOCK = Method(
    {"type": "CrossEntropyLoss"}, shares=("loss_weight", "ignore_index"), needs_counts=False
)
EQLV2 = {"type": "SigmoidEQLV2Loss", "start": 0.001}  # spelt out, so that it is in a fingerprint
FROM_HEAD: Any = {"from_head": ("num_classes",), "shares": ("loss_weight",), "keeps_own": True}


class RCNN(Detector):
    title = "an R-CNN"
    parts: ClassVar = {
        "fast_heads": (MODELS, "FastStandardRoIHead FastCascadeRoIHead"),
        "classifier_only": (HOOKS, "ClassifierOnlyHook"),
        "eqlv2": (MODELS, "SigmoidEQLV2Loss"),
        "light": (MODELS, "LightRPNHead LightRoIExtractor LightBBoxHead"),
        "naming.model": (MODELS, "NamingRCNN"),
        "naming.photo": (TRANSFORMS, "KeepPhoto"),
        "naming.hook": (HOOKS, "FitNamerHook"),
    }
    methods: ClassVar = {
        "stock": STOCK,
        "softmax": STOCK,
        "seesaw": replace(STOCK, loss={"type": "SeesawLoss"}, **FROM_HEAD),
        "eqlv2": replace(STOCK, loss=EQLV2, needs_counts=True, **FROM_HEAD),
    } | methods_of(*(loss for loss in LOSSES if loss.has_background))
    second_stages: ClassVar = {"retrain": retrain}
    corrections: ClassVar = {"norcal": norcal}
    recipe, predictor = RCNNRecipe, RCNNPredictor
    naming: RCNNNaming = RCNNNaming()
    exporter, fitting_hook = RCNNExporter, "namer"

    def recognises(self, cfg: Config) -> bool:
        return bool(((cfg.get("model") or {}).get("roi_head") or {}).get("bbox_head"))

    def predicts_masks(self, cfg: Config) -> bool:
        return bool(cfg.model.roi_head.get("mask_head"))

    def loss_sites(self, cfg: Config) -> list[Site]:
        return [(head, "loss_cls") for head in as_list(cfg.model.roi_head.bbox_head)]

    def fixed_ap_fault(self, cfg: Config) -> str | None:
        if (kind := type_name(cfg.model.roi_head)).removeprefix("Fast") in SCORED_BY_BOXES:
            return None
        return f"needs one of {', '.join(SCORED_BY_BOXES)}, got {kind}"

    def unlimited(self, model: Any, present: dict[Any, list[int]]) -> Callable:
        from .fixed_ap import Collector

        return Collector(model, present)

    def class_biases(self, model: Any) -> list[Tensor]:
        heads, kind = model.roi_head.bbox_head, type(model.roi_head).__name__
        biases = []
        head: Any
        for head in heads if isinstance(heads, nn.ModuleList) else [heads]:
            layer = getattr(head, "fc_cls", None)
            if not (
                kind.removeprefix("Fast") in ROI_HEADS
                and isinstance(layer, nn.Linear)
                and layer.bias is not None
                and layer.out_features == head.num_classes + 1
                and not getattr(head.loss_cls, "use_sigmoid", False)
            ):
                raise BadValue(
                    f"Cannot fold a correction into {kind} with {type(head.loss_cls).__name__}: "
                    "that needs one softmax over the classes and background, ending in a bias, as "
                    "in Faster, Mask and Cascade R-CNN."
                )
            biases.append(layer.bias.data)
        return biases

    def set_class_count(self, cfg: Config, count: int) -> None:
        roi_head = cfg.model.roi_head
        heads = (as_list(roi_head.get(f"{kind}_head")) for kind in ("bbox", "mask", "mask_iou"))
        for head in chain(*heads):
            head["num_classes"] = count
