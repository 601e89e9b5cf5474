"""Relative entropic optimal transport, and the views of classification that follow from it.

Shapes: ``cost`` is ``[..., N, M]``, ``a`` is ``[..., N]`` and ``b`` is ``[..., M]``. Leading
dimensions are a batch of problems, and broadcast.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reot_mm.errors import BadValue

from .losses import at_least_float32, without_autocast
from .scaling import Scaling, empty_matrix, scale_to_marginals

MASS_TOLERANCE = 1e-5  # relative; float32 histograms sum to 1 within it


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped at ``max_iter``, short of ``tol``."""


@dataclass(frozen=True)
class SinkhornResult:
    """``plan = prior * exp((f + g - cost) / epsilon)``.

    The potentials are shifted so that ``<g, b> = 0``, and are ``-inf`` where there is no mass.
    ``error`` is the L1 error of the marginals; in a batch, it and ``converged`` are those of the
    worst problem. ``dual`` (Eq. 36) meets ``primal`` as the error vanishes.
    """

    plan: Tensor
    f: Tensor
    g: Tensor
    primal: Tensor
    dual: Tensor
    converged: bool
    iterations: int
    error: float


def sinkhorn(
    cost: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    prior: Tensor | None = None,
    epsilon: float,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> SinkhornResult:
    """Algorithm 1: minimise ``<C, P> + epsilon * sum(P * (log(P / Q) - 1))``.

    The plan P has row sums ``a`` and column sums ``b``, whose totals must agree. The prior Q
    broadcasts to the cost and is all ones if not given; a prior of 0 or a cost of ``+inf`` forbids
    an entry. Stopping short of ``tol`` gives a ``ConvergenceWarning``.

    Gradients are those of the exact solution, by implicit differentiation, so they need no memory
    of the iterations and cost ``min(N, M) ** 3``. Entries without mass get none.

    >>> cost, half = torch.tensor([[0.0, 1.0], [1.0, 0.0]]), torch.tensor([0.5, 0.5])
    >>> sinkhorn(cost, half, half, epsilon=1).plan
    tensor([[0.3655, 0.1345],
            [0.1345, 0.3655]])
    """
    check_settings(epsilon, tol, max_iter)
    cost, a, b, prior = _problem(cost, a, b, prior, epsilon)
    with without_autocast(cost.device):
        plan, log_u, log_v, iterations, error = _Solve.apply(
            cost, a, b, prior, epsilon, tol, max_iter
        )
    shift = (_pairing(log_v, b) / b.sum(-1))[..., None]
    f, g = epsilon * (log_u + shift), epsilon * (log_v - shift)
    rows, columns = plan.sum(-1), plan.sum(-2)
    entropy_term = epsilon * rows.sum(-1)
    return SinkhornResult(
        plan=plan,
        f=f,
        g=g,
        # On the plan's support, cost + epsilon * log(plan / prior) is f + g.
        primal=_pairing(f, rows) + _pairing(g, columns) - entropy_term,
        dual=_pairing(f, a) + _pairing(g, b) - entropy_term,
        converged=warn_unless_converged("Sinkhorn", error, tol, iterations),
        iterations=iterations,
        error=error,
    )


@torch.no_grad()
def relaxed_sinkhorn(
    cost: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    prior: Tensor | None = None,
    epsilon: float,
    penalty: float,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> Tensor:
    """The plan that minimises ``sinkhorn``'s objective plus ``penalty * KL(column sums | b)``.

    Its row sums are ``a``, and its column sums only lean toward ``b`` (Chizat et al. 2018). That
    suits a class mix which is a guess. A small penalty gives each row its softmax, and a large one
    the plan of ``sinkhorn``. It has no gradient.

    >>> cost, half = torch.tensor([[0.0, 2.0], [0.0, 2.0]]), torch.tensor([0.5, 0.5])
    >>> relaxed_sinkhorn(cost, half, half, epsilon=1, penalty=1).sum(0)
    tensor([0.7311, 0.2689])
    """
    check_settings(epsilon, tol, max_iter)
    if not 0 < penalty < math.inf:
        raise BadValue(f"penalty must be finite and above 0, got {penalty}.")
    cost, a, b, prior = _problem(cost, a, b, prior, epsilon)
    with without_autocast(cost.device):
        found = _scaled(cost, a, b, prior, epsilon, tol, max_iter, penalty / (penalty + epsilon))
    warn_unless_converged("Sinkhorn", found.error, tol, found.iterations)
    return found.plan


def _problem(
    cost: Tensor, a: Tensor, b: Tensor, prior: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Checked, of one type, and with the batch's shape."""
    cost = at_least_float32(torch.as_tensor(cost))
    halved = any(getattr(mass, "dtype", None) in (torch.half, torch.bfloat16) for mass in (a, b))
    a, b = (torch.as_tensor(mass, dtype=cost.dtype, device=cost.device) for mass in (a, b))
    if prior is not None:
        prior = torch.as_tensor(prior, dtype=cost.dtype, device=cost.device)
    shape = _check_problem(cost, a, b, prior, halved)
    _check_cost(cost, epsilon)
    return cost.expand(shape), a.expand(shape[:-1]), b.expand((*shape[:-2], shape[-1])), prior


def _scaled(
    cost: Tensor,
    a: Tensor,
    b: Tensor,
    prior: Tensor | None,
    epsilon: float,
    tol: float,
    max_iter: int,
    firmness: float = 1,
) -> Scaling:
    log_prior = None if prior is None else prior.log()

    def write_scores(out: Tensor) -> None:
        torch.mul(cost, -1 / epsilon, out=out)
        if log_prior is not None:
            out += log_prior

    buffer, marginals = empty_matrix(cost, cost.shape), (a[..., None], b[..., None, :])
    return scale_to_marginals(
        write_scores, buffer, *marginals, tol=tol, max_iter=max_iter, firmness=firmness
    )


def _pairing(potential: Tensor, mass: Tensor) -> Tensor:
    return (potential.masked_fill(potential.isneginf(), 0) * mass).sum(-1)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(  # type: ignore[override]
        ctx: Any,
        cost: Tensor,
        a: Tensor,
        b: Tensor,
        prior: Tensor | None,
        epsilon: float,
        tol: float,
        max_iter: int,
    ) -> tuple[Tensor, Tensor, Tensor, int, float]:
        found = _scaled(cost, a, b, prior, epsilon, tol, max_iter)
        plan, log_u, log_v, iterations, error = found
        ctx.save_for_backward(plan, prior)
        ctx.epsilon = epsilon
        return plan, log_u[..., 0], log_v[..., 0, :], iterations, error

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_plan: Tensor, of_u: Tensor, of_v: Tensor, *_: Any) -> tuple:
        plan, prior = ctx.saved_tensors
        weighted = of_plan.masked_fill(plan == 0, 0) * plan
        of_a, of_b = _solve_adjoint(plan, weighted.sum(-1) + of_u, weighted.sum(-2) + of_v)
        of_scores = weighted - plan * (of_a[..., None] + of_b[..., None, :])
        of_prior = None
        if ctx.needs_input_grad[3]:
            of_prior = torch.where(prior > 0, of_scores / prior, 0).sum_to_size(prior.shape)
        return of_scores / -ctx.epsilon, of_a, of_b, of_prior, None, None, None


def _solve_adjoint(plan: Tensor, by_row: Tensor, by_column: Tensor) -> tuple[Tensor, Tensor]:
    """Solve ``[[diag(P 1), P], [P', diag(P' 1)]] (x, y) = (by_row, by_column)``."""
    if plan.shape[-2] < plan.shape[-1]:  # eliminate the longer side
        return _solve_adjoint(plan.mT, by_column, by_row)[::-1]
    dtype, plan = plan.dtype, plan.double()
    rows, columns = plan.sum(-1, keepdim=True), plan.sum(-2)[..., None]
    per_row = torch.where(rows > 0, 1 / rows, 0)
    scale = torch.where(columns > 0, columns.rsqrt(), 0)
    # Scaled by the column masses, the Schur complement has its eigenvalues in [0, 1]. Each
    # connected part of the plan has one at 0, since a constant can move between x and y.
    schur = scale * (torch.diag_embed(columns[..., 0]) - plan.mT @ (per_row * plan)) * scale.mT
    right = by_column[..., None] - plan.mT @ (per_row * by_row[..., None])
    inverse = torch.linalg.pinv(schur, atol=torch.finfo(dtype).eps * 100, hermitian=True)
    y = scale * (inverse @ (scale * right))
    x = per_row * (by_row[..., None] - plan @ y)
    return x[..., 0].to(dtype), y[..., 0].to(dtype)


def check_settings(epsilon: float, tol: float, max_iter: int) -> None:
    if not 0 < epsilon < math.inf:
        raise BadValue(f"epsilon must be finite and above 0, got {epsilon}.")
    if not tol >= 0:
        raise BadValue(f"tol must be at least 0, got {tol}.")
    if max_iter < 1:
        raise BadValue(f"max_iter must be at least 1, got {max_iter}.")


def check_masses(name: str, masses: Tensor) -> None:
    lowest, highest = torch.aminmax(masses.detach())
    if not (lowest >= 0 and highest < math.inf):
        fault = "NaN" if lowest.isnan() else "negative" if lowest < 0 else "infinite"
        raise BadValue(f"{name} has {fault} entries. They must be finite, and 0 or more.")


def warn_unless_converged(solver: str, error: float, tol: float, iterations: int) -> bool:
    if not error <= tol:
        warnings.warn(
            f"{solver} did not converge: the error is {error:.2g} after {iterations} iterations, "
            f"above tol={tol:g}. Raise max_iter or epsilon.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return error <= tol


def _check_cost(cost: Tensor, epsilon: float) -> None:
    lowest = cost.detach().min()
    if not lowest > -math.inf:
        raise BadValue("cost has NaN or -inf entries. Only +inf is allowed, to forbid an entry.")
    if not lowest * (1 / epsilon) > -math.inf:
        raise BadValue(f"cost / epsilon overflows {cost.dtype}. Raise epsilon={epsilon}.")


def _check_problem(
    cost: Tensor, a: Tensor, b: Tensor, prior: Tensor | None, halved: bool
) -> torch.Size:
    """Returns the shape of the plan."""
    shapes = f"cost {list(cost.shape)}, a {list(a.shape)}, b {list(b.shape)}"
    if cost.ndim < 2 or cost.shape[-2:] != a.shape[-1:] + b.shape[-1:] or cost.numel() == 0:
        raise BadValue(f"Expected cost [..., N, M], a [..., N] and b [..., M]; got {shapes}.")
    try:
        others = [(*a.shape, 1), (*b.shape[:-1], 1, 1), () if prior is None else prior.shape]
        shape = torch.broadcast_shapes(cost.shape, *others)
    except RuntimeError:
        shapes += "" if prior is None else f", prior {list(prior.shape)}"
        raise BadValue(f"The shapes do not broadcast: {shapes}.") from None
    for name, masses in {"a": a, "b": b, "prior": prior}.items():
        if masses is not None:
            check_masses(name, masses)
    in_a, in_b = torch.broadcast_tensors(a.detach().sum(-1), b.detach().sum(-1))
    wrong = ((in_a - in_b).abs() > MASS_TOLERANCE * in_a) | (in_a == 0)
    if wrong.any():
        raise BadValue(
            f"a and b must have equal masses above 0, got {in_a[wrong][0]:g} and "
            f"{in_b[wrong][0]:g}. Divide each by its sum"
            + (" in float32: half precision rounds the shares apart." if halved else ".")
        )
    return shape


def triplet_loss(cost: Tensor, positive: Tensor) -> Tensor:
    """Eq. 50: by how much each row's positives cost more than its hardest negative, ``[..., N]``.

    It is the limit of ``epsilon`` times the RE-OT loss as epsilon vanishes. ``positive`` is a bool
    mask like ``cost``; a cost of ``+inf`` keeps a negative out, such as an anchor's own entry.

    >>> triplet_loss(torch.tensor([[3.0, 1.0, 2.0]]), torch.tensor([[True, False, False]]))
    tensor([2.])
    """
    hardest = cost.masked_fill(positive, math.inf).amin(-1, keepdim=True)
    return (cost.masked_fill(~positive, 0) - hardest).relu().masked_fill(~positive, 0).sum(-1)


def barycentric_projection(plan: Tensor, features: Tensor) -> Tensor:
    """Each label as the plan's weighted mean of ``[..., N, D]`` features: ``[..., M, D]``.

    A label without mass has no place, and gives NaN.

    >>> barycentric_projection(torch.tensor([[0.25], [0.75]]), torch.tensor([[0.0], [4.0]]))
    tensor([[3.]])
    """
    return plan.mT @ features / plan.sum(-2)[..., None]
