"""Linear discriminant analysis that treats all classes as equally common.

Shapes: N samples, K classes, D numbers in a description, B networks that have each given a part.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SHRINKAGE = 0.7  # of the covariance toward a sphere: there are fewer objects than dimensions
ROWS_AT_ONCE = 8192
FOLDS = 5


class Discriminant(NamedTuple):
    centre: Tensor  # [D]
    whitening: Tensor  # [D, D]
    directions: Tensor  # [K, D], of length 1; or 0 for a class without samples

    def cosines(self, vectors: Tensor) -> Tensor:
        """``[N, K]``."""
        return F.normalize((vectors.float() - self.centre) @ self.whitening) @ self.directions.T


def photo_weights(labels: np.ndarray, photos: np.ndarray) -> np.ndarray:
    """Thirty leaves of one plant tell less than thirty of different plants."""
    pairs = photos * (labels.max() + 1) + labels
    _, groups, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    return sizes[groups] ** -0.5


def label_weights(labels: np.ndarray, photos: np.ndarray, classes: int) -> Tensor:
    """Sparse ``[N, K]``: how much each sample tells of each class."""
    places = torch.from_numpy(np.stack([np.arange(len(labels)), labels]))
    values = torch.from_numpy(photo_weights(labels, photos)).float()
    return torch.sparse_coo_tensor(
        places, values, (len(labels), classes), check_invariants=True
    ).coalesce()


def only_rows(weights: Tensor, kept: Tensor) -> Tensor:
    """With no weight for the samples where ``kept``, ``[N]`` booleans, is false."""
    own = kept[weights.indices()[0]]
    places, values = weights.indices()[:, own], weights.values()[own]
    return torch.sparse_coo_tensor(places, values, weights.shape, check_invariants=True).coalesce()


def floored(spread: Tensor) -> Tensor:
    """So that a channel which hardly varies is not blown up."""
    return spread + 0.3 * spread.median() + 1e-6


@torch.no_grad()
def fit_discriminant(vectors: Tensor, weights: Tensor) -> Discriminant:
    """A class is its mean, where the spread within classes is round.

    No class gets a bias, and a mean is no longer for having more objects.

    Args:
        weights: Sparse ``[N, K]``. A sample may count for several classes, or for none.
    """
    width, classes = vectors.shape[1], weights.shape[1]
    columns = (*weights.indices(), weights.values())
    parts = list(zip(*(each.split(ROWS_AT_ONCE) for each in columns), strict=True))
    totals = torch.zeros(classes).index_add_(0, weights.indices()[1], weights.values())
    means, present = torch.zeros(classes, width), totals > 0
    for rows, own, weight in parts:
        means.index_add_(0, own, vectors[rows].float() * (weight / totals[own])[:, None])
    within = torch.zeros(width, width)
    for rows, own, weight in parts:
        residuals = (vectors[rows].float() - means[own]) * (weight / totals.sum()).sqrt()[:, None]
        within += residuals.T @ residuals
    centre = means[present].mean(0)
    # Channels differ widely in size, and the sphere is to be fair to all.
    spread = floored((within.diag() + totals @ (means - centre).square() / totals.sum()).sqrt())
    within = within / spread / spread[:, None]
    sphere = (within.trace() / width + 1e-6) * torch.eye(width)
    lower = torch.linalg.cholesky(within.lerp(sphere, SHRINKAGE))
    inverse = torch.linalg.solve_triangular(lower, torch.eye(width), upper=False)
    whitening = inverse.T / spread[:, None]
    directions = F.normalize((means - centre) @ whitening) * present[:, None]
    return Discriminant(centre, whitening, directions)


class Discriminants(NamedTuple):
    """One for each network, since networks differ in what they are good at."""

    parts: list[Discriminant]

    @classmethod
    def fit(cls, vectors: Tensor, widths: Sequence[int], weights: Tensor) -> "Discriminants":
        return cls([fit_discriminant(part, weights) for part in vectors.split(list(widths), 1)])

    def cosines(self, vectors: Tensor) -> Tensor:
        """``[N, K, B]``."""
        own = vectors.split([len(each.centre) for each in self.parts], 1)
        return torch.stack([x.cosines(part) for x, part in zip(self.parts, own, strict=True)], 2)


def photo_folds(labels: np.ndarray, photos: np.ndarray) -> np.ndarray:
    """``[N]``. A photo goes by its rarest class, whose photos are cut into runs by their numbers.

    Photos that were taken in a row often show one scene, and so should be held out together.
    """
    photos = np.unique(photos, return_inverse=True)[1]
    sizes = np.bincount(labels)
    rarest = np.full(photos.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(rarest, photos, sizes[labels].astype(np.int64) * len(sizes) + labels)
    _, kinds, totals = np.unique(rarest, return_inverse=True, return_counts=True)
    return ((FOLDS * ranks_within(kinds) // totals[kinds] + kinds) % FOLDS)[photos]


def photo_counts(labels: np.ndarray, photos: np.ndarray, classes: int) -> np.ndarray:
    """``[K]``: how many each class is on."""
    return np.bincount(np.unique(photos * classes + labels) % classes, minlength=classes)


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """Of each element, how many earlier ones are in its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
