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
        reader = namer.reader
        sides = {"crops": reader.side} if reader.backbones else {}
        sides |= {"encoder_crops": reader.encoder.side} if reader.encoder else {}
        inputs = {name: torch.ones(2, 4, side, side) for name, side in sides.items()}

        def opinion(boxes: Tensor, *crops: Tensor) -> tuple[Tensor, Tensor]:
            read = [
                reader.read(x, crops[-1 if x is reader.encoder else 0]) for x in reader.networks
            ]
            return namer.opinion(reader.joined(read, boxes))

        inputs, outputs = {"boxes": torch.ones(2, 4)} | inputs, ["logits", "familiarity"]
        axes = {name: {0: "objects"} for name in (*inputs, *outputs)}
        with traceable(namer, namer.crop_size):
            write_graph(folder / "namer.onnx", namer, opinion, inputs, outputs, axes)
        settings: dict[str, Any] = {name: getattr(namer, name) for name in NAMER_SETTINGS} | {
            "crop_sides": sides,
            "untaught": [] if namer.untaught is None else namer.untaught.nonzero()[:, 0].tolist(),
            "detectors_own": namer.without_samples[0].nonzero()[:, 0].tolist(),
            "never": namer.without_samples[1].nonzero()[:, 0].tolist(),
            "tells_unknown": namer.tells_unknown,
        }
        return {"namer": settings}
