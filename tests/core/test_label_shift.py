import pytest
import torch

from reot_mm.core import correct_for_class_mix
from tests.helpers import calibrated_logits

TRAINED_ON = [0.6, 0.25, 0.1, 0.04, 0.01]
ERROR = torch.tensor([0.5, -0.5, 0.3, -0.8, 0.0])


def miscalibrated(mix, samples):
    logits, labels = calibrated_logits(TRAINED_ON, mix, samples)
    return 2 * (logits + ERROR), labels, logits


def accuracy(logits, labels):
    return float((logits.argmax(1) == labels).double().mean())


@pytest.mark.parametrize("mix", [TRAINED_ON[::-1], [0.05, 0.4, 0.05, 0.4, 0.1]])
def test_a_miscalibrated_model_reaches_the_bayes_accuracy(mix):
    logits, labels, exact = miscalibrated(mix, 8000)
    labelled = miscalibrated([0.3, 0.3, 0.2, 0.1, 0.1], 4000)[:2]
    found = correct_for_class_mix(logits, TRAINED_ON, train_shares=TRAINED_ON, labelled=labelled)
    bayes = exact + (torch.tensor(mix) / torch.tensor(TRAINED_ON)).log()
    assert accuracy(logits + found.offsets, labels) > accuracy(bayes, labels) - 0.005
    assert found.class_mix.tolist() == pytest.approx(mix, abs=0.03)


@pytest.mark.parametrize("samples", [5, 100, 2000])
@pytest.mark.parametrize("calibrated", [True, False])
def test_without_a_shift_nothing_moves(samples, calibrated):
    labelled = miscalibrated(TRAINED_ON, 20000)[:2] if calibrated else None
    logits = miscalibrated(TRAINED_ON, samples)[0]
    found = correct_for_class_mix(logits, TRAINED_ON, train_shares=TRAINED_ON, labelled=labelled)
    assert not found.shifted and not found.offsets.any()


@pytest.mark.parametrize("labels", [20, 100, 500])
def test_the_noise_of_a_few_labels_is_no_shift(labels):
    for _ in range(5):
        logits, _ = calibrated_logits(TRAINED_ON, TRAINED_ON, 10000)
        labelled = calibrated_logits(TRAINED_ON, TRAINED_ON, labels)
        found = correct_for_class_mix(
            logits, TRAINED_ON, train_shares=TRAINED_ON, labelled=labelled
        )
        assert not found.shifted and not found.offsets.any()


@pytest.mark.parametrize("labels", [0, 15, 60])
def test_a_models_own_errors_are_no_shift(labels):
    shares, fired = 100 ** -torch.linspace(0, 1, 10), 0
    for _ in range(40):
        errors = 0.6 * torch.randn(10)
        logits, known = (calibrated_logits(shares.tolist(), shares, n) for n in (3000, labels or 1))
        labelled = (known[0] + errors, known[1]) if labels else None
        fired += correct_for_class_mix(
            logits[0] + errors, shares, train_shares=shares, labelled=labelled
        ).shifted
    assert fired == 0


def test_too_few_labels_do_as_well_as_none():
    logits, _ = calibrated_logits(TRAINED_ON, TRAINED_ON[::-1], 4000)
    labelled = calibrated_logits(TRAINED_ON, TRAINED_ON, 3)
    found = correct_for_class_mix(logits, TRAINED_ON, labelled=labelled)
    assert found.shifted and not found.calibrated
    assert torch.equal(found.offsets, correct_for_class_mix(logits, TRAINED_ON).offsets)


def test_a_shift_of_the_whole_tail_is_found_where_no_single_class_shows_it():
    shares = (100 ** -torch.linspace(0, 1, 60)).tolist()
    logits, labels = calibrated_logits(shares, [share**0.4 for share in shares], 3000)
    labelled = calibrated_logits(shares, shares, 1500)
    found = correct_for_class_mix(logits, shares, train_shares=shares, labelled=labelled)
    assert found.calibrated and accuracy(logits + found.offsets, labels) > accuracy(logits, labels)
    steps = found.class_mix.log().diff()
    torch.testing.assert_close(steps, steps.mean().expand(59))


def test_labels_of_another_model_are_refused():
    with pytest.raises(ValueError, match="labelled must be"):
        correct_for_class_mix(torch.zeros(4, 3), None, labelled=(torch.zeros(2, 4), torch.ones(2)))


def test_labels_that_lack_most_classes_are_no_sign_of_a_shift():
    shares, uniform = 100 ** -torch.linspace(0, 1, 10), [0.1] * 10
    for _ in range(20):
        logits, _ = calibrated_logits(uniform, uniform, 1000)
        labelled = calibrated_logits(uniform, shares * (torch.arange(10) < 3), 300)
        found = correct_for_class_mix(logits, None, train_shares=shares, labelled=labelled)
        assert not found.shifted
