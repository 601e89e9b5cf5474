import copy
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import DATASETS, init_default_scope
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from sklearn.metrics import balanced_accuracy_score

from reot_mm.cli import main
from reot_mm.data.folds import deal
from reot_mm.metrics.logits import Logits
from reot_mm.runtime.configs import load_config
from reot_mm.workflows.compare.comparison import run_plans
from reot_mm.workflows.compare.folds import (
    check_same_folds,
    fold_config,
    pooled_datasets,
    with_folds,
)
from reot_mm.workflows.methods import plan_method
from reot_mm.workflows.plan import Folds
from reot_mm.workflows.rebalance.run import Request, rebalance
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, saved, tiny_classifier
from tests.tasks.molecule.molecules import ROWS, csv_text

pytestmark = pytest.mark.one_stack


@given(st.lists(st.integers(0, 4), min_size=5), st.integers(2, 5), st.integers(0, 9))
def test_each_class_is_spread_evenly(labels, folds, seed):
    dealt = deal(range(len(labels)), [[each] for each in labels], folds, seed)
    placed = Counter(zip(labels, dealt, strict=True))
    assert set(dealt) == set(range(folds))
    for label in labels:
        assert np.ptp([placed[label, fold] for fold in range(folds)]) <= 1


def folded(cfg, count, split):
    return with_folds(plan_method(cfg, None), Folds(count, split)).seeded(0)


def folds_of(cfg, split, count=3):
    init_default_scope(cfg.get("default_scope", "mmengine"))
    for fold in range(count):
        own = fold_config(folded(cfg, count, split), fold)
        yield [DATASETS.build(own[f"{x}_dataloader"].dataset) for x in ("train", "test")]


@pytest.mark.parametrize(("split", "images"), [("test", 240), ("val", 195)])
def test_every_image_is_tested_once_and_never_beside_its_copy(squares, tmp_path, split, images):
    root = shutil.copytree(squares, tmp_path / "data")
    for index in range(10):
        shutil.copy(root / f"test/a/{index}.png", root / f"train/a/copy{index}.png")
    tested = []
    for parts in folds_of(tiny_classifier(root, tmp_path), split):
        train, test = ([x.get_data_info(i)["img_path"] for i in range(len(x))] for x in parts)
        assert len(train) + len(test) == images
        assert {Path(x).read_bytes() for x in train}.isdisjoint(Path(x).read_bytes() for x in test)
        tested += test
    assert len(set(tested)) == len(tested) == images


def test_tuning_leaves_out_a_validation_set_that_is_also_the_test_set(classifier):
    classifier.test_dataloader = classifier.val_dataloader
    assert sum(len(test) for _, test in folds_of(classifier, "val")) == 140
    assert sum(len(test) for _, test in folds_of(classifier, "test")) == 185


def test_a_set_is_the_same_however_its_path_is_spelt(classifier, squares):
    own = classifier.test_dataloader.dataset.dataset
    classifier.test_dataloader.dataset = own
    classifier.val_dataloader.dataset = dict(own, data_root=f"{squares}/test/", data_prefix="")
    assert sum(len(test) for _, test in folds_of(classifier, "val")) == 140
    assert sum(len(test) for _, test in folds_of(classifier, "test")) == 230


def test_a_fold_smaller_than_a_batch_still_trains(classifier, tmp_path):
    classifier.train_dataloader.update(batch_size=139, drop_last=True)  # as `reot init` sets it
    command = ["compare", saved(classifier, tmp_path), "--work-dir", str(tmp_path), "--seeds", "0"]
    assert main([*command, "--folds", "2"]) == 0


def test_folds_without_a_score_are_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [(smiles, amine * smiles.startswith("c1ccccc1"), *rest) for smiles, amine, *rest in ROWS]
    Path("m.csv").write_text(csv_text(rows))
    drafted("m.csv", "--label", "amine", "--split-column", "set", "--epochs", 1)
    assert main(["compare", "mine.py", "--folds", "2", "--seeds", "0"]) == 0
    assert "1 of the 2 folds lack a class" in " ".join(capsys.readouterr().out.split())


def test_joined_datasets_are_dealt_by_class(classifier):
    own = classifier.train_dataloader.dataset
    parts = [own | dict(indices=list(range(start, 140, 2))) for start in (0, 1)]
    classifier.train_dataloader.dataset = dict(type="ConcatDataset", datasets=parts)
    for _, test in folds_of(classifier, "test", 2):
        labels = [test.get_cat_ids(index)[0] for index in range(len(test))]
        assert np.bincount(labels).tolist() == [70, 27, 18]


def test_configs_need_the_same_samples_but_not_the_same_files(classifier, squares, tmp_path):
    moved = tiny_classifier(copied := shutil.copytree(squares, tmp_path / "data"), tmp_path)
    arms = dict(base=folded(classifier, 2, "test"), moved=folded(moved, 2, "test"))
    check_same_folds(arms)
    (copied / "train/c/0.png").unlink()
    with pytest.raises(ValueError, match="moved has other samples than base"):
        run_plans(arms, [0], tmp_path, folds=2)


def test_molecules_keep_their_scaffolds_together(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.csv").write_text(csv_text())
    cfg = drafted("m.csv", "--label", "amine", "--label", "halide", "--epochs", 1)
    cfg.randomness = dict(seed=0)
    header, *rows = (line.split(",") for line in csv_text().splitlines())
    sizes = Counter(MurckoScaffoldSmiles(row[header.index("smiles")]) for row in rows)
    tested = [test for _, test in folds_of(cfg, "test")]
    found = [Counter(source.scaffolds[i] for source, i in each._samples) for each in tested]
    assert sorted(item for each in found for item in each.items()) == sorted(sizes.items())

    assert main(["compare", "mine.py", "--folds", "2", "--seeds", "0"]) == 0
    assert "their scores are averaged" in " ".join(capsys.readouterr().out.split())
    results = [json.loads(x.read_text()) for x in Path("work_dirs").rglob("result.json")]
    results.sort(key=lambda each: "folds" in each)
    *folds, joined = (each["scores"]["test"]["molecule/roc_auc"] for each in results)
    assert len(folds) == 2 and joined == pytest.approx(np.mean(folds))


def test_the_folds_are_scored_as_one_set(classifier, tmp_path):
    weights = build_runner(copy.deepcopy(classifier)).model.state_dict()
    work, classifier.load_from = tmp_path / "compared", str(tmp_path / "start.pth")
    torch.save(dict(state_dict=weights), classifier.load_from)
    command = ["compare", saved(classifier, tmp_path), "--work-dir", str(work), "--seeds", "0"]
    assert main([*command, "--folds", "2"]) == 0
    report = json.loads((work / "comparison.json").read_text())
    (run,) = report["runs"]
    names = json.loads((work / run["folder"] / "result.json").read_text())["folds"]
    parts = [Logits.read(work / "runs" / name / "logits-test.npz") for name in names]
    labels = np.concatenate([each.labels for each in parts])
    predicted = np.concatenate([each.logits.argmax(1) for each in parts])
    assert report["folds"] == 2 and np.bincount(labels).tolist() == [140, 54, 36]
    expected = 100 * balanced_accuracy_score(labels, predicted)
    assert run["scores"]["accuracy/balanced"] == pytest.approx(expected)
    assert run["scores"]["accuracy/few"] == run["scores"]["accuracy/recall/c"]
    page = (work / "comparison.html").read_text(encoding="utf-8")
    assert all(f"{name}/epoch_1.pth" in page for name in names)

    # Whatever the seed dealt, or the intervals of images without a file would be too narrow.
    pool = map(DATASETS.build, pooled_datasets(folded(classifier, 2, "test")))
    in_order = [each.get_data_info(i)["img_path"] for each in pool for i in range(len(each))]
    assert Logits.read(work / run["folder"] / "logits-test.npz").paths.tolist() == in_order


@pytest.mark.parametrize(("loss", "head"), [("softmax", "Linear"), ("reot", "Cosine")])
def test_rebalance_reaches_the_points_of_the_report(classifier, tmp_path, loss, head):
    classifier.model.head.type, classifier.train_cfg.max_epochs = f"{head}ClsHead", 2
    command = ["compare", saved(classifier, tmp_path), "--work-dir", str(tmp_path), "--seeds", "0"]
    assert main([*command, "--losses", loss]) == 0
    page = (tmp_path / "comparison.html").read_text(encoding="utf-8")
    points = re.findall(r"<td>([\d.]+) / [\d.]+</td>", page)
    assert len(points) == 7 and len(set(points)) > 1
    (run,) = tmp_path.glob("runs/*")
    trained = load_config(run / "config.py"), str(run / "epoch_2.pth")
    for index in (0, 2, 6):
        outcome = rebalance(*trained, tmp_path / f"{index}.pth", Request(strength=index / 4))
        assert f"{outcome.after['accuracy/balanced']:.1f}" == points[index]
    assert f"{outcome.before['accuracy/balanced']:.1f}" == points[4 * (loss == "reot")]


def test_folds_are_refused_for_a_detector(detector, tmp_path, capsys):
    assert main(["compare", saved(detector, tmp_path), "--folds", "3"]) == 1
    assert "--folds is not available for an R-CNN" in capsys.readouterr().err
