"""MMDetection's EQLv2, scored as its paper scores it."""

from typing import Any

from mmdet.models.losses import EQLV2Loss
from mmengine import dist

from reot_mm.checks import check_range


class SigmoidEQLV2Loss(EQLV2Loss):
    """Tan et al. 2021. The stock class lacks the flag that makes a head call its activation, so
    its sigmoid logits would be scored with a softmax.

    Args:
        start: Every sigmoid's value before training, which ``ClassCountsHook`` gives the head. At
            0.5, background would swamp the gradient sums that the weights come from.
    """

    custom_cls_channels = True

    def __init__(self, num_classes: int, *, start: float = 0.001, **stock: Any) -> None:
        super().__init__(num_classes=num_classes, use_distributed=dist.is_distributed(), **stock)
        self.head_init = {
            "type": "Normal",
            "std": 0.01,
            "bias_prob": check_range("start", start, 1e-9, 0.5),
            "override": {"name": "fc_cls"},
        }

    def get_cls_channels(self, num_classes: int) -> int:
        return self.get_channel_num(num_classes)
