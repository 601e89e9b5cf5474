"""The COCO file of `reot predict`, in the labelling tools themselves."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as rle

import reot_mm
from reot_mm.tasks.detector.coco_file import write_coco_file
from reot_mm.tasks.predictor import Prediction
from tests.helpers import run

DATUMARO = """
import datumaro, json
items = datumaro.Dataset.import_from("annotations/instances_default.json", "coco_instances")
print(json.dumps([[x.id, sorted(a.type.name for a in x.annotations)] for x in items]))
"""
LABEL_STUDIO = """
from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
convert_coco_to_ls("annotations/instances_default.json", "tasks.json")
"""


def ring():
    distances = np.hypot(*(np.indices((48, 64)) - np.array([24, 30])[:, None, None]))
    return (distances < 16) & (distances > 4)


@pytest.fixture
def written(tmp_path):
    """A photo with a ring, and two frames of a film."""

    def found(name, **more):
        one = ["cup"], np.array([0.9]), np.array([0]), np.array([[14, 8, 46, 40]], "f")
        return Prediction(*one, path=str(tmp_path / name), size=(64, 48), **more)

    frames = [found("belt.mp4", frame=number, time=number / 25) for number in range(2)]
    out = tmp_path / "annotations/instances_default.json"
    write_coco_file(out, [found("a.jpg", masks=ring()[None]), *frames], ["cup"], tmp_path)
    return out


def with_importers(code, folder):
    if not (importers := Path(sys.prefix, "importers")).is_dir():
        pytest.skip("needs `make importers`")
    return run(sys.executable, "-S", "-c", code, cwd=folder, PYTHONPATH=str(importers))


def test_datumaro_reads_each_frame_and_object(written, tmp_path):
    (tmp_path / "images/default").mkdir(parents=True)
    items = dict(json.loads(with_importers(DATUMARO, tmp_path).splitlines()[-1]))
    assert len(items) == 3 and "polygon" in items.pop("a")
    assert list(items.values()) == [["bbox"]] * 2


def test_label_studio_makes_a_task_of_each(written, tmp_path):
    with_importers(LABEL_STUDIO, tmp_path)
    tasks = json.loads((tmp_path / "tasks.json").read_text())
    kinds = [{x["type"] for x in task["annotations"][0]["result"]} for task in tasks]
    assert "polygonlabels" in kinds[0] and kinds[1:] == [{"rectanglelabels"}] * 2
    assert len({task["data"]["image"] for task in tasks}) == 3


def test_the_polygon_follows_the_mask_and_the_score_is_of_the_exact_one(written, tmp_path):
    file = json.loads(written.read_text())
    del file["annotations"][1:], file["images"][1:]
    (cup,) = file["annotations"]
    outline = rle.merge(rle.frPyObjects(cup["segmentation"], 48, 64))
    assert 0.88 < rle.iou([outline], [cup["mask_rle"]], [0])[0, 0] < 0.95  # it fills the hole
    assert np.array_equal(rle.decode(cup["mask_rle"]), ring())
    written.write_text(json.dumps(file))
    cup["segmentation"] = cup.pop("mask_rle")
    (tmp_path / "truth.json").write_text(json.dumps(file))
    metrics = reot_mm.score(tmp_path / "truth.json", written).metrics
    assert [value for name, value in metrics.items() if name.endswith("segm_AP")] == [1]
