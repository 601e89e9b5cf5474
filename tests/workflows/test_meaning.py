"""A model keeps its names, its input and its threshold, whatever goes on from it."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import reot_mm
from reot_mm.cli import main
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.configs import SHIPPED, load_config
from reot_mm.runtime.record import Input, ModelRecord, Threshold, amend
from reot_mm.workflows.compare.comparison import make_plans
from tests.data.test_video import write as write_film
from tests.helpers import ROOT
from tests.workflows.small_models import (
    FEW_BOXES,
    SMALL,
    photo,
    photos_of,
    write_images,
    write_objects,
)

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]
NAMES = {0: "red", 1: "green", 2: "blue"}


def write_splits(folder, names=NAMES, start=0):
    write_objects(f"{folder}/val.json", names, photos_of(list(names), 3, start + 50))
    return write_objects(f"{folder}/train.json", names, photos_of(list(names), 12, start))


def classifier(**flags):
    config = reot_mm.init("data", out="mine.py", force=True, epochs=1, **SMALL | flags)
    return reot_mm.train(config)


def test_a_record_comes_back_whole_and_a_released_one_gets_its_input():
    record = ModelRecord(
        ["a", "b"],
        [3, 7],
        Input((853, 512), 640, (0, 4095)),
        Threshold(0.4, None),
        frozenset(["0" * 16]),
        "h",
        untaught=[1],
    )
    checkpoint = dict(meta=record.as_meta())
    assert ModelRecord.of(checkpoint) == record
    amend(checkpoint, train_side=9)
    assert ModelRecord.of(checkpoint).seen == record.seen and json.dumps(checkpoint)
    released = ModelRecord.of(
        read_checkpoint(str(ROOT / "tests/released/0.3.0/detector/epoch_60.pth"))
    )
    assert released.input == Input((160, 96)) and len(released.seen) == 10
    assert (
        released.classes == ["red", "green", "blue"] and released.config.model.namer.crop_size == 32
    )


def test_a_detector_that_goes_on_needs_no_flag_and_keeps_its_threshold():
    config = reot_mm.init(write_splits("data"), epochs=12, tile=96, **SMALL)
    options = FEW_BOXES | {
        "randomness.seed": 0,
        "model.namer.strength": 0.5,
        "param_scheduler": None,
    }
    run = reot_mm.train(config, work_dir="run", cfg_options=options)
    Path("alone").mkdir()
    threshold = reot_mm.load(run.config, shutil.copy(run.checkpoint, "alone")).threshold
    assert threshold == run.metrics["coco/bbox_macro_F1_threshold"] > 0

    names = {0: "red", 1: "green", 3: "amber", 4: "cyan"}
    more = reot_mm.init(write_splits("more", names, 100), out="more.py", weights="run")
    cfg = load_config(more)
    assert Input.of(cfg) == Input((106, 64), 96) and cfg.model.backbone.model_name == "resnet10t"
    assert cfg.model.namer == dict(backbone="resnet10t", crop_size=32, strength=0.5)
    for out, weights in (("a", more.finder), ("b", "run")):
        assert main(["namer", "more.py", weights, "--out", out]) == 0
        model = reot_mm.load(out)
        assert model.classes == sorted(names.values()) and model.threshold == threshold
        (found,) = model.predict(photo(7, [3, 3])[0], threshold=0.05)
        assert found.names[0] == "amber"
    assert main(["test", "b"]) == 0 and reot_mm.load("b").threshold != threshold

    other = reot_mm.init(
        write_splits("other", start=200), out="other.py", backbone="resnet10t", image_size=128
    )
    model = reot_mm.load(other, "run", cfg_options=FEW_BOXES | {"model.namer.strength": 0.5})
    assert Input.of(model._predictor.cfg) == Input((106, 64), 96)
    assert main(["test", "other.py", "run", "--cfg-options", "model.namer.crop_size=32"]) == 0
    assert not Path("run/thresholds").exists()


def test_a_model_whose_validation_found_nothing_takes_no_threshold_from_later_labels():
    config = reot_mm.init(write_splits("data"), epochs=12, **SMALL)
    labels = json.loads((val := Path("data/val.json")).read_text())
    nowhere = [each | dict(bbox=[0, 62, 2, 2]) for each in labels["annotations"]]
    val.write_text(json.dumps(labels | dict(annotations=nowhere)))
    options = FEW_BOXES | {"randomness.seed": 0, "param_scheduler": None}
    reot_mm.train(config, work_dir="run", cfg_options=options)
    before = reot_mm.load("run").threshold
    val.write_text(json.dumps(labels))
    flags = [f"{key}={value}" for key, value in FEW_BOXES.items()]
    assert main(["test", os.fspath(config), "run", "--work-dir", "t", "--cfg-options", *flags]) == 0
    (scores,) = (json.loads(x.read_text()) for x in Path("t").glob("*/2*.json"))
    assert scores["coco/bbox_macro_F1_threshold"] > 0 and reot_mm.load("run").threshold == before


def test_load_from_matches_classes_by_name():
    write_images("data", NAMES, photos_of([0, 1, 2], 18))
    flags = dict(fine_tune=True, epochs=1, force=True, **SMALL)
    old = reot_mm.train(reot_mm.init("data", out="old.py", **flags), validate=False)
    Path("data/blue").rename("data/violet")
    options = {"load_from": str(old.checkpoint), "optim_wrapper.optimizer.lr": 0}
    new = reot_mm.train(reot_mm.init("data", out="new.py", **flags), cfg_options=options)
    before, after = (
        read_checkpoint(str(x.checkpoint))["state_dict"]["head.fc.weight"] for x in (old, new)
    )
    assert after[:2].equal(before[1:])


def test_training_keeps_the_weights_that_it_starts_from_and_any_other_model():
    write_images("data", NAMES, photos_of([0, 1, 2], 18))
    contents = (first := classifier()).checkpoint.read_bytes()
    write_images("data", NAMES | {3: "amber"}, photos_of([3], 5, 30))
    with pytest.raises(reot_mm.Refusal, match="has changed since `reot init`"):
        reot_mm.train("mine.py")
    with pytest.raises(reot_mm.Refusal, match="has changed since `reot init`"):
        reot_mm.compare("mine.py")
    assert classifier(weights=first.work_dir).work_dir.name == "mine-2"
    assert reot_mm.train("mine.py", resume=True).work_dir.name == "mine-2"
    with pytest.raises(reot_mm.Refusal, match="another --work-dir"):
        reot_mm.train("mine.py", work_dir=first.work_dir)
    assert first.checkpoint.read_bytes() == contents
    assert classifier().work_dir == first.work_dir
    assert reot_mm.load(first.work_dir / "earlier/1").classes == ["blue", "green", "red"]


def test_a_used_folder_keeps_each_model_with_its_own_config():
    write_images("data", NAMES, photos_of([0, 1, 2], 18))
    Path("run").mkdir()
    Path("run/other.pth").touch()
    for name, side in (("a", 64), ("b", 32), ("b", 32)):
        flags = SMALL | dict(image_size=side, epochs=1, force=True)
        run = reot_mm.train(reot_mm.init("data", out=f"{name}.py", **flags), work_dir="run")
    contents = run.checkpoint.read_bytes()
    assert reot_mm.train("run").checkpoint.read_bytes() == contents
    folders = ("run/earlier/1", "run/earlier/2", "run")
    assert [Input.of(reot_mm.load(x)._predictor.cfg).scale[0] for x in folders] == [64, 32, 32]
    assert Path("run/other.pth").exists() and not Path("run/earlier/3").exists()
    assert list(make_plans(["run"])) == ["b"]


def test_a_classifier_that_goes_on_forgets_neither_its_recipe_nor_its_classes():
    write_images("data", NAMES, photos_of([0, 1, 2], 18))
    write_images("few", NAMES | {3: "amber"}, photos_of([0, 1, 2], 3, 30) | photos_of([3], 6, 40))
    with pytest.raises(reot_mm.Refusal, match="far fewer images of 'blue'"):
        reot_mm.init("few", out="more.py", weights=classifier().work_dir)
    run = classifier(fine_tune=True)
    cfg = load_config(reot_mm.init("few", out="more.py", weights=run.work_dir))
    before, after = (
        read_checkpoint(str(x))["state_dict"]["head.fc.weight"]
        for x in (run.checkpoint, cfg.load_from)
    )
    assert after[1:].equal(before) and not cfg.model.backbone.frozen


def test_a_class_that_the_namer_has_no_photos_of_is_left_to_the_detector():
    config = reot_mm.init(write_splits("data"), epochs=12, **SMALL)
    options = FEW_BOXES | {"randomness.seed": 0, "param_scheduler": None}
    reot_mm.train(config, work_dir="run", cfg_options=options, validate=False)
    write_objects("part/val.json", NAMES, photos_of([0, 1, 2], 3, 150))
    part = write_objects("part/train.json", NAMES, photos_of([0, 1], 8, 100))
    reot_mm.init(part, out="part.py", weights="run")
    blue = photo(7, [2, 2])[0]
    (alone,) = reot_mm.load("run", cfg_options={"model.namer.weight": 0}).predict(
        blue, threshold=0.02
    )
    for source, out in (("run", "once"), ("once", "twice")):
        assert main(["namer", "part.py", source, "--out", out]) == 0
        (found,) = reot_mm.load(out, cfg_options=FEW_BOXES).predict(blue, threshold=0.02)
        scores = [x.scores[list(x.names).index("blue")] for x in (alone, found)]
        assert scores[1] == pytest.approx(scores[0], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "options", "said"),
    [(dict(image_size=32), {}, "image size"), ({}, {"model.head.scale": 9}, "model's settings")],
)
def test_resume_refuses_another_config_and_takes_the_runs_folder(flags, options, said):
    write_images("data", NAMES, photos_of([0, 0, 0, 1, 2], 20))
    saved = (run := classifier()).config.read_text()
    reot_mm.init("data", out="mine.py", force=True, epochs=2, **SMALL | flags)
    with pytest.raises(reot_mm.Refusal, match=said):
        reot_mm.train("mine.py", resume=True, cfg_options=options)
    assert run.config.read_text() == saved
    assert (
        main(["train", str(run.work_dir), "--resume", "--cfg-options", "train_cfg.max_epochs=2"])
        == 0
    )
    assert main(["rebalance", str(run.work_dir), "--strength", "0.5", "--no-score"]) == 0
    assert (run.work_dir / "epoch_2-rebalanced.pth").exists()


def test_deep_images_keep_the_range_of_the_weights():
    def write(top, start):
        for seed in range(start, start + 8):
            Path(f"data/{seed % 2}").mkdir(parents=True, exist_ok=True)
            cv2.imwrite(
                f"data/{seed % 2}/{seed}.png", np.array(photo(seed, [seed % 2])[0], np.uint16) * top
            )

    write(16, 0)
    run = classifier()
    write(20, 20)
    config = reot_mm.init("data", out="more.py", weights=run.work_dir)
    assert Input.of(load_config(config)).value_range == (0, 4095)


@pytest.mark.parametrize(
    "flags", [{}, dict(adapt=True), dict(base="resnet18_reot_stock_cifar10-lt")]
)
def test_a_config_names_no_file_of_this_installation(flags):
    write_images("data", NAMES, photos_of([0, 1, 2], 18))
    config = reot_mm.init("data", **flags if "base" in flags else flags | SMALL)
    assert str(SHIPPED) not in config.read_text() and "mmpretrain::" in config.read_text()


def test_a_folder_may_hold_films_stacks_and_odd_files():
    write_images("data", NAMES, photos_of([0, 1, 2], 18))
    model = reot_mm.load(classifier().work_dir)
    red, green, blue = (photo(9, [colour] * 2)[0] for colour in NAMES)
    Path("new").mkdir()
    red.save("new/a.gif")
    green.save("new/b.tif", save_all=True, append_images=[blue])
    for name in ("c.mp4", "c.avi"):
        write_film(f"new/{name}", "mpeg4", 25, range(2))
    Path("new/notes.txt").touch()
    found = model.predict("new")
    assert [(Path(x.path).name[0], x.frame) for x in found] == [
        ("a", None),
        *zip("bbcccc", [0, 1] * 3, strict=True),
    ]
    assert [x.names[0] for x in found[:3]] == ["red", "green", "blue"]
    Path("new/d.mp4").write_text("no video")
    Path("list.txt").write_text("new/d.mp4\nnew/c.mp4\nnew/c.avi\nnew/b.tif\n")
    assert model.predict_to_file("list.txt", "a.csv", show_dir="drawn").predicted == 6
    assert sorted(x.name for x in Path("drawn").iterdir()) == [
        "b.tif.0.jpg",
        "b.tif.1.jpg",
        "c.avi.mp4",
        "c.mp4.mp4",
    ]

    taken, buffer = [], np.array(red)

    def camera():
        for image in [red, green, blue] * 99:
            buffer[:] = image
            taken.append(1)
            yield buffer

    stream = model.stream(camera())
    assert [next(stream).names[0] for _ in NAMES] == ["red", "green", "blue"] and len(taken) < 6


def test_a_checkpoints_config_is_read_and_never_run(tmp_path):
    plain = "model = dict(a=[-1, (2.0,)], b={'x y': None}, c=float('inf'))"
    assert ModelRecord(config_text=plain).config.model == dict(
        a=[-1, (2.0,)], b={"x y": None}, c=float("inf")
    )
    assert ModelRecord(config_text="model = dict(a=().__class__.__name__)").config is None
