"""`reot score` against the official APIs, and against loops over their matches."""

import copy
import json
from collections import Counter

import numpy as np
import pytest
from lvis import LVIS, LVISEval, LVISResults
from mmdet.evaluation import LVISMetric
from mmdet.evaluation.metrics.lvis_metric import LVISFixedAPMetric
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from reot_mm import FastLVISMetric
from reot_mm.cli import main
from reot_mm.metrics import matching
from reot_mm.metrics.ranking import resampling_weights
from reot_mm.workflows.score import differences, score_files
from tests.helpers import edit_json
from tests.metrics.made_up import predict, score, write_truth

EXACTLY = dict(abs=1e-9, rel=0)


def exported(folder, seed, per_image=20, name="results"):
    """The truth, and results with boxes and masks whose scores do not tie."""
    truth = write_truth(folder / "truth.json", seed)
    samples = predict(truth, per_image, seed + len(name))
    score(LVISMetric(truth, format_only=True, outfile_prefix=str(folder / name)), samples)
    path, rng = folder / f"{name}.segm.json", np.random.default_rng(seed)
    edit_json(path, lambda records: [each.update(score=rng.random()) for each in records])
    return folder / "truth.json", path


def as_plain_coco(contents):
    contents["info"] = {}
    for image in contents["images"]:
        del image["neg_category_ids"], image["not_exhaustive_category_ids"]
    for annotation in contents["annotations"]:
        del annotation["ignore"]


def scored(capsys, *arguments):
    capsys.readouterr()
    assert main(["score", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def by_pycocotools(truth, results, kind, max_dets=100):
    expected = COCO(str(truth))
    evaluation = COCOeval(expected, expected.loadRes(str(results)), kind)
    evaluation.params.maxDets = [max_dets]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]
    groups = [each for each in evaluation.evalImgs if each and each["aRng"] == [0, 1e10]]
    return precision[precision > -1].mean(), groups


def pooled_by_loop(groups):
    objects, levels = sum((each["gtIgnore"] == 0).sum() for each in groups), []
    for iou in range(10):
        found = sorted(
            (-value, match > 0)
            for each in groups
            for value, match, ignored in zip(
                each["dtScores"], each["dtMatches"][iou], each["dtIgnore"][iou], strict=True
            )
            if not ignored
        )
        right = np.cumsum([is_right for _, is_right in found])
        precision = right / np.arange(1, len(found) + 1)
        levels += [
            max(precision[right / objects >= level], default=0) for level in np.linspace(0, 1, 101)
        ]
    return np.mean(levels)


def f1_by_loop(groups, threshold_of):
    right, shown, objects = Counter(), Counter(), Counter()
    for each in groups:
        kept = (np.array(each["dtScores"]) >= threshold_of(each)) & (each["dtIgnore"][0] == 0)
        right[each["category_id"]] += (kept & (each["dtMatches"][0] > 0)).sum()
        shown[each["category_id"]] += kept.sum()
        objects[each["category_id"]] += (each["gtIgnore"] == 0).sum()
    return np.mean([2 * right[key] / (shown[key] + n) for key, n in objects.items() if n])


def threshold_by_loop(groups):
    cuts = [*sorted({value for each in groups for value in each["dtScores"]}, reverse=True), 0]
    values = np.array([f1_by_loop(groups, lambda _, cut=cut: cut) for cut in cuts[:-1]])
    best = np.append(values > values.max() - 1e-9, False)
    first = best.argmax()
    return (cuts[first] + cuts[first + best[first:].argmin()]) / 2 if values.max() else 0


@pytest.mark.parametrize("seed", range(3))
def test_a_coco_file_by_pycocotools_matches(tmp_path, capsys, seed):
    truth, results = exported(tmp_path, seed)
    images = sorted(each["id"] for each in edit_json(truth, as_plain_coco)["images"])
    half = dict(zip(images, np.random.RandomState(0).permutation(len(images)) % 2, strict=True))
    ours = scored(capsys, truth, results)
    for kind in ("bbox", "segm"):
        ap, groups = by_pycocotools(truth, results, kind)
        cuts = [threshold_by_loop([g for g in groups if half[g["image_id"]] != h]) for h in (0, 1)]
        expected = dict(AP=ap, fixed_AP=ap, pooled_AP=pooled_by_loop(groups))
        expected["macro_F1"] = f1_by_loop(groups, lambda g, cuts=cuts: cuts[half[g["image_id"]]])
        expected["macro_F1_threshold"] = threshold_by_loop(groups)
        assert min(expected.values()) > 0
        assert {key: ours[f"{kind}_{key}"] for key in expected} == pytest.approx(
            expected, **EXACTLY
        )


def test_an_lvis_file_by_the_official_api_with_and_without_its_limit(tmp_path, capsys):
    truth, results = exported(tmp_path, 0, per_image=500)
    ours, expected = scored(capsys, truth, results), LVIS(str(truth))
    for kind in ("bbox", "segm"):
        for prefix, limit in (("", 300), ("fixed_", -1)):
            official = LVISEval(expected, LVISResults(expected, str(results), limit), kind)
            official.run()
            for item in ("AP", "APr", "APc", "APf"):
                assert ours[f"{kind}_{prefix}{item}"] == pytest.approx(
                    official.results[item], **EXACTLY
                )
        assert ours[f"{kind}_fixed_AP"] != ours[f"{kind}_AP"]


def test_fixed_ap_keeps_each_classes_best_as_mmdets_metric_does(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "FIXED_AP_LIMIT", 15)
    monkeypatch.setattr("reot_mm.metrics.lvis_metric.IMAGES_BETWEEN_PRUNING", 3)
    truth = write_truth(tmp_path / "truth.json")
    samples = predict(truth, 30)
    for sample in samples:
        sample["pred_instances"]["scores"].uniform_()
        sample["pred_instances"]["bboxes"].round_()  # it subtracts corners in float32
        sample["unlimited_instances"] = sample["pred_instances"]
    (oracle := LVISFixedAPMetric(truth, topk=15)).process(None, copy.deepcopy(samples))
    expected, ours = oracle.evaluate(len(samples)), score(FastLVISMetric(truth), samples)
    assert ours["lvis/bbox_fixed_AP"] != ours["lvis/bbox_AP"]
    for item in ("AP", "APr", "APf"):
        assert ours[f"lvis/bbox_fixed_{item}"] == pytest.approx(
            expected[f"lvis_fixed_ap/{item}"], **EXACTLY
        )


def test_pooled_ap_counts_what_the_limit_an_image_drops(tmp_path, capsys):
    truth, results = exported(tmp_path, 0, per_image=900)
    edit_json(truth, as_plain_coco)
    edit_json(results, lambda records: [each.pop("segmentation") for each in records])
    unlimited, limited = (by_pycocotools(truth, results, "bbox", n)[1] for n in (900, 100))
    found = scored(capsys, truth, results)["bbox_pooled_AP"]
    assert found == pytest.approx(pooled_by_loop(unlimited), **EXACTLY) != pooled_by_loop(limited)


@pytest.mark.parametrize(("lowest", "marked"), [(0.3, 3), (0, 0)])
def test_a_threshold_marks_every_ap(tmp_path, capsys, lowest, marked):
    truth, results = exported(tmp_path, 0)
    records = [x | dict(score=lowest) for x in json.loads(results.read_text())[:21]]
    results.write_text(json.dumps(records))
    assert main(["score", str(truth), str(results)]) == 0
    assert capsys.readouterr().out.count("AP (limited!)") == 2 * marked


def test_a_limited_ap_is_never_called_fixed(tmp_path, capsys):
    truth, results = exported(tmp_path, 0)
    assert "lvis/bbox_fixed_AP" not in score(FastLVISMetric(str(truth)), predict(str(truth), 5))
    assert main(["score", str(truth), str(results)]) == 0
    said = capsys.readouterr()
    assert "fixed AP (limited!)" in said.out and "exactly 20 detections" in said.err


def test_a_resample_is_the_ap_of_a_file_with_repeated_images(tmp_path):
    other, (truth, results) = exported(tmp_path, 1, name="b")[1], exported(tmp_path, 1)
    contents = edit_json(truth, as_plain_coco)
    first, second = score_files(truth, [results, other], None)
    images, records = sorted(contents["images"], key=lambda each: each["id"]), []
    drawn = contents | dict(images=[], annotations=[])
    for key, index in enumerate(np.repeat(range(8), resampling_weights(8, 500)[1].astype(int))):
        drawn["images"].append(images[index] | dict(id=key))
        for copies, source in (
            (drawn["annotations"], contents["annotations"]),
            (records, json.loads(results.read_text())),
        ):
            own = [each for each in source if each["image_id"] == images[index]["id"]]
            copies += [e | dict(image_id=key, id=len(copies) + i) for i, e in enumerate(own, 1)]
    truth.write_text(json.dumps(drawn))
    results.write_text(json.dumps(records))
    expected = by_pycocotools(truth, results, "segm")[0]
    assert first.resampled["segm_AP"][0] == pytest.approx(expected, abs=1e-5)

    gain, low, high = differences(first, second)["segm_AP"]
    assert gain == second.values["segm_AP"] - first.values["segm_AP"] and low < gain < high
    assert differences(first, first)["segm_AP"] == (0, 0, 0)


def test_the_training_file_tells_the_rare_classes(tmp_path, capsys):
    truth, results = exported(tmp_path, 0)
    contents = edit_json(truth, as_plain_coco)
    assert scored(capsys, truth, results)["bbox_APr"] is None
    contents["annotations"] *= 200
    contents["categories"].reverse()
    (train := tmp_path / "train.json").write_text(json.dumps(contents))
    ours = scored(capsys, truth, results, "--train", train)
    assert ours["bbox_APf"] == ours["bbox_AP"] and ours["bbox_APc"] is None
    ours = scored(capsys, truth, results, "--train", train, "--rare-by", "photos")
    assert ours["bbox_APr"] == ours["bbox_AP"] and ours["bbox_APf"] is None


@pytest.mark.parametrize(
    "fault",
    [dict(image_id=999), dict(category_id=0), dict(score="high"), dict(bbox=[1, 2, 3])],
    ids=lambda fault: next(iter(fault)),
)
def test_a_faulty_detection_is_named(tmp_path, capsys, fault):
    truth, results = exported(tmp_path, 0)
    edit_json(results, lambda records: records[3].update(fault))
    assert main(["score", str(truth), str(results)]) == 1
    assert f"`{next(iter(fault))}` of detection 3" in capsys.readouterr().err
