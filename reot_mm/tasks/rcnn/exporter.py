"""The light R-CNN and its namer, for ONNX Runtime."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.detector.exporter import DetectorExporter
from reot_mm.tasks.onnx_files import write_graph

NAMER_SETTINGS = ("crop_size", "weight", "min_objectness", "max_objects")


class RCNNExporter(DetectorExporter):
    def has_graph(self) -> bool:
        head, built = self.stock.cfg.model.roi_head, self.stock.model.roi_head
        return (
            type_name(head) == "FastStandardRoIHead"
            and type_name(head.bbox_head) == "LightBBoxHead"
            and built.bbox_head.reg_class_agnostic
            and type_name(head.bbox_head.get("loss_cls"))
            not in self.stock.family.foreign_corrections
            and (not built.with_mask or built.mask_head.class_agnostic)
        )

    def find(self, images: Tensor) -> tuple[Tensor, ...]:
        from .graph import find

        return find(self.stock.model, images)

    def write_later_stages(self, folder: Path) -> dict[str, Any]:
        from reot_mm.tasks.detector.tracing import traceable

        if not ((namer := getattr(self.stock.model, "namer", None)) and namer.is_fitted):
            return {}
        crops = torch.ones(2, 4, namer.crop_size, namer.crop_size)
        with traceable(namer, namer.crop_size):
            write_graph(
                folder / "namer.onnx",
                namer,
                lambda crops, boxes: namer.logits(namer.describe_crops(crops, boxes, at_once=True)),
                {"crops": crops, "boxes": torch.ones(2, 4)},
                ["logits"],
                {name: {0: "objects"} for name in ("crops", "boxes", "logits")},
            )
        untaught = [] if namer.untaught is None else namer.untaught.nonzero()[:, 0].tolist()
        return {"namer": {x: getattr(namer, x) for x in NAMER_SETTINGS} | {"untaught": untaught}}
