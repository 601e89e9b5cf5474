"""Faster, Mask and Cascade R-CNN, and every other detector with RoI heads."""

from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import MODELS
from torch import nn

from reot_mm.data.survey import Survey
from reot_mm.errors import BadValue
from reot_mm.losses import LOSSES
from reot_mm.losses.method import Method, methods_of
from reot_mm.runtime.configs import as_list
from reot_mm.tasks.base import Choices, Site
from reot_mm.tasks.classifier import DEFAULT_BACKBONE
from reot_mm.tasks.detector import Detector
from reot_mm.tasks.image_recipes import resize

from .recipe import drop_masks, fit_to_freezing, set_backbone

ROI_HEADS = ("StandardRoIHead", "CascadeRoIHead", "HybridTaskCascadeRoIHead")
STOCK = Method(
    {"type": "CrossEntropyLoss"}, shares=("loss_weight", "ignore_index"), needs_counts=False
)


class RCNN(Detector):
    title = "an R-CNN"
    unit = "objects"
    parts: ClassVar = {
        "fast_heads": (MODELS, "FastStandardRoIHead FastCascadeRoIHead"),
        "light": (MODELS, "LightPyramid LightRPNHead LightRoIExtractor LightBBoxHead"),
    }
    methods: ClassVar = {"softmax": STOCK} | methods_of(*(x for x in LOSSES if x.has_background))

    def recognises(self, cfg: Config) -> bool:
        return bool(((cfg.get("model") or {}).get("roi_head") or {}).get("bbox_head"))

    def predicts_masks(self, cfg: Config) -> bool:
        return bool(cfg.model.roi_head.get("mask_head"))

    def loss_sites(self, cfg: Config) -> list[Site]:
        return [(head, "loss_cls") for head in as_list(cfg.model.roi_head.bbox_head)]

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
        return []
