"""Faster, Mask and Cascade R-CNN, and every other detector with RoI heads."""

from dataclasses import replace
from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import HOOKS, MODELS
from torch import nn

from reot_mm.data.survey import Survey
from reot_mm.errors import BadValue
from reot_mm.losses import LOSSES
from reot_mm.losses.method import Method, methods_of
from reot_mm.runtime.configs import as_list, type_name
from reot_mm.tasks.base import Choices, Site
from reot_mm.tasks.detector import Detector
from reot_mm.tasks.image_recipes import resize

from .additions import fixed_ap_fault, norcal, paste, repeat_factors, retrain
from .recipe import DEFAULT_BACKBONE, drop_masks, fit_to_freezing, set_backbone
from .weights import start_from_weights

ROI_HEADS = ("StandardRoIHead", "CascadeRoIHead", "HybridTaskCascadeRoIHead")
STOCK = Method(
    {"type": "CrossEntropyLoss"}, shares=("loss_weight", "ignore_index"), needs_counts=False
)
FROM_HEAD: Any = {"from_head": ("num_classes",), "shares": ("loss_weight",), "keeps_own": True}


class RCNN(Detector):
    title = "an R-CNN"
    unit = "objects"
    parts: ClassVar = {
        "fast_heads": (MODELS, "FastStandardRoIHead FastCascadeRoIHead"),
        "fixed_ap": (HOOKS, "FixedAPHook"),
        "classifier_only": (HOOKS, "ClassifierOnlyHook"),
        "eqlv2": (MODELS, "SigmoidEQLV2Loss"),
        "light": (MODELS, "LightPyramid LightRPNHead LightRoIExtractor LightBBoxHead"),
    }
    methods: ClassVar = {
        "stock": STOCK,
        "softmax": STOCK,
        "seesaw": replace(STOCK, loss={"type": "SeesawLoss"}, **FROM_HEAD),
        "eqlv2": replace(STOCK, loss={"type": "SigmoidEQLV2Loss"}, **FROM_HEAD),
    } | methods_of(*(loss for loss in LOSSES if loss.has_background))
    additions: ClassVar = {"repeat_factors": repeat_factors, "paste": paste}
    second_stages: ClassVar = {"retrain": retrain, "norcal": norcal}
    takes_weights = True

    def recognises(self, cfg: Config) -> bool:
        return bool(((cfg.get("model") or {}).get("roi_head") or {}).get("bbox_head"))

    def predicts_masks(self, cfg: Config) -> bool:
        return bool(cfg.model.roi_head.get("mask_head"))

    def loss_sites(self, cfg: Config) -> list[Site]:
        return [(head, "loss_cls") for head in as_list(cfg.model.roi_head.bbox_head)]

    def add_fixed_ap(self, cfg: Config) -> str | None:
        hooks = [*(cfg.get("default_hooks") or {}).values(), *(cfg.get("custom_hooks") or [])]
        if not (fault := fixed_ap_fault(cfg)) and "FixedAPHook" not in map(type_name, hooks):
            cfg.merge_from_dict({"default_hooks.fixed_ap": {"type": "reot_mm.FixedAPHook"}})
        return fault

    def classifying_layers(self, model: Any) -> list[nn.Linear]:
        heads, kind = model.roi_head.bbox_head, type(model.roi_head).__name__
        layers = []
        head: Any
        for head in heads if isinstance(heads, nn.ModuleList) else [heads]:
            layers.append(layer := getattr(head, "fc_cls", None))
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
        return layers  # type: ignore[return-value]

    def starter(self, survey: Survey) -> str:
        return "light_mask-rcnn.py"

    def fit_model(self, cfg: Config, survey: Survey, choices: Choices) -> list[str]:
        roi_head = cfg.model.roi_head
        if self.predicts_masks(cfg) and not survey.has_masks:
            if choices.base:
                raise BadValue(
                    "The base predicts masks, and the data has only boxes. Use Faster R-CNN."
                )
            drop_masks(cfg)
        for head in as_list(roi_head.bbox_head) + as_list(roi_head.get("mask_head")):
            head.num_classes = len(survey.classes)
        if choices.backbone or not choices.base:
            set_backbone(cfg, choices.backbone or DEFAULT_BACKBONE, choices.freeze)
        if choices.image_size:
            resize(cfg, (choices.image_size * 5 // 3, choices.image_size))
        if not choices.base:
            fit_to_freezing(cfg, choices.freeze)
        return [start_from_weights(cfg, choices.weights, choices.base)] if choices.weights else []
