import pytest
import torch
import torch.nn.functional as F
from mmengine.logging import MMLogger
from mmengine.registry import MODELS, init_default_scope
from torchvision.ops import sigmoid_focal_loss

from reot_mm import REOTLoss

COUNTS = [90.0, 9.0, 1.0, 0.0]


def build(kind, **settings):
    init_default_scope("mmdet")
    own = dict(wraps="FocalLoss", use_sigmoid=True, gamma=2.0, alpha=0.25, class_counts=COUNTS)
    return MODELS.build(dict(type=kind) | own | settings)


def batch():
    labels = torch.tensor([0, 0, 1] + [4] * 29)
    return torch.randn(32, 4, requires_grad=True), labels, F.one_hot(labels, 5)[:, :4].float()


def test_the_prior_is_added_to_the_logits_by_strength_and_ramp():
    logits, labels, targets = batch()
    loss = build("SigmoidPriorLoss", strength=0.5, loss_weight=2.0)
    loss.ramp = 0.5
    prior = 0.5 / 4 + 0.5 * torch.tensor([90, 9, 1, 1]) / 101
    expected = 2 * sigmoid_focal_loss(logits + 0.5 * (4 * prior).log(), targets).sum() / 3
    torch.testing.assert_close(loss(logits, labels, avg_factor=3), expected)
    assert not loss.state_dict()


def test_federated_loss_trains_the_present_classes_and_draws_by_count():
    logits, labels, targets = batch()
    loss, drawn = build("FederatedLoss", classes=3, class_counts=[5, 5, 81, 9]), torch.zeros(4)
    for _ in range(400):
        each = loss(logits, labels, torch.ones(32), reduction_override="none")
        trained = each.any(0)
        torch.testing.assert_close(each, sigmoid_focal_loss(logits, targets) * trained)
        drawn += trained
    assert (drawn / 400).tolist() == pytest.approx([1, 1, 0.75, 0.25], abs=0.06)


@pytest.mark.parametrize("kind", ["SigmoidPriorLoss", "FederatedLoss", "EqualizedFocalLoss"])
def test_half_precision_logits_are_scored_in_float32(kind):
    logits, labels, _ = batch()
    logits, found = (30 * logits).half(), []
    for each in (logits, logits.float()):
        torch.manual_seed(0)
        settings = dict(num_classes=4) if kind == "EqualizedFocalLoss" else {}
        found.append(build(kind, **settings)(each, labels, avg_factor=3))
    assert found[0].isfinite() and found[0].dtype == torch.float32 and found[0] == found[1]


def test_equalized_focal_loss_does_not_see_amps_changing_scale():
    steps, found = [batch()[:2] for _ in range(3)], []
    for scales in ([1, 1, 1], [65536, 16, 4]):
        loss = build("EqualizedFocalLoss", num_classes=4)
        for scale, step in zip(scales, steps, strict=True):
            (scale * (value := loss(*step, avg_factor=3))).backward()
        found.append(value)
    torch.testing.assert_close(*found)


def test_equalized_focal_loss_follows_each_classs_gradients():
    logits, labels, targets = batch()
    loss = build("EqualizedFocalLoss", num_classes=4)
    first = loss(logits, labels, avg_factor=3)
    torch.testing.assert_close(first, sigmoid_focal_loss(logits, targets).sum() / 3)
    sizes = torch.autograd.grad(first, logits)[0].abs()
    ratios = ((sizes * targets).sum(0) / (sizes * (1 - targets)).sum(0)).clamp(max=1)
    expected = sum(
        gamma / 2 * sigmoid_focal_loss(logits[:, j], targets[:, j], gamma=gamma).sum()
        for j, gamma in enumerate((2 + 8 * (1 - ratios)).tolist())
    )
    torch.testing.assert_close(loss(logits, labels, avg_factor=3), expected / 3)


@pytest.mark.parametrize("settings", [{}, dict(background="joint", background_share=0.75)])
def test_background_first_is_background_last_turned_round(settings):
    logits, labels = torch.randn(32, 5), torch.randint(5, (32,))
    labels[0] = -100
    last = REOTLoss(COUNTS, **dict(background="separate") | settings)
    first = REOTLoss(COUNTS, background_index=0, **settings)
    moved = torch.where(labels < 0, labels, (labels + 1) % 5)
    torch.testing.assert_close(first(logits[:, [4, 0, 1, 2, 3]], moved), last(logits, labels))


def test_labels_that_look_like_torchvisions_get_a_warning(capsys):
    MMLogger.get_instance("that writes into this test's output")
    logits, labels, _ = batch()
    REOTLoss(COUNTS[:3], background="separate")(logits, labels.clamp(max=3))
    assert "background_index" not in capsys.readouterr().out
    REOTLoss(COUNTS[:3], background="separate")(logits, (labels + 1) % 5)
    assert "give background_index=0" in capsys.readouterr().out
