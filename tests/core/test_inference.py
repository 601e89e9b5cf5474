import math

import numpy as np
import ot
import pytest
import torch

from reot_mm.core import estimate_class_mix, sinkhorn_offsets
from tests.helpers import calibrated_logits

TRAINED_ON = [0.9, 0.09, 0.01]


@pytest.mark.parametrize("epsilon", [1, 0.2])
def test_offsets_give_the_argmax_of_pots_plan(epsilon):
    logits, mix = 3 * torch.randn(200, 4, dtype=torch.float64), np.array([0.1, 0.2, 0.3, 0.4])
    plan = ot.sinkhorn(np.full(200, 1 / 200), mix, -logits.numpy(), epsilon, "sinkhorn_log")
    offsets = sinkhorn_offsets(logits, 50 * mix, epsilon=epsilon, tol=1e-10)
    np.testing.assert_allclose(((logits + offsets) / epsilon).softmax(1) / 200, plan, atol=1e-8)
    assert torch.equal(
        sinkhorn_offsets(list(logits), 50 * mix, epsilon=epsilon, tol=1e-10), offsets
    )


def test_on_calibrated_logits_both_recover_the_true_shift():
    logits, labels = calibrated_logits(TRAINED_ON, [0.2, 0.3, 0.5], 20_000)
    mix = labels.bincount() / len(labels)
    torch.testing.assert_close(estimate_class_mix(logits, TRAINED_ON), mix, atol=0.015, rtol=0)
    gap = sinkhorn_offsets(logits, mix) - (mix / torch.tensor(TRAINED_ON)).log()
    assert gap.max() - gap.min() < 0.1


def test_a_class_without_a_share_gets_a_finite_offset_and_no_samples():
    logits = torch.randn(50, 3)
    offsets = sinkhorn_offsets(logits, [1, 0, 1])
    assert offsets.isfinite().all() and 1 not in (logits + offsets).argmax(1)


@pytest.mark.parametrize(
    ("logits", "mix", "message"),
    [
        (torch.tensor([[0, math.nan]]), None, "NaN"),
        (torch.zeros(0, 2), None, "at least one sample"),
        (torch.zeros(3, 2), [1, 1, 1], "each of the 2 classes"),
        (torch.zeros(3, 2), [2, -1], "negative"),
    ],
)
def test_refusals(logits, mix, message):
    for function in (sinkhorn_offsets, estimate_class_mix):
        with pytest.raises(ValueError, match=message):
            function(logits, mix)


@pytest.mark.filterwarnings("error")
def test_converges_in_float32_on_very_many_samples():
    logits = torch.randn(1_000_000, 4) + torch.arange(4)
    offsets = sinkhorn_offsets(logits, tol=1e-5, max_iter=50)
    assert ((logits + offsets).softmax(1).double().mean(0) - 0.25).abs().sum() < 2e-5
