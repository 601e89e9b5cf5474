import math

import pytest
import torch

from reot_mm.cli import main
from reot_mm.runtime.launch import enable_amp
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import ROOT, free_port, logged, run, saved

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def trains_under_amp(cfg, metric):
    cfg.default_hooks.logger.interval = 1
    enable_amp(cfg)
    model = build_runner(cfg).train()
    assert next(model.parameters()).is_cuda
    assert all(map(math.isfinite, logged(cfg.work_dir, "loss") + logged(cfg.work_dir, metric)))
    assert logged(cfg.work_dir, metric)


@pytest.mark.parametrize("loss", ["reot", "ldam", "cb_focal", "logit_adjustment"])
def test_a_classifier_trains_under_amp(classifier, loss):
    trains_under_amp(with_method(classifier, loss), "accuracy/few")


def test_pretraining_under_amp(pretraining):
    trains_under_amp(with_method(pretraining, "tsc"), "knn/top1")


@pytest.mark.parametrize("loss", ["reot", "reot:background=joint", "seesaw", "eqlv2"])
def test_a_detector_trains_under_amp(detector, loss):
    detector.default_hooks.fixed_ap = dict(type="FixedAPHook")
    trains_under_amp(with_method(detector, loss), "lvis/segm_fixed_AP")


def test_a_detector_trains_with_nccl_and_resumes(detector, tmp_path):
    config = saved(detector, tmp_path)
    run("bash", ROOT / "tools/dist_train.sh", config, 1, "--amp", PORT=free_port())
    more = ["--resume", "--amp", "--cfg-options", "train_cfg.max_iters=4"]
    assert main(["train", config, *more]) == 0
    assert logged(detector.work_dir, "iter") == [1, 2, 3, 4]
