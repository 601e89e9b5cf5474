from pathlib import Path

import pytest
import torch

from reot_mm.cli import main
from reot_mm.metrics import matching
from reot_mm.workflows.evaluate import score_checkpoint
from reot_mm.workflows.runners import build_runner
from reot_mm.workflows.score import score_files
from tests.helpers import logged, saved, tiny_detector


@pytest.fixture(scope="module")
def weights(scenes, tmp_path_factory):
    """Trained just enough to find something."""
    cfg = tiny_detector(*scenes, tmp_path_factory.mktemp("trained"))
    cfg.train_cfg.update(max_iters=50, val_interval=25)
    cfg.default_hooks.fixed_ap = dict(type="FixedAPHook")
    build_runner(cfg).train()
    assert [len(logged(cfg.work_dir, f"lvis/segm_{key}")) for key in ("AP", "fixed_AP")] == [2, 1]
    return f"{cfg.work_dir}/iter_50.pth"


@pytest.mark.parametrize(
    ("head", "limit"), [("StandardRoIHead", 10_000), ("FastStandardRoIHead", 9)]
)
def test_equals_the_ap_of_a_model_without_a_threshold_or_a_limit(
    detector, weights, tmp_path, monkeypatch, head, limit
):
    monkeypatch.setattr(matching, "FIXED_AP_LIMIT", limit)
    detector.model.roi_head.type = head
    detector.test_evaluator.metric = ["bbox", "segm"]
    detector.test_dataloader.batch_size = 2
    detector.test_dataloader.dataset.pipeline[1]["scale_factor"] = 1.25
    detector.model.test_cfg.rcnn.update(max_per_img=2, score_thr=0.05)
    plain = score_checkpoint(detector, weights)
    detector.default_hooks.fixed_ap = dict(type="FixedAPHook")
    ours = score_checkpoint(detector, weights)
    plain = {key: value for key, value in plain.items() if "pooled" not in key}
    torch.testing.assert_close({key: ours[key] for key in plain}, plain, equal_nan=True)

    detector.default_hooks.fixed_ap = None
    detector.model.test_cfg.rcnn.update(max_per_img=300, score_thr=0)
    detector.test_evaluator.outfile_prefix = str(tmp_path / "all")
    score_checkpoint(detector, weights)
    truth = Path(detector.test_evaluator.ann_file)
    (expected,) = score_files(truth, [tmp_path / "all.segm.json"], None)
    for key in ("bbox_fixed_AP", "segm_fixed_AP", "segm_pooled_AP"):
        assert ours[f"lvis/{key}"] == pytest.approx(expected.values[key], abs=1e-9)
    assert 0 < ours["lvis/bbox_fixed_AP"] != ours["lvis/bbox_AP"]


def test_a_metric_that_cannot_give_it_is_refused(detector, weights, tmp_path, capsys):
    detector.val_evaluator.type = detector.test_evaluator.type = "LVISMetric"
    assert main(["test", saved(detector, tmp_path), weights, "--fixed-ap"]) == 1
    assert "needs FastCocoMetric or FastLVISMetric" in capsys.readouterr().err
