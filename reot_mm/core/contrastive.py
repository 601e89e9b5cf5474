"""One contrastive loss. SimCLR, SupCon, KCL, TSC and Eq. 51 differ in what they pass to it.

Shapes: N anchors and M references, of D dimensions. Masks and weights are ``[N, M]``.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from reot_mm.errors import BadValue

from .losses import at_least_float32, without_autocast
from .priors import PRIOR_FLOOR


def contrastive_loss(
    anchors: Tensor,
    references: Tensor,
    positives: Tensor,
    *,
    excluded: Tensor | None = None,
    log_prior: Tensor | None = None,
    temperature: float = 0.1,
) -> Tensor:
    """Cross-entropy of each anchor's softmax over its cosines with the references, ``[N]``.

    Args:
        positives: A mask, over which the loss is averaged; or weights, by which it is summed. An
            anchor without a positive gives 0.
        excluded: A mask of pairs that are neither positive nor negative, such as an anchor with
            itself.
        log_prior: ``[M]`` or ``[N, M]``, added to the logits (Eq. 51).

    >>> points, other = torch.eye(2).repeat(2, 1), torch.eye(4).roll(2, 0).bool()
    >>> contrastive_loss(points, points, other, excluded=torch.eye(4).bool(), temperature=1)
    tensor([0.5514, 0.5514, 0.5514, 0.5514])
    """
    if not temperature > 0:
        raise BadValue(f"temperature must be above 0, got {temperature}.")
    if positives.shape != (len(anchors), len(references)):
        raise BadValue(
            f"positives must be [{len(anchors)}, {len(references)}], got {list(positives.shape)}."
        )
    # The temperature magnifies the rounding of a half-precision product.
    with without_autocast(anchors.device):
        anchors = F.normalize(at_least_float32(anchors), dim=-1)
        logits = (anchors / temperature) @ F.normalize(references.to(anchors.dtype), dim=-1).T
    if log_prior is not None:
        logits = logits + log_prior.detach()
    weights = positives.to(logits.dtype)
    if excluded is not None:
        weights = weights.masked_fill(excluded, 0)
        # Finite, so that a weight of 0 gives 0.
        logits = logits.masked_fill(excluded, torch.finfo(logits.dtype).min / 2)
    losses = -(weights * logits.log_softmax(-1)).sum(-1)
    return losses / weights.sum(-1).clamp(min=1) if positives.dtype == torch.bool else losses


def draw_positives(candidates: Tensor, k: int) -> Tensor:
    """A mask of ``k`` of each row's candidates, without replacement; all, where it has fewer."""
    lots = torch.rand(candidates.shape, device=candidates.device).add_(candidates, alpha=2)
    drawn = lots.topk(min(k, lots.shape[-1]), sorted=False).indices
    return torch.zeros_like(candidates).scatter_(-1, drawn, True) & candidates


def pair_prior(anchor_shares: Tensor, reference_shares: Tensor, lam: float) -> Tensor:
    """Eq. 52 mixed with all ones: ``Q = 1 - lam + lam * R_i * R_j / max``, ``[N, M]``.

    The shares are the R of each sample's class. The largest product is among the references.

    >>> pair_prior(torch.tensor([0.8]), torch.tensor([0.8, 0.2]), lam=1)
    tensor([[1.0000, 0.2500]])
    """
    products = torch.outer(anchor_shares, reference_shares) / reference_shares.max() ** 2
    return (1 - lam + lam * products).clamp(min=PRIOR_FLOOR)
