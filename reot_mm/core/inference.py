"""Corrections of a trained classifier's bias, from its logits on unlabelled samples.

``logits`` are ``[N, K]``, or a list of N rows, which is never joined into a second matrix. Beyond
them, each function needs one more matrix of their size. A class mix is ``[K]`` weights.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from reot_mm.errors import BadValue

from .losses import at_least_float32
from .priors import PRIOR_FLOOR
from .scaling import empty_matrix, exp_in_place, scale_rows, scale_to_marginals
from .transport import check_masses, check_settings, warn_unless_converged

Logits = Tensor | list[Tensor]
Weights = Tensor | Sequence[float]


@torch.no_grad()
def sinkhorn_offsets(
    logits: Logits,
    class_mix: Weights | None = None,
    *,
    epsilon: float = 1.0,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> Tensor:
    """Appendix H.6: ``[K]`` offsets that make the mean of the softmax equal ``class_mix``.

    They are the column potential of the transport with cost ``-logits``, so ``logits + offsets``
    has the plan's argmax. The mix is uniform if not given. A class without a share gets 1e-12, so
    that its offset is finite and can be added to a bias.

    >>> sinkhorn_offsets(torch.tensor([[2.0, 0.0], [2.0, 0.0]])).round(decimals=2)
    tensor([-1.,  1.])
    """
    check_settings(epsilon, tol, max_iter)
    buffer = _buffer_for(logits)
    mix = as_shares("class_mix", class_mix, buffer)
    rows = buffer.new_ones(len(buffer), 1) / len(buffer)
    solution = scale_to_marginals(
        lambda out: _write(logits, out, epsilon),
        buffer,
        rows,
        mix[None],
        tol=tol,
        max_iter=max_iter,
    )
    warn_unless_converged("Sinkhorn inference", solution.error, tol, solution.iterations)
    offsets = epsilon * solution.log_v[0]
    return offsets - offsets @ mix


@torch.no_grad()
def estimate_class_mix(
    logits: Logits,
    model_prior: Weights | None,
    *,
    smoothing: float = 0.0,
    epsilon: float = 1.0,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> Tensor:
    """The samples' ``[K]`` class shares, by EM (Saerens et al. 2002).

    ``model_prior`` is the mix that the model expects: the training counts after softmax, and None
    (uniform) after full RE-OT. The estimate is only as good as ``logits / epsilon`` are calibrated.
    ``smoothing`` imagines that many more samples a class, mixed as the model expects. It stops when
    an iteration moves the mix by less than ``tol`` in L1.
    """
    check_settings(epsilon, tol, max_iter)
    likelihoods = _buffer_for(logits)
    prior = as_shares("model_prior", model_prior, likelihoods)
    _write(logits, likelihoods, epsilon)
    exp_in_place(likelihoods.sub_(prior.log()), dim=-1)
    mix = as_shares("class_mix", None, likelihoods)
    ones = likelihoods.new_ones(len(likelihoods), 1)
    for _ in range(max_iter):
        updated = mix * scale_rows(likelihoods, ones, mix[None])[1][0]
        updated = updated + smoothing * len(prior) * prior
        updated = (updated / updated.sum()).clamp(min=PRIOR_FLOOR)
        change, mix = float((updated - mix).abs().sum()), updated
        if change <= tol:
            break
    warn_unless_converged("The estimate of the class mix", change, tol, max_iter)
    return mix


def as_shares(name: str, weights: Weights | None, like: Tensor) -> Tensor:
    """``[K]`` shares in the type and on the device of ``[..., K]`` logits."""
    num_classes = like.shape[-1]
    shares = like.new_ones(num_classes) if weights is None else torch.as_tensor(weights).to(like)
    if shares.shape != (num_classes,) or not shares.any():
        raise BadValue(
            f"{name} needs one weight for each of the {num_classes} classes, not all 0; got "
            f"{shares.numel()} that sum to {shares.sum():g}."
        )
    check_masses(name, shares)
    return (shares / shares.sum()).clamp(min=PRIOR_FLOOR)


def as_matrix(logits: Logits) -> Tensor:
    """A checked ``[N, K]`` copy, in at least float32."""
    _write(logits, matrix := _buffer_for(logits), 1.0)
    return matrix


def _buffer_for(logits: Logits) -> Tensor:
    if len(logits) == 0 or logits[0].ndim != 1:
        raise BadValue("logits must be [N, K], with at least one sample.")
    return empty_matrix(at_least_float32(logits[0]), (len(logits), len(logits[0])))


def _write(logits: Logits, out: Tensor, epsilon: float) -> None:
    if isinstance(logits, Tensor):
        out.copy_(logits)
    else:
        torch.stack(logits, out=out)
    if epsilon != 1:
        out /= epsilon
    if not out.max() < math.inf:
        raise BadValue("logits have NaN or +inf entries. The model has probably diverged.")
