"""Stage two: a classifier on the frozen backbone of stage one."""

from typing import Any

from mmpretrain.models import ImageClassifier

from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import load_weights, read_checkpoint


class LinearProbe(ImageClassifier):
    """An ``ImageClassifier`` whose backbone, BatchNorm included, is fixed at ``checkpoint``'s.

    Only training reads ``checkpoint``: the probe's own checkpoints hold the backbone too.
    """

    def __init__(self, checkpoint: str | None = None, **stock: Any) -> None:
        super().__init__(**stock)
        self.checkpoint = checkpoint
        self.backbone.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "LinearProbe":
        super().train(mode)
        self.backbone.eval()
        return self

    def init_weights(self) -> None:
        if self.checkpoint is None:
            raise BadValue(
                "LinearProbe has no checkpoint of stage one, and would train on random features. "
                "Add --cfg-options model.checkpoint=FILE."
            )
        super().init_weights()
        load_weights(self, read_checkpoint(self.checkpoint), self.checkpoint, only="backbone.")
