"""An R-CNN finds its boxes before its masks, so it need outline only what is reported."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mmengine.config import Config

from reot_mm.patches import replaced
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.detector.predictor import DetectorPredictor, Select


class RCNNPredictor(DetectorPredictor):
    def prepared_config(self, cfg: Config) -> Config:
        if (kind := type_name(cfg.model.roi_head)) in ("StandardRoIHead", "CascadeRoIHead"):
            cfg.model.roi_head.type = f"Fast{kind}"
        return super().prepared_config(cfg)

    @contextmanager
    def before_masks(self, select: Select, lowest: float) -> Iterator[None]:
        predict = self.model.roi_head.predict_bbox

        def selected(*arguments: Any, **named: Any) -> list[Any]:
            return list(map(select, predict(*arguments, **named)))

        with ExitStack() as stack:
            stack.enter_context(replaced(self.model.roi_head, "predict_bbox", selected))
            if namer := getattr(self.model, "namer", None):  # no class scores above its object
                needed = max(namer.min_objectness, lowest)
                stack.enter_context(replaced(namer, "min_objectness", needed))
            yield
