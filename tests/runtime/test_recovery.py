import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from mmengine.runner import Runner

from benchmarks.speed import kill_and_resume
from reot_mm.cli import main
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.launch import resume_from
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import ROOT, free_port, logged, run, saved

SABOTAGE = """
import os, torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class Die(Hook):
    def after_train_iter(self, runner, **_):
        if runner.rank == 1:
            os.kill(os.getpid(), 9)

@HOOKS.register_module()
class NoRoIs(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch):
        if runner.rank == 1:
            runner.model.module.train_cfg.rpn_proposal.min_bbox_size = 1e6
            for sample in data_batch["data_samples"]:
                sample.gt_instances = sample.gt_instances[:0]
"""


@pytest.mark.one_stack
def test_killed_in_a_write_and_at_random_it_ends_as_an_unbroken_run(classifier, tmp_path):
    classifier.train_dataloader.batch_size = 64
    classifier.train_cfg.update(max_epochs=9, val_interval=4)
    classifier.default_hooks.checkpoint.max_keep_ckpts = 1
    classifier.default_hooks.q_scheduler.update(begin=0.1, end=0.9)
    assert "equals" in kill_and_resume.main(saved(classifier, tmp_path), 2, 0.1, tmp_path)


def test_a_resumed_queue_and_centres_end_as_unbroken_ones(pretraining, tmp_path):
    pretraining.model.update(type="MomentumContrastive", queue_len=50)
    cfg = with_method(pretraining, "tsc")
    cfg.train_cfg.max_epochs = 2
    unbroken = build_runner(cfg).train().state_dict()
    resume_from(cfg, f"{cfg.work_dir}/epoch_1.pth")
    torch.testing.assert_close(build_runner(cfg).train().state_dict(), unbroken, atol=0, rtol=0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named_and_the_only_checkpoint_is_kept(classifier, tmp_path, capsys):
    classifier.train_cfg.max_epochs = 2
    classifier.default_hooks.checkpoint.max_keep_ckpts = 1
    work, save = Path(classifier.work_dir), Runner.save_checkpoint

    def second_on_a_full_disk(runner, folder, name, *rest, **stock):
        if name.startswith("epoch_2"):
            (work / name).symlink_to("/dev/full")
        save(runner, folder, name, *rest, **stock)

    with patch.object(Runner, "save_checkpoint", second_on_a_full_disk):
        assert main(["train", saved(classifier, tmp_path)]) == 1
    assert not list(work.glob("*.partial"))
    assert "epoch_2.pth: No space left on device. Earlier" in capsys.readouterr().err
    assert read_checkpoint(latest_checkpoint(work))["meta"]["epoch"] == 1
    assert main(["train", saved(classifier, tmp_path), "--resume"]) == 0
    assert [path.name for path in work.glob("*.pth*")] == ["epoch_2.pth"]


def test_a_folder_that_cannot_be_written_is_named(classifier, tmp_path, capsys):
    config = saved(classifier, tmp_path)
    assert main(["train", config, "--work-dir", f"{config}/work"]) == 1
    assert f"{config}/work" in capsys.readouterr().err


def test_the_latest_whole_checkpoint_is_found(classifier, tmp_path):
    assert latest_checkpoint(tmp_path) is None
    classifier.train_cfg.max_epochs = 2
    build_runner(classifier).train()
    moved = Path(shutil.copytree(classifier.work_dir, tmp_path / "moved"))
    assert latest_checkpoint(moved) == str(moved / "epoch_2.pth")
    (moved / "last_checkpoint").write_text("")
    for name, expected in (("epoch_2.pth", "epoch_1.pth"), ("epoch_1.pth", None)):
        (moved / name).write_bytes((moved / name).read_bytes()[:-100])
        if expected:
            assert latest_checkpoint(moved) == str(moved / expected)
    with pytest.raises(FileNotFoundError, match="no whole checkpoint"):
        latest_checkpoint(moved)


def sabotaged(cfg, hook, folder):
    (folder / "sabotage.py").write_text(SABOTAGE)
    cfg.custom_hooks = [dict(type=f"sabotage.{hook}")]
    return "bash", ROOT / "tools/dist_train.sh", saved(cfg, folder)


@pytest.mark.one_stack
def test_the_job_ends_when_a_rank_dies(classifier, tmp_path):
    with pytest.raises(AssertionError, match="SIGKILL"):
        run(*sabotaged(classifier, "Die", tmp_path), 2, PORT=free_port(), PYTHONPATH=str(tmp_path))


def test_two_nodes_train_and_validate_though_one_has_no_rois(detector, tmp_path):
    command = [*map(str, sabotaged(detector, "NoRoIs", tmp_path)), "1"]
    shared = dict(NNODES="2", PORT=free_port(), PYTHONPATH=str(tmp_path), PYTHON=sys.executable)
    settings = [f"{name}={value}" for name, value in shared.items()]
    with subprocess.Popen(["env", *settings, "NODE_RANK=1", *command]) as other:
        try:
            run(*command, NODE_RANK="0", **shared)
            assert other.wait(60) == 0
        finally:
            other.terminate()
    assert len(logged(detector.work_dir, "lvis/segm_AP")) == 1


def test_a_resume_without_a_seed_continues_with_the_first_runs(classifier):
    classifier.randomness = dict(seed=None)
    (first := build_runner(classifier)).train()
    resume_from(classifier)
    assert build_runner(classifier).train_dataloader.sampler.seed == first.seed


def test_a_best_checkpoint_that_replaces_its_namesake_is_kept(classifier):
    classifier.train_cfg = dict(by_epoch=False, max_iters=2, val_interval=1)
    classifier.default_hooks.checkpoint.update(save_best="accuracy/top1", rule="greater")
    runner = build_runner(classifier)
    runner.train()
    runner.call_hook("after_val_epoch", metrics={"accuracy/top1": 101})
    assert Path(runner.message_hub.get_info("best_ckpt")).is_file()


def test_only_the_writing_rank_removes_partial_files(classifier, tmp_path):
    runner = build_runner(classifier)
    (hook,) = (each for each in runner.hooks if type(each).__name__ == "WholeCheckpointHook")
    (partial := tmp_path / "work/data.json.0.partial").touch()
    for rank in (1, 0):
        runner._rank = rank
        hook.before_train(runner)
        assert partial.exists() == (rank == 1)
