"""The two forms of pre-training. Each takes any loss of ``losses``."""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import ExponentialMovingAverage
from mmpretrain.models import BaseSelfSupervisor
from mmpretrain.models.utils import batch_shuffle_ddp, batch_unshuffle_ddp
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from reot_mm.checks import check_integer, check_range
from reot_mm.errors import BadValue

from .losses import SimCLRLoss, TSCLoss
from .pairs import EMPTY, Pairs, batch_pairs, queue_pairs


class InBatchContrastive(BaseSelfSupervisor):
    """Compares two views of each image with the rest of the batch, on all ranks.

    A prediction has the backbone's pooled ``feature`` and the neck's ``embedding``.

    Args:
        neck: The projection, such as ``MoCoV2Neck``. Its ``out_channels`` is the dimension.
    """

    def __init__(
        self, backbone: dict, neck: dict, loss: dict, num_classes: int, **stock: Any
    ) -> None:
        super().__init__(backbone, neck, **stock)
        self.num_classes = check_integer("num_classes", num_classes, 1)
        self.loss_module = MODELS.build(loss)
        if not isinstance(self.loss_module, SimCLRLoss):
            raise BadValue(f"{loss['type']} is not a contrastive loss, such as SupConLoss.")
        self.loss_module.allocate(num_classes, neck["out_channels"])

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "tensor") -> Any:
        if mode == "predict":
            return self.predict(inputs, data_samples)
        return super().forward(inputs, data_samples, mode)

    def loss(self, inputs: Any, data_samples: list[DataSample]) -> dict[str, Tensor]:
        if not isinstance(inputs, list) or len(inputs) != 2:
            raise BadValue("Training needs two views of each image. Add TwoViews to the pipeline.")
        labels = torch.cat([sample.gt_label for sample in data_samples])
        if labels.min() < 0 or labels.max() >= self.num_classes:
            raise BadValue(
                f"The batch has labels from {labels.min()} to {labels.max()}, but the model has "
                f"num_classes={self.num_classes}. Fix the labels, or set model.num_classes."
            )
        return {"loss": self.loss_module(self.pair_up(inputs[0], inputs[1], labels))}

    def pair_up(self, first: Tensor, second: Tensor, labels: Tensor) -> Pairs:
        return batch_pairs(self.embed(torch.cat([first, second])), labels)

    def embed(self, images: Tensor) -> Tensor:
        return self.neck(self.backbone(images))[0].float()

    def predict(self, images: Tensor, data_samples: list[DataSample]) -> list[DataSample]:
        maps = self.backbone(images)
        features = maps[-1].flatten(2).mean(-1) if maps[-1].ndim == 4 else maps[-1]
        embeddings = F.normalize(self.neck(maps)[0].float())
        for sample, feature, embedding in zip(data_samples, features, embeddings, strict=True):
            sample.feature, sample.embedding = feature.float(), embedding
            if isinstance(self.loss_module, TSCLoss) and len(embedding) == 2:  # for the plot
                sample.targets = self.loss_module.targets[self.loss_module.assignment]
        return data_samples


class MomentumContrastive(InBatchContrastive):
    """Compares one view with the keys of a slowly moving encoder: this step's, and a queue's.

    Args:
        queue_len: Keys that are kept, with their labels. Any batch size fits it.
        momentum: The share of its weights that the key encoder keeps at a step, as MoCo's paper
            counts it. MMPreTrain's own ``momentum`` is 1 minus this.
    """

    queue: Tensor
    queue_labels: Tensor

    def __init__(
        self, neck: dict, queue_len: int = 65536, momentum: float = 0.999, **common: Any
    ) -> None:
        super().__init__(neck=neck, **common)
        if not 0.5 <= check_range("momentum", momentum, 0, 1) < 1:
            raise BadValue(f"momentum is the share that is kept, such as 0.999; got {momentum}.")
        self.key_encoder = ExponentialMovingAverage(self._encoder(), 1 - momentum)
        size = check_integer("queue_len", queue_len, 1)
        self.register_buffer("queue", torch.zeros(size, neck["out_channels"]))
        self.register_buffer("queue_labels", torch.full((size,), EMPTY))

    def _encoder(self) -> nn.Module:
        return nn.Sequential(self.backbone, self.neck)

    def pair_up(self, first: Tensor, second: Tensor, labels: Tensor) -> Pairs:
        with torch.no_grad():
            self.key_encoder.update_parameters(self._encoder())
            # Or BatchNorm's statistics would tell which keys share a rank with the query.
            shuffled, order = batch_shuffle_ddp(second)
            keys = batch_unshuffle_ddp(self.key_encoder(shuffled)[0].float(), order)
        pairs = queue_pairs(self.embed(first), keys, labels, self.queue, self.queue_labels)
        # The references are the newest keys first, so their head is the next queue.
        newest = slice(len(self.queue))
        finite = pairs.references[newest].isfinite().all(-1)  # one NaN would spoil every later step
        self.queue.copy_(pairs.references[newest].where(finite[:, None], 0))
        self.queue_labels.copy_(pairs.reference_labels[newest].where(finite, EMPTY))
        return pairs
