"""Faster, Mask and Cascade R-CNN, and every other detector with RoI heads."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import HOOKS, MODELS, TRANSFORMS
from torch import Tensor, nn

from reot_mm.data.survey import Survey
from reot_mm.errors import BadValue
from reot_mm.losses import LOSSES
from reot_mm.losses.method import Method, methods_of
from reot_mm.patches import replaced
from reot_mm.runtime.configs import as_list, type_name
from reot_mm.tasks.base import Choices, NamerSettings, Site
from reot_mm.tasks.detector import Detector
from reot_mm.tasks.detector.additions import norcal, retrain

from .naming import RCNNNaming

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
    family = "rcnn"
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
    naming = RCNNNaming()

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

    def collecting(self, model: Any, present: dict[Any, list[int]]) -> AbstractContextManager:
        from .fixed_ap import Collector

        return replaced(model.roi_head, "predict", Collector(model.roi_head, present))

    @contextmanager
    def before_masks(
        self, model: Any, select: Callable[[Any], Any], lowest: float
    ) -> Iterator[None]:
        predict = model.roi_head.predict_bbox

        def selected(*arguments: Any, **named: Any) -> list[Any]:
            return list(map(select, predict(*arguments, **named)))

        with ExitStack() as stack:
            stack.enter_context(replaced(model.roi_head, "predict_bbox", selected))
            if namer := getattr(model, "namer", None):  # no class scores above its object
                needed = max(namer.min_objectness, 0.999 * lowest)
                stack.enter_context(replaced(namer, "min_objectness", needed))
            yield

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

    def for_new_images(self, cfg: Config) -> Config:
        cfg = super().for_new_images(cfg)
        if (kind := type_name(cfg.model.roi_head)) in ("StandardRoIHead", "CascadeRoIHead"):
            cfg.model.roi_head.type = f"Fast{kind}"
        return cfg

    def starter(self, survey: Survey, choices: Choices) -> str:
        return "light_mask-rcnn.py"

    def set_class_count(self, cfg: Config, count: int) -> None:
        roi_head = cfg.model.roi_head
        heads = (as_list(roi_head.get(f"{kind}_head")) for kind in ("bbox", "mask", "mask_iou"))
        for head in chain(*heads):
            head["num_classes"] = count

    def default_method(self, cfg: Config) -> str:
        return "stock" if type_name(cfg.model.get("neck")) == "LightPyramid" else "reot"

    def pyramid_strides(self, cfg: Config) -> list[int]:
        return list(cfg.model.get("rpn_head", {}).get("anchor_generator", {}).get("strides", ()))

    def fit_model(self, cfg: Config, survey: Survey, choices: Choices) -> list[str]:
        if not (survey.has_masks or choices.base):
            cfg.model.type = "FasterRCNN"
            cfg.model.roi_head.update(mask_head=None, mask_roi_extractor=None)
        notes = super().fit_model(cfg, survey, choices)
        if not (choices.base or choices.no_namer):
            namer = NamerSettings({"backbone": choices.backbone} if choices.backbone else {}, {})
            cfg.update(self.naming.attach(cfg, namer).to_dict())
        return notes
