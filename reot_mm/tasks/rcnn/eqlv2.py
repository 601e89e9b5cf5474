"""MMDetection's EQLv2, scored as its paper scores it."""

from typing import Any

from mmdet.models.losses import EQLV2Loss
from mmengine import dist


class SigmoidEQLV2Loss(EQLV2Loss):
    """Tan et al. 2021. The stock class lacks the flag that makes a head call its activation, so
    its sigmoid logits would be scored with a softmax."""

    custom_cls_channels = True

    def __init__(self, num_classes: int, **stock: Any) -> None:
        super().__init__(num_classes=num_classes, use_distributed=dist.is_distributed(), **stock)

    def get_cls_channels(self, num_classes: int) -> int:
        return self.get_channel_num(num_classes)
