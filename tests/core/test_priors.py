import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from reot_mm.core import batch_shares, class_shares, linear_ramp, reot_prior

COUNTS = st.lists(st.integers(0, 10**7), min_size=2, max_size=12).filter(any)
UNIT = st.floats(0, 1)


@given(COUNTS, UNIT, UNIT, st.floats(0.5, 2), st.booleans())
def test_prior_is_a_distribution(counts, lam, gamma, exponent, sample_wise):
    shares = class_shares(counts)
    batch = batch_shares(torch.tensor([0, 0, 1]), shares)
    logits = 30 * torch.randn(3, len(counts)) if sample_wise else None
    prior = reot_prior(shares, batch, lam=lam, gamma=gamma, exponent=exponent, logits=logits)
    assert prior.min() >= 1e-12
    np.testing.assert_allclose(prior.sum(-1), 1, atol=1e-9)


def test_equations_37_and_41_by_hand():
    shares = class_shares([6, 3, 1])
    batch = batch_shares(torch.tensor([0, 2, 2, 2]), shares)
    blend = np.array([0.5125, 0.225, 0.2625])
    np.testing.assert_allclose(reot_prior(shares, batch, lam=0.4), 0.2 + 0.4 * blend)


def test_absent_class_is_never_the_largest():
    np.testing.assert_allclose(class_shares([0.6, 0.2, 0]), [0.6, 0.2, 0.2])


@pytest.mark.parametrize("counts", [[], [0, 0], [1, -1], [1, float("nan")], [[1, 2]], 3])
def test_bad_counts_are_refused(counts):
    with pytest.raises(ValueError, match="class counts"):
        class_shares(counts)


def test_soft_targets_add_their_mass():
    targets = torch.tensor([[0.5, 0.5], [1.0, 0.0], [0.0, 1.0]])
    shares = batch_shares(targets, torch.ones(2) / 2, torch.tensor([True, True, False]))
    assert shares.tolist() == [0.75, 0.25]


def test_ramp_with_equal_times_is_a_step():
    assert [linear_ramp(time, 2, 2) for time in (1, 1.999, 2, 3)] == [0, 0, 1, 1]
    with pytest.raises(ValueError, match="end must be at least begin"):
        linear_ramp(0, 2, 1)
