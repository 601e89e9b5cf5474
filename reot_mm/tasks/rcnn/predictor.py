"""An R-CNN finds its boxes before its masks, so it need outline only what is reported."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.config import Config

from reot_mm.patches import variant
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.detector.predictor import DetectorPredictor, Select


class RCNNPredictor(DetectorPredictor):
    def prepared_config(self, cfg: Config) -> Config:
        if (kind := type_name(cfg.model.roi_head)) in ("StandardRoIHead", "CascadeRoIHead"):
            cfg.model.roi_head.type = f"Fast{kind}"
        return super().prepared_config(cfg)

    def unlimited(self, model: Any) -> Callable:
        from .fixed_ap import Collector

        return Collector(model, defaultdict(list), with_unknown=True)

    @contextmanager
    def storing_vectors(self) -> Iterator[DetectorPredictor]:
        if not (namer := getattr(self.model, "namer", None)):
            yield self
            return
        from .naming.fitting import embedder_of

        twin, embedder = copy.copy(self), embedder_of(namer, self.cfg)
        twin.model = variant(self.model, namer=variant(namer, stored=embedder.describe))
        try:
            yield twin
        finally:
            embedder.save()

    def selecting(self, select: Select, floor: float, lowest: float) -> Any:
        if self.family.fixed_ap_fault(self.cfg) and not hasattr(self.model, "namer"):
            return None  # its last step is not plain NMS
        from .choosing import choosing
        from .fast_heads import detections_of

        limits = {**self.model.roi_head.test_cfg, "score_thr": floor}
        return choosing(self.model, lambda table: select(detections_of(table, limits)), lowest)
