"""The baselines' figures for each class, from ``[K]`` counts. An absent class counts as one."""

from torch import Tensor


def effective_number_weights(counts: Tensor, beta: float = 0.9999) -> Tensor:
    """``(1 - beta) / (1 - beta ** n)``, scaled to a mean of 1 (Cui et al. 2019).

    >>> import torch
    >>> effective_number_weights(torch.tensor([1.0, 2.0]), beta=0.5)
    tensor([1.2000, 0.8000])
    """
    weights = (1 - beta) / (1 - beta ** counts.clamp(min=1))
    return weights / weights.mean()


def ldam_margins(counts: Tensor, max_margin: float = 0.5) -> Tensor:
    """``n ** -0.25``, scaled so that the rarest class gets ``max_margin`` (Cao et al. 2019).

    >>> import torch
    >>> ldam_margins(torch.tensor([16.0, 1.0]))
    tensor([0.2500, 0.5000])
    """
    margins = counts.clamp(min=1) ** -0.25
    return max_margin * margins / margins.max()
