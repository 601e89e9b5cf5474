"""Detectors that decode a fixed set of queries: DETR, Mask2Former and DINO."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

from mmengine.config import Config
from torch import Tensor

from reot_mm.errors import BadValue
from reot_mm.losses import LOSSES
from reot_mm.losses.method import Method, methods_of
from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.tasks.dense import Dense, OneHead
from reot_mm.tasks.detector import class_head
from reot_mm.tasks.detector.additions import norcal

# The heads read these from their loss's config: they make "no object" count for less.
HEAD_KEYS = ("class_weight", "bg_cls_weight", "loss_weight")
STOCK = Method({"type": "CrossEntropyLoss"}, shares=HEAD_KEYS, needs_counts=False)


class _Query(OneHead):
    parts: ClassVar = {}

    def recognises(self, cfg: Config) -> bool:
        head = class_head(cfg)
        return "loss_cls" in head and ("decoder" in cfg.model or "transformer_decoder" in head)

    def fixed_ap_fault(self, cfg: Config) -> str | None:
        if type_name(class_head(cfg)) == "DDQDETRHead":
            return "is not available for DDQDETRHead, which drops some queries by itself"
        return super().fixed_ap_fault(cfg)

    def unlimited(self, model: Any, present: dict[Any, list[int]]) -> Callable:
        from mmdet.structures.bbox import bbox_cxcywh_to_xyxy

        from reot_mm.tasks.detector.fixed_ap import Survivors, with_unlimited_boxes

        head = model.bbox_head
        survivors = Survivors(head.num_classes, nms=None)

        def unlimited(logits: Any, boxes: Any, batch_img_metas: list, rescale: bool) -> list[Any]:
            """Every class of every query, from the decoder's last layer."""
            found = []
            for own, box, meta in zip(logits[-1], boxes[-1], batch_img_metas, strict=True):
                scores = own.sigmoid() if head.loss_cls.use_sigmoid else own.softmax(-1)[:, :-1]
                size = box.new_tensor(meta["img_shape"][1::-1])
                size = size / box.new_tensor(meta["scale_factor"]) if rescale else size
                corners = bbox_cxcywh_to_xyxy(box).clamp(0, 1) * size.repeat(2)
                found.append(survivors.of_table(corners, scores))
            return found

        return with_unlimited_boxes(model, unlimited)


class SigmoidQuery(_Query, Dense):
    title = Dense.title

    def recognises(self, cfg: Config) -> bool:
        return super().recognises(cfg) and Dense.recognises(self, cfg)


class SoftmaxQuery(_Query):
    title = "a query detector with a softmax"
    methods: ClassVar = {"stock": STOCK, "softmax": STOCK} | {
        name: replace(method, shares=(*method.shares, *HEAD_KEYS))
        for name, method in methods_of(*(x for x in LOSSES if x.has_background)).items()
    }
    corrections: ClassVar = {"norcal": norcal}

    def recognises(self, cfg: Config) -> bool:
        return super().recognises(cfg) and not class_head(cfg)["loss_cls"].get("use_sigmoid")

    def class_biases(self, model: Any) -> list[Tensor]:
        if hasattr(model, "panoptic_head"):
            return [model.panoptic_head.cls_embed.bias.data]
        if not hasattr(model.bbox_head, "fc_cls"):
            return super().class_biases(model)
        return [model.bbox_head.fc_cls.bias.data]

    def set_class_count(self, cfg: Config, count: int) -> None:
        super().set_class_count(cfg, count)
        for part in parts_of(cfg.model):
            if part.get("num_stuff_classes"):
                raise BadValue(
                    "The base is panoptic, and the data has only objects. Use an instance config, "
                    "such as mmdet::mask2former/mask2former_r50_8xb2-lsj-50e_coco.py."
                )
            if "num_things_classes" in part:
                part["num_things_classes"] = count
        loss = class_head(cfg)["loss_cls"]
        if isinstance(weights := loss.get("class_weight"), list | tuple):
            loss["class_weight"] = [1.0] * count + [weights[-1]]
