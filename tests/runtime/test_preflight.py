"""What would stop a run later, or falsify its scores, stops it now with its cause."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from reot_mm.cli import main
from reot_mm.workflows.runners import build_runner
from tests.helpers import logged, saved


def refusal(capsys, *words):
    assert main(list(map(str, words))) == 1
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"model.roi_head.mask_head": dict(class_agnostic=False, num_classes=4)},
            "mask head's num_classes=10",
        ),
        ({"val_evaluator": dict(type="FastCocoMetric", class_counts=[1, 2])}, "each of 10 classes"),
        ({"model.test_cfg.rcnn": dict(_delete_=True, score_thr=0)}, "cannot validate"),
        ({"val_dataloader.dataset.data_prefix.img": "elsewhere"}, "1.png is missing"),
        ({"model.roi_head.mask_head": None, "model.roi_head.mask_roi_extractor": None}, "masks"),
    ],
)
def test_no_step_is_taken(detector, tmp_path, capsys, options, message):
    detector.merge_from_dict(options)
    assert message in refusal(capsys, "train", saved(detector, tmp_path))
    assert not logged(detector.work_dir, "loss")


@pytest.mark.parametrize(
    ("kind", "field"), [("LVISV1Dataset", "coco_url"), ("CocoDataset", "area")]
)
def test_a_field_that_a_stock_dataset_needs_is_named(detector, coco, tmp_path, capsys, kind, field):
    contents = json.loads((coco / "train.json").read_bytes())
    for entry in contents["images"] + contents["annotations"]:
        entry.pop(field, None)
    (coco / "train.json").write_text(json.dumps(contents))
    detector.train_dataloader.dataset.update(type=kind, ann_file=str(coco / "train.json"))
    assert f"has no `{field}`" in refusal(capsys, "train", saved(detector, tmp_path))


@pytest.mark.one_stack
def test_an_unsorted_test_folder_is_found_before_a_comparison_trains(
    classifier, squares, tmp_path, capsys
):
    (tmp_path / "val").mkdir()
    shutil.copy(squares / "test/a/0.png", tmp_path / "val")
    (tmp_path / "test.txt").write_text("val/a/0.png 0\n")
    pipeline = [dict(type="LoadImageFromFile"), dict(type="PackInputs")]
    classifier.test_dataloader.dataset = dict(
        type="ImageList", data_root=str(tmp_path), ann_file="test.txt", pipeline=pipeline
    )
    assert main(
        ["compare", saved(classifier, tmp_path), "--work-dir", str(tmp_path), "--seeds", "0"]
    )
    assert "sort that folder" in capsys.readouterr().err and not list(tmp_path.glob("runs/*/*.pth"))


@pytest.mark.parametrize("part", ["roi_head.mask_head", "rpn_head", "neck", "backbone.layer2"])
def test_a_checkpoint_without_a_part_is_not_scored(detector, tmp_path, capsys, part):
    weights = build_runner(detector).model.state_dict()
    torch.save({k: v for k, v in weights.items() if not k.startswith(part)}, tmp_path / "some.pth")
    said = refusal(capsys, "test", saved(detector, tmp_path), tmp_path / "some.pth")
    assert f"it lacks {part}" in said


@pytest.mark.parametrize("command", ["test {}", "train --resume {}", "rebalance {}"])
def test_a_damaged_or_newer_checkpoint_is_named(classifier, tmp_path, capsys, command):
    weights, path = build_runner(classifier).model.state_dict(), tmp_path / "given.pth"
    name, *rest = command.format(path).split()
    torch.save(dict(state_dict=weights, meta=dict(reot=dict(format=2))), path)
    said = refusal(capsys, name, saved(classifier, tmp_path), *rest)
    assert "has format 2" in said and "Upgrade" in said
    path.write_bytes(path.read_bytes()[:9000])
    assert "given.pth is damaged" in refusal(capsys, name, saved(classifier, tmp_path), *rest)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_damaged_image_is_named(detector, scenes, tmp_path, capsys, workers):
    root = Path(shutil.copytree(scenes[0], tmp_path / "scenes"))
    (root / "train/2.png").write_bytes(b"")
    detector.train_dataloader.update(batch_size=8, num_workers=workers)
    detector.train_dataloader.dataset.data_root = str(root)
    said = refusal(capsys, "train", saved(detector, tmp_path))
    assert said == f"reot train: {root}/train/2.png is not a whole image. Replace or remove it."


def test_a_batch_that_is_not_the_recipes_is_warned_of(classifier, tmp_path, capsys):
    classifier.auto_scale_lr = dict(base_batch_size=128)
    for flags, warned in (([], True), (["--auto-scale-lr"], False)):
        assert main(["train", saved(classifier, tmp_path), *flags]) == 0
        assert ("batch of 128, and this run's is 16" in capsys.readouterr().out) == warned


def test_out_of_memory_is_not_blamed_on_the_loss(detector, tmp_path, capsys):
    detector.model.roi_head.mask_roi_extractor.roi_layer.output_size = 2**20
    detector.model.test_cfg.rcnn.score_thr = 0.0
    said = refusal(capsys, "train", saved(detector, tmp_path))
    assert "Out of memory" in said and "Loss" not in said
