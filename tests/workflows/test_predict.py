import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmpretrain import ImageClassificationInferencer
from PIL import ExifTags, Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from reot_mm.cli import main
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.record import ModelRecord, amend
from reot_mm.runtime.threshold_hook import chosen_threshold, threshold_of
from reot_mm.workflows.find_rare import spread_over
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, edit_json, logged, quick, saved

pytestmark = pytest.mark.usefixtures("local_weights")
ALL = "--all-classes"
MODEL = ["tiny.py", "work/epoch_1.pth"]


def trained(*flags):
    cfg = quick(drafted(*flags, "--backbone", "resnet10t", "--image-size", 64))
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", interval=1, save_optimizer=False)
    cfg.randomness = dict(seed=0)
    if "roi_head" in cfg.model:
        cfg.model.namer.crop_size = 32
        cfg.optim_wrapper.optimizer.lr = 1e-6  # so that it still finds something
        cfg.model.test_cfg.rpn.max_per_img = cfg.model.test_cfg.rcnn.max_per_img = 8
    else:
        del cfg.train_dataloader["num_batch_per_epoch"]  # it would be fitted to that batch alone
    write_config(Path("tiny.py"), cfg)
    return build_runner(cfg).train()


def predict(source, out, *flags, model=MODEL):
    assert main(["predict", *model, *map(str, (source, "--out", out, *flags))]) == 0
    if out.endswith(".json"):
        return json.loads(Path(out).read_text())
    with open(out, encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_classifier_predicts_as_the_toolkit_does_and_goes_past_bad_files(squares, capsys):
    data = shutil.copytree(squares / "train", Path("data"))
    (data / "c").rename(data / "=$\\x$ 猫")
    trained(data)
    new = shutil.copytree(squares / "test/c", Path("new/deep")).parent
    (new / "empty.jpg").touch()
    (new / "half.png").write_bytes((new / "deep/0.png").read_bytes()[:200])
    rows = predict(new, "a.csv")
    assert list(rows[0])[:3] == ["path", "label", "score"] and len(rows) == 30
    assert capsys.readouterr().err.count("is not a whole image") == 2
    stock = ImageClassificationInferencer("mine.py", MODEL[1])([row["path"] for row in rows])
    assert [row["label"].lstrip("'") for row in rows] == [each["pred_class"] for each in stock]
    assert [float(x["score"]) for x in rows] == pytest.approx(
        [x["pred_score"] for x in stock], abs=1e-5
    )

    Path("list.txt").write_text("My photos\nnew/deep/1.png 0\n\nnew\\deep\\0.png\ngone.png\n")
    listed = predict("list.txt", "b.csv", "--show-dir", "shown")
    assert [Path(row["path"]).name for row in listed] == ["1.png", "0.png"]
    assert len(list(Path("shown").rglob("*.jpg"))) == 2
    assert main(["predict", *MODEL, "new/empty.jpg", "--out", "c.csv"]) == 1
    assert main(["predict", *MODEL, "new", "--out", "c.csv", "--threshold", "0.5"]) == 1
    assert main(["predict", *MODEL, "new", "--out", "a.csv"]) == 1 and not Path("c.csv").exists()

    picks = predict(new, "rare.csv", "--find-rare", 5)
    assert len({row["path"] for row in picks}) == 5 and Image.open("rare.png").width > 500
    assert {row["label"] for row in picks} == {"'=$\\x$ 猫", "b"}


def test_a_model_that_was_trained_on_rgb_arrays_gets_rgb(classifier, squares):
    model = build_runner(classifier).train().eval()
    torch.save(model.state_dict(), "a.pth")
    pipeline = classifier.test_dataloader.dataset.dataset.pipeline
    classifier.test_dataloader.dataset = dict(type="CIFAR10LT", pipeline=pipeline)
    path = squares / "test/a/0.png"
    (row,) = predict(path, "a.csv", model=[saved(classifier, "."), "a.pth"])
    rgb = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)
    (expected,) = model.test_step(dict(inputs=rgb[None]))
    assert float(row["score"]) == pytest.approx(float(expected.pred_score.max()), abs=1e-5)


def test_a_detectors_file_is_coco_and_equals_the_toolkits(coco, capsys):
    model = trained(coco)
    found = predict(coco / "val", "a.json", "--threshold", 0.05, "--show-dir", "shown", ALL)
    api, paths = COCO("a.json"), [str(coco / "val" / x["file_name"]) for x in found["images"]]
    stock = DetInferencer("tiny.py", MODEL[1])(paths, return_datasamples=True)["predictions"]
    assert found["annotations"] and len(list(Path("shown").iterdir())) == 5
    for key, sample in enumerate(stock, 1):
        own, other = api.imgToAnns[key], sample.pred_instances
        assert [each["score"] for each in own] == pytest.approx(other.scores.tolist())
        assert [each["category_id"] - 1 for each in own] == other.labels.tolist()
        masks = [api.annToMask(each | dict(segmentation=each["mask_rle"])) for each in own]
        assert all(map(np.array_equal, masks, other.masks.numpy()))

    objects = predict(coco / "val", "one.json", "--threshold", 0.05)["annotations"]
    for key in range(1, 6):
        boxes = [each["bbox"] for each in objects if each["image_id"] == key]
        assert (np.triu(rle.iou(boxes, boxes, [0] * len(boxes)), 1) <= 0.5).all()
    assert all(x["second_category_id"] != x["category_id"] for x in objects if "second_score" in x)
    assert any(0 < x.get("second_score", 0) <= x["score"] for x in objects)
    best = max(each["score"] for each in objects)
    capsys.readouterr()
    predict(coco / "val", "best.json", "--threshold", best)
    assert "1 objects in 1 of 5 images" in capsys.readouterr().out

    amend(stored := read_checkpoint(MODEL[1]), threshold=None)
    torch.save(stored, MODEL[1])
    predict(paths[0], "b.json")
    assert "at threshold 0.3, since no validation" in capsys.readouterr().out
    scores = sorted(each["score"] for each in found["annotations"])
    amend(stored, threshold=chosen_threshold(model, {"coco/segm_macro_F1_threshold": scores[-3]}))
    torch.save(stored, MODEL[1])
    assert len(predict(coco / "val.json", "c.json", ALL)["annotations"]) == 3
    rebalance = ["rebalance", *MODEL, "--strength", "1", "--no-score", "--loss", "stock"]
    rebalance += ["--cfg-options", "train_dataloader.num_batch_per_epoch=8"]
    torch.save(dict(state_dict=read_checkpoint(MODEL[1])["state_dict"]), MODEL[1])
    assert main(rebalance) == 0
    predict(paths[0], "d.json", model=["tiny.py", "work/epoch_1-rebalanced.pth"])
    assert "at threshold 0.3, since" in capsys.readouterr().out

    names = [each["name"] for each in found["categories"]]
    chosen = names[found["annotations"][0]["category_id"] - 1]
    Path("t.json").write_text(json.dumps(dict(format=1, shared=1.01, classes={chosen: 0.05})))
    above = ("--cfg-options", "model.test_cfg.rcnn.score_thr=0.99")  # which the file overrules
    kept = predict(coco / "val", "e.json", "--thresholds", "t.json", ALL, *above)["annotations"]
    assert [x["score"] for x in kept] == [
        x["score"] for x in found["annotations"] if names[x["category_id"] - 1] == chosen
    ]
    assert len(predict(coco / "val", "rare.csv", "--find-rare", 2)) == 2


def test_a_configs_own_file_is_predicted_as_validation_loads_it(coco, capsys):
    shutil.move(coco / "val", "elsewhere/val")
    trained(coco, "--val-images", "elsewhere")
    listed = edit_json(coco / "val.json", lambda file: file["images"][0].update(height=64))
    path, exif = Path("elsewhere", listed["images"][0]["file_name"]), Image.Exif()
    (photo := Image.open(path).crop((0, 0, 110, 64))).save(path, "JPEG")
    upright = predict(coco / "val.json", "a.json", "--threshold", 0.05)
    exif[ExifTags.Base.Orientation] = 6  # which the labelling tool ignored
    photo.save(path, "JPEG", exif=exif)
    assert predict(coco / "val.json", "b.json", "--threshold", 0.05, "--show-dir", "x") == upright

    turned = predict("elsewhere", "c.json", "--threshold", 1)
    assert turned["images"] != upright["images"]
    capsys.readouterr()
    main(["score", str(coco / "val.json"), "c.json"])
    assert "have another size" in "".join(capsys.readouterr())


def test_validation_records_the_threshold_of_the_averaged_weights(detector, monkeypatch):
    detector.custom_hooks = [dict(type="EMAHook", momentum=0.5)]
    detector.default_hooks.checkpoint.interval = 2
    detector.val_evaluator.iou_thrs = [0.5]
    runner = build_runner(detector)
    metric = runner.val_evaluator.metrics[0]
    monkeypatch.setattr(metric, "compute_metrics", lambda _: {"segm_macro_F1_threshold": 0.42})
    model, path = runner.train(), f"{detector.work_dir}/iter_2.pth"
    assert logged(detector.work_dir, "lvis/segm_macro_F1_threshold") == [0.42]
    record = ModelRecord.of(read_checkpoint(path))
    assert threshold_of(record, path, model) is None
    model.load_state_dict(read_checkpoint(path)["state_dict"])
    assert threshold_of(record, path, model).value == 0.42


def test_score_matches_a_predicted_file_by_names_and_writes_thresholds(tmp_path, capsys):
    def write(name, images, classes, objects):
        contents = dict(
            images=[dict(id=k, file_name=v, width=999, height=99) for k, v in images.items()],
            categories=[dict(id=k, name=v) for k, v in classes.items()],
            annotations=[
                dict(image_id=i, category_id=c, bbox=[20 * x, 0, 10, 10], score=s)
                for i, c, x, s in objects
            ],
        )
        Path(name).write_text(json.dumps(contents))

    truth = [(7, 1, x, 1) for x in range(10)] + [(8, 2, 0, 1), (8, 2, 1, 1)]
    write("truth.json", {7: "val/a.jpg", 8: "val/b.jpg"}, {1: "big", 2: "small"}, truth)
    big = [(0, 0.9), (1, 0.8), (20, 0.7), (2, 0.6), (21, 0.5), (22, 0.4), (3, 0.3)]
    found = [(8, 2, *each) for each in big] + [(7, 1, 0, 0.55), (9, 1, 0, 0.99)]
    write("found.json", {8: "a.jpg", 7: "b.jpg", 9: "c.jpg"}, {2: "big", 1: "small"}, found)
    flags = ["--json", "--precision", "0.75", "--thresholds-out", "t.json"]
    assert main(["score", "truth.json", "found.json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["bbox_AP"] > 0.4
    expected = dict(format=1, precision=0.75, shared=0.55, classes=dict(big=0.6))
    assert json.loads(Path("t.json").read_text()) == expected
    edit_json(tmp_path / "found.json", lambda c: c["images"][2].update(file_name="a.jpg"))
    assert main(["score", "truth.json", "found.json"]) == 1
    assert "Several images are named a.jpg" in capsys.readouterr().err


def test_picks_are_spread_over_the_rare_classes():
    scores = dict(a=[0, 0.9, 0.1], b=[0, 0.8, 0.2], c=[0.3, 0.7, 0], d=[0.9, 0, 0.1], e=[1, 0, 0])
    picks = spread_over([1, 2], ((k, np.array(v), None) for k, v in scores.items()), 9, "xyz")
    assert [each[:2] for each in picks] == [("a", "y"), ("b", "z"), ("c", "y"), ("d", "z")]
