import json
import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope
from PIL import Image

import reot_mm
from reot_mm.cli import main
from reot_mm.data.image_loading import LoadImage
from reot_mm.workflows.runners import build_runner, method_config
from tests.helpers import ROOT, run, saved, tiny_classifier


@pytest.fixture(scope="module")
def trained(squares, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    return reot_mm.train(saved(tiny_classifier(squares, folder / "work"), folder))


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.2.0/detector", tmp_path / "copy"))
    return reot_mm.load("config.py", "epoch_25.pth")


def test_importing_stays_light():
    code = "import sys, reot_mm; print(sorted({'mmdet', 'mmcv', 'timm'} & sys.modules.keys()))"
    assert run(sys.executable, "-c", code).strip() == "[]"


def test_predictions_give_the_accuracy_that_validation_reported(trained, squares):
    model = reot_mm.load(trained.work_dir)
    scored = reot_mm.train(trained.config, work_dir=trained.work_dir, resume=True)
    assert model.classes == ["a", "b", "c"] and scored.checkpoint == trained.checkpoint
    dataset = build_runner(method_config(trained.config, None, None)).val_dataloader.dataset
    paths = [dataset.get_data_info(index)["img_path"] for index in range(len(dataset))]
    right = [x.names[0] == Path(x.path).parent.name for x in model.predict(paths)]
    assert 100 * np.mean(right) == pytest.approx(trained.metrics["accuracy/top1"], abs=1e-3)


def test_paths_arrays_and_images_agree_in_any_batch(trained, squares, monkeypatch):
    model, paths = (
        reot_mm.load(trained.config, trained.checkpoint),
        sorted(squares.glob("test/*/1.*")),
    )
    decoded, pixels = [], LoadImage.pixels
    monkeypatch.setattr(LoadImage, "pixels", lambda *x, **y: decoded.append(1) or pixels(*x, **y))
    expected = model.predict(paths, batch_size=1)
    assert len(decoded) == len(paths)
    images = [Image.open(path) for path in paths]
    for inputs in (paths, images, np.stack(images), [paths[0], images[1], np.array(images[2])]):
        for found, own in zip(model.predict(inputs), expected, strict=True):
            assert found.names == own.names
            assert found.scores == pytest.approx(own.scores, abs=1e-5)
    assert model.predict(images[0])[0].names == expected[0].names and model.predict([]) == []


def test_bad_input_is_a_refusal(trained, tmp_path):
    model = reot_mm.load(trained.work_dir)
    (broken := tmp_path / "broken.png").write_bytes(b"no image")
    for call, words in [
        (lambda: model.predict([broken]), "broken.png"),
        (lambda: model.predict([3]), "got int"),
        (lambda: model.predict([], threshold=0.5), "threshold"),
        (lambda: reot_mm.load(tmp_path), str(tmp_path)),
        (lambda: reot_mm.load(trained.config), "checkpoint"),
        (lambda: reot_mm.train(trained.config, device="tpu"), "device"),
    ]:
        with pytest.raises(reot_mm.Refusal, match=words):
            call()


def test_calls_leave_logging_and_the_scope_alone(classifier, released, tmp_path):
    def state():
        root = logging.getLogger()
        current = MMLogger.get_current_instance(), vars(DefaultScope.get_current_instance())
        return root.level, list(root.handlers), logging.root.manager.disable, *current

    DefaultScope.get_instance("mine", scope_name="mmengine")
    before, config = state(), saved(classifier, tmp_path)
    first = reot_mm.train(config, work_dir="first")
    assert len(released.predict("val0.png")[0]) > 0
    second = reot_mm.train(config, work_dir="second")
    assert state() == before and first.metrics == second.metrics != {}
    for folder in ("first", "second"):
        (log,) = Path(folder).glob("*/*.log")
        assert log.read_text().count("Saving checkpoint") == 1


def test_a_detector_gives_what_the_command_writes(released):
    assert main(["predict", "config.py", "epoch_25.pth", "val0.png", "--out", "new.json"]) == 0
    written = json.loads(Path("new.json").read_text())["annotations"]
    (found,) = released.predict(np.array(Image.open("val0.png")))
    assert found.scores == pytest.approx([x["score"] for x in written], abs=1e-4)
    assert found.scores.min() >= released.threshold
    sides = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]])
    assert sides == pytest.approx(np.array([x["bbox"] for x in written]), abs=0.02)
    assert found.masks.shape == (len(found), *found.size[::-1]) and found.masks.dtype == bool
    assert reot_mm.load("shipped").predict("val0.png")[0].names == found.names


def test_score_returns_what_the_command_prints(released, capsys):
    assert main(["score", "val.json", "found.json", "--train", "train.json", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert reot_mm.score("val.json", "found.json", train="train.json").metrics == printed


@pytest.mark.one_stack
def test_a_comparison_is_a_value(classifier, tmp_path):
    config = saved(classifier, tmp_path)
    table = reot_mm.compare(config, losses=["stock", "reot"], seeds=0, work_dir=tmp_path, jobs=1)
    assert list(table.scores) == ["stock", "reot"] and not table.failed
    assert table.report.is_file() and table.verdict in repr(table)
    assert reot_mm.load(table.runs[1].folder).classes == ["a", "b", "c"]
