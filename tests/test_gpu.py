"""With REOT_REHEARSE=1, a machine without a GPU runs what it can of these on its CPU."""

import math
import os

import pytest
import torch

import reot_mm
from reot_mm.cli import main
from reot_mm.runtime.launch import enable_amp
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import ROOT, drafted, free_port, logged, quick, run, saved, scene
from tests.tasks.detector.families import tiny

ON_GPU = torch.cuda.is_available()
pytestmark = pytest.mark.skipif(not (ON_GPU or os.getenv("REOT_REHEARSE")), reason="needs CUDA")


def trains_under_amp(cfg, metric):
    cfg.default_hooks.logger.interval = 1
    if ON_GPU:
        enable_amp(cfg)
    model = build_runner(cfg).train()
    assert next(model.parameters()).is_cuda == ON_GPU
    assert all(map(math.isfinite, logged(cfg.work_dir, "loss") + logged(cfg.work_dir, metric)))
    assert logged(cfg.work_dir, metric)
    return model


@pytest.mark.parametrize("loss", ["reot", "ldam", "cb_focal", "logit_adjustment"])
def test_a_classifier_trains_under_amp(classifier, loss):
    trains_under_amp(with_method(classifier, loss), "accuracy/few")


def test_pretraining_under_amp(pretraining):
    trains_under_amp(with_method(pretraining, "tsc"), "knn/top1")


@pytest.mark.parametrize("loss", ["reot", "reot:background=joint", "seesaw", "eqlv2"])
def test_a_detector_trains_under_amp(detector, loss):
    detector.default_hooks.fixed_ap = dict(type="FixedAPHook")
    trains_under_amp(with_method(detector, loss), "lvis/segm_fixed_AP")


@pytest.mark.parametrize(
    ("family", "loss"),
    [("RetinaNet", "efl"), ("FCOS", "reot"), ("DINO", "federated"), ("DETR", "reot")],
)
def test_dense_and_query_heads_train_under_amp(coco, local_weights, family, loss):
    trains_under_amp(tiny(coco, family, loss), "coco/bbox_APr")


@pytest.mark.parametrize(
    ("job", "recipe"),
    [("classifier", "--freeze"), ("classifier", "--adapt"), ("detector", "--freeze")],
)
def test_a_recipe_trains_predicts_as_on_a_cpu_and_exports(squares, coco, local_vit, job, recipe):
    flags = [recipe, "--backbone", "test_vit", "--image-size", 96]
    cfg = quick(drafted(coco if job == "detector" else squares, *flags))
    if "namer" in cfg.model:
        cfg.model.namer.update(crop_size=32, backbone=["resnet10t"])
    cfg.optim_wrapper.optimizer.lr = 1e-6
    model = trains_under_amp(cfg, "coco/segm_AP" if job == "detector" else "accuracy/top1")
    torch.save(model.state_dict(), "a.pth")
    loaded = [reot_mm.load(saved(cfg, "."), "a.pth", device=each) for each in ("auto", "cpu")]
    options = dict(threshold=0.001) if job == "detector" else {}
    (here,), (on_cpu,) = (each.predict([scene(1)], **options) for each in loaded)
    assert max(here.scores) == pytest.approx(max(on_cpu.scores), abs=0.02)
    assert loaded[0].export("out", onnx=True).onnx_error < 1e-3


def test_compare(classifier, tmp_path):
    flags = ["--losses", "stock", "reot", "--seeds", "0", "--work-dir", str(tmp_path / "runs")]
    assert main(["compare", saved(classifier, tmp_path), *flags]) == 0
    assert len(list(tmp_path.glob("runs/runs/*/result.json"))) == 2


@pytest.mark.skipif(not ON_GPU, reason="needs CUDA")
def test_a_detector_trains_with_nccl_and_resumes(detector, tmp_path):
    config = saved(detector, tmp_path)
    run("bash", ROOT / "tools/dist_train.sh", config, 1, "--amp", PORT=free_port())
    more = ["--resume", "--amp", "--cfg-options", "train_cfg.max_iters=4"]
    assert main(["train", config, *more]) == 0
    assert logged(detector.work_dir, "iter") == [1, 2, 3, 4]
