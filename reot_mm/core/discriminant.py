"""A classifier of feature vectors that needs no training, and treats all classes as equally common.

Shapes: N samples, K classes, D numbers in a description.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SHRINKAGE = 0.7  # of the covariance toward a sphere: there are fewer objects than dimensions
ROWS_AT_ONCE = 8192


class Discriminant(NamedTuple):
    centre: Tensor  # [D]
    whitening: Tensor  # [D, D]
    directions: Tensor  # [K, D], of length 1; or 0 for a class without samples

    def cosines(self, descriptions: Tensor) -> Tensor:
        """``[N, K]``."""
        return F.normalize((descriptions - self.centre) @ self.whitening) @ self.directions.T


def photo_weights(labels: np.ndarray, photos: np.ndarray) -> np.ndarray:
    """Thirty leaves of one plant tell less than thirty of different plants."""
    pairs = photos * (labels.max() + 1) + labels
    _, groups, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    return sizes[groups] ** -0.5


@torch.no_grad()
def fit_discriminant(
    descriptions: Tensor, labels: Tensor, weights: Tensor, classes: int
) -> Discriminant:
    """Linear discriminant analysis: a class is its mean, where the spread within classes is round.

    No class gets a bias, and a mean is no longer for having more objects.
    """
    width = descriptions.shape[1]
    parts = list(
        zip(*(x.split(ROWS_AT_ONCE) for x in (descriptions, labels, weights)), strict=True)
    )
    totals = torch.zeros(classes).index_add_(0, labels, weights)
    means, present = torch.zeros(classes, width), totals > 0
    for vectors, own, weight in parts:
        means.index_add_(0, own, vectors.float() * (weight / totals[own])[:, None])
    within = torch.zeros(width, width)
    for vectors, own, weight in parts:
        residuals = (vectors.float() - means[own]) * (weight / totals.sum()).sqrt()[:, None]
        within += residuals.T @ residuals
    centre = means[present].mean(0)
    # Backbones and channels differ widely in size, and the sphere is to be fair to all.
    spread = (within.diag() + totals @ (means - centre).square() / totals.sum()).sqrt()
    spread = spread + 0.3 * spread.median() + 1e-6
    within = (within / spread / spread[:, None]).double()
    sphere = (within.trace() / width + 1e-6) * torch.eye(width)
    lower = torch.linalg.cholesky(within.lerp(sphere.double(), SHRINKAGE))
    inverse = torch.linalg.solve_triangular(lower, torch.eye(width).double(), upper=False)
    whitening = inverse.T.float() / spread[:, None]
    directions = F.normalize((means - centre) @ whitening) * present[:, None]
    return Discriminant(centre, whitening, directions)
