"""An R-CNN and its namer, as one model."""

from functools import partial
from typing import Any

import torch
from mmdet.models import TwoStageDetector
from mmengine.structures import InstanceData
from torch import Tensor

from reot_mm.core.losses import without_autocast
from reot_mm.errors import BadState, BadValue
from reot_mm.patches import variant
from reot_mm.tasks.rcnn.choosing import Choose, choosing_head, last_head
from reot_mm.tasks.rcnn.fast_heads import detections_of

from .namer import Namer


class NamingRCNN(TwoStageDetector):
    """Trains as any R-CNN does. When it predicts, it classifies each found object again.

    It needs ``FitNamerHook`` to train, and ``KeepPhoto`` in the test pipeline.

    Args:
        namer: The settings of ``Namer``.
        **stock: Those of Faster, Mask or Cascade R-CNN.
    """

    choose: Choose | None = None  # a twin's, from `choosing`, in the place of NMS
    lowest = 0.0

    def __init__(self, namer: dict[str, Any], **stock: Any) -> None:
        super().__init__(**stock)
        self.namer = Namer(last_head(self.roi_head).num_classes, **namer)

    @property
    def scoring_settings(self) -> str:
        """What changes its scores, beside its weights."""
        return repr((self.namer.strength, self.namer.weight, self.namer.crop_size))

    def loss(self, *arguments: Any, **named: Any) -> Any:
        if not self.namer.is_fitted:
            raise BadState(
                "The namer is not fitted. Add default_hooks = "
                "dict(namer=dict(type='FitNamerHook')) to the config."
            )
        return super().loss(*arguments, **named)

    def predict(self, batch_inputs: Tensor, batch_data_samples: list[Any], **stock: Any) -> Any:
        if not all("photo" in sample for sample in batch_data_samples):
            raise BadValue(
                "The namer needs the photo. In the test pipeline, put dict(type='KeepPhoto') after "
                "LoadImageFromFile, and 'photo' among PackDetInputs's meta_keys."
            )
        choose = self.choose or partial(detections_of, test_cfg=self.roi_head.test_cfg)
        twin = variant(self, roi_head=choosing_head(self.roi_head, choose, self._name))
        samples = TwoStageDetector.predict(twin, batch_inputs, batch_data_samples, **stock)
        for sample in samples:
            del sample.photo  # metrics and dumps keep their samples
        return samples

    def _name(self, table: InstanceData, meta: dict[str, Any], rescaled: bool) -> None:
        familiarity = table.scores.new_zeros(0)
        if len(table):
            boxes, scores = _best_boxes(table).float(), table.scores.float()
            boxes = boxes if rescaled else boxes / boxes.new_tensor(meta["scale_factor"]).repeat(2)
            with without_autocast(boxes.device):
                table.scores, familiarity = self.namer.rescored(
                    _as_seen(meta), boxes, scores, self.lowest
                )
        if self.namer.tells_unknown:
            table.unknown, table.familiarity = familiarity < 0, familiarity


def _best_boxes(table: InstanceData) -> Tensor:
    """``[R, 4]``: where each class has a box of its own, that of the likeliest class."""
    boxes = table.bboxes.view(len(table), -1, 4)
    best = table.scores[:, :-1].argmax(1).clamp(max=boxes.shape[1] - 1)
    return boxes[torch.arange(len(table)), best]


def _as_seen(meta: dict[str, Any]) -> Any:
    """The photo, mirrored if test-time augmentation has mirrored what the detector saw."""
    direction = meta.get("flip_direction") if meta.get("flip") else None
    down, across = (-1 if direction in (x, "diagonal") else 1 for x in ("vertical", "horizontal"))
    return meta["photo"][::down, ::across]
