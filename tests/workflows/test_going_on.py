"""From a trained model to other classes, and to the photos that are worth labelling."""

import copy
import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import MODELS, init_default_scope
from PIL import Image, ImageOps

import reot_mm
from reot_mm.cli import main
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.configs import load_config
from reot_mm.tasks.rcnn.naming.namer import Namer
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, edit_json, quick, scene, shipped_prediction
from tests.tasks.detector.families import tiny
from tests.workflows.test_predict import MODEL, trained

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]
FLAGS = ["--backbone", "resnet10t", "--image-size", 64]


def change_classes(coco):
    """Reverses them, and gives one the name "new". Returns the name that is gone."""
    gone = json.loads((coco / "train.json").read_bytes())["categories"][2]["name"]

    def edit(contents):
        contents["categories"].reverse()
        next(each for each in contents["categories"] if each["name"] == gone)["name"] = "new"

    for split in ("train", "val"):
        edit_json(coco / f"{split}.json", edit)
    return gone


def test_an_adapted_and_a_frozen_classifier_start_from_each_others_backbone(squares, local_vit):
    flags, weights, found = dict(backbone="test_vit", image_size=32, epochs=1), None, []
    for step, adapt in enumerate([True, False, True]):
        config = reot_mm.init(squares, out=f"m{step}.py", weights=weights, adapt=adapt, **flags)
        options = {"optim_wrapper.optimizer.lr": 0} if step else {}
        run = reot_mm.train(config, cfg_options=options)
        stored = read_checkpoint(str(weights := run.checkpoint))["state_dict"]
        found += [x for key, x in stored.items() if key.endswith("blocks.5.mlp.fc1.weight")]
        assert torch.equal(found[step], found[0]) and run.metrics["accuracy/balanced"] > 70
    assert not torch.equal(found[0], torch.load("vit.pth")["blocks.5.mlp.fc1.weight"])


def test_a_classifier_keeps_its_classes_by_name(squares, local_vit, capsys):
    flags = ["--adapt", "--backbone", "test_vit", "--image-size", 32, "--force"]
    data = shutil.copytree(squares, Path("data"))

    def started(*more):
        cfg = drafted(data, *flags, "--epochs", 1, *more)
        cfg.optim_wrapper.optimizer.lr, cfg.default_hooks.head_start.epochs = 0, 0
        cfg.default_hooks.checkpoint.interval = 1
        return build_runner(cfg).train().head

    old = started()
    for split in ("train", "test"):
        (data / split / "a").rename(data / split / "z")
        (data / split / "b").rename(data / split / "B")
    shutil.copy(data / "train/z/0.png", data / "train/c/wrong.png")  # it would move a class's mean
    head = started("--weights", "work/epoch_1.pth")
    told = capsys.readouterr().out
    assert "Kept classes: 2, 'B', 'c'.\nNew classes: 1, 'z'.\nDropped classes: 1, 'a'." in told
    assert torch.equal(head.fc.weight[:2], old.fc.weight[1:])
    assert torch.equal(head.centre, old.centre)
    # The new class has the photos of the old first one, and starts at their mean.
    assert torch.cosine_similarity(head.fc.weight[2], old.fc.weight[0], 0) > 0.999


@pytest.mark.parametrize("family", ["RetinaNet", "DETR", "Mask R-CNN"])
def test_a_detectors_outputs_follow_their_classes(coco, detector, family):
    if family == "Mask R-CNN":
        detector.model.roi_head.bbox_head.reg_class_agnostic = False
        detector.model.roi_head.mask_head.class_agnostic = False
    write_config(Path("base.py"), detector if family == "Mask R-CNN" else tiny(coco, family))
    cfg = drafted(coco, "--force", "--base", "base.py")
    init_default_scope("mmdet")
    old, names = MODELS.build(copy.deepcopy(cfg.model)).eval(), list(cfg.metainfo.classes)
    meta = dict(dataset_meta=dict(classes=names))
    torch.save(dict(meta=meta, state_dict=old.state_dict()), "old.pth")
    change_classes(coco)
    cfg = drafted(coco, "--force", "--base", "base.py", "--weights", "old.pth")
    (runner := build_runner(cfg)).load_or_resume()
    new, kept = runner.model.eval(), [x for x in cfg.metainfo.classes if x != "new"]
    assert len(kept) == 9 and kept != [x for x in names if x in kept]

    def by_class(model, classes):
        """As MMDetection itself reads each output."""
        torch.manual_seed(0)
        labels = [classes.index(x) for x in kept]
        if family == "DETR":
            return model.bbox_head.fc_cls(torch.randn(3, 256))[:, [*labels, -1]]
        if family == "RetinaNet":
            logits, _ = model.bbox_head.forward_single(torch.randn(1, 64, 2, 2))
            return logits[0].permute(1, 2, 0).reshape(-1, 10)[:, labels]
        head, masks = model.roi_head.bbox_head, model.roi_head.mask_head.conv_logits
        x, maps = torch.randn(3, head.fc_cls.in_features), torch.randn(3, masks.in_channels, 1, 1)
        parts = head.fc_cls(x)[:, [*labels, -1]], head.fc_reg(x).view(3, -1, 4)[:, labels]
        return *parts, masks(maps)[:, labels]

    torch.testing.assert_close(by_class(new, list(cfg.metainfo.classes)), by_class(old, names))


def test_the_namer_alone_gives_an_added_class_its_share():
    namer = Namer(3, "resnet10t", crop_size=32).eval()
    namer.counts.data += 1
    namer.untaught = torch.tensor([False, False, True])
    namer.logits = lambda _: torch.tensor([[0.2, 0.2, 0.6]]).log()
    scores = torch.tensor([[0.45, 0.05, 0.0, 0.5]])
    found = namer.rescored(np.zeros((9, 9, 3), np.uint8), torch.tensor([[0.0, 0, 9, 9]]), scores)
    assert found[0][0].tolist() == pytest.approx([0.15, 0.05, 0.3, 0.5])


def test_a_class_is_rare_by_its_photos_also_after_a_run_without_validation(coco):
    trained(coco)
    run = reot_mm.train("tiny.py", work_dir="blind", validate=False)
    labelled = json.loads((coco / "train.json").read_bytes())
    objects = [each for each in labelled["annotations"] if not each.get("iscrowd")]
    pairs = {(each["category_id"], each["image_id"]) for each in objects}
    assert len(pairs) < len(objects)
    photos = {x["name"]: sum(key == x["id"] for key, _ in pairs) for x in labelled["categories"]}
    for model in (reot_mm.load(*MODEL), reot_mm.load(run.config, run.checkpoint)):
        expected = [photos[name] for name in model.classes], "photos"
        assert model._predictor.training_counts() == expected


def test_a_class_is_added_by_the_namer_and_rare_objects_are_listed(coco, capsys):
    old = trained(coco).state_dict()
    gone = change_classes(coco)
    again = ["init", coco, *FLAGS, "--out", "more.py", "--weights", MODEL[1]]
    assert main(list(map(str, again))) == 0
    told = capsys.readouterr().out
    assert f"Dropped classes: 1, {gone!r}" in told and "reot namer more.py more.start.pth" in told
    small = {f"model.test_cfg.{x}.max_per_img": 8 for x in ("rpn", "rcnn")}
    small |= {"model.namer.crop_size": 32}
    done = reot_mm.fit_namer("more.py", "more.start.pth", out="named", cfg_options=small)
    weights, model = read_checkpoint(str(done.checkpoint))["state_dict"], reot_mm.load("named")
    assert all(torch.equal(old[key], weights[key]) for key in old if key.startswith("rpn_head"))
    assert weights["namer.untaught"].tolist() == [name == "new" for name in model.classes]
    assert main(["test", str(done.config), str(done.checkpoint)]) == 0
    model.export("out", onnx=True)
    assert shipped_prediction("out", coco / "val/1.png", "--threshold", 0.01)

    Path("pool/deep").mkdir(parents=True)
    for index in range(3):
        scene(index, (300, 200)).save(f"pool/deep/{index}.png")
    ImageOps.mirror(Image.open("pool/deep/0.png")).save("pool/mirrored.jpg", quality=95)
    trained_on = json.loads((coco / "train.json").read_bytes())["images"][1]["file_name"]
    ImageOps.mirror(Image.open(coco / trained_on)).save("pool/trained.png")
    model._predictor.threshold = 0.01
    found = model.find_rare("pool", 5, out="next.csv")
    assert (len(found.picks), found.copies, len(found.files)) == (3, 2, 3)
    row = next(csv.DictReader(Path("next.csv").read_text().splitlines()))
    (own,) = model.predict(row["path"], threshold=float(row["score"]) - 1e-4, all_classes=True)
    left, top, width, height = (float(row[x]) for x in ("left", "top", "width", "height"))
    gaps = np.abs(own.boxes - [left, top, left + width, top + height]).max(1)
    assert gaps.min() < 0.2
    read = reot_mm.inspect("next.json", images="pool")
    assert sum(read.counts.values()) > 0 and not [x for x in read.faults if "missing" in x]
    assert len(model.find_rare("pool", 5, copies="keep").picks) == 5

    cfg = quick(load_config("named/config.py", dict(work_dir="on", load_from="named/named.pth")))
    assert build_runner(cfg).train().namer.untaught is None
