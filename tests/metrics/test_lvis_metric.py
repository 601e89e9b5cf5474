import json
import math

import numpy as np
import pytest
import torch
from lvis import LVIS, LVISEval, LVISResults
from mmdet.evaluation import LVISMetric
from pycocotools import mask as rle

from reot_mm import FastLVISMetric
from tests.metrics.made_up import HEIGHT, WIDTH, predict, score, write_truth


def assert_equals_official(ann_file, samples, tmp_path, backend="hotcoco"):
    """The oracle is the lvis package, on the files that mmdet's own metric exports."""
    score(LVISMetric(ann_file, format_only=True, outfile_prefix=f"{tmp_path}/stock"), samples)
    for kind in ("bbox", "segm"):
        truth = LVIS(ann_file)
        official = LVISEval(truth, LVISResults(truth, f"{tmp_path}/stock.{kind}.json"), kind)
        official.run()
        expected = {f"lvis/{kind}_{item}": value for item, value in official.results.items()}
        for index, key in enumerate(official.params.cat_ids):
            precision = official.eval["precision"][:, :, index, 0]
            name = f"lvis/{truth.cats[key]['name']}_precision"
            expected[name] = precision.mean() if precision.max() > -1 else math.nan
        metric = FastLVISMetric(
            ann_file, kind, classwise=True, metric_items=list(official.results), backend=backend
        )
        assert 0 < official.results["AP"] < 1
        assert score(metric, samples) == pytest.approx(expected, abs=1e-9, rel=0, nan_ok=True)


@pytest.fixture
def ann_file(tmp_path):
    return write_truth(tmp_path / "truth.json")


@pytest.mark.parametrize(
    ("seed", "per_image", "backend"),
    [(0, 20, "hotcoco"), (1, 20, "hotcoco"), (2, 340, "hotcoco"), (3, 20, "lvis")],
)
def test_equals_the_official_api(tmp_path, seed, per_image, backend):
    ann_file = write_truth(tmp_path / "truth.json", seed)
    assert_equals_official(ann_file, predict(ann_file, per_image, seed)[1:], tmp_path, backend)


def test_equals_the_official_api_on_real_annotations(real_data, tmp_path):
    ann_file = str(real_data / "lvis/lvis_v0.5_val_100.json")
    assert_equals_official(ann_file, predict(ann_file, 12), tmp_path)


def test_is_a_drop_in_for_the_stock_metric(ann_file, tmp_path):
    samples, results = predict(ann_file, 10), {}
    for kind in (LVISMetric, FastLVISMetric):
        metrics = ["bbox", "segm", "proposal"]
        settings = dict(outfile_prefix=f"{tmp_path}/{kind.__name__}")
        results[kind] = score(kind(ann_file, metrics, **settings), samples)
    shared = {key: results[FastLVISMetric][key] for key in results[LVISMetric]}
    assert shared == pytest.approx(results[LVISMetric], abs=5.1e-4)
    for kind in ("bbox", "segm"):
        ours, stock = (tmp_path / f"{name}LVISMetric.{kind}.json" for name in ("Fast", ""))
        assert json.loads(ours.read_text()) == json.loads(stock.read_text())


def test_proposal_recall_counts_objects_within_the_limit(ann_file):
    truth, samples = LVIS(ann_file), predict(ann_file, 0)
    for sample in samples:
        boxes = torch.tensor([each["bbox"] for each in truth.img_ann_map[sample["img_id"]]])
        boxes = boxes.float().reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
        ones = torch.ones(len(boxes))
        sample["pred_instances"] = dict(bboxes=boxes, scores=ones, labels=ones.long())
    first_of_each = sum(map(bool, truth.img_ann_map.values())) / len(truth.anns)
    figures = score(FastLVISMetric(ann_file, "proposal_fast", proposal_nums=(1, 9)), samples)
    assert figures == pytest.approx({"lvis/AR@1": first_of_each, "lvis/AR@9": 1})


def test_iou_thresholds_are_honoured(ann_file):
    samples = predict(ann_file, 10)
    usual = score(FastLVISMetric(ann_file), samples)
    strict = score(FastLVISMetric(ann_file, iou_thrs=0.75), samples)
    assert strict["lvis/bbox_AP"] == pytest.approx(usual["lvis/bbox_AP75"])
    assert strict["lvis/bbox_AP50"] == -1


@pytest.mark.parametrize("backend", ["hotcoco", "lvis"])
def test_no_detections_give_zero(ann_file, backend):
    figures = score(
        FastLVISMetric(ann_file, ["bbox", "segm"], backend=backend), predict(ann_file, 0)
    )
    assert figures["lvis/bbox_AP"] == figures["lvis/segm_AP"] == figures["lvis/segm_APr"] == 0


@pytest.mark.parametrize("backend", ["hotcoco", "lvis"])
def test_files_as_people_save_them_give_the_same_figures(ann_file, tmp_path, backend):
    def untidy(contents):
        for image in contents["images"]:
            image.update(date_captured=0, license="CC BY 4.0")
        for annotation in contents["annotations"]:
            annotation["id"] = 0
            annotation["note"] = [None]
            polygons = rle.frPyObjects(annotation["segmentation"], HEIGHT, WIDTH)
            counts = rle.merge(polygons)["counts"].decode()
            annotation["segmentation"] = dict(size=[HEIGHT, WIDTH], counts=counts)

    other = tmp_path / "données 2.json"
    write_truth(other, edit=untidy)
    other.write_text(other.read_text(), encoding="utf-8-sig")
    samples = predict(ann_file, 10)
    expected = score(FastLVISMetric(ann_file, "segm"), samples)
    assert score(FastLVISMetric(str(other), "segm", backend=backend), samples) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c["categories"][2].pop("frequency"), r"categories\[2\] has no `frequency`"),
        (lambda c: c["categories"][0].update(frequency="rare"), "must be 'r', 'c' or 'f'"),
        (lambda c: c["categories"][0].update(id=3), "two `categories` have the id 3"),
        (lambda c: c["categories"][0].update(name="class 3"), "two categories are named"),
        (lambda c: c["images"][1].pop("neg_category_ids"), r"images\[1\] has no `neg_category"),
        (lambda c: c["annotations"][4].update(category_id=99), "category_id 99"),
        (lambda c: c["annotations"][4].pop("segmentation"), "has no `segmentation`"),
        (lambda c: c.pop("annotations"), "format_only=True"),
        (lambda c: c.pop("images"), "not a COCO or LVIS file"),
    ],
)
def test_faulty_files_are_refused_before_training(tmp_path, edit, message):
    with pytest.raises(ValueError, match=message):
        FastLVISMetric(write_truth(tmp_path / "truth.json", edit=edit), "segm", classwise=True)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s[0].update(img_id=999), "is not in"),
        (lambda s: s.append(s[0]), "predicted twice"),
        (lambda s: s[0]["pred_instances"]["labels"].fill_(6), "outside the 6 categories"),
        (lambda s: s[0]["pred_instances"]["scores"].fill_(math.nan), "NaN scores"),
        (lambda s: s[0]["pred_instances"]["masks"].transpose_(1, 2), "height and width"),
        (lambda s: s[0]["pred_instances"].pop("masks"), "a model that predicts masks"),
    ],
)
def test_predictions_that_do_not_fit_the_file_are_refused(ann_file, edit, message):
    samples = predict(ann_file, 2)
    edit(samples)
    with pytest.raises(ValueError, match=message):
        score(FastLVISMetric(ann_file, "segm"), samples)


def test_numpy_itself_is_not_patched():
    assert "float" not in vars(np)


def test_objects_and_detections_without_area_are_read_as_officially(tmp_path):
    def flatten(contents):
        for annotation in contents["annotations"][::4]:
            annotation["area"] = 0

    ann_file = write_truth(tmp_path / "truth.json", edit=flatten)
    samples = predict(ann_file, 20)
    for sample in samples:
        boxes = sample["pred_instances"]["bboxes"]
        boxes[::3, 2] = boxes[::3, 0]
    assert_equals_official(ann_file, samples, tmp_path)
