import math

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from reot_mm.core import (
    ConvergenceWarning,
    barycentric_projection,
    prior_cross_entropy,
    relaxed_sinkhorn,
    sinkhorn,
    triplet_loss,
)
from reot_mm.core.losses import without_autocast

EXACT = dict(tol=1e-12, max_iter=100_000)


def problem(rows=7, columns=5, seed=0):
    """cost, a, b and a prior, in float64."""
    rng = np.random.default_rng(seed)
    masses = (rng.dirichlet(np.full(size, 2.0)) for size in (rows, columns))
    arrays = (rng.random((rows, columns)), *masses, rng.uniform(0.05, 2, (rows, columns)))
    return tuple(map(torch.from_numpy, arrays))


PROBLEMS = st.builds(problem, st.integers(1, 9), st.integers(1, 9), st.integers(0, 10**6))
EPSILONS = st.floats(0.05, 5)


def by_pot(cost, a, b, prior, epsilon):
    a, b, shifted = (each.double().numpy() for each in (a, b, cost - epsilon * prior.log()))
    return ot.sinkhorn(a, b, shifted, epsilon, "sinkhorn_log", numItermax=10**5, stopThr=1e-12)


@given(PROBLEMS, EPSILONS)
def test_equals_pot_and_the_dual_equals_the_primal(drawn, epsilon):
    cost, a, b, prior = drawn
    result = sinkhorn(cost, a, b, prior=prior, epsilon=epsilon, **EXACT)
    plan = result.plan
    assert result.converged
    np.testing.assert_allclose(plan, by_pot(*drawn, epsilon), atol=1e-9)
    torch.testing.assert_close(
        plan, prior * ((result.f[:, None] + result.g - cost) / epsilon).exp()
    )
    objective = (cost * plan + epsilon * plan * ((plan / prior).log() - 1)).sum()
    torch.testing.assert_close(result.primal, objective)
    torch.testing.assert_close(result.dual, objective)


@given(PROBLEMS, EPSILONS)
def test_proposition_1(drawn, epsilon):
    cost, a, b, prior = drawn

    def plan(prior, epsilon=epsilon):
        return sinkhorn(cost, a, b, prior=prior, epsilon=epsilon, **EXACT).plan

    scaled_prior = torch.from_numpy(by_pot(0 * cost, a, b, prior, 1))
    torch.testing.assert_close(plan(prior, epsilon=1e9), scaled_prior)
    torch.testing.assert_close(plan(scaled_prior), plan(prior))
    torch.testing.assert_close(plan(prior[:, :1] * prior[:1]), plan(None))


def test_proposition_2_the_plan_is_the_kl_projection_of_the_kernel():
    cost, a, b, prior = (each.numpy() for each in problem(3, 3))
    kernel = (prior * np.exp(-cost / 0.7)).ravel()

    def marginal_gaps(flat):
        return np.append(flat.reshape(3, 3).sum(1) - a, (flat.reshape(3, 3).sum(0) - b)[1:])

    nearest = minimize(
        lambda flat: (flat * np.log(flat / kernel) - flat).sum(),
        np.outer(a, b).ravel(),
        bounds=[(1e-9, 1)] * 9,
        constraints=dict(type="eq", fun=marginal_gaps),
        tol=1e-14,
    )
    plan = sinkhorn(cost, a, b, prior=prior, epsilon=0.7, **EXACT).plan
    np.testing.assert_allclose(plan.ravel(), nearest.x, atol=1e-6)


@given(PROBLEMS, EPSILONS)
def test_with_rows_alone_constrained_the_plan_is_the_losses_softmax(drawn, epsilon):
    """Columns that ask for what the softmax already gives them constrain nothing."""
    cost, a, _, prior = drawn
    labels = [torch.full((len(a),), label) for label in range(cost.shape[1])]
    losses = [prior_cross_entropy(-cost, each, prior.log(), epsilon=epsilon) for each in labels]
    softmax_plan = a[:, None] * (-torch.stack(losses, dim=1)).exp()
    result = sinkhorn(cost, a, softmax_plan.sum(0), prior=prior, epsilon=epsilon, **EXACT)
    torch.testing.assert_close(result.plan, softmax_plan)
    assert result.g.abs().max() < 1e-5


@given(PROBLEMS, st.integers(2, 5))
def test_feeding_the_plan_back_divides_epsilon(drawn, rounds):
    cost, a, b, prior = drawn
    plan = prior
    for _ in range(rounds):
        plan = sinkhorn(cost, a, b, prior=plan, epsilon=1, **EXACT).plan
    np.testing.assert_allclose(plan, by_pot(*drawn, 1 / rounds), atol=1e-9)


@given(PROBLEMS)
def test_the_loss_tends_to_the_triplet_loss(drawn):
    cost, _, _, prior = drawn
    labels = torch.arange(len(cost)) % cost.shape[1]
    positive = labels[:, None] == torch.arange(cost.shape[1])
    limit = 1e-7 * prior_cross_entropy(-cost, labels, prior.log(), epsilon=1e-7)
    torch.testing.assert_close(triplet_loss(cost, positive), limit, atol=1e-5, rtol=0)


def test_triplet_loss_sums_positives_and_is_zero_without_either_kind():
    cost = torch.tensor([[3.0, 5, 1, math.inf], [1, 2, 3, 4], [1, 2, 3, 4]], requires_grad=True)
    positive = torch.tensor([[True, True, False, False], [True] * 4, [False] * 4])
    losses = triplet_loss(cost, positive)
    assert losses.tolist() == [6, 0, 0]
    assert torch.autograd.grad(losses.sum(), cost)[0].tolist() == [[1, 1, -2, 0], [0] * 4, [0] * 4]


def test_barycentric_projection_of_a_hard_assignment_gives_class_means():
    features, labels = torch.randn(6, 3), torch.tensor([0, 0, 1, 1, 1, 0])
    centres = barycentric_projection(torch.eye(3)[labels] / 6, features)
    torch.testing.assert_close(centres[1], features[2:5].mean(0))
    assert centres[2].isnan().all()


@pytest.mark.parametrize("seed", range(3))
def test_small_epsilon_in_float32_where_the_plain_kernel_is_all_zeros(seed):
    cost, a, b, prior = problem(30, 20, seed)
    cost = cost + 1 + 2 * cost[:1]
    assert not (-cost.float() / 2e-3).exp().any()
    result = sinkhorn(cost.float(), a, b, prior=prior, epsilon=2e-3, tol=1e-5, max_iter=10**5)
    assert result.converged and result.plan.dtype == torch.float32
    assert np.abs(result.plan.numpy() - by_pot(cost, a, b, prior, 2e-3)).sum() < 1e-3


def test_histograms_whose_tails_underflow():
    places = torch.linspace(0, 1, 60)
    a, b = ((-((places - mean) ** 2) / 0.004).softmax(0) for mean in (0.1, 0.9))
    result = sinkhorn((places[:, None] - places) ** 2, a, b, epsilon=1e-3, max_iter=10**4)
    assert result.converged and result.primal.isfinite()
    assert (result.plan.sum(0) - b).abs().sum() + (result.plan.sum(1) - a).abs().sum() < 1.1e-4


@pytest.mark.parametrize("epsilon", [1, 0.01])
def test_zeros_in_the_masses_and_the_prior(epsilon):
    cost, a, b, prior = problem()
    a[2] = b[1] = prior[2] = prior[:, 1] = prior[0, 0] = 0
    cost[4, 3] = math.inf
    a, b = a / a.sum(), b / b.sum()
    inputs = [each.clone().requires_grad_() for each in (cost, a, b, prior)]
    result = sinkhorn(*inputs[:3], prior=inputs[3], epsilon=epsilon, **EXACT)
    kept = np.ix_(a > 0, b > 0)
    expected = np.zeros(cost.shape)
    expected[kept] = by_pot(cost[kept], a[a > 0], b[b > 0], prior[kept], epsilon)
    np.testing.assert_allclose(result.plan.detach(), expected, atol=1e-9)
    assert result.plan[0, 0] == result.plan[4, 3] == 0 and result.g[1] == -math.inf
    gradients = torch.autograd.grad(result.primal, inputs)
    assert all(gradient.isfinite().all() for gradient in gradients)
    torch.testing.assert_close(gradients[0], result.plan.detach())


@pytest.mark.parametrize("shape", [(4, 3), (3, 4)])
@pytest.mark.parametrize("flat", [False, True])
def test_gradients_equal_finite_differences(shape, flat):
    """With a flat cost it converges at once, where unrolled iterations give a wrong gradient."""
    cost, a, b, prior = problem(*shape)
    if flat:
        cost, prior = 0 * cost, prior[0] ** 0

    def solve(cost, a, b, prior):
        result = sinkhorn(cost, 3 * a / a.sum(), 3 * b / b.sum(), prior=prior, epsilon=0.5, **EXACT)
        return result.plan, result.f, result.g, result.primal, result.dual

    assert torch.autograd.gradcheck(solve, [each.requires_grad_() for each in (cost, a, b, prior)])


def test_a_batch_equals_its_problems_and_broadcasts():
    costs = torch.stack([scale * problem(seed=scale)[0] for scale in (1, 5, 40)]).requires_grad_()
    _, a, b, prior = problem()
    together = sinkhorn(costs, a, b.expand(3, 5), prior=prior, epsilon=0.3, **EXACT)
    for cost, plan, dual in zip(costs.detach(), together.plan, together.dual, strict=True):
        alone = sinkhorn(cost, a, b, prior=prior, epsilon=0.3, **EXACT)
        torch.testing.assert_close((plan, dual), (alone.plan, alone.dual))
    torch.testing.assert_close(torch.autograd.grad(together.dual.sum(), costs)[0], together.plan)


def test_half_precision_and_autocast_are_solved_in_float32():
    cost, a, b, _ = problem()
    with torch.autocast("cpu"):
        result = sinkhorn(cost.bfloat16(), a, b, epsilon=0.05)
    assert torch.equal(result.plan, sinkhorn(cost.bfloat16().float(), a, b, epsilon=0.05).plan)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_equals_the_cpu():
    cost, a, b, prior = problem()
    result = sinkhorn(cost.cuda(), a, b, prior=prior, epsilon=0.01, **EXACT)
    np.testing.assert_allclose(result.plan.cpu(), by_pot(cost, a, b, prior, 0.01), atol=1e-9)


def test_says_when_it_did_not_converge_and_by_how_much():
    cost, a, b, _ = problem()
    with pytest.warns(ConvergenceWarning, match="after 3 iterations"):
        result = sinkhorn(cost, 10 * a, 10 * b, epsilon=0.01, max_iter=3)
    gaps = torch.cat([result.plan.sum(1) - 10 * a, result.plan.sum(0) - 10 * b])
    assert not result.converged and result.error == pytest.approx(gaps.abs().sum().item())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(cost=[[0, math.nan], [0, 0]]), "cost has NaN"),
        (dict(a=[math.nan, 1]), "a has NaN"),
        (dict(b=[1.5, -0.5]), "b has negative"),
        (dict(prior=[[1, -1], [1, 1]]), "prior has negative"),
        (dict(b=[1, 1]), "equal masses above 0, got 1 and 2"),
        (dict(a=[0, 0], b=[0, 0]), "equal masses above 0"),
        (dict(a=[1]), r"got cost \[2, 2\], a \[1\]"),
        (dict(prior=[1, 1, 1]), "do not broadcast"),
        (dict(prior=[[1, 1], [0, 0]]), "row 1 has mass"),
        (dict(prior=[[1, 0], [1, 0]]), "column 1 has mass"),
        (dict(epsilon=0), "epsilon must be"),
        (dict(max_iter=0), "max_iter must be"),
        (dict(cost=[[-1e30, 0], [0, 0]], epsilon=1e-30), "overflows"),
    ],
)
def test_refusals(change, message):
    settings = dict(cost=torch.zeros(2, 2), a=[0.5, 0.5], b=[0.5, 0.5], epsilon=1) | change
    with pytest.raises(ValueError, match=message):
        sinkhorn(**settings)


@pytest.mark.parametrize("device", ["cpu", "mps"])
def test_autocast_is_switched_off_on_any_device(device):
    with torch.autocast("cpu", torch.bfloat16), without_autocast(device):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32


@pytest.mark.parametrize("epsilon", [1, 0.1, 0.01])
@pytest.mark.parametrize("penalty", [0.03, 1, 3])
def test_a_relaxed_plan_is_pots_unbalanced_one_with_exact_rows(epsilon, penalty):
    cost, a, b, prior = problem(seed=3)
    plan = relaxed_sinkhorn(cost, a, b, prior=prior, epsilon=epsilon, penalty=penalty, **EXACT)
    expected = ot.unbalanced.sinkhorn_unbalanced(
        *(each.numpy() for each in (a, b, cost)),
        epsilon,
        (math.inf, penalty),
        c=prior.numpy(),
        numItermax=200_000,
        stopThr=1e-13,
    )
    assert plan.numpy() == pytest.approx(expected, abs=1e-8)
    assert torch.allclose(plan.sum(1), a) and not torch.allclose(plan.sum(0), b, atol=1e-5)


def test_a_relaxed_plan_lies_between_the_softmax_and_sinkhorns():
    cost, a, b, _ = problem()
    b[0], b[1] = 0, b[0] + b[1]
    loose, firm = (
        relaxed_sinkhorn(cost, a, b, epsilon=0.5, penalty=x, tol=1e-6, max_iter=10**5)
        for x in (1e-6, 500)
    )
    assert torch.allclose(loose[:, 1:], a[:, None] * (-2 * cost[:, 1:]).softmax(1), atol=1e-5)
    assert torch.allclose(firm, sinkhorn(cost, a, b, epsilon=0.5, **EXACT).plan, atol=1e-3)
    with pytest.raises(ValueError, match="penalty"):
        relaxed_sinkhorn(cost, a, b, epsilon=1, penalty=0)
