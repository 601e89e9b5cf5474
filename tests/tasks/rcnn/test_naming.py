"""The naming stage. Its crops are read by a small network with random weights."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.fileio import load
from mmengine.hub import get_config
from mmengine.structures import InstanceData

from reot_mm.cli import main
from reot_mm.core.discriminant import photo_weights
from reot_mm.core.exemplars import capped
from reot_mm.data.crops import square_crops
from reot_mm.operators import uses_stand_ins
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.distributed import torchrun
from reot_mm.tasks.detector.objects import one_label_each
from reot_mm.tasks.rcnn.naming import RCNNNaming
from reot_mm.tasks.rcnn.naming.namer import Namer
from reot_mm.workflows.demo.config import digits_config
from reot_mm.workflows.demo.digits import write_digit_scenes
from reot_mm.workflows.evaluate import score_checkpoint
from reot_mm.workflows.methods import plan_method, with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, logged, quick, run, saved

pytestmark = pytest.mark.usefixtures("local_weights")
NAMER = "namer:backbone=resnet10t,crop_size=32"


def without_masks(cfg):
    cfg.model.roi_head.update(mask_head=None, mask_roi_extractor=None)
    cfg.val_evaluator.metric = "bbox"
    return cfg


@pytest.mark.one_stack
def test_the_namer_beats_its_detector_on_a_long_tail(tmp_path):
    categories = write_digit_scenes(tmp_path, colours=2, train_images=120, val_images=40)
    cfg = without_masks(digits_config(tmp_path, categories))
    cfg.train_cfg.update(max_iters=120, val_interval=120)
    cfg.default_hooks.checkpoint.interval = 120
    cfg.default_hooks.fixed_ap = dict(type="FixedAPHook")
    cfg.update(randomness=dict(seed=0), work_dir="work")
    build_runner(cfg).train()
    flags = [
        "--out",
        "named",
        "--backbone",
        "resnet10t",
        "--loss",
        "namer:crop_size=64,encoder=None",
    ]
    assert main(["namer", saved(cfg, "."), "work/iter_120.pth", *flags]) == 0
    assert main(["test", "named/config.py", "named/named.pth", "--work-dir", "tested"]) == 0
    (named,) = (json.loads(path.read_text()) for path in Path("tested").glob("*/2*.json"))
    for metric in ("fixed_AP", "fixed_APr", "macro_F1"):
        (alone,) = logged("work", f"lvis/bbox_{metric}")
        assert named[f"lvis/bbox_{metric}"] > alone + 0.05


def test_a_crop_is_square_rgb_and_knows_its_box():
    photo = np.zeros((100, 200, 3), np.uint8)
    photo[0:20, 40:120] = (250, 20, 10)  # at the upper edge
    (crop,) = torch.from_numpy(square_crops(photo, np.array([[40.0, 0, 120, 20]]), 96))
    inside = crop[3].bool()
    assert inside.sum() == 80 * 20 and (torch.tensor([250, 20, 10]) == crop[:3, inside].T).all()
    assert crop[:3, 0, 0].tolist() == [124, 116, 104] and not crop[:3, -1].any()


def test_a_weaker_prior_adds_the_class_sizes_back():
    namer = Namer(4, "resnet10t")
    namer.directions.normal_()
    namer.whitening.normal_()
    namer.counts.copy_(torch.tensor([200, 30, 5, 0]))
    points = torch.randn(9, len(namer.centre))
    (full, familiar), namer.strength = namer.opinion(points), 0.25
    expected = 0.75 * torch.tensor([200, 30, 5, 1]).log().expand(9, 4)
    torch.testing.assert_close(namer.opinion(points), (full + expected, familiar))


def test_the_cap_spreads_a_class_over_its_photos():
    labels, photos = np.array([0] * 33 + [1] * 2), np.array([0] * 30 + [1, 2, 3, 3, 3])
    rows = capped(labels, photos, 5)
    assert sorted(photos[rows][labels[rows] == 0]) == [0, 0, 1, 2, 3] and len(rows) == 7
    assert photo_weights(labels, photos)[[0, 30, 32, 34]] ** -2 == pytest.approx([30, 1, 1, 2])


def test_an_object_is_cropped_once_and_keeps_its_objectness(monkeypatch):
    namer, cropped = Namer(2, "resnet10t"), []
    namer.counts += 1
    monkeypatch.setattr(namer, "describe", lambda _, boxes: cropped.append(boxes) or boxes)
    monkeypatch.setattr(
        namer, "logits", lambda x: torch.tensor([[0.1, 0.9]]).log().expand(len(x), 2)
    )
    boxes = torch.tensor([[1.0, 0, 11, 10], [0, 0, 10, 10], [50, 0, 60, 10]])
    scores = torch.tensor([[0.3, 0.1, 0.6], [0.6, 0.2, 0.2], [0.04, 0.01, 0.95]])
    namer.bars.fill_(0)
    found, familiarity = namer.rescored(None, boxes, scores)
    assert (familiarity < 0).tolist() == [True, True, False]
    assert [each.tolist() for each in cropped] == [[[0, 0, 10, 10]]]
    odds = (9 / 3) ** 0.5
    assert (found[:2, 1] / found[:2, 0]).tolist() == pytest.approx([odds] * 2)
    torch.testing.assert_close(found.sum(1), torch.ones(3))
    assert torch.equal(found[2], scores[2]) and torch.equal(found[:, 2], scores[:, 2])


def as_cascade(cfg):
    stages = get_config("mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py").model.train_cfg
    roi = cfg.model.roi_head
    roi.update(type="CascadeRoIHead", num_stages=3, stage_loss_weights=[1, 0.5, 0.25])
    roi.bbox_head = [roi.bbox_head] * 3
    cfg.model.update(type="CascadeRCNN")
    cfg.model.train_cfg.rcnn = [dict(each, mask_size=14) for each in stages.rcnn]


def with_a_box_for_each_class(cfg):
    cfg.model.roi_head.bbox_head.reg_class_agnostic = False
    if not uses_stand_ins():
        cfg.model.test_cfg.rcnn.nms = dict(type="soft_nms", iou_threshold=0.5)


@pytest.mark.parametrize("change", [as_cascade, with_a_box_for_each_class, without_masks])
def test_any_rcnn_crops_the_photo_itself_and_at_weight_0_is_unchanged(detector, change):
    change(detector)
    detector.val_dataloader.dataset.pipeline[1].scale_factor = 0.5
    detector.val_dataloader.batch_size = 2
    runner = build_runner(with_method(detector, f"stock+{NAMER},weight=0"))
    model, seen = runner.train().eval(), []
    describe = model.namer.describe
    model.namer.describe = lambda *given: seen.append(given) or describe(*given)
    alone = build_runner(with_method(detector, "stock")).model.eval()
    alone.load_state_dict(model.state_dict(), strict=False)
    with torch.no_grad():
        named, plain = (x.val_step(next(iter(runner.val_dataloader)))[1] for x in (model, alone))
    assert "photo" not in named and len(named.pred_instances) == 15
    torch.testing.assert_close(named.pred_instances.scores, plain.pred_instances.scores)
    photo, boxes = seen[1]
    assert photo.shape == (96, 96, 3) and 48 < boxes.max() <= 96


def test_a_mirrored_view_names_the_mirrored_crops(detector):
    cfg = with_method(without_masks(detector), f"stock+{NAMER}")
    cfg.test_evaluator.metric, cfg.default_hooks.checkpoint.interval = "bbox", 2
    build_runner(cfg).train()
    photos, describe = [], Namer.describe
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Namer, "describe", lambda *x: photos.append(x[1]) or describe(*x))
        score_checkpoint(cfg, f"{cfg.work_dir}/iter_2.pth", out="a.pkl", tta=True)
    assert np.array_equal(photos[0][:, ::-1], photos[5]) and "photo" not in load("a.pkl")[0]


def test_the_default_detector_trains_resumes_predicts_and_exports(coco, capsys):
    cfg = quick(drafted(coco, "--freeze", "--backbone", "resnet10t", "--image-size", 64))
    assert cfg.model.namer == dict(backbone="resnet10t") and cfg.val_evaluator.rare_by == "photos"
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", interval=1)
    cfg.model.namer.update(crop_size=32)
    cfg.optim_wrapper.optimizer.lr = 1e-6  # so that it still finds something
    config = saved(cfg, ".")
    assert main(["train", config]) == 0
    assert main(["train", config, "--resume", "--cfg-options", "train_cfg.max_epochs=2"]) == 0
    assert capsys.readouterr().out.count("Fitted the classes") == 1
    first, last = (read_checkpoint(f"work/epoch_{n}.pth")["state_dict"] for n in (1, 2))
    assert first["namer.directions"].any()
    assert torch.equal(first["namer.directions"], last["namer.directions"])

    model = ["work/config.py", "work/epoch_2.pth"]
    scores = []
    for row in ("stock", "stock+namer:strength=0", "stock+no_namer"):
        flags = ["--threshold", "0", "--loss", row, "--out", f"{len(scores)}.json"]
        assert main(["predict", *model, str(coco / "val/1.png"), *flags]) == 0
        scores.append(json.loads(Path(flags[-1]).read_text())["annotations"][0]["score"])
    assert len(set(scores)) == 3
    assert main(["export", *model, "--out", "out"]) == 0
    assert "class NamingRCNN" in next(Path("out").glob("parts_*.py")).read_text()


@pytest.fixture
def offline(local_weights, tmp_path, monkeypatch):
    """The processes that a test starts also read the local weights."""
    (site := tmp_path / "site").mkdir()
    (site / "local_weights.py").write_text(
        "import timm\ntimm.models._registry._model_pretrained_cfgs['resnet10t'].file = "
        f"{str(tmp_path / 'weights.pth')!r}"
    )
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    return dict(imports=["reot_mm", "local_weights"])


@pytest.mark.one_stack
def test_two_ranks_fit_the_namer_that_one_does(detector, offline):
    cfg = with_method(detector, f"reot+{NAMER}")
    cfg.custom_imports, cfg.default_hooks.checkpoint.interval = offline, 2
    run(
        sys.executable,
        *torchrun(2),
        "-m",
        "reot_mm",
        "train",
        saved(cfg, "."),
        "--launcher=pytorch",
    )
    shared = read_checkpoint(f"{cfg.work_dir}/iter_2.pth")["state_dict"]
    assert len(logged(cfg.work_dir, "lvis/segm_AP")) == 1
    for name, weight in build_runner(cfg).train().namer.named_parameters(recurse=False):
        torch.testing.assert_close(shared[f"namer.{name}"], weight)


@pytest.mark.one_stack
def test_rows_that_differ_in_their_namer_share_a_detector(detector, offline):
    cfg = with_method(detector, f"stock+{NAMER}")
    cfg.custom_imports = offline
    rows = ["stock+no_namer", "stock", "stock+norcal+namer:strength=0"]
    assert main(["compare", saved(cfg, "."), "--seeds", "0", "--jobs", "1", "--losses", *rows]) == 0
    kept = sorted(path.name for path in Path("work_dirs/compare").glob("runs/*/*.pth"))
    assert kept == ["iter_2.pth", "named.pth", "named.pth", "rebalanced.pth"]
    runs = json.loads(Path("work_dirs/compare/comparison.json").read_text())["runs"]
    assert all("lvis/segm_fixed_AP" in run["scores"] for run in runs)
    last = Path("work_dirs/compare", runs[-1]["folder"])
    assert Config.fromfile(str(last / "config.py")).model.namer.strength == 0


def test_a_plain_config_shares_its_own_run_with_its_namer(detector):
    plain, named = (plan_method(detector, row) for row in ("stock", f"{NAMER}+stock"))
    assert named.earlier().to_dict() == plain.to_dict()


def test_half_a_config_is_refused(detector):
    cfg = with_method(detector, f"stock+{NAMER}")
    cfg.default_hooks.namer = None
    with pytest.raises(RuntimeError, match="FitNamerHook"):
        build_runner(cfg).train()
    cfg.val_dataloader.dataset.pipeline.pop(1)
    with pytest.raises(ValueError, match="KeepPhoto"):
        build_runner(cfg).train()


def test_each_object_has_one_label_and_its_runner_up():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11], [6, 0, 16, 10]])
    found = InstanceData(
        bboxes=boxes, scores=torch.tensor([0.25, 0.5, 0.125, 0.375]), labels=torch.arange(4)
    )
    objects = one_label_each(found)
    assert objects.labels.tolist() == [1, 3] and objects.second_labels.tolist() == [0, -1]
    assert objects.second_scores.tolist() == [0.25, 0] and len(one_label_each(found[:0])) == 0


def test_what_came_with_an_encoder_goes_with_it():
    naming = RCNNNaming()
    namer = naming.with_settings(None, dict(weight=0.6))
    assert namer.model["min_objectness"] == 0.2 and isinstance(namer.model["backbone"], str)
    assert naming.with_settings(namer, dict(encoder=None)).model == dict(encoder=None, weight=0.6)
