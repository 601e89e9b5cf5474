"""A run that resumes between two epochs' ends sees the batches that an unbroken one does."""

import pytest
from mmengine.hooks import Hook

from reot_mm.runtime.launch import resume_from
from reot_mm.workflows.runners import build_runner


class Recorder(Hook):
    def __init__(self):
        self.steps = []

    def before_train_iter(self, runner, batch_idx, data_batch):
        samples = [int(each.gt_label) for each in data_batch["data_samples"]]
        self.steps.append((runner.iter, runner.model.head.loss_module.ramp, samples))


def steps_and_loads(cfg):
    runner, loads = build_runner(cfg), []
    runner.register_hook(recorder := Recorder())
    runner.train_dataloader.dataset.pipeline.transforms.append(lambda x: loads.append(1) or x)
    runner.train()
    return recorder.steps, len(loads)


@pytest.mark.parametrize("loop", ["epochs", "iterations"])
def test_steps_batches_and_lambda_are_an_unbroken_runs(classifier, loop):
    classifier.train_dataloader.batch_size = 35
    classifier.train_cfg.max_epochs = 2
    if loop == "iterations":
        classifier.train_cfg = dict(by_epoch=False, max_iters=8, val_interval=8)
        classifier.train_dataloader.sampler = dict(type="InfiniteSampler")
    classifier.default_hooks.q_scheduler.update(begin=0, end=0.9)
    classifier.default_hooks.checkpoint.update(by_epoch=False, interval=3, max_keep_ckpts=-1)
    unbroken, _ = steps_and_loads(classifier)
    resume_from(classifier, f"{classifier.work_dir}/iter_3.pth")
    assert len(unbroken) == 8 and steps_and_loads(classifier) == (unbroken[3:], 5 * 35)
