"""Stands for each class by some of its samples, and tells how near another sample is to them.

Shapes: N samples, K classes, D numbers in a description.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .discriminant import floored, ranks_within

IN_A_CLASS, IN_ALL = 60, 20_000  # so that the work grows as N, not as its square
ONE_IN = 15  # of a class's exemplars counts as near: a fixed number would favour large classes


class Exemplars:
    """Unlike a class's mean, they can follow a class that has several looks."""

    def __init__(
        self,
        descriptions: Tensor,
        labels: np.ndarray,
        photos: np.ndarray,
        classes: int,
        among: np.ndarray | None = None,
    ) -> None:
        """``among`` are the rows that may be chosen; by default all."""
        most = int(np.clip(IN_ALL // classes, 2, IN_A_CLASS))
        among = among if among is not None and len(among) else np.arange(len(labels))
        rows = among[capped(labels[among], photos[among], most)]
        vectors = descriptions[torch.from_numpy(rows)].float()
        self._centre, self._spread = vectors.mean(0), floored(vectors.std(0, correction=0))
        self._vectors, self._photos = self._scaled(vectors), torch.from_numpy(photos[rows])
        self._places = torch.from_numpy(labels[rows] * most + ranks_within(labels[rows]))
        self._shape = classes, most

    def _scaled(self, vectors: Tensor) -> Tensor:
        return F.normalize((vectors - self._centre) / self._spread)

    def cosines(self, descriptions: Tensor, photos: Tensor) -> Tensor:
        """``[N, K]``: the mean over a class's nearest exemplars on other photos; -1 without any."""
        classes, most = self._shape
        alike = self._scaled(descriptions) @ self._vectors.T
        table = torch.full((len(alike), classes * most), -torch.inf)
        table[:, self._places] = alike.masked_fill_(photos[:, None] == self._photos, -torch.inf)
        table = table.unflatten(1, self._shape)
        taken = (table.isfinite().sum(2, keepdim=True) - 1).clamp(min=0) // ONE_IN + 1
        sums = table.topk(int(taken.max())).values.cumsum(2)
        return (sums.gather(2, taken - 1) / taken)[..., 0].clamp(min=-1)


def capped(labels: np.ndarray, photos: np.ndarray, most: int) -> np.ndarray:
    """Ascending rows: at most ``most`` of a class, from as many photos as it has."""
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    order = np.random.RandomState(0).permutation(len(labels))
    in_photo = ranks_within((photos * (labels.max() + 1) + labels)[order])
    order = order[np.argsort(in_photo, kind="stable")]
    return np.sort(order[ranks_within(labels[order]) < most])
