"""What a run says of itself, and a model that then trains on all the labels."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import precision_recall_fscore_support

import reot_mm
from reot_mm.cli import main
from reot_mm.data.manifest import file_digest
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.record import ModelRecord
from reot_mm.workflows.run_scores import RunScores
from tests.helpers import ROOT, browser_at, saved, shipped_prediction
from tests.workflows.small_models import FEW_BOXES, SMALL, photos_of, write_images, write_objects

NAMES = {0: "red", 1: "<b>green</b> $x$", 2: "blue"}


def test_a_classifiers_table_is_scikit_learns(classifier, squares, tmp_path, capsys):
    classifier.train_dataloader.num_batch_per_epoch = 7  # so that it still makes mistakes
    for loader in (classifier.val_dataloader, classifier.test_dataloader):
        loader.dataset = loader.dataset.dataset
    run = reot_mm.train(saved(classifier, tmp_path))
    found = reot_mm.load(run.work_dir).predict(sorted(squares.glob("test/*/*.png")))
    true, said = [Path(x.path).parent.name for x in found], [x.names[0] for x in found]
    precision, recall, _, scored = precision_recall_fscore_support(true, said, zero_division=np.nan)
    table = pd.DataFrame(run.classes).set_index("name").sort_index()
    assert table[["precision", "recall", "scored"]].to_numpy(float) == pytest.approx(
        np.stack([precision, recall, scored], 1), nan_ok=True
    )
    assert list(table.trained) == [110, 24, 6] and 0 < recall.mean() < 1
    low, high = map(float, re.findall(r"interval: (\S+) to (\S+)\)", run.summary[0])[0])
    assert f"balanced accuracy is {100 * recall.mean():.1f}" in run.summary[0]
    assert low < 100 * recall.mean() < high and "rare classes" in run.summary[1]
    assert run.classes[0].recall == recall.min() and repr(run.classes[0].name) in run.summary[2]
    page = run.report.read_bytes()
    tested = reot_mm.test(run.work_dir)
    assert tested.classes == run.classes and tested.report != run.report
    assert run.report == run.work_dir / "report.html" and run.report.read_bytes() == page
    assert max(map(len, map(repr, (run, tested, found[0], reot_mm.inspect(squares))))) < 400
    assert list(pd.DataFrame(found[0].rows).name) == found[0].names
    assert pickle.loads(pickle.dumps(found[0])).plot().size == (224, 224)


def test_a_detectors_result_plots_itself_and_thresholds_show_their_price(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.2.0/detector", tmp_path / "copy"))
    model, pixels = reot_mm.load("config.py", "epoch_25.pth"), np.array(Image.open("val0.png"))
    of_file, of_array = model.predict(["val0.png", pixels])
    plots = [np.random.seed(0) or np.array(each.plot()) for each in (of_file, of_array)]
    assert np.array_equal(*plots) and 0 < (plots[0] != pixels).mean() < 1
    assert pd.DataFrame(of_file.rows)[["x1", "y1", "x2", "y2"]].to_numpy() == pytest.approx(
        of_file.boxes
    )

    truth = dict(
        images=[dict(id=1, width=999, height=9)],
        categories=[dict(id=x, name=f"c{x}") for x in range(8)],
        annotations=[
            dict(image_id=1, category_id=max(0, x - 12), bbox=[20 * x, 0, 9, 9]) for x in range(20)
        ],
    )
    found = [x | dict(score=0.1 if x["category_id"] else 0.9) for x in truth["annotations"]]
    found += [
        dict(image_id=1, category_id=1, bbox=[500 + 20 * x, 0, 9, 9], score=0.5) for x in range(9)
    ]
    for name, contents in dict(truth=truth, results=found).items():
        Path(f"{name}.json").write_text(json.dumps(contents))
    assert (
        main(
            [
                "score",
                "truth.json",
                "results.json",
                "--precision",
                "0.9",
                "--thresholds-out",
                "t.json",
            ]
        )
        == 0
    )
    said = capsys.readouterr().err
    assert "The recall that remains is 65%" in said
    assert re.findall(r"'(c\d)'", said) == [f"c{x}" for x in range(1, 8)]


@pytest.mark.one_stack
@pytest.mark.usefixtures("local_weights")
def test_a_detector_on_all_labels_keeps_its_threshold_and_ships_others(capsys):
    write_objects("data/train.json", NAMES, photos_of([0, 1, 2], 12))
    val = write_objects("data/val.json", NAMES, photos_of([0, 1, 2], 4, start=100))
    val.write_text(val.read_text().replace('"category_id": 0', '"category_id": 1', 1))
    config = reot_mm.init("data", out="mine.py", epochs=14, **SMALL)
    options = [f"{key}={value}" for key, value in FEW_BOXES.items()] + ["randomness.seed=0"]
    assert main(["train", str(config), "--all-labels", "--cfg-options", *options]) == 0
    printed = capsys.readouterr().out
    assert "-1.0" not in printed and "_precision" not in printed
    assert (
        re.search(r"box AP is \d+\.\d \(95% interval", printed)
        and "of the model in validated/" in printed
    )
    runs = ["work_dirs/mine/validated", "work_dirs/mine"]
    first, final = (ModelRecord.of(read_checkpoint(f"{x}/epoch_14.pth")) for x in runs)
    assert final.seen - first.seen == {file_digest(f"data/{x}.png") for x in range(100, 104)}
    assert sum(final.train_counts) == 32
    assert "was trained on 4 of the test samples" in " ".join(reot_mm.test(runs[1]).summary)
    validated, model = map(reot_mm.load, runs)
    assert model.threshold == validated.threshold > 0

    counted = pd.Series([x for each in validated.predict(val) for x in each.names]).value_counts()
    with browser_at(Path("work_dirs/mine/report.html")) as browser:
        text = browser.find_element("tag name", "body").text
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
        assert browser.find_elements("css selector", ".photo .misnamed")
    assert all(word in text for word in ("missed", "misplaced", "validated/", NAMES[1]))
    for name, scored, precision, recall in re.findall(
        r"^(\w+) \d+ (\d+) ([\d.]+) ([\d.]+) ", text, re.M
    ):
        assert int(scored) * float(recall) == pytest.approx(counted[name] * float(precision), abs=1)

    Path("t.json").write_text(json.dumps(dict(format=1, shared=0.05, classes=dict(red=1.01))))
    model.export("shipped", onnx=True, thresholds="t.json")
    plain, (expected,) = (model.predict("data/3.png", **x) for x in ({}, dict(thresholds="t.json")))
    assert "red" in plain[0].names and "red" not in expected.names != []
    assert [x["name"] for x in shipped_prediction("shipped", "data/3.png")] == expected.names
    assert reot_mm.load("shipped").predict("data/3.png")[0].names == expected.names


@pytest.mark.usefixtures("local_weights")
@pytest.mark.one_stack
def test_a_finished_classifier_goes_on_to_all_labels_but_not_to_its_test_set():
    for split, count in dict(train=12, val=6, test=3).items():
        write_images(
            f"data/{split}", dict(enumerate("abc")), photos_of([0, 1, 2], count, 10 * count)
        )
    first = reot_mm.train(reot_mm.init("data", out="mine.py", epochs=1, **SMALL))
    reot_mm.train(first.work_dir)  # which saves a config that resumes
    final = reot_mm.train(first.work_dir, all_labels=True)
    assert final.metrics == pytest.approx(first.metrics, nan_ok=True)
    assert ModelRecord.of(read_checkpoint(str(final.checkpoint))).counts == [6, 6, 6]
    assert not load_config(final.config).load_from
    assert "was trained on" not in " ".join(reot_mm.test(final.work_dir).summary)
    with pytest.raises(reot_mm.Refusal, match="has trained on it already"):
        reot_mm.train(final.work_dir, all_labels=True)
    reot_mm.train("mine.py")
    assert reot_mm.load("work_dirs/mine/earlier/1/validated").classes == ["a", "b", "c"]


@pytest.mark.one_stack
def test_all_labels_keeps_repeat_factors(detector, tmp_path):
    inner = detector.train_dataloader.dataset
    detector.train_dataloader.dataset = dict(
        type="ClassBalancedDataset", dataset=inner, oversample_thr=0.5
    )
    run = reot_mm.train(saved(detector, tmp_path), all_labels=True)
    assert len(ModelRecord.of(read_checkpoint(str(run.checkpoint))).seen) == 16 + 5


def test_an_interval_holds_its_score_although_resamples_are_biased():
    drawn = {"coco/bbox_AP": np.linspace(0.32, 0.36, 401).tolist()}
    scores = RunScores(None, "val", {"coco/bbox_AP": 0.3}, drawn)
    assert scores.interval("coco/bbox_AP") == pytest.approx((0.281, 0.319))
