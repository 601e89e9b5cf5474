"""An R-CNN and its namer, as one model."""

from functools import partial
from typing import Any

import torch
from mmdet.models import TwoStageDetector
from mmengine.structures import InstanceData
from torch import Tensor, nn

from reot_mm.core.losses import without_autocast
from reot_mm.errors import BadState, BadValue
from reot_mm.patches import replaced
from reot_mm.tasks.rcnn.fast_heads import detections_of

from .namer import Namer


class NamingRCNN(TwoStageDetector):
    """Trains as any R-CNN does. When it predicts, it classifies each found object again.

    It needs ``FitNamerHook`` to train, and ``KeepPhoto`` in the test pipeline.

    Args:
        namer: The settings of ``Namer``.
        **stock: Those of Faster, Mask or Cascade R-CNN.
    """

    def __init__(self, namer: dict[str, Any], **stock: Any) -> None:
        super().__init__(**stock)
        self.namer = Namer(self._last_head.num_classes, **namer)

    @property
    def _last_head(self) -> Any:
        heads = self.roi_head.bbox_head
        return heads[-1] if isinstance(heads, nn.ModuleList) else heads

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
        head = self._last_head
        with replaced(head, "predict_by_feat", partial(self._named, head.predict_by_feat)):
            samples = super().predict(batch_inputs, batch_data_samples, **stock)
        for sample in samples:
            del sample.photo  # metrics and dumps keep their samples
        return samples

    def _named(
        self,
        unnamed: Any,
        *,
        batch_img_metas: list[dict[str, Any]],
        rcnn_test_cfg: Any = None,
        rescale: bool = False,
        **outputs: Any,
    ) -> list[InstanceData]:
        """Stands in for the last head's ``predict_by_feat``, between its scores and its NMS."""
        tables = unnamed(**outputs, batch_img_metas=batch_img_metas, rescale=rescale)
        for table, meta in zip(tables, batch_img_metas, strict=True):
            unknown = table.scores.new_zeros(0).bool()
            if len(table):
                boxes, scores = _best_boxes(table).float(), table.scores.float()
                boxes = (
                    boxes if rescale else boxes / boxes.new_tensor(meta["scale_factor"]).repeat(2)
                )
                with without_autocast(boxes.device):
                    table.scores, unknown = self.namer.rescored(_as_seen(meta), boxes, scores)
            if self.namer.tells_unknown:
                table.unknown = unknown
        return [detections_of(each, rcnn_test_cfg) for each in tables] if rcnn_test_cfg else tables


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
