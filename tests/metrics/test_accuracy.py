import math

import numpy as np
import pytest
import torch
from sklearn import metrics

from reot_mm import LongTailAccuracy


def score(scores, labels, classes=None, **settings):
    metric = LongTailAccuracy(**settings)
    metric.dataset_meta = dict(classes=classes)
    pairs = zip(torch.as_tensor(scores), torch.as_tensor(labels)[:, None], strict=True)
    metric.process(None, [dict(pred_score=row, gt_label=label) for row, label in pairs])
    return {k.removeprefix("accuracy/"): v / 100 for k, v in metric.evaluate(len(labels)).items()}


def test_equals_scikit_learn():
    labels = torch.multinomial(torch.tensor([9.0, 4, 2, 1, 1]), 300, replacement=True)
    scores = (torch.randn(300, 5) + torch.nn.functional.one_hot(labels)).softmax(1)
    counts = [101, 100, 20, 19, 0]  # on both sides of both borders
    figures = score(scores, labels, "abcde", class_counts=counts, classwise=True, topk=(1, 2))
    recalls = metrics.recall_score(labels, scores.argmax(1), average=None)
    del figures["ece"]
    assert figures == pytest.approx(
        {f"recall/{name}": recall for name, recall in zip("abcde", recalls, strict=True)}
        | dict(many=recalls[0], medium=recalls[1:3].mean(), few=recalls[3:].mean())
        | dict(top1=metrics.accuracy_score(labels, scores.argmax(1)))
        | dict(top2=metrics.top_k_accuracy_score(labels, scores, k=2))
        | dict(balanced=metrics.balanced_accuracy_score(labels, scores.argmax(1)))
    )


def test_calibration_error_by_hand():
    scores = [[1.0, 0.0], [0.96, 0.04], [0.3, 0.7], [0.3, 0.7]]
    # Two samples at confidence 0.98 with one right; two at 0.7 with both right.
    assert score(scores, [0, 1, 1, 1])["ece"] == pytest.approx((0.48 + 0.3) / 2)


def test_undefined_figures_are_nan_or_absent_and_ties_do_not_count_twice():
    figures = score(np.full((2, 3), 1 / 3), [0, 1], class_counts=[500, 200, 5], classwise=True)
    assert figures["top1"] == figures["balanced"] == figures["many"] == 0.5
    assert all(math.isnan(figures[name]) for name in ("medium", "few", "recall/2"))
    assert "many" not in score([[0.6, 0.4]], [0])


def test_classes_of_one_name_both_keep_their_recall():
    figures = score(np.eye(2), [0, 0], ["crane", "crane"], classwise=True)
    assert figures["recall/0 crane"] == 0.5 and "recall/1 crane" in figures


@pytest.mark.parametrize(
    ("scores", "label", "counts", "message"),
    [
        ([math.nan, 1.0], 0, None, "diverged"),
        ([0.5, 0.5], 2, None, "has label 2"),
        ([0.5, 0.5], 0, [1, 2, 3], "3 training counts"),
    ],
)
def test_refusals(scores, label, counts, message):
    with pytest.raises(ValueError, match=message):
        score([scores], [label], class_counts=counts)


def test_resamples_have_the_binomial_spread_and_pair_by_file():
    def resampled(order):
        metric = LongTailAccuracy(class_counts=[200, 5])
        metric.resamples = 2000
        scores = torch.tensor([0.9, 0.1])
        samples = [dict(pred_score=scores, gt_label=int(i < 80), img_path=f"{i}") for i in order]
        metric.process(None, samples)
        metric.evaluate(400)
        return metric.resampled["accuracy/top1"]

    assert resampled(range(400)) == resampled(range(399, -1, -1))
    assert torch.tensor(resampled(range(400))).std() == pytest.approx(2, rel=0.06)
