"""Lets unlabelled samples, the pool, move the classes' means: self-training with soft labels.

Shapes: N labelled samples, P in the pool, K classes, D numbers in a description.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .discriminant import ROWS_AT_ONCE, Discriminants, photo_weights
from .transport import relaxed_sinkhorn

ROUNDS = 3
POOL_WEIGHT = 0.5  # of a sample, beside a labelled one
CLASSES_EACH = 2  # that a sample counts for, so that the work does not grow with K
PENALTY = 1.0  # how firmly the pool's mix is held to the prior
SoftLabels = Callable[[Tensor, Tensor], Tensor]  # ``[P, K]`` chances, of logits and class counts


def by_transport(logits: Tensor, counts: Tensor) -> Tensor:
    """Nobody knows the pool's mix, so the prior lies between the labels' and an even one."""
    prior = counts.clamp(min=1).sqrt() * (logits.amax(0) > -1e3)
    prior, rows = prior / prior.sum(), torch.full((len(logits),), 1 / len(logits))
    plan = relaxed_sinkhorn(-logits, rows, prior, prior=prior, epsilon=1, penalty=PENALTY, tol=1e-3)
    return plan.mul_(len(logits))


class Pool(NamedTuple):
    vectors: Tensor  # [P, D]
    groups: np.ndarray  # [P]: numbers their photos
    soft_labels: SoftLabels = by_transport

    def take(self, rows: np.ndarray) -> "Pool":
        return Pool(self.vectors[torch.from_numpy(rows)], self.groups[rows], self.soft_labels)


def soft_weights(chances: Tensor, groups: np.ndarray) -> Tensor:
    """Sparse ``[P, K]``, with the discount for many objects of a class in one photo."""
    values, labels = chances.topk(min(CLASSES_EACH, chances.shape[1]))
    discount = torch.from_numpy(photo_weights(labels[:, 0].numpy(), groups)).float()
    rows, columns = (values > 1e-3).nonzero().T
    values = POOL_WEIGHT * values[rows, columns] * discount[rows]
    places = torch.stack([rows, labels[rows, columns]])
    return torch.sparse_coo_tensor(places, values, chances.shape, check_invariants=True).coalesce()


def self_trained(
    vectors: Tensor,
    widths: Sequence[int],
    weights: Tensor,
    pool: Pool,
    logits_of: Callable[[Discriminants, Tensor], Tensor],
) -> Discriminants:
    """Args:
    weights: Sparse ``[N, K]``.
    logits_of: Gives those of some vectors, with such discriminants.
    """
    model, both = Discriminants.fit(vectors, widths, weights), torch.cat([vectors, pool.vectors])
    counts = torch.zeros(weights.shape[1]).index_add_(0, weights.indices()[1], weights.values())
    for _ in range(ROUNDS):
        logits = torch.cat([logits_of(model, part) for part in pool.vectors.split(ROWS_AT_ONCE)])
        soft = soft_weights(pool.soft_labels(logits, counts), pool.groups)
        model = Discriminants.fit(both, widths, torch.cat([weights, soft]).coalesce())
    return model
