"""The light FCOS, for ONNX Runtime."""

from torch import Tensor

from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.detector import class_head
from reot_mm.tasks.detector.exporter import DetectorExporter


class DenseExporter(DetectorExporter):
    def has_graph(self) -> bool:
        return type_name(class_head(self.stock.cfg)) == "LightFCOSHead"

    def find(self, images: Tensor) -> tuple[Tensor, ...]:
        from .graph import find

        return find(self.stock.model, images)
