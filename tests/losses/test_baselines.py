"""Each baseline against its published formula, written out in numpy."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.dataset import RepeatDataset
from mmengine.registry import MODELS
from scipy.special import softmax

from tests.runtime.toy import ToyDataset, toy_runner

COUNTS = np.array([900, 60, 4])
LABELS = np.array([0, 0, 0, 1, 2, 0])
LOGITS = 2 * np.random.default_rng(0).normal(size=(6, 3))
TRUE_P = softmax(LOGITS, axis=1)[range(6), LABELS]
LOSSES = [
    dict(type="SoftmaxCrossEntropyLoss"),
    dict(type="SoftmaxFocalLoss", gamma=0.5),
    *(
        dict(settings, class_counts=[10**6, 3, 0])
        for settings in (
            dict(type="BalancedSoftmaxLoss"),
            dict(type="LogitAdjustmentLoss"),
            dict(type="ClassBalancedLoss", gamma=2),
            dict(type="LDAMLoss", scale=30),
        )
    ),
]


def loss_of(kind, ramp=1, **settings):
    loss = MODELS.build(dict(type=kind, **settings))
    loss.ramp = ramp
    return loss(torch.tensor(LOGITS), torch.tensor(LABELS)).item()


def cui_weights(beta):
    inverse = (1 - beta) / (1 - beta**COUNTS)
    return (3 * inverse / inverse.sum())[LABELS]


def test_softmax_and_post_hoc_adjustment_train_alike():
    expected = pytest.approx(-np.log(TRUE_P).mean())
    assert loss_of("SoftmaxCrossEntropyLoss") == expected
    assert loss_of("LogitAdjustmentLoss", class_counts=COUNTS) == expected


def test_focal():
    expected = -((1 - TRUE_P) ** 2 * np.log(TRUE_P)).mean()
    assert loss_of("SoftmaxFocalLoss") == pytest.approx(expected)


@pytest.mark.parametrize("gamma", [0, 1.5])
def test_class_balanced(gamma):
    expected = -(cui_weights(0.99) * (1 - TRUE_P) ** gamma * np.log(TRUE_P)).mean()
    actual = loss_of("ClassBalancedLoss", class_counts=COUNTS, beta=0.99, gamma=gamma)
    assert actual == pytest.approx(expected)


def test_balanced_softmax():
    terms = COUNTS * np.exp(LOGITS)
    expected = -np.log(terms[range(6), LABELS] / terms.sum(1)).mean()
    assert loss_of("BalancedSoftmaxLoss", class_counts=COUNTS) == pytest.approx(expected)


@pytest.mark.parametrize("ramp", [0, 1])
def test_ldam_before_and_after_reweighting(ramp):
    cosines = LOGITS / 30
    cosines[range(6), LABELS] -= 0.5 * (4 / COUNTS[LABELS]) ** 0.25
    losses = -np.log(softmax(30 * cosines, axis=1)[range(6), LABELS])
    expected = np.average(losses, weights=cui_weights(0.9999) if ramp else None)
    assert loss_of("LDAMLoss", ramp, class_counts=COUNTS, scale=30) == pytest.approx(expected)


def test_focal_at_gamma_zero_is_torchs_smoothed_and_weighted_loss():
    logits, labels, weights = torch.randn(4, 3), torch.tensor([0, 2, -100, 1]), torch.rand(3)
    settings = dict(label_smoothing=0.2, reduction="none")
    focal = MODELS.build(dict(type="SoftmaxFocalLoss", gamma=0, class_weight=weights, **settings))
    torch.testing.assert_close(
        focal(logits, labels), F.cross_entropy(logits, labels, weights, **settings)
    )


@pytest.mark.parametrize("settings", LOSSES, ids=lambda settings: settings["type"])
def test_soft_ignored_empty_half_precision_and_meta_batches(settings):
    loss = MODELS.build(dict(settings, reduction="sum"))
    logits = torch.tensor([[900, 0, 0], [1, 2, 3], [0, 5, -900]]).half().requires_grad_()
    labels = torch.tensor([0, 1, 2])
    value = loss(logits, labels)
    assert value.isfinite() and torch.autograd.grad(value, logits)[0].isfinite().all()
    torch.testing.assert_close(loss(logits, F.one_hot(labels).float()), value)
    torch.testing.assert_close(
        loss(logits, torch.tensor([-100, 1, 2])), loss(logits[1:], labels[1:])
    )
    assert loss(logits[:0], labels[:0]) == 0
    assert loss(logits.to("meta"), labels.to("meta")).is_meta


def test_the_hook_counts_for_baselines_and_defers_ldams_weights(tmp_path):
    ldam = toy_runner(tmp_path, dict(type="LDAMLoss", scale=1), dict(begin=3)).train()
    assert [ramp for ramp, _ in ldam.history] == [0] * 9 + [1] * 3
    balanced = toy_runner(tmp_path, dict(type="ClassBalancedLoss")).train()
    assert ldam.loss_module.class_counts == balanced.loss_module.class_counts == [8, 3, 1]


@pytest.mark.parametrize(
    ("loss", "hook", "message"),
    [
        ("LogitAdjustmentLoss", {}, "LogitAdjustedClsHead"),
        ("LDAMLoss", {}, "CosineClsHead"),
        ("BalancedSoftmaxLoss", dict(begin=1), "follows no schedule"),
    ],
)
def test_a_baseline_that_would_not_act_is_refused(tmp_path, loss, hook, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        toy_runner(tmp_path, dict(type=loss), hook).train()


@pytest.mark.parametrize(("kind", "own"), [("ClassBalancedLoss", {}), ("LDAMLoss", dict(scale=30))])
def test_repeating_the_training_set_changes_no_weight_or_margin(tmp_path, kind, own):
    repeated = RepeatDataset(ToyDataset(), times=4)
    built = (
        toy_runner(tmp_path, dict(type=kind, beta=0.9, **own), dataset=repeated).train().loss_module
    )
    expected = loss_of(kind, class_counts=[8, 3, 1], beta=0.9, **own)
    assert built(torch.tensor(LOGITS), torch.tensor(LABELS)).item() == pytest.approx(expected)


def test_sharpening_that_a_loss_would_ignore_is_refused(tmp_path):
    with pytest.raises(ValueError, match="LDAMLoss would ignore them"):
        toy_runner(tmp_path, dict(type="LDAMLoss", scale=30), dict(sharpen_at=1)).train()
