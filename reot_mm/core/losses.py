"""Classification losses, one value a sample.

Shapes: ``logits`` ``[N, K]``; ``targets`` are labels ``[N]`` or soft targets ``[N, K]``.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def at_least_float32(logits: Tensor) -> Tensor:
    """Half precision cannot hold a logit plus the log of a small prior to useful accuracy."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def without_autocast(device: torch.device | str) -> torch.autocast:
    """Older torch refuses even to switch it off on a device that has none, such as Apple's."""
    return torch.autocast("cuda" if torch.device(device).type == "cuda" else "cpu", enabled=False)


def prior_cross_entropy(
    logits: Tensor,
    targets: Tensor,
    log_prior: Tensor | None = None,
    *,
    epsilon: float = 1.0,
    class_weight: Tensor | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
) -> Tensor:
    """Eq. 47 and 48: cross-entropy on ``logits / epsilon + log_prior``, ``[N]``.

    ``log_prior`` is ``[K]`` or ``[N, K]``. None gives softmax cross-entropy, the log of the class
    shares gives Balanced Softmax, and the log of ``reot_prior`` gives RE-OT.

    >>> prior = torch.tensor([0.9, 0.1])
    >>> prior_cross_entropy(torch.zeros(2, 2), torch.tensor([0, 1]), prior.log())
    tensor([0.1054, 2.3026])
    """
    logits = at_least_float32(logits)
    if log_prior is not None:
        logits = torch.add(log_prior.detach().to(logits.dtype), logits, alpha=1 / epsilon)
    elif epsilon != 1:
        logits = logits / epsilon
    soft = targets.ndim == 2
    return F.cross_entropy(
        logits,
        targets.to(logits.dtype) if soft else targets,
        weight=None if class_weight is None else class_weight.to(logits.dtype),
        ignore_index=-100 if soft else ignore_index,  # torch refuses any other with soft targets
        reduction="none",
        label_smoothing=label_smoothing,
    )


def target_distribution(targets: Tensor, logits: Tensor, ignore_index: int = -100) -> Tensor:
    """Targets as ``[N, K]`` in the type of ``logits``. An ignored label gives a row of zeros."""
    if targets.ndim == 2:
        return targets.to(logits.dtype)
    kept = targets != ignore_index
    ones = kept.to(logits.dtype)[:, None]
    return torch.zeros_like(logits).scatter(1, (targets * kept)[:, None], ones)


def focal_loss(
    logits: Tensor,
    targets: Tensor,
    *,
    gamma: float = 2.0,
    class_weight: Tensor | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
) -> Tensor:
    """``-(1 - p) ** gamma * log p`` of the true class's softmax p, ``[N]`` (Lin et al. 2017).

    >>> focal_loss(torch.zeros(1, 2), torch.tensor([0]))  # a quarter of log 2
    tensor([0.1733])
    """
    log_p = at_least_float32(logits).log_softmax(-1)
    wanted = target_distribution(targets, log_p, ignore_index)
    wanted = (1 - label_smoothing) * wanted + label_smoothing * wanted.mean(-1, keepdim=True)
    if class_weight is not None:
        wanted = wanted * class_weight.to(log_p.dtype)
    # At p = 1, a power below 1 would have an infinite slope.
    doubt = (-log_p.expm1()).clamp(min=torch.finfo(log_p.dtype).tiny)
    return -(wanted * doubt**gamma * log_p).sum(-1)
