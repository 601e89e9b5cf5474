"""Which features a step compares: those of the batch, or of a queue too.

Shapes: N anchors on this rank, M references, and B features of this step on all ranks.
"""

from typing import NamedTuple

import torch
from mmengine import dist
from torch import Tensor
from torch.distributed.nn.functional import all_gather

EMPTY = -1  # the label of a place in the queue that has not been written


class Pairs(NamedTuple):
    anchors: Tensor  # [N, D]
    labels: Tensor  # [N]
    references: Tensor  # [M, D]; the first B are this step's
    reference_labels: Tensor  # [M]
    batch_size: int  # B
    other_view: Tensor  # [N, M] mask
    excluded: Tensor  # [N, M] mask

    def same_class(self) -> Tensor:
        return (self.labels[:, None] == self.reference_labels) & ~self.excluded


def gathered(rows: Tensor) -> Tensor:
    """The rows of all ranks, in their order. Gradients flow back to the rank of each."""
    if dist.get_world_size() == 1:
        return rows
    # MMPreTrain's GatherLayer drops the gradient that the other ranks' anchors send.
    return torch.cat(all_gather(rows) if rows.requires_grad else dist.all_gather(rows))


def batch_pairs(features: Tensor, labels: Tensor) -> Pairs:
    """``features`` are the first views of the images with ``labels``, then their second views."""
    labels = labels.repeat(2)
    references, own = gathered(features), _own_columns(features)
    columns = torch.arange(len(references), device=own.device)
    other_view, itself = (each[:, None] == columns for each in (own.roll(len(own) // 2), own))
    return Pairs(
        features, labels, references, gathered(labels), len(references), other_view, itself
    )


def queue_pairs(
    queries: Tensor, keys: Tensor, labels: Tensor, queue: Tensor, queue_labels: Tensor
) -> Pairs:
    """The references are this step's keys, of all ranks, and then the queue."""
    keys = gathered(keys)
    references, all_labels = torch.cat([keys, queue]), torch.cat([gathered(labels), queue_labels])
    other_view = _own_columns(queries)[:, None] == torch.arange(len(references), device=keys.device)
    empty = (all_labels == EMPTY).expand(other_view.shape)
    return Pairs(queries, labels, references, all_labels, len(keys), other_view, empty)


def _own_columns(rows: Tensor) -> Tensor:
    return torch.arange(len(rows), device=rows.device) + dist.get_rank() * len(rows)
