"""TSC's targets on the unit sphere, and their matching to classes (Li et al. 2022).

Shapes: targets and centres are ``[K, D]``.
"""

import math

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from reot_mm.errors import BadValue

from .losses import without_autocast

TEMPERATURE = 0.07
STEPS = 400
CENTRE_MOMENTUM = 0.9


@torch.no_grad()
def uniform_targets(num_classes: int, dim: int, device: torch.device | str = "cpu") -> Tensor:
    """Unit vectors that minimise the mean over i of ``log sum_j exp(t_i . t_j / 0.07)``.

    The regular simplex or polygon where one fits. Otherwise they are optimised from a fixed seed,
    in time and memory that grow with ``num_classes ** 2``.

    >>> targets = uniform_targets(3, 5)
    >>> (targets @ targets.T)[0].round(decimals=3)
    tensor([ 1.0000, -0.5000, -0.5000])
    """
    if num_classes < 1 or dim < 1:
        raise BadValue(f"num_classes and dim must be at least 1, got {num_classes} and {dim}.")
    if num_classes <= dim + 1:
        return F.pad(_simplex(num_classes), (0, dim - max(num_classes - 1, 1))).to(device)
    if dim == 1:
        return (-1.0) ** torch.arange(num_classes, device=device)[:, None]
    if dim == 2:
        angles = torch.arange(num_classes, device=device) * (2 * math.pi / num_classes)
        return torch.stack([angles.cos(), angles.sin()], dim=1)
    start = torch.randn(num_classes, dim, generator=torch.Generator().manual_seed(0))
    with without_autocast(device):
        return _spread(F.normalize(start).to(device))


def _simplex(corners: int) -> Tensor:
    if corners == 1:
        return torch.ones(1, 1)
    # An orthonormal basis of the vectors that sum to 0; its rows are the corners.
    centred = torch.eye(corners, dtype=torch.float64) - 1 / corners
    return F.normalize(torch.linalg.qr(centred[:, :-1]).Q).float()


def _spread(targets: Tensor) -> Tensor:
    count, dim = targets.shape
    spacing = min(1.0, 2 * count ** (-1 / (dim - 1)))  # roughly, between neighbours
    optimiser = torch.optim.Adam([targets], eps=1e-12)
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = 0.3 * spacing / math.sqrt(dim) * (1 - step / STEPS)
        # Without j = i, which is constant, and would swamp the others in float32.
        weights = ((targets / TEMPERATURE) @ targets.T).fill_diagonal_(-math.inf).softmax(-1)
        push = weights @ targets + weights.T @ targets
        targets.grad = push - (push * targets).sum(-1, keepdim=True) * targets
        optimiser.step()
        targets.copy_(F.normalize(targets))
    return targets.detach()


@torch.no_grad()
def moved_centres(centres: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Each class of the batch moves its centre a tenth of the way to its normalised mean.

    A feature that has overflowed is left out, since a centre would keep its NaN for good.
    """
    finite = features.isfinite().all(-1)
    features = features.where(finite[:, None], 0)
    members = (labels == torch.arange(len(centres), device=labels.device)[:, None]) & finite
    with without_autocast(centres.device):
        # A product, since index_add on a GPU would round differently on each rank.
        means = F.normalize(members.to(centres.dtype) @ F.normalize(features.to(centres.dtype)))
    moved = F.normalize(centres.lerp(means, 1 - CENTRE_MOMENTUM))
    return torch.where(members.any(-1, keepdim=True), moved, centres)


@torch.no_grad()
def match_targets(centres: Tensor, targets: Tensor) -> Tensor:
    """``[K]``: each class's target, such that the sum of their cosines is largest."""
    with without_autocast(centres.device):
        cosines = (centres @ targets.T).cpu().numpy()
    return torch.as_tensor(linear_sum_assignment(cosines, maximize=True)[1], device=centres.device)
