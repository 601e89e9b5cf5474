import json
from collections import Counter

import numpy as np
import pytest
import torch
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from reot_mm import AnnotatedImages, FastCocoMetric, FastLVISMetric
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, quick


def guesses(truth, rng):
    """Shifted copies of the objects, some of another class, with tied scores."""
    for image_id in truth.imgs:
        found = []
        for annotation in truth.imgToAnns[image_id] * 3:
            mask = np.roll(truth.annToMask(annotation), rng.integers(-3, 4, 2), axis=(0, 1))
            key = annotation["category_id"] if rng.random() < 0.7 else rng.choice(list(truth.cats))
            found.append((rle.encode(np.asfortranarray(mask)), int(key), rng.integers(1, 9) / 8))
        yield image_id, found


def as_sample(image_id, found, label_of):
    boxes = torch.tensor(np.array([rle.toBbox(mask) for mask, _, _ in found])).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    predicted = dict(
        bboxes=boxes,
        masks=[mask for mask, _, _ in found],
        labels=torch.tensor([label_of[key] for _, key, _ in found], dtype=torch.long),
        scores=torch.tensor([score for _, _, score in found]),
    )
    return dict(img_id=image_id, pred_instances=predicted)


def check_against_pycocotools(path, by_name, max_dets):
    truth, rng = COCO(str(path)), np.random.default_rng(0)
    keys = list(rng.permutation(list(truth.cats)) if by_name else truth.cats)
    counts = dict(zip(keys, [10, 11, 100, 101, 0] * 20, strict=False))
    limit = dict(max_dets=max_dets) if max_dets > 1 else dict(proposal_nums=(1, 1, 1))
    metric = FastCocoMetric(
        list(counts.values()), ann_file=str(path), metric=["bbox", "segm"], **limit
    )
    names = [truth.cats[key]["name"] for key in keys]
    metric.dataset_meta = dict(classes=names if by_name else sorted(names), labels_by_name=by_name)
    everything = list(guesses(truth, rng))
    label_of = {key: label for label, key in enumerate(keys)}
    metric.process(None, [as_sample(*each, label_of) for each in everything])
    ours = metric.evaluate(len(everything))
    for kind in ("bbox", "segm"):
        records = [
            dict(image_id=image_id, category_id=key, score=score)
            | (dict(segmentation=mask) if kind == "segm" else dict(bbox=list(rle.toBbox(mask))))
            for image_id, found in everything
            for mask, key, score in found
        ]
        theirs = COCOeval(truth, truth.loadRes(records), kind)
        theirs.params.maxDets = [max_dets]
        theirs.evaluate()
        theirs.accumulate()
        table, sizes = theirs.eval["precision"][..., 0], np.array([counts[k] for k in sorted(keys)])
        cells = dict(AP=table[..., 0], APs=table[..., 1], APr=table[:, :, sizes <= 10, 0])
        cells |= dict(
            APc=table[:, :, np.isin(sizes, (11, 100)), 0], APf=table[:, :, sizes > 100, 0]
        )
        for item, values in cells.items():
            assert ours[f"coco/{kind}_{item}"] == pytest.approx(
                values[values > -1].mean(), abs=1e-9
            )


@pytest.mark.parametrize(("by_name", "max_dets"), [(True, 100), (False, 2), (True, 1)])
def test_equals_pycocotools(scenes, tmp_path, by_name, max_dets):
    contents = json.loads((scenes[0] / "train.json").read_text()) | dict(info={})
    for category in contents["categories"]:
        category["id"] = 50 - 3 * category["id"]
    contents["annotations"] = contents["annotations"][4:]  # leaves an image empty
    for index, annotation in enumerate(contents["annotations"]):
        annotation.update(
            category_id=50 - 3 * annotation["category_id"], iscrowd=int(index % 7 == 0)
        )
    (tmp_path / "coco.json").write_text(json.dumps(contents))
    check_against_pycocotools(tmp_path / "coco.json", by_name, max_dets)


def test_equals_pycocotools_on_real_annotations(real_data):
    check_against_pycocotools(
        real_data / "coco_small/annotations/instances_val2017.json", True, 100
    )


@pytest.mark.parametrize("kind", [FastLVISMetric, FastCocoMetric])
def test_the_datasets_own_labels_score_1_in_any_class_order(scenes, kind):
    path, names = str(scenes[0] / "val.json"), [each["name"] for each in scenes[1]]
    dataset = AnnotatedImages(ann_file=path, metainfo=dict(classes=["other", *names[:1:-1]]))
    metric = kind(ann_file=path)
    metric.dataset_meta, metric.train_counts = dataset.metainfo, [1] * 9
    for info in map(dataset.get_data_info, range(len(dataset))):
        boxes, labels = (
            [each[key] for each in info["instances"]] for key in ("bbox", "bbox_label")
        )
        predicted = dict(
            bboxes=torch.tensor(boxes), labels=torch.tensor(labels), scores=torch.ones(len(boxes))
        )
        metric.process(None, [dict(img_id=info["img_id"], pred_instances=predicted)])
    assert metric.evaluate(len(dataset))[f"{metric.prefix}/bbox_AP"] == pytest.approx(1)


def test_polygons_accents_and_an_object_with_only_a_box(tmp_path):
    square = dict(image_id=1, category_id=1, bbox=[2, 2, 8, 8], area=64)
    contents = dict(
        images=[dict(id=1, file_name="1.png", width=30, height=30)],
        categories=[dict(id=1, name="cafe\u0301")],
        annotations=[
            square | dict(id=1, segmentation=[[2, 2, 10, 2, 10, 10, 2, 10]]),
            square | dict(id=2, bbox=[15, 15, 8, 8], segmentation=[]),
        ],
    )
    (path := tmp_path / "coco.json").write_text(json.dumps(contents))
    dataset = AnnotatedImages(True, ann_file=str(path), metainfo=dict(classes=["caf\u00e9"]))
    instance, box_only = dataset.get_data_info(0)["instances"]
    assert rle.area(rle.frPyObjects(box_only["mask"], 30, 30)).tolist() == [64]
    metric = FastCocoMetric([1], ann_file=str(path), metric=["bbox", "segm"])
    metric.dataset_meta = dataset.metainfo
    (mask,) = rle.frPyObjects(instance["mask"], 30, 30)
    metric.process(None, [as_sample(1, [(mask, 1, 0.9)], {1: 0})])
    figures = metric.evaluate(1)
    # One of two objects is found: 51 of the 101 recall levels.
    assert (figures["coco/segm_AP"], figures["coco/bbox_AP"]) == pytest.approx([51 / 101] * 2)


def test_the_hook_counts_what_makes_a_class_rare(coco, local_weights):
    contents, counted = json.loads((coco / "train.json").read_bytes()), {}
    names = {each["id"]: each["name"] for each in contents["categories"]}
    objects = [(names[x["category_id"]], x["image_id"]) for x in contents["annotations"][1:]]
    cfg = quick(drafted(coco, "--backbone", "resnet10t", "--image-size", 64, "--no-namer"))
    for rare_by, units in (("objects", objects), ("photos", set(objects))):
        cfg.val_evaluator.rare_by = rare_by
        (runner := build_runner(cfg)).train()
        counted[rare_by] = list(runner.val_evaluator.metrics[0].train_counts)
        expected = Counter(name for name, _ in units)
        assert counted[rare_by] == [expected[name] for name in cfg.metainfo.classes]
    assert counted["objects"] != counted["photos"]
