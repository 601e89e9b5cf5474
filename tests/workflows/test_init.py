import json
import shutil
from collections import Counter
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.runner import Runner

from reot_mm.cli import main
from reot_mm.data.counts import class_labels, distinct_counts
from reot_mm.runtime.config_source import source
from reot_mm.runtime.configs import SHIPPED, load_base
from reot_mm.tasks.image_recipes import resize
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import (
    drafted,
    edit_json,
    inspected,
    logged,
    quick,
    saved,
    served,
    write_class_folders,
)
from tests.tasks.molecule.molecules import csv_text

BACKBONE = ("--backbone", "resnet10t")
VIT = "deit_tiny_patch16_224"


pytestmark = pytest.mark.usefixtures("local_weights")


@pytest.mark.parametrize("masks", [True, False])
def test_a_coco_file_trains_on_what_inspect_counts(coco, capsys, masks):
    for split in () if masks else ("train", "val"):
        edit_json(
            coco / f"{split}.json", lambda c: [a.pop("segmentation") for a in c["annotations"]]
        )
    cfg = drafted(coco, *BACKBONE, "--image-size", 64)
    runner = build_runner(with_method(quick(cfg), "reot" if masks else "softmax"))
    runner.train()
    counts = inspected(capsys, coco)
    assert distinct_counts(runner.train_dataloader.dataset) == list(counts.values())
    assert len(logged("work", "coco/bbox_APr")) == 1
    assert len(logged("work", "coco/segm_APr")) == masks


def test_an_lvis_file_and_the_users_own_base(scenes, detector, tmp_path):
    loader = detector.train_dataloader
    loader.dataset = dict(type="RepeatDataset", times=2, dataset=loader.dataset)
    detector.model.roi_head.bbox_head.update(num_classes=3, loss_cls=dict(gamma=0.3))
    detector.default_hooks.checkpoint.save_best = "coco/bbox_mAP"
    cfg = drafted(scenes[0] / "train.json", "--base", saved(detector, tmp_path))
    loss = build_runner(cfg).train().roi_head.bbox_head.loss_cls
    assert loss.class_counts == [2 * category["instance_count"] for category in scenes[1]]
    assert loss.gamma == 0.3 and len(logged("work", "lvis/segm_APr")) == 1


def test_every_stage_of_a_stock_cascade_is_set(coco):
    cfg = drafted(coco, "--base", "mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py")
    heads = cfg.model.roi_head.bbox_head
    assert [(each.num_classes, each.loss_cls.type) for each in heads] == [(10, "REOTLoss")] * 3
    assert cfg.model.roi_head.mask_head.num_classes == 10 and cfg.model.backbone.depth == 50


def test_folders_with_odd_names_and_no_validation_set(squares, tmp_path, local_weights):
    root = shutil.copytree(squares / "train", tmp_path / "it's {mine}")
    (root / "a").rename(root / "\"'{{$HOME}} é")
    runner = build_runner(drafted(root, *BACKBONE, "--freeze", "--epochs", 1))
    model = runner.train()
    train, val = (each.dataset for each in (runner.train_dataloader, runner.val_dataloader))
    counts = model.head.loss_module.class_counts + np.bincount(class_labels(val))
    assert counts.tolist() == [110, 24, 6] and 15 < len(val) < 42
    assert len(logged("work", "accuracy/recall/\"'{{$HOME}} é")) == 1
    assert train[0]["inputs"].shape == val[0]["inputs"].shape == (3, 96, 96)
    for key, value in model.backbone.backbones[0].timm_model.state_dict().items():
        assert torch.equal(value, local_weights[key])


def test_a_list_under_a_stock_classifier(squares, tmp_path):
    for split in ("train", "val"):
        folder = squares / split.replace("val", "test")
        (tmp_path / f"{split}.txt").write_text(f"{folder}/a/0.png 0\n{folder}/c/1.png 2\n")
    cfg = drafted("train.txt", "--base", "mmpretrain::resnet/resnet18_8xb16_cifar10.py")
    assert build_runner(quick(cfg)).train().head.loss_module.class_counts == [1, 0, 1]


def test_molecules_and_overwriting(tmp_path, capsys):
    (tmp_path / "m.csv").write_text(csv_text())
    data = ("m.csv", "--label", "amine", "--label", "halide")
    tasks = build_runner(drafted(*data, "--epochs", 1)).train().head.tasks
    counts = [count for task in tasks for count in task.loss_module.class_counts]
    assert counts == list(inspected(capsys, *data).values())
    (tmp_path / "mine.py").write_text("edited = True\n")
    assert main(["init", *data, "--out", "mine.py"]) == 1
    assert (tmp_path / "mine.py").read_text() == "edited = True\n"
    assert main(["init", *data, "--out", "mine.py", "--force"]) == 0


@given(st.lists(st.text() | st.tuples(st.text(min_size=60)), max_size=8))
def test_text_stays_text(values):
    text = source(dict(values=values))
    assert eval(text) == dict(values=values) and "{" not in text


def test_small_classes_are_scored_and_no_batch_has_one_image(tmp_path, capsys):
    write_class_folders(tmp_path / "data", dict(a=100, b=2, c=1))
    drafted("data", *BACKBONE)
    for sample in json.loads(Path("mine.train.json").read_text())["data_list"][63:-2]:
        Path(sample["img_path"]).unlink()
    runner = build_runner(drafted("data", *BACKBONE, "--force"))
    assert "not scored: 'c'" in capsys.readouterr().out
    assert class_labels(runner.val_dataloader.dataset).tolist()[-2:] == [0, 1]
    assert len(runner.train_dataloader.dataset) == 65 and len(runner.train_dataloader) == 1


def test_the_bases_counts_are_not_kept_for_other_data(squares, classifier, tmp_path):
    classifier.model.head.loss.class_counts = [1, 1, 1]
    cfg = drafted(squares, "--base", saved(classifier, tmp_path))
    assert build_runner(cfg).train().head.loss_module.class_counts == [110, 24, 6]


def test_molecules_without_a_validation_split(tmp_path, capsys):
    (tmp_path / "train.csv").write_text(csv_text().replace(",val\n", ",train\n"))
    (tmp_path / "valid.csv").write_text(csv_text())
    cfg = drafted("train.csv", "--label", "amine", "--split-column", "set")
    said = capsys.readouterr().out
    assert "valid.csv is not read" in said and "test set is scored in its place" in said
    assert cfg.val_dataloader.dataset.split == "test"


@pytest.mark.parametrize("base", [[], ["--base", "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"]])
def test_a_frozen_vit_trains_at_a_size_of_its_own(coco, tmp_path, local_vit, base):
    cfg = quick(drafted(coco, "--backbone", VIT, "--freeze", *base))
    resize(cfg, (75, 75))
    build_runner(cfg).train()
    assert len(logged("work", "coco/segm_macro_F1")) == 1
    entries = Counter(path.parent for path in tmp_path.glob("work_dirs/feature_cache/*/*.npz"))
    # The photos' folder, and that of the namer's crops.
    assert not entries if base else len(entries) == 2 and 2 + 5 in entries.values()


@pytest.mark.parametrize("kind", ["file", "url", "published"])
def test_weights_of_other_classes_reset_only_the_class_layers(
    coco, detector, tmp_path, capsys, monkeypatch, kind
):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    detector.model.roi_head.bbox_head.num_classes = 3
    trained = build_runner(detector).model.state_dict()
    torch.save(dict(state_dict=trained), tmp_path / "zoo.pth")
    with served(tmp_path) as address:
        listed = dict(Config="configs/config.py", Weights=f"{address}/zoo.pth")
        (tmp_path / "metafile.yml").write_text(json.dumps(dict(Models=[listed])))
        weights = dict(file="zoo.pth", url=listed["Weights"], published="published")[kind]
        cfg = drafted(coco, "--base", saved(detector, tmp_path), "--weights", weights)
        assert "your classes: roi_head.bbox_head.fc_cls." in capsys.readouterr().out
        (runner := build_runner(cfg)).load_or_resume()
    started = runner.model.state_dict()
    assert {key for key in started if not torch.equal(started[key], trained[key])} == {
        "roi_head.bbox_head.fc_cls.weight",
        "roi_head.bbox_head.fc_cls.bias",
    }


def test_weights_of_another_model_and_an_unusable_backbone_are_refused(coco, detector, capsys):
    torch.save(build_runner(detector).model.state_dict(), "tiny.pth")
    for flags, message in (
        ([*BACKBONE, "--weights", "tiny.pth"], "or that config as --base"),
        (["--weights", "published", *BACKBONE], "needs a --base"),
        (["--backbone", "swin_tiny_patch4_window7_224"], "no channels-first feature pyramid"),
        (["--backbone", "resnet_18"], "no pretrained model"),
    ):
        assert main(["init", str(coco), "--out", "mine.py", *flags]) == 1
        assert message in capsys.readouterr().err and not Path("mine.py").exists()


@pytest.mark.parametrize("flags", [(), ("--family", "dense")])
def test_a_written_config_has_no_setting_that_nothing_reads(coco, flags):
    stock = load_base("mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py")
    ours = {"custom_imports", "metainfo", "on_gpu"}
    assert set(drafted(coco, *BACKBONE, *flags)) - {"work_dir"} == set(stock) | ours


@pytest.mark.parametrize("flags", [(), ("--adapt",), ("--fine-tune",)])
def test_nor_has_a_classifiers(tmp_path, flags):
    write_class_folders(tmp_path / "photos", dict(a=20, b=10))
    runtime = load_base(str(SHIPPED / "_base_/classifier_runtime.py"))
    written = set(drafted(tmp_path / "photos", *BACKBONE, *flags)) - set(runtime)
    assert written - set(signature(Runner).parameters) == {"metainfo", "on_gpu"}
