"""Class priors (Eq. 37 to 42).

Shapes: N samples, K classes. ``targets`` are labels ``[N]`` or soft targets ``[N, K]``.
Only ``class_shares``, which runs once, reads a tensor's values on the host.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reot_mm.errors import BadValue

PRIOR_FLOOR = 1e-12


def class_shares(counts: Sequence[float] | Tensor) -> Tensor:
    """Eq. 39: each class's share of the training set, ``[K]`` in float64.

    A class without samples counts as one, so that its logit is still trained down.

    >>> class_shares([6, 1, 0]).tolist()
    [0.75, 0.125, 0.125]
    """
    counts = torch.as_tensor(counts, dtype=torch.float64)
    if counts.ndim != 1 or not (counts.isfinite().all() and (counts >= 0).all() and counts.any()):
        raise BadValue(
            "class counts must be a flat list of finite numbers, none negative and not all zero, "
            f"got {counts}."
        )
    # Where the counts are fractions, "one" would make the absent class the largest.
    one_sample = counts[counts > 0].min().clamp(max=1)
    counts = torch.where(counts > 0, counts, one_sample)
    return counts / counts.sum()


def batch_shares(targets: Tensor, fallback: Tensor, counted: Tensor | None = None) -> Tensor:
    """Eq. 40: each class's share of a batch, ``[K]``.

    Args:
        targets: Labels outside ``[0, K)`` add nothing, nor do soft targets' columns from K on.
        fallback: ``[K]``, the result for a batch that holds none of the classes.
        counted: ``[N]`` bool; the other samples add nothing.

    >>> batch_shares(torch.tensor([0, 0, 0, 1, -100]), fallback=torch.ones(2) / 2).tolist()
    [0.75, 0.25]
    """
    num_classes = len(fallback)
    if targets.ndim == 2:
        rows = targets.detach()[:, :num_classes].to(fallback.dtype)
        mass = (rows if counted is None else rows * counted[:, None]).sum(0)
    else:
        known = (targets >= 0) & (targets < num_classes)
        ones = (known if counted is None else known & counted).to(fallback.dtype)
        # bincount would wait for the device to learn the largest label.
        mass = torch.zeros_like(fallback).scatter_add(0, targets.clamp(0, num_classes - 1), ones)
    total = mass.sum()
    return torch.where(total > 0, mass / total, fallback)


def reot_prior(
    dataset: Tensor,
    batch: Tensor | None = None,
    *,
    lam: float = 1.0,
    gamma: float = 0.75,
    exponent: float = 1.0,
    logits: Tensor | None = None,
) -> Tensor:
    """Eq. 37: ``Q = (1 - lam) / K + lam * r``, with a floor of 1e-12 and no gradient.

    Args:
        dataset: ``[K]``, from ``class_shares``.
        batch: ``[K]``, from ``batch_shares``. Without it, r is ``dataset``.
        lam: 0 gives the uniform prior, 1 gives r.
        gamma: The weight of ``dataset`` against ``batch`` in r (Eq. 41).
        exponent: r is raised to it and renormalised; above 1 it corrects more.
        logits: ``[N, K]``. Makes r sample-wise: times their softmax, renormalised (Eq. 42).

    Returns:
        ``[K]``, or ``[N, K]`` with ``logits``.

    >>> reot_prior(torch.tensor([0.75, 0.25]), lam=0.5).tolist()
    [0.625, 0.375]
    """
    shares = dataset if batch is None else gamma * dataset + (1 - gamma) * batch
    if logits is not None:
        shares = (logits.detach().to(shares.dtype) + shares.log()).softmax(-1)
    if exponent != 1:
        shares = (exponent * shares.log()).softmax(-1)
    return (lam * shares.detach() + (1 - lam) / shares.shape[-1]).clamp(min=PRIOR_FLOOR)
