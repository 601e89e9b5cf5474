import copy
import json
import math
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS
from PIL import Image

from reot_mm.cli import main
from reot_mm.losses.placement import find_losses
from reot_mm.metrics.detections import Detections
from reot_mm.patches import variant
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.config_parts import parts_of
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.configs import SHIPPED, load_config
from reot_mm.runtime.distributed import torchrun
from reot_mm.runtime.preflight import PreflightHook
from reot_mm.tasks import family_of
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, inspected, logged, quick, run
from tests.tasks.detector.families import BASES, shrunk, tiny

pytestmark = pytest.mark.usefixtures("local_weights")


@pytest.mark.parametrize("family", BASES)
def test_a_family_trains_predicts_and_runs_without_the_plugin(coco, capsys, family):
    write_config(Path("tiny.py"), cfg := tiny(coco, family))
    has_fixed_ap = family_of(cfg).add_fixed_ap(cfg) is None
    (loss,) = (each.loss for each in find_losses(build_runner(cfg).train()))
    assert loss.class_counts == list(inspected(capsys, coco, "--no-decode").values())
    assert len(logged("work", "loss")) == 4 and all(map(math.isfinite, logged("work", "loss")))
    masks = family in ("RTMDet-Ins", "Mask2Former")
    assert len(logged("work", "coco/segm_APr")) == masks
    assert len(logged("work", "coco/bbox_fixed_APr")) == has_fixed_ap == (not masks)

    trained = ["tiny.py", "work/epoch_2.pth"]
    assert (
        main(["predict", *trained, str(coco / "val"), "--out", "a.json", "--threshold", "0"]) == 0
    )
    assert len(json.loads(Path("a.json").read_text())["images"]) == 5
    # Export runs the stock inferencer in a process that cannot import this package.
    assert main(["export", *trained, "--out", "out"]) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "beside_transformers.py",
        "config.py",
        "decoder.py",
        "mmcv_operators.py",
        "weights.pth",
    ]
    stock = MODELS.build(Config.fromfile("out/config.py").model)
    stock.load_state_dict(read_checkpoint(trained[1])["state_dict"], strict=True)


def initialised(cfg):
    """Until then, some of DINO's weights are whatever the memory held."""
    (runner := build_runner(cfg)).model.init_weights()
    return runner


def losses_of(cfg, weights=None):
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    runner = initialised(cfg)
    for place in find_losses(runner.model):
        place.loss.set_class_counts([50, 20, 9, 5, 3, 2, 1, 1, 1, 0])
        place.loss.fit_to(place)
    runner.message_hub.update_info("iter", 0)  # YOLOX reads it
    runner.model.load_state_dict(weights or runner.model.state_dict())
    return runner


@pytest.mark.parametrize("family", BASES)
def test_lam_0_is_the_stock_loss_and_lam_1_is_not(coco, family):
    cfg, found, weights, batch = tiny(coco, family), [], None, None
    for method in ("stock", "reot:lam=0", "reot"):
        runner = losses_of(with_method(cfg, method), weights)
        loader, weights = batch or runner.train_dataloader, runner.model.state_dict()
        batch = batch or loader.collate_fn([loader.dataset[1], loader.dataset[2]])
        torch.manual_seed(0)
        with torch.no_grad():
            data = runner.model.data_preprocessor(copy.deepcopy(batch), True)
            found.append(float(runner.model.parse_losses(runner.model(**data, mode="loss"))[0]))
    assert found[1] == pytest.approx(found[0], rel=1e-6) and found[2] != found[0]


@pytest.mark.one_stack
@pytest.mark.parametrize("family", ["FCOS", "DETR"])
def test_two_ranks(coco, family):
    write_config(Path("tiny.py"), cfg := tiny(coco, family))
    run(sys.executable, *torchrun(2), "-m", "reot_mm", "train", "tiny.py", "--launcher", "pytorch")
    assert len(logged("work", "coco/bbox_AP")) == 1 and logged("work", "lam") == [1, 1]
    stock = MODELS.build(with_method(cfg, "stock").model | dict(_scope_="mmdet"))
    stock.load_state_dict(read_checkpoint("work/epoch_2.pth")["state_dict"], strict=True)


@pytest.mark.parametrize("family", ["DETR", "Mask2Former"])
def test_rebalance_lowers_each_bias_by_its_count(coco, capsys, family):
    write_config(Path("tiny.py"), cfg := tiny(coco, family, "stock"))
    torch.save(dict(state_dict=(before := initialised(cfg).model.state_dict())), "a.pth")
    assert main(["rebalance", "tiny.py", "a.pth", "--strength", "0.5", "--no-score"]) == 0
    after = read_checkpoint("a-rebalanced.pth")["state_dict"]
    (key,) = (key for key in before if not torch.equal(before[key], after[key]))
    counts = torch.tensor([*inspected(capsys, coco, "--no-decode").values(), 1.0]).clamp(min=1)
    torch.testing.assert_close(after[key], before[key] - 0.5 * counts.log())


@pytest.mark.parametrize("family", ["FCOS", "DETR", "DINO", "YOLOX"])
def test_the_unlimited_detections_start_with_the_models_own(coco, family):
    runner = initialised(cfg := tiny(coco, family, "stock"))
    model, loader = runner.model.eval(), runner.val_dataloader
    for part in parts_of(model.bbox_head.test_cfg):
        part.update(dict(score_thr=0, nms_pre=10**6) if "score_thr" in part else {})
    twin = variant(model, predict=family_of(cfg).unlimited(model, {}))
    with torch.no_grad():
        (sample,) = twin.val_step(loader.collate_fn([loader.dataset[1]]))
    own, every = sample.pred_instances, sample.unlimited_instances
    assert len(every) >= len(own) > 0 and len(every.labels.unique()) == 10
    for box, score, label in zip(own.bboxes, own.scores, own.labels, strict=True):
        same = (every.labels == label) & ((every.scores - score).abs() < 1e-6)
        assert torch.isclose(every.bboxes[same], box, atol=1e-3).all(1).any()


@pytest.mark.parametrize("loss", ["federated:classes=4", "efl"])
@pytest.mark.one_stack
def test_the_light_fcos_trains_with_a_baseline_and_exports(coco, loss):
    flags = ("--family", "dense", "--backbone", "resnet10t", "--image-size", 64, "--freeze")
    cfg = with_method(quick(drafted(coco, *flags)), loss)
    torch.save(build_runner(cfg).train().state_dict(), "a.pth")
    assert len(logged("work", "coco/bbox_macro_F1")) == 1
    assert with_method(cfg, "reot").model == load_config("mine.py").model
    if loss == "efl":  # it has state of its own
        assert main(["export", "mine.py", "a.pth", "--loss", loss, "--out", "out"]) == 0


def test_counts_are_the_shares_that_mosaic_and_mixup_draw(coco):
    runner = build_runner(tiny(coco, "YOLOX"))
    runner.call_hook("before_run")
    runner.call_hook("before_train")
    mixed, drawn = runner.train_dataloader.dataset, Counter()
    for index in list(range(len(mixed))) * 30:
        partners = [*mixed.pipeline[0].get_indexes(mixed.dataset), index]
        for each in partners:
            objects = mixed.dataset.get_data_info(each % len(mixed))["instances"]
            drawn.update(x["bbox_label"] for x in objects if not x["ignore_flag"])
    counts = runner.model.bbox_head.loss_cls.class_counts
    shares = [drawn[label] / drawn.total() for label in range(len(counts))]
    assert [n / sum(counts) for n in counts] == pytest.approx(shares, abs=0.02)


def test_resampling_outside_the_mixing_is_refused(coco):
    cfg = tiny(coco, "YOLOX")
    with pytest.raises(ValueError, match="Resample inside it"):
        with_method(cfg, "stock+repeat_factors")
    cfg.train_dataloader.sampler = dict(type="RepeatFactorSampler", threshold=0.9)
    with pytest.raises(ValueError, match="Resample inside it"):
        build_runner(cfg).train()


def test_an_image_without_objects_is_no_proof_of_an_unused_loss(coco):
    cfg = tiny(coco, "YOLOX")
    runner = losses_of(cfg)
    runner.train_dataloader.dataset.update_skip_type_keys(["Mosaic", "RandomAffine", "MixUp"])
    assert not len(runner.train_dataloader.dataset.dataset[0]["gt_bboxes"])
    PreflightHook().before_train(runner)


def test_pasted_objects_are_trained_on_with_polygons_and_after_a_switch(coco):
    cfg = tiny(coco, "RTMDet-Ins")
    steps = [
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations", with_mask=True, poly2mask=False),
    ]
    cfg.custom_hooks = [dict(type="PipelineSwitchHook", switch_epoch=0, switch_pipeline=steps)]
    runner = build_runner(with_method(cfg, "reot+paste"))
    runner.call_hook("before_train_epoch")
    dataset = runner.train_dataloader.dataset
    for index, pastes in dataset._pastes.items():
        sample = dataset[index]
        assert not sample["gt_ignore_flags"][-len(pastes) :].any()
        assert (sample["img"] != dataset.pipeline.transforms[0](dict(sample))["img"]).any()
    assert dataset._pastes


@pytest.mark.parametrize("loss", ["federated:classes=4", "efl"])
def test_fsaf_trains_with_the_focal_baselines(coco, loss):
    build_runner(quick(tiny(coco, "fsaf/fsaf_r50_fpn_1x_coco.py", loss))).train()
    assert math.isfinite(*logged("work", "loss"))


@pytest.mark.parametrize("family", ["FCOS", "RTMDet-Ins"])
def test_find_rare_looks_below_the_threshold_and_makes_no_large_mask(coco, family, monkeypatch):
    cfg = tiny(coco, family, "stock")
    cfg.model.test_cfg.score_thr = 0.99
    write_config(Path("tiny.py"), cfg)
    torch.save(initialised(cfg).model.state_dict(), "a.pth")
    Image.new("RGB", (3000, 2000), "grey").save("photo.png")
    sizes, interpolate = [], torch.nn.functional.interpolate
    monkeypatch.setattr(
        "torch.nn.functional.interpolate",
        lambda *x, **y: sizes.append((out := interpolate(*x, **y)).shape[-1]) or out,
    )
    assert main(["predict", "tiny.py", "a.pth", "photo.png", "--find-rare", "1"]) == 0
    assert "photo.png" in Path("photo-rare.csv").read_text() and max(sizes) < 1000


def test_ddq_gives_no_fixed_ap(coco):
    cfg = drafted(coco, "--base", "mmdet::ddq/ddq-detr-4scale_r50_8xb2-12e_coco.py")
    assert "DDQDETRHead" in family_of(cfg).add_fixed_ap(cfg)


@pytest.mark.parametrize("family", ["RTMDet-Ins", "Mask2Former"])
def test_masks_have_the_size_of_a_photo_that_is_not_square(coco, family):
    write_config(Path("tiny.py"), cfg := tiny(coco, family, "stock"))
    torch.save(initialised(cfg).model.state_dict(), "a.pth")
    Image.new("RGB", (300, 205), "grey").save("photo.png")
    flags = ["--out", "a.json", "--threshold", "0", "--show-dir", "shown"]
    assert main(["predict", "tiny.py", "a.pth", "photo.png", *flags]) == 0
    found = json.loads(Path("a.json").read_text())["annotations"]
    assert {tuple(each["mask_rle"]["size"]) for each in found} == {(205, 300)}


def test_a_metric_finishes_short_masks_and_missing_boxes():
    masks = torch.zeros(1, 20, 29, dtype=torch.bool)
    masks[0, 5:10, 2:8] = True
    found = dict(masks=masks, bboxes=torch.zeros(1, 4), scores=torch.ones(1), labels=torch.ones(1))
    stored = Detections.from_sample(dict(img_id=1, ori_shape=(20, 30), pred_instances=found))
    assert stored.mask_size == (20, 30) and stored.boxes.tolist() == [[2, 5, 6, 5]]
    assert stored.labels.dtype == "int64"


def test_a_head_that_cannot_be_served_is_refused_by_name(coco, capsys):
    assert main(["init", str(coco), "--base", "mmdet::ssd/ssd300_coco.py"]) == 1
    assert "SSDHead cannot take a prior" in capsys.readouterr().err
    with pytest.raises(ValueError, match="TOODHead gets probabilities"):
        build_runner(tiny(coco, "tood/tood_r50_fpn_1x_coco.py")).train()
    with pytest.raises(ValueError, match="has QualityFocalLoss"):
        build_runner(tiny(coco, "RTMDet", "efl"))
    cfg = tiny(coco, "RetinaNet")
    cfg.model.bbox_head.update(type="FreeAnchorRetinaHead", pre_anchor_topk=5)
    with pytest.raises(ValueError, match="FreeAnchorRetinaHead never calls"):
        build_runner(cfg).train()


def test_an_unmeasured_sigmoid_head_keeps_its_own_loss(coco):
    for family in ("RetinaNet", "DINO"):
        cfg = drafted(coco, "--base", f"mmdet::{BASES[family]}", "--force")
        assert cfg.model.bbox_head.loss_cls.type == "FocalLoss"


@pytest.mark.parametrize("family", ["FCOS", "Mask2Former"])
def test_a_shipped_lvis_config_trains_and_validates(scenes, family):
    (path,) = SHIPPED.glob(f"lvis/{family.lower()}_*.py")
    cfg = shrunk(load_config(path, dict(work_dir="work")), family)
    family_of(cfg).set_class_count(cfg, 10)
    cfg.train_dataloader.dataset.dataset.update(
        data_root=str(scenes[0]), ann_file="train.json", indices=2
    )
    cfg.val_dataloader.dataset.update(data_root=str(scenes[0]), ann_file="val.json")
    cfg.val_evaluator.ann_file = str(scenes[0] / "val.json")
    cfg.train_dataloader.num_workers = cfg.val_dataloader.num_workers = 0
    (loss,) = (each.loss for each in find_losses(build_runner(cfg).train()))
    assert len(loss.class_counts) == 10 and len(logged("work", "lvis/bbox_AP")) == 1
