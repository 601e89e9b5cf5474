import math

import pytest
import torch
import torch.nn.functional as F
from mmengine.logging import MessageHub
from pytorch_metric_learning import losses as pml

from reot_mm import KCLLoss, REOTContrastiveLoss, SimCLRLoss, SupConLoss, TSCLoss
from reot_mm.tasks.contrastive.pairs import batch_pairs, queue_pairs
from tests.helpers import ROOT, free_port, run

LABELS = torch.tensor([0, 0, 0, 1, 1, 2])
COUNTS = [70, 25, 5]


@pytest.fixture
def features():
    return torch.randn(12, 4, dtype=torch.float64, requires_grad=True)


def assert_same_value_and_gradient(ours, theirs, features):
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each, features) for each in (ours, theirs)))


def by_the_formula(features, weight, prior=lambda i, j: 1, targets=()):
    """``weight(i, j)`` is that of a positive. The targets follow the features."""
    points = [*F.normalize(features), *targets]
    total = 0
    for i in range(len(features)):
        terms = {
            j: prior(i, j) * (points[i] @ z / 0.1).exp() for j, z in enumerate(points) if j != i
        }
        denominator = sum(terms.values())
        total -= sum(weight(i, j) * (term / denominator).log() for j, term in terms.items())
    return total / len(features)


def class_mate(i, j):
    labels = LABELS.repeat(2)
    return (j < 12 and labels[i] == labels[j]) / ((labels == labels[i]).sum().double() - 1)


def test_simclr_and_supcon_equal_pytorch_metric_learning(features):
    pairs, images = batch_pairs(features, LABELS), torch.arange(6).repeat(2)
    for ours, theirs in [
        (SimCLRLoss(), pml.NTXentLoss(0.1)(features, images)),
        (KCLLoss(k=0), pml.NTXentLoss(0.1)(features, images)),
        (SupConLoss(), pml.SupConLoss(0.1)(features, LABELS.repeat(2))),
        (KCLLoss(k=4), pml.SupConLoss(0.1)(features, LABELS.repeat(2))),
        (REOTContrastiveLoss(COUNTS, lam=0), pml.SupConLoss(0.1)(features, LABELS.repeat(2))),
    ]:
        assert_same_value_and_gradient(ours(pairs), theirs, features)


def test_a_queue_equals_pytorch_metric_learnings_references(features):
    keys, queue = torch.randn(12, 4).double(), torch.randn(7, 4).double()
    labels, queued = LABELS.repeat(2), torch.tensor([2, 0, 1, 1, -1, -1, -1])
    references = dict(
        ref_emb=torch.cat([keys, queue[:4]]), ref_labels=torch.cat([labels, queued[:4]])
    )
    ours = SupConLoss()(queue_pairs(features, keys, labels, queue, queued))
    theirs = pml.SupConLoss(0.1)(features, labels, **references)
    assert_same_value_and_gradient(ours, theirs, features)


def test_kcl_keeps_the_other_view_and_k_more(features):
    pairs = batch_pairs(features, LABELS)
    positives = KCLLoss(k=3).positives(pairs)
    assert positives.sum(1).tolist() == [4, 4, 4, 3, 3, 1] * 2
    assert positives[pairs.other_view].all() and not (positives & ~pairs.same_class()).any()


@pytest.mark.parametrize("lam", [0.6, 1])
def test_reot_equals_equations_51_and_52(features, lam):
    shares = [0.3 * COUNTS[y] / 100 + 0.7 * LABELS.tolist().count(y) / 6 for y in LABELS.repeat(2)]
    expected = by_the_formula(
        features, class_mate, lambda i, j: 1 - lam + lam * shares[i] * shares[j] / max(shares) ** 2
    )
    ours = REOTContrastiveLoss(COUNTS, lam=lam, gamma=0.3)(batch_pairs(features, LABELS))
    assert_same_value_and_gradient(ours, expected, features)


def test_tsc_is_kcl_and_then_the_papers_formula(features):
    loss, pairs = TSCLoss(lam=0.3, warmup=0.4), batch_pairs(features, LABELS)
    loss.allocate(3, 4)
    loss.double()
    hub = MessageHub.get_instance("phases of tsc")
    hub.update_info_dict(dict(iter=3, max_iters=10))
    assert_same_value_and_gradient(loss(pairs), by_the_formula(features, class_mate), features)
    hub.update_info("iter", 4)
    loss.centres.copy_(loss.targets[[2, 0, 1]])
    ours, target_of = loss(pairs), (12 + torch.tensor([2, 0, 1]))[LABELS.repeat(2)]
    expected = by_the_formula(
        features,
        lambda i, j: class_mate(i, j) + 0.3 * bool(j == target_of[i]),
        targets=F.normalize(loss.targets),
    )
    assert_same_value_and_gradient(ours, expected, features)


def test_tsc_matches_at_its_interval(features):
    loss, hub = TSCLoss(warmup=0.1, match_interval=3), MessageHub.get_instance("interval of tsc")
    loss.allocate(3, 4)
    matched = []
    for step in range(8):
        hub.update_info_dict(dict(iter=step, max_iters=10))
        loss.assignment.zero_()
        assert math.isfinite(loss(batch_pairs(features, LABELS)).item())
        matched += [step] * bool(loss.assignment.any())
    assert matched == [1, 4, 7]


def test_two_ranks_give_the_gradient_and_state_of_the_joint_batch():
    script = ROOT / "tests/tasks/contrastive/two_ranks.py"
    output = run("bash", ROOT / "tools/torchrun.sh", 2, script, PORT=free_port())
    assert output.count("agrees") == 2 * 10


@pytest.mark.parametrize(
    "loss", [SimCLRLoss(), SupConLoss(), REOTContrastiveLoss(COUNTS), KCLLoss()]
)
def test_a_loss_stays_on_its_device_and_never_waits_for_it(features, loss):
    first, second = features.to("meta").chunk(2)
    labels = LABELS.to("meta")
    assert loss(batch_pairs(torch.cat([first, second]), labels)).is_meta
    assert loss(queue_pairs(first, second, labels, second, labels)).is_meta
