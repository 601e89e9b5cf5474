"""Detectors whose head scores each class with a sigmoid: RetinaNet, FCOS, RTMDet, YOLOX."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import torch
from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS

from reot_mm.losses import SIGMOID_LOSSES
from reot_mm.losses.method import Method, methods_of
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.detector import Detector, class_head
from reot_mm.tasks.family import Site

from .exporter import DenseExporter
from .recipe import DenseRecipe

CANDIDATES_A_LEVEL = 100_000  # of one image, for fixed AP; it bounds the memory


def _own_loss(loss: dict[str, Any]) -> dict[str, Any]:
    wrapper = next((each for each in SIGMOID_LOSSES if each.__name__ == type_name(loss)), None)
    return wrapper.unwrapped(loss) if wrapper else loss


def _wrapping(loss: dict[str, Any]) -> dict[str, Any]:
    own = _own_loss(loss)
    return own | {"wraps": own["type"]}


class OneHead(Detector):
    """A detector without RoIs."""

    def loss_sites(self, cfg: Config) -> list[Site]:
        return [(class_head(cfg), "loss_cls")]

    def fixed_ap_fault(self, cfg: Config) -> str | None:
        return "of masks is available only for R-CNNs" if self.predicts_masks(cfg) else None


class Dense(OneHead):
    title = "a detector with a sigmoid head"
    recipe, exporter = DenseRecipe, DenseExporter
    parts: ClassVar = {"light": (MODELS, "LightFCOSHead")}
    methods: ClassVar = {"stock": Method({}, needs_counts=False, built_on=_own_loss)} | {
        name: replace(method, built_on=_wrapping)
        for name, method in methods_of(*SIGMOID_LOSSES).items()
    }

    def recognises(self, cfg: Config) -> bool:
        return bool((class_head(cfg).get("loss_cls") or {}).get("use_sigmoid"))

    def unlimited(self, model: Any, present: dict[Any, list[int]]) -> Callable:
        from reot_mm.tasks.detector.fixed_ap import Survivors, with_unlimited_boxes

        head = model.bbox_head
        predict, survivors = head.predict_by_feat, Survivors(head.num_classes, head.test_cfg["nms"])

        def unlimited(*outputs: Any, **named: Any) -> list[Any]:
            # Centerness and the like only lower a score, so the lowest floor is a safe threshold.
            lowest = max(0, 0.999 * float(survivors.floors.min()))
            lifted = {"score_thr": lowest, "conf_thr": -1, "nms_pre": CANDIDATES_A_LEVEL}
            settings = {"cfg": ConfigDict({**head.test_cfg, **lifted}), "with_nms": False}
            raw = predict(*outputs, **named | settings)
            return [survivors.of_list(each.bboxes, each.scores, each.labels) for each in raw]

        def every_class(logits: Any, boxes: Any, objectness: Any, **named: Any) -> list[Any]:
            """YOLOX itself gives each anchor only its best class."""
            settings = {"cfg": ConfigDict({**head.test_cfg, "score_thr": -1}), "with_nms": False}
            anchors = predict(logits, boxes, objectness, **named | settings)
            levels = [x.sigmoid() * y.sigmoid() for x, y in zip(logits, objectness, strict=True)]
            tables = torch.cat([each.flatten(2) for each in levels], dim=2)
            pairs = zip(anchors, tables, strict=True)
            return [survivors.of_table(each.bboxes, table.T) for each, table in pairs]

        is_yolox = any(base.__name__ == "YOLOXHead" for base in type(head).__mro__)
        return with_unlimited_boxes(model, every_class if is_yolox else unlimited)
