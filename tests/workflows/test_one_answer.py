"""Every route from a trained model to an answer gives the same one."""

import csv
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from mmengine import fileio

import reot_mm
from reot_mm.cli import main
from tests.helpers import shipped_prediction
from tests.workflows.small_models import FEW_BOXES, photos_of, write_images, write_objects

NAMES = {0: "red", 1: "green", 2: "blue"}
CONVNEXT = "convnext_atto"
NO_WORKERS = {f"{split}_dataloader.num_workers": 0 for split in ("train", "val", "test")}


@pytest.fixture(autouse=True)
def beside_transformers(local_vit, monkeypatch, tmp_path):
    """An export is checked in a process of its own, which then has transformers where we do."""
    torch.save(timm.create_model(CONVNEXT).state_dict(), tmp_path / "convnext.pth")
    listed = timm.models._registry._model_pretrained_cfgs[CONVNEXT]
    monkeypatch.setattr(listed, "file", str(tmp_path / "convnext.pth"))
    monkeypatch.setenv("PYTHONPATH", str(Path(sys.prefix, "beside")), prepend=":")


def validated(folder, *options):
    flags = ["--out", "dump.pkl", "--work-dir", "tested", *["--cfg-options"] * bool(options)]
    assert main(["test", folder, *flags, *options]) == 0
    return fileio.load("dump.pkl")[0]


@pytest.mark.parametrize(
    ("backbone", "flags"),
    [
        (CONVNEXT, dict(encoder=True)),
        ("test_vit", dict(adapt=True)),
        ("resnet10t", dict(fine_tune=True)),
    ],
)
def test_a_classifier(backbone, flags, tiny_encoder):
    write_images("data/train", NAMES, photos_of([0, 1, 2], 12))
    photo = str(next(write_images("data/val", NAMES, photos_of([0], 1, 50)).rglob("*.png")))
    flags = flags | (dict(encoder=tiny_encoder) if "encoder" in flags else {})
    config = reot_mm.init("data", backbone=backbone, image_size=64, epochs=1, **flags)
    reot_mm.train(config, work_dir="run", cfg_options=NO_WORKERS)
    model = reot_mm.load("run")
    (found,) = model.predict(photo)
    model.export("out", onnx=True)
    routes = {
        "validation": validated("run")["pred_score"][found.labels],
        "no cache": validated("run", "default_hooks.feature_cache=None")["pred_score"][
            found.labels
        ],
        "export": reot_mm.load("out").predict(photo)[0].scores,
        "ONNX": [each["score"] for each in shipped_prediction("out", photo)],
    }
    for route, scores in routes.items():
        assert np.array(scores) == pytest.approx(found.scores, abs=5e-3), route
    if "encoder" in flags:
        assert model.export("small", onnx_only=True).bits == 16
        best = shipped_prediction("small", photo)[0]
        assert best["name"] == found.names[0]
        assert best["score"] == pytest.approx(found.scores[0], abs=0.01)
    assert main(["predict", "run", photo, "--out", "a.csv"]) == 0
    (row,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert (row["label"], float(row["score"])) == (
        found.names[0],
        pytest.approx(found.scores[0], abs=1e-5),
    )


@pytest.mark.parametrize(
    ("backbone", "flags"),
    [
        (CONVNEXT, dict(encoder=True)),
        ("test_vit", dict(family="dense")),
        ("resnet10t", dict(fine_tune=True, namer=False)),
    ],
)
def test_a_detector(backbone, flags, tiny_encoder):
    write_objects("data/train.json", NAMES, photos_of([0, 1, 2], 12))
    write_objects("data/val.json", NAMES, photos_of([0, 1], 1, 50))
    options = NO_WORKERS | {"randomness.seed": 0, "param_scheduler": None}
    options |= FEW_BOXES if "encoder" in flags else {}
    flags, photo = flags | (dict(encoder=tiny_encoder) if "encoder" in flags else {}), "data/50.png"
    config = reot_mm.init("data", backbone=backbone, image_size=64, epochs=3, **flags)
    reot_mm.train(config, work_dir="run", cfg_options=options, validate=False)
    model, low = reot_mm.load("run"), dict(threshold=0.05, all_classes=True)
    (found,) = model.predict(photo, **low)
    model.export("out", onnx=True)
    assert main(["predict", "run", photo, "--threshold=0.05", "--all-classes", "--out=a.json"]) == 0
    routes = {
        "validation": validated("run")["pred_instances"]["scores"],
        "no cache": validated("run", "default_hooks.feature_cache=None")["pred_instances"][
            "scores"
        ],
        "command": [x["score"] for x in json.loads(Path("a.json").read_text())["annotations"]],
        "export": reot_mm.load("out").predict(photo, **low)[0].scores,
        "ONNX": [
            x["score"]
            for x in shipped_prediction("out", photo, "--threshold=0.05", "--all-classes")
        ],
    }
    assert len(found) >= 2
    for route, scores in routes.items():
        assert np.array(scores[:2]) == pytest.approx(found.scores[:2], abs=5e-3), route

    if "encoder" in flags:
        small = model.export("small", onnx_only=True)
        assert small.files == [
            "model.json",
            "model.onnx",
            "namer.onnx",
            "predict.py",
            "weights.bin",
        ]
        # The detector and the namer share their backbone, which is most of either graph.
        graphs = sum(path.stat().st_size for path in Path("out").glob("*.onnx")) / 1e6
        assert small.bits == 16 and small.megabytes < 0.45 * graphs
        best = shipped_prediction("small", photo, "--threshold=0.05", "--all-classes")[0]
        assert best["name"] == found.names[0]
        assert best["score"] == pytest.approx(found.scores[0], abs=0.01)

    def scores_from(threshold):
        return model.predict(photo, threshold=threshold, all_classes=True)[0].scores.tolist()

    thresholds = [0.001, 1, float(found.scores[1]), 0.05]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scores_from, thresholds * 3)) == list(map(scores_from, thresholds)) * 3
