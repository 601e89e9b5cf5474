import pytest
import torch

from reot_mm.features.language import encoder_setting
from reot_mm.losses.placement import find_losses
from reot_mm.runtime.configs import SHIPPED, load_config
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner

CONFIGS = sorted(path.stem for path in SHIPPED.glob("lvis/*rcnn*.py"))


def on_scenes(name, scenes, work_dir):
    """A shipped LVIS config, with a narrow model and our ten classes."""
    folder, cfg = scenes[0], load_config(name)
    model = cfg.model
    model.backbone.update(init_cfg=None, base_channels=4, stem_channels=4)
    model.neck.update(in_channels=[16, 32, 64, 128], out_channels=8)
    model.rpn_head.update(in_channels=8, feat_channels=8)
    roi = model.roi_head
    roi.bbox_roi_extractor.out_channels = roi.mask_roi_extractor.out_channels = 8
    roi.mask_head.update(in_channels=8, conv_out_channels=8, num_classes=10)
    for head in roi.bbox_head if isinstance(roi.bbox_head, list) else [roi.bbox_head]:
        assert head.num_classes == 1203
        head.update(in_channels=8, fc_out_channels=8, num_classes=10)
        if "num_classes" in head.loss_cls:
            head.loss_cls.num_classes = 10
    model.train_cfg.rpn_proposal.max_per_img = model.test_cfg.rpn.max_per_img = 10
    training = cfg.train_dataloader.dataset.dataset
    training.update(data_root=str(folder), ann_file="train.json", indices=4)
    training.pipeline[2] = dict(type="Resize", scale=(64, 64))
    cfg.val_dataloader.dataset.update(data_root=str(folder), ann_file="val.json")
    next(step for step in cfg.val_dataloader.dataset.pipeline if "scale" in step).scale = (64, 64)
    if "namer" in model:
        model.namer.update(backbone="resnet10t", crop_size=32)
        model.namer.names.synonyms = str(folder / "val.json")
    cfg.val_evaluator.ann_file = str(folder / "val.json")
    cfg.train_dataloader.num_workers = cfg.val_dataloader.num_workers = 0
    cfg.train_cfg.update({"max_iters" if "max_iters" in cfg.train_cfg else "max_epochs": 2})
    cfg.train_cfg.val_interval = 5
    cfg.load_from, cfg.work_dir = None, str(work_dir)
    return cfg


@pytest.mark.parametrize("name", CONFIGS)
def test_trains_and_validates(name, scenes, tmp_path, local_weights, tiny_encoder):
    cfg = on_scenes(name, scenes, tmp_path)
    if "namer" in cfg.model:
        cfg.model.namer.encoder = encoder_setting(str(tiny_encoder))
    runner = build_runner(cfg)
    model = runner.train()
    stages = 3 if "cascade" in name else 1
    assert len(list(find_losses(model))) == (stages if "reot" in name else 0)
    assert type(runner.val_evaluator.metrics[0]).__name__ == "FastLVISMetric"
    assert 0 <= runner.val()["lvis/segm_AP"] <= 1


@pytest.mark.parametrize("name", CONFIGS)
def test_learning_rate_drops_within_the_run(name):
    cfg = load_config(name)
    length = cfg.train_cfg.get("max_epochs") or cfg.train_cfg.max_iters
    expected = {"1x": (12, [8, 11]), "2x": (24, [16, 22]), "22k": (22000, [11000, 18000])}
    drops = cfg.param_scheduler[1]
    assert (length, drops.milestones) == expected[name.split("_")[-2].split("-")[-1]]
    assert drops.end == length and drops.by_epoch == (length < 100)


def test_second_stage_trains_only_the_classifier(scenes, tmp_path):
    name = "mask-rcnn_r50_fpn_reot-paper-classifier_8xb1-22k_lvis-v1"
    runner = build_runner(on_scenes(name, scenes, tmp_path))
    runner._init_model_weights()
    before = {key: value.clone() for key, value in runner.model.state_dict().items()}
    runner._init_model_weights = lambda: None
    after = runner.train().state_dict()
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == {f"roi_head.bbox_head.fc_cls.{part}" for part in ("weight", "bias")}


def test_cascade_baseline_swaps_every_stage():
    cfg = with_method(load_config(next(name for name in CONFIGS if "cascade" in name)), "softmax")
    assert [head.loss_cls.type for head in cfg.model.roi_head.bbox_head] == ["CrossEntropyLoss"] * 3
    assert "q_scheduler" not in cfg.default_hooks
