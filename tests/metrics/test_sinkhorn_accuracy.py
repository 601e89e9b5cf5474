import pytest
import torch

from reot_mm import SinkhornAccuracy
from tests.helpers import calibrated_logits

COUNTS, MIX = [900, 90, 10], [0.1, 0.3, 0.6]


def score(logits, labels, **settings):
    metric = SinkhornAccuracy(class_counts=COUNTS, **settings)
    pairs = zip(logits.softmax(1), labels[:, None], strict=True)
    metric.process(None, [dict(pred_score=row, gt_label=label) for row, label in pairs])
    figures = metric.evaluate(len(labels))
    return figures["accuracy/top1"], figures["accuracy/sinkhorn_whole_set_top1"]


@pytest.mark.parametrize(
    "settings",
    [
        dict(class_mix=MIX),
        dict(class_mix="estimate", model_prior="train"),
        dict(class_mix="estimate", model_prior=COUNTS),
    ],
)
def test_reaches_the_bayes_accuracy_beside_the_plain_one(settings):
    logits, labels = calibrated_logits(COUNTS, MIX, 3000)
    bayes = logits + (torch.tensor(MIX) / torch.tensor(COUNTS)).log()
    plain, moved = score(logits, labels, **settings)
    assert plain == pytest.approx(100 * (logits.argmax(1) == labels).double().mean().item())
    assert moved == pytest.approx(100 * (bayes.argmax(1) == labels).double().mean().item(), abs=0.7)
    assert moved > plain + 20


@pytest.mark.parametrize("settings", [{}, dict(class_mix="estimate", model_prior="train")])
def test_predictions_do_not_depend_on_the_labels(settings):
    """Calling every sample class k scores the share predicted as k, and those shares sum to 1."""
    logits, labels = calibrated_logits(COUNTS, MIX, 300)
    shares = [score(logits, torch.full_like(labels, k), **settings)[1] for k in range(3)]
    assert sum(shares) == pytest.approx(100)


def test_an_estimate_never_guesses_the_models_prior():
    with pytest.raises(ValueError, match="model_prior='train'"):
        SinkhornAccuracy(class_mix="estimate")
