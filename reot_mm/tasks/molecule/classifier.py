"""A molecule classifier for mmengine's Runner.

Shapes: N molecules and T tasks. Logits are ``[N, T, 2]``, labels ``[N, T]``.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseDataPreprocessor, BaseModel
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from reot_mm.checks import check_integer
from reot_mm.data.counts import MISSING
from reot_mm.errors import BadValue
from reot_mm.losses.baselines import LDAMLoss, LogitAdjustmentLoss

COSINE_SCALE = 30.0  # LDAM's


class _GraphPreprocessor(BaseDataPreprocessor):
    """mmengine's collate functions hand over a list of graphs, and could not move a ``Batch``."""

    def forward(self, data: Sequence[Data], training: bool = False) -> dict[str, Batch]:
        return {"graphs": Batch.from_data_list(data).to(self.device)}


class _Task(nn.Module):
    """Two logits and their own loss, to which the hook gives this ``task``'s counts."""

    num_classes = 2
    adjusts_logits = True
    log_shares: Tensor

    def __init__(self, task: int, in_channels: int, loss: dict[str, Any]) -> None:
        super().__init__()
        self.task = task
        self.loss_module = MODELS.build(loss)
        self.cosine = isinstance(self.loss_module, LDAMLoss)
        self.fc = nn.Linear(in_channels, 2, bias=not self.cosine)
        if self.cosine:
            self.scale = self.loss_module.scale or COSINE_SCALE
        if isinstance(self.loss_module, LogitAdjustmentLoss):
            self.register_buffer("log_shares", torch.zeros(2))

    def forward(self, features: Tensor) -> Tensor:
        if self.cosine:
            return self.scale * F.linear(F.normalize(features), F.normalize(self.fc.weight))
        logits = self.fc(features)
        if not isinstance(self.loss_module, LogitAdjustmentLoss):
            return logits / (1 if self.training else getattr(self.loss_module, "epsilon", 1))
        if not self.training:
            return logits - self.loss_module.tau * self.log_shares
        self.log_shares.copy_(self.loss_module.dataset_shares(logits.float()).log())
        return logits


class MoleculeHead(nn.Module):
    """A linear classifier and a copy of ``loss`` for each binary task.

    It becomes a cosine classifier for ``LDAMLoss``, and applies ``LogitAdjustmentLoss``.
    """

    def __init__(self, in_channels: int, loss: dict[str, Any], num_tasks: int = 1) -> None:
        super().__init__()
        tasks = range(check_integer("num_tasks", num_tasks, 1))
        if num_tasks > 1 and loss.get("class_counts") is not None:
            raise BadValue("Each task has its own counts. Leave out class_counts; the hook counts.")
        self.tasks = nn.ModuleList(_Task(task, in_channels, loss) for task in tasks)

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([task(features) for task in self.tasks], dim=1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean over the labels that are present, as in OGB's baselines."""
        present = (labels != MISSING).sum()
        by_task: Any = zip(self.tasks, logits.unbind(1), labels.unbind(1), strict=True)
        return torch.stack(
            [task.loss_module(z, y, avg_factor=present) for task, z, y in by_task]
        ).sum()


class MoleculeClassifier(BaseModel):
    """A prediction is a dict with ``logits`` ``[T, 2]``, and ``labels`` ``[T]`` where known."""

    def __init__(
        self, backbone: dict[str, Any], head: dict[str, Any], init_cfg: dict | None = None
    ) -> None:
        super().__init__(_GraphPreprocessor(), init_cfg)
        self.backbone, self.head = MODELS.build(backbone), MODELS.build(head)

    def forward(self, graphs: Batch, mode: str = "tensor") -> Any:
        logits, labels = self.head(self.backbone(graphs)), graphs.y
        if labels is not None and labels.shape != logits.shape[:2]:
            raise BadValue(
                f"The head has num_tasks={logits.shape[1]}, but the molecules have "
                f"{labels.shape[1]} labels each. Set model.head.num_tasks={labels.shape[1]}."
            )
        if mode == "loss":
            return {"loss": self.head.loss(logits, labels)}
        if mode == "tensor":
            return logits
        if labels is None:
            return [{"logits": each} for each in logits]
        return [{"logits": z, "labels": y} for z, y in zip(logits, labels, strict=True)]
