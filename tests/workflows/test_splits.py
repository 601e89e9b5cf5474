"""What `reot init` puts on each side, and how the pixels get from there to a shipped model."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS, init_default_scope
from PIL import Image, ImageOps

from reot_mm.cli import main
from reot_mm.runtime.config_source import write_config
from reot_mm.workflows.runners import build_runner
from tests.data import test_formats as sample
from tests.helpers import drafted, edit_json, quick, scene

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]
FLAGS = ("--backbone", "resnet10t", "--freeze", "--image-size", 32, "--force")


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def folders(root, **numbers):
    for name, own in numbers.items():
        for number in own:
            save(scene(number), f"{root}/{name}/{number}.png")


def built(cfg):
    init_default_scope(cfg.default_scope)
    return [DATASETS.build(cfg[f"{split}_dataloader"].dataset) for split in ("train", "val")]


def sides(*arguments):
    """The stems of the training images, and of the validation images."""
    sets = built(drafted(*arguments, *FLAGS))
    return [{Path(x.get_data_info(i)["img_path"]).stem for i in range(len(x))} for x in sets]


def test_photos_keep_their_sides_through_every_change():
    folders("data", a=range(30), b=range(30, 33), c=[33])
    train, val = sides("data")
    shutil.move("data/b", "data/z")
    folders("data", a=range(40, 50), z=range(50, 60), c=[60])
    gone = {min(val & {"30", "31", "32"}), "0", "1"}
    for path in [x for x in Path("data").rglob("*.png") if x.stem in gone]:
        path.unlink()
    for path in Path("data/a").iterdir():
        Image.open(path).save(path, compress_level=1)  # other bytes
        save(ImageOps.mirror(Image.open(path)), f"data/a/{path.stem}m.png")
    now = sides("data")
    assert train - gone <= now[0] and val - gone <= now[1] and "60" in now[1]
    assert all(stem.rstrip("m") in side for side in now for stem in side)


def test_the_hold_out_of_the_last_release_is_kept():
    folders("data", a=range(6), b=range(6, 12))
    Path("mine.py").write_text("custom_imports = dict(imports=['reot_mm'])")
    paths = sorted(Path("data").resolve().rglob("*.png"))
    for split, own in dict(train=paths[::2], val=paths[1::2]).items():
        listed = [dict(img_path=str(each)) for each in own]
        Path(f"mine.{split}.json").write_text(json.dumps(dict(data_list=listed)))
    assert sides("data")[1] == {each.stem for each in paths[1::2]}


@pytest.mark.parametrize(
    ("flags", "gone"),
    [
        ((), "0126"),
        (("--no-decode",), "0"),
        (("--copies=identical",), "06"),
        (("--copies=keep",), "6"),
    ],
)
def test_copies_of_scored_images_and_corrupt_files_leave_training(capsys, flags, gone):
    folders("data/train", a=range(4), b=range(4, 7))
    if "--no-decode" not in flags:
        Path("data/train/b/6.png").write_bytes(b"broken")
    save(scene(0), "data/val/b/same.png")
    save(ImageOps.mirror(scene(1)), "data/val/a/mirrored.jpg")
    save(scene(2).reduce(2), "data/test/a/small.png")
    before = {path: path.read_bytes() for path in Path("data").rglob("*.*")}
    assert sides("data", *flags) == [set("0123456") - set(gone), {"same", "mirrored"}]
    copies = len(gone.rstrip("6"))
    assert (f"{copies} images that are copies" in capsys.readouterr().out) == bool(copies)
    assert before == {path: path.read_bytes() for path in Path("data").rglob("*.*")}


def test_a_detector_does_not_train_on_a_copy_nor_count_its_objects(coco):
    Image.open(coco / "val/2.png").save(coco / "train/5.png")
    contents = edit_json(coco / "train.json", lambda _: None)
    train, _ = built(drafted(coco, *FLAGS))
    infos = [train.get_data_info(index) for index in range(len(train))]
    (key,) = (x["id"] for x in contents["images"] if x["file_name"].endswith("/5.png"))
    assert len(infos) == 15 and key not in {each["img_id"] for each in infos}
    kept = sum(each["image_id"] != key for each in contents["annotations"])
    assert sum(len(each["instances"]) for each in infos) == kept


@pytest.mark.parametrize("write", [sample.bare_yolo, sample.labelme, sample.cvat, None])
def test_our_own_output_is_never_the_data(tmp_path, monkeypatch, capsys, write):
    def found():
        capsys.readouterr()
        assert main(["inspect", ".", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    write(tmp_path / "data") if write else folders("data", a=range(3), b=range(3, 6))
    monkeypatch.chdir("data")
    before = found()
    assert main(["inspect", "."]) == 0
    for out in ("mine.py", "train.py", "configs/a.py"):
        assert main(["init", ".", *map(str, FLAGS), "--out", out]) == 0
    Path("mine.py").unlink()
    save(scene(9), "work_dirs/shown/0.jpg")
    assert found() == before


def test_a_refused_hold_out_gives_the_true_reason(capsys):
    folders("data", a=[0], b=[1])
    save(ImageOps.mirror(scene(0)), "data/a/mirrored.png")
    assert main(["init", "data", *map(str, FLAGS)]) == 1
    assert "the 3 images are 2: see --copies" in capsys.readouterr().err
    assert len(sides("data", "--copies", "identical")[1]) == 1


@pytest.mark.parametrize(("scale", "start", "flags"), [(16, 0, ()), (2, 30000, ("--no-decode",))])
def test_one_range_serves_training_predict_and_an_export(capsys, scale, start, flags):
    for number in range(8):
        grey = np.array(scene(number).convert("L"), np.uint16) // (1 + number % 2)
        grey[0, :2] = 0, 255 if number == 0 else 0
        save(Image.fromarray(start + scale * grey), path := f"data/{number % 2}/{number}.png")
    cfg = quick(drafted("data", *FLAGS, *flags))
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook")
    model = build_runner(cfg).train().eval()
    step = built(cfg)[0].pipeline.transforms[0]
    seen = step(dict(img_path=path))["img"]
    assert np.abs(seen[..., 0] - grey.astype(int)).max() <= 1  # the dark class stays dark

    trained = ["mine.py", "work/epoch_1.pth"]
    Path("data/notes.HEIC").touch()
    assert main(["predict", *trained, "data", "--out", "a.csv"]) == 0
    assert "notes.HEIC" in capsys.readouterr().err and Path("a.csv").read_bytes()[:5] == b"path,"
    scores = {
        row["path"]: row["score"] for row in csv.DictReader(Path("a.csv").read_text().splitlines())
    }
    batch = built(cfg)[1][0]
    (expected,) = model.test_step(dict(inputs=batch["inputs"][None]))
    own = str(Path(batch["data_samples"].img_path).relative_to(Path.cwd()))
    assert float(scores[own]) == pytest.approx(float(expected.pred_score.max()), abs=1e-4)
    if flags:  # the cached features of one range do not serve another
        for loader in (cfg.train_dataloader, cfg.val_dataloader):
            loader.dataset.pipeline[0]["value_range"] = (0, 65535)
        centre = build_runner(cfg).train().head.prototypes.centre
        shutil.rmtree("work_dirs/feature_cache")
        assert centre.allclose(build_runner(cfg).train().head.prototypes.centre, atol=1e-4)
        assert not centre.allclose(model.head.prototypes.centre, atol=1e-4)
    else:  # it starts a process, which checks the stock inferencer
        assert main(["export", *trained, "--out", "out"]) == 0
        np.testing.assert_array_equal(runpy.run_path("out/decoder.py")["read_image"](path), seen)


def test_a_detectors_pictures_show_the_pixels_that_it_saw(coco):
    for path in coco.glob("*/*.png"):
        grey = np.array(Image.open(path).convert("L"), np.uint16)
        Image.fromarray(500 + 2 * grey).save(path)  # 10 bits
    cfg = quick(drafted(coco, "--backbone", "resnet10t", "--image-size", 32))
    cfg.default_hooks.visualization = dict(type="DetVisualizationHook")
    cfg.visualizer = dict(type="DetLocalVisualizer", name="visualizer")
    torch.save(build_runner(cfg).model.state_dict(), "a.pth")
    write_config(Path("tiny.py"), cfg)
    assert main(["test", "tiny.py", "a.pth", "--show-dir", "tested"]) == 0
    assert main(["predict", "tiny.py", "a.pth", str(coco / "val"), "--show-dir", "predicted"]) == 0
    for folder in ("tested", "predicted"):
        pictures = list(Path().glob(f"**/{folder}/*.*"))
        assert len(pictures) == 5
        assert np.percentile(Image.open(pictures[0]), 90) > 20  # the stock loader gives 1 to 3
