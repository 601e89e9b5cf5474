import numpy as np
import pytest
import torch
from mmengine.dataset import ClassBalancedDataset, ConcatDataset, DefaultSampler, RepeatDataset
from mmengine.runner import CheckpointLoader

from reot_mm import QSchedulerHook
from tests.helpers import logged
from tests.runtime.toy import LABELS, ToyDataset, toy_runner

BY_ITERATION = dict(by_epoch=False, max_iters=10)


def ramps(model):
    return [ramp for ramp, _ in model.history]


def test_epochs_step_once_each_and_lam_is_logged(tmp_path):
    model = toy_runner(tmp_path, dict(lam=0.8), dict(begin=1, end=3, sharpen_at=3)).train()
    assert model.history == [(0, 1)] * 6 + [(0.5, 1)] * 3 + [(1, 1.03)] * 3
    assert logged(tmp_path, "lam") == [0] * 6 + [0.4] * 3 + [0.8] * 3


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        (dict(unit="iter", begin=2, end=6), [0, 0, 0, 0.25, 0.5, 0.75, 1, 1, 1, 1]),
        (dict(unit="fraction", begin=0.2, end=0.6), [0, 0, 0, 0.25, 0.5, 0.75, 1, 1, 1, 1]),
        (dict(unit="fraction", begin=0.7), [0] * 7 + [1] * 3),
        (dict(unit="iter", end=2), [0, 0.5] + [1] * 8),
        (dict(), [1] * 10),
    ],
)
def test_iteration_loops(tmp_path, hook, expected):
    loader = dict(sampler=dict(type="InfiniteSampler"))
    model = toy_runner(tmp_path, hook=hook, loader=loader, train_cfg=BY_ITERATION).train()
    assert ramps(model) == pytest.approx(expected)


def test_the_prior_is_what_the_model_no_longer_learns(tmp_path):
    settings = dict(loader=dict(batch_size=12), train_cfg=dict(by_epoch=True, max_epochs=5))
    plain = toy_runner(tmp_path, dict(lam=0), **settings).train()
    assert plain.bias[0] > plain.bias[2] + 0.5
    np.testing.assert_allclose(toy_runner(tmp_path, **settings).train().bias.data, 0, atol=1e-6)


def test_resume_in_mid_ramp_with_ema_equals_an_unbroken_run(tmp_path):
    def runner(name, **settings):
        ema = [dict(type="EMAHook", momentum=0.5)]
        return toy_runner(tmp_path / name, hook=dict(begin=0, end=4), custom_hooks=ema, **settings)

    unbroken = runner("unbroken").train()
    checkpoint = str(tmp_path / "unbroken/epoch_2.pth")
    resumed = runner("resumed", resume=True, load_from=checkpoint).train()
    assert ramps(resumed) == ramps(unbroken)[6:] == [0.5] * 3 + [0.75] * 3
    torch.testing.assert_close(resumed.bias, unbroken.bias)
    stored = CheckpointLoader.load_checkpoint(checkpoint)
    assert list(stored["state_dict"]) == ["bias"]
    assert stored["meta"]["reot"]["format"] == 1
    assert stored["meta"]["reot"]["loss_counts"] == {"loss_module": [8, 3, 1]}


def test_resume_on_other_data_says_so(tmp_path):
    toy_runner(tmp_path, train_cfg=dict(by_epoch=True, max_epochs=1)).train()
    toy_runner(tmp_path, dataset=ToyDataset([0, 1, 2] * 4), resume=True).train()
    assert any("class counts differ" in log.read_text() for log in tmp_path.glob("*/*.log"))


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda data: RepeatDataset(data, 2), [16, 6, 2]),
        (lambda data: ConcatDataset([data, ToyDataset([2] * 3)]), [8, 3, 4]),
        (lambda data: ClassBalancedDataset(data, 0.5), [8, 6, 3]),  # ceil(sqrt(0.5 / share))
    ],
)
def test_counts_are_what_wrappers_draw(tmp_path, wrap, expected):
    runner = toy_runner(tmp_path, dataset=wrap(ToyDataset()))
    runner.call_hook("before_train")
    assert runner.model.loss_module.class_counts == expected


class SilentSampler(DefaultSampler):
    pass


class TellingSampler(DefaultSampler):
    def drawn_class_counts(self, counts):
        return [2 * count for count in counts]


def test_samplers_that_tell_or_given_counts_are_trusted(tmp_path):
    told = toy_runner(tmp_path, loader=dict(sampler=dict(type=TellingSampler))).train()
    assert told.loss_module.class_counts == [16, 6, 2]
    loader = dict(sampler=dict(type=SilentSampler))
    given = toy_runner(tmp_path, dict(class_counts=[1, 2, 3]), loader=loader).train()
    assert given.loss_module.class_counts == [1, 2, 3]


BATCHES = dict(type=torch.utils.data.BatchSampler, drop_last=False)
SILENT = dict(sampler=dict(type=SilentSampler))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(hook=False), "no class counts"),
        (dict(loss=dict(type=torch.nn.CrossEntropyLoss)), "found no REOTLoss"),
        (dict(hook=dict(begin=4)), "all of it would be plain cross-entropy"),
        (dict(hook=dict(begin=3, end=9)), "all of it would be plain cross-entropy"),
        (dict(hook=dict(begin=1, unit="fraction")), "all of it would be plain cross-entropy"),
        (dict(hook=dict(begin=1), train_cfg=BY_ITERATION), "does not count epochs"),
        (dict(hook=dict(sharpen_at=1), train_cfg=BY_ITERATION), "does not count epochs"),
        (dict(custom_hooks=[dict(type="QSchedulerHook")]), "two QSchedulerHooks"),
        (dict(loader=SILENT), "SilentSampler may change the class mix"),
        (dict(loader=SILENT | dict(batch_sampler=BATCHES)), "SilentSampler may change"),
        (dict(classes=5), "num_classes=5, but the training set has 3 classes"),
        (dict(loss=dict(class_counts=[1, 2])), "2 class counts"),
        (dict(dataset=ToyDataset([*LABELS, 3])), "has label 3"),
        (dict(dataset=ToyDataset([*LABELS, -1])), "has label -1"),
        (dict(dataset=ToyDataset([[0, 1]])), "or one gt_label"),
        (dict(loss=dict(background="joint")), "Give background_share"),
    ],
)
def test_stops_before_the_first_step(tmp_path, settings, message):
    runner = toy_runner(tmp_path, **settings)
    with pytest.raises((ValueError, RuntimeError), match=message):
        runner.train()
    assert runner.iter == 0 and not runner.model.bias.any()


@pytest.mark.parametrize(
    "settings",
    [
        dict(begin=3, end=2),
        dict(begin=-1),
        dict(unit="epochs"),
        dict(unit="fraction", begin=50),
        dict(sharpen=1.1),
        dict(sharpen_at=1, sharpen=0),
    ],
)
def test_bad_schedules_are_refused(settings):
    with pytest.raises(ValueError, match="|".join(settings)):
        QSchedulerHook(**settings)
