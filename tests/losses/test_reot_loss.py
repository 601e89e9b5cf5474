import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmdet.models import CrossEntropyLoss
from mmengine.logging import MMLogger
from scipy.special import log_softmax, softmax

from reot_mm import REOTLoss

COUNTS = [500, 40, 0, 7]
BACKGROUNDS = [None, "joint", "separate", 1.5]


def make_loss(background=None, counts=COUNTS, **settings):
    share = 0.8 if background == "joint" else None
    return REOTLoss(counts, background=background, background_share=share, **settings)


def by_the_formula(logits, labels, weights, background, lam, gamma, epsilon, power, sample_wise):
    """A loop over the samples, written from the paper's equations."""
    dataset = np.maximum(COUNTS, 1) / np.maximum(COUNTS, 1).sum()
    if background == "joint":
        dataset = np.append(0.2 * dataset, 0.8)
    size = len(dataset)
    seen = [y for y, w in zip(labels, weights, strict=True) if w > 0 and 0 <= y < size]
    blend = gamma * dataset + (1 - gamma) * np.bincount(seen, minlength=size) / len(seen)
    losses = []
    for z, label, weight in zip(logits, labels, weights, strict=True):
        r = (blend * softmax(z)[:size] if sample_wise else blend) ** power
        offsets = np.log(np.maximum((1 - lam) / size + lam * r / r.sum(), 1e-12))
        if background not in (None, "joint"):
            offsets = np.append(offsets + np.log(size), 0 if background == "separate" else 1.5)
        losses.append(0 if label == -100 else -weight * log_softmax(z / epsilon + offsets)[label])
    return losses


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize("sample_wise", [False, True])
def test_equals_the_formula(background, sample_wise):
    width = 4 + (background is not None)
    logits = 3 * torch.randn(9, width, dtype=torch.float64)
    labels = torch.tensor([0, 0, 1, 3, -100, 2, width - 1, width - 1, 0])
    weights = torch.tensor([1, 2, 0.5, 1, 1, 0, 1, 1, 1])
    for lam, gamma, epsilon, power in itertools.product(
        (0, 0.3, 1), (0, 0.6, 1), (1, 0.5), (1, 1.2)
    ):
        loss = make_loss(background, lam=lam, gamma=gamma, epsilon=epsilon, sample_wise=sample_wise)
        loss.exponent = power
        arrays = (logits.numpy(), labels.numpy(), weights.numpy())
        expected = by_the_formula(*arrays, background, lam, gamma, epsilon, power, sample_wise)
        actual = loss(logits, labels, weights, reduction_override="none")
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("call", [{}, {"avg_factor": 3.5}, {"avg_factor": torch.tensor(2.0)}])
@pytest.mark.parametrize("reduction", ["mean", "none", "sum"])
def test_lam_zero_is_the_stock_cross_entropy(reduction, call):
    if reduction == "sum":
        call = {}
    common = dict(class_weight=[1, 2, 3, 4, 0.1], ignore_index=255, loss_weight=0.7)
    logits, weights = torch.randn(6, 5), torch.rand(6)
    arguments = (logits, torch.tensor([0, 4, 255, 3, 4, 1]), weights)
    ours = make_loss("separate", lam=0, reduction=reduction, **common)(*arguments, **call)
    stock = CrossEntropyLoss(reduction=reduction, **common)(*arguments, **call)
    torch.testing.assert_close(ours, stock)


def test_prior_carries_no_gradient():
    logits, labels = torch.randn(5, 4, requires_grad=True), torch.tensor([0, 1, 2, 3, 0])
    (gradient,) = torch.autograd.grad(make_loss(gamma=1, sample_wise=True)(logits, labels), logits)
    prior = logits.detach().softmax(1) * torch.tensor([500, 40, 1, 7])
    expected = (logits.detach() + prior.log()).softmax(1) - F.one_hot(labels)
    torch.testing.assert_close(gradient, expected / 5)


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_one_hot_targets_equal_labels(background):
    width = 4 + (background is not None)
    logits, labels = torch.randn(6, width), torch.tensor([0, 0, 1, 3, width - 1, 0])
    loss = make_loss(background, label_smoothing=0.1, class_weight=range(1, width + 1))
    torch.testing.assert_close(loss(logits, F.one_hot(labels).float()), loss(logits, labels))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize("labels", [[], [-100, -100], [-1, -1], [0, 2]])
def test_finite_in_half_precision_on_any_batch(dtype, background, labels):
    width = 4 + (background is not None)
    labels = torch.tensor([width - 1 if y == -1 else y for y in labels], dtype=torch.long)
    logits = (5000 * torch.randn(len(labels), width)).to(dtype).requires_grad_()
    for gamma, sample_wise in itertools.product((0, 0.75), (False, True)):
        settings = dict(gamma=gamma, sample_wise=sample_wise, epsilon=0.1)
        loss = make_loss(background, [10**7, 70000, 0, 1], **settings).to(dtype)
        value = loss(logits, labels, avg_factor=len(labels))
        assert value.isfinite() and torch.autograd.grad(value, logits)[0].isfinite().all()
        assert value == loss(logits.float(), labels)


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_never_reads_a_value_from_the_device(background):
    """A meta tensor has no values, so anything that would wait for a GPU raises here."""
    logits = torch.empty(8, 4 + (background is not None), device="meta", requires_grad=True)
    labels = torch.empty(8, dtype=torch.long, device="meta")
    # Where nothing says which logit is background, the first call looks at the labels.
    place = {} if background is None else dict(background_index=-1)
    loss = make_loss(background, sample_wise=True, class_weight=[1] * logits.shape[1], **place)
    factor = torch.empty((), device="meta")
    assert loss(logits, labels, torch.empty(8, device="meta"), factor).is_meta
    assert loss.get_accuracy(logits, labels)["acc"].is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_autocast_equals_the_cpu_and_never_waits():
    logits, labels = torch.randn(64, 5).half(), torch.randint(5, (64,))
    loss = make_loss("joint")
    expected, on_gpu = loss(logits, labels), (logits.cuda(), labels.cuda())
    loss(*on_gpu)  # the first call copies the counts
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda"):
            actual = loss(*on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual.cpu(), expected)


def test_ohem_ranks_by_the_dataset_prior_alone():
    logits, foreground = torch.randn(3, 5), torch.tensor([3, 3, 1])
    with torch.no_grad():
        ranked = make_loss("joint", gamma=0.1)(logits, foreground, reduction_override="none")
    expected = make_loss("joint", gamma=1)(logits, foreground, reduction_override="none")
    torch.testing.assert_close(ranked, expected)


def test_prediction_leaves_the_prior_out():
    logits = torch.randn(3, 5)
    loss = make_loss("joint", epsilon=2)
    loss.get_cls_channels(4)  # as a bbox head does
    scores = loss.get_activation(logits)
    np.testing.assert_allclose(scores, softmax(logits.numpy() / 2, axis=1), rtol=1e-6)


def test_background_is_never_guessed_from_the_width():
    loss, batch = make_loss(), (torch.randn(2, 5), torch.tensor([0, 4]))
    with pytest.raises(ValueError, match="4 class counts and no background class, but got 5"):
        loss(*batch)
    assert loss.get_cls_channels(4) == 5
    assert loss(*batch) > 0


def test_without_counts_it_does_not_fall_back():
    with pytest.raises(RuntimeError, match=r"no class counts.*QSchedulerHook"):
        REOTLoss()(torch.randn(2, 4), torch.tensor([0, 1]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(lam=1.5), "lam must be a number from 0 to 1, got 1.5"),
        (dict(gamma="0.5"), "gamma must be"),
        (dict(epsilon=0), "epsilon must be a number above 0"),
        (dict(sample_wise="false"), "True or False"),
        (dict(background="Joint"), "background must be"),
        (dict(background=True), "background must be"),
        (dict(background_share=0.75), "needs background='joint'"),
        (dict(background="joint", background_share=1), "below 1"),
        (dict(reduction="avg"), "reduction must be one of"),
        (dict(class_weight=[1, -1]), "class_weight"),
        (dict(use_sigmoid=True, gamma=2.0, alpha=0.25), "softmax loss"),
        (dict(p=0.8, q=2.0, num_classes=1203), "p, q, num_classes.*_delete_=True"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        REOTLoss(**settings)


@pytest.mark.parametrize(
    ("labels", "weights"),
    [(torch.zeros(3), None), (torch.zeros(3, 1).long(), None), (torch.arange(3), torch.ones(3, 1))],
)
def test_shapes_that_would_broadcast_are_refused(labels, weights):
    with pytest.raises(ValueError, match=r"got \[3, "):
        make_loss()(torch.randn(3, 4), labels, weights)


def best_logits(loss):
    """What a model would learn for a sample that is surely of the largest class."""
    logits = torch.zeros(1, 10, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([logits], max_iter=200, line_search_fn="strong_wolfe")

    def step():
        optimiser.zero_grad()
        value = loss(logits, torch.tensor([0]))
        value.backward()
        return value

    optimiser.step(step)
    return logits.detach()[0]


def test_uniform_smoothing_can_favour_the_rarest_class_and_says_so(capsys):
    settings = dict(class_counts=5000 * torch.logspace(0, -2, 10), gamma=1, label_smoothing=0.1)
    MMLogger.get_instance("smoothing")
    assert best_logits(REOTLoss(**settings)).argmax() == 0
    REOTLoss(**settings, lam=0, smooth_toward="uniform")
    assert capsys.readouterr().out == ""
    logits = best_logits(REOTLoss(**settings, smooth_toward="uniform"))
    assert logits.argmax() == 9
    assert f"rarest {(logits[9] - logits[0]).exp():.2f} times" in capsys.readouterr().out


def test_smoothing_toward_a_uniform_prior_is_torchs():
    logits, labels = torch.randn(4, 4), torch.tensor([0, 3, -100, 1])
    loss = make_loss(lam=0, label_smoothing=0.2, smooth_toward="prior", reduction="none")
    expected = F.cross_entropy(logits, labels, label_smoothing=0.2, reduction="none")
    torch.testing.assert_close(loss(logits, labels), expected)
