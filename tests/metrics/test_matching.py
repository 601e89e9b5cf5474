import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from reot_mm.metrics.benchmark_ap import tables_of
from reot_mm.metrics.detections import Detections
from reot_mm.metrics.matching import match
from reot_mm.metrics.truth import CocoFile


@pytest.mark.parametrize("thresholds", [[0.5, 0.75], [1.0, 0.0, 0.25], np.linspace(0.1, 0.9, 17)])
@pytest.mark.parametrize("seed", range(4))
def test_ties_crowds_and_the_borders_of_sizes_go_as_in_pycocotools(tmp_path, seed, thresholds):
    """On a coarse grid, so that many overlaps, scores and areas are equal."""
    rng, thresholds = np.random.default_rng(seed), np.array(thresholds)

    def boxes(count):
        return np.hstack([16 * rng.integers(3, size=(count, 2)), rng.choice(sides, (count, 2))])

    sides = [16.0, 32, 48, 96, 128]
    objects = [
        dict(id=key, image_id=key % 5, category_id=key % 3, bbox=box, area=box[2] * box[3])
        | dict(iscrowd=int(rng.random() < 0.15))
        for key, box in enumerate(boxes(90).tolist(), 1)
    ]
    images = [dict(id=key, width=200, height=200) for key in range(6)]
    categories = [dict(id=key, name=str(key)) for key in range(4)]
    contents = dict(info={}, images=images, categories=categories, annotations=objects)
    (path := tmp_path / "truth.json").write_text(json.dumps(contents))
    found = [
        Detections(key, boxes(60), rng.integers(5, size=60) / 4, rng.integers(4, size=60))
        for key in (5, 3, 1, 2, 0)
    ]
    truth = CocoFile(str(path))
    ours = tables_of(match(truth, found, "bbox", thresholds, by_size=True), truth, thresholds)

    expected = COCO(str(path))
    records = [record for each in found for record in each.records("bbox", range(4))]
    theirs = COCOeval(expected, expected.loadRes(records), "bbox")
    theirs.params.iouThrs = thresholds
    theirs.evaluate()
    theirs.accumulate()
    assert ours.ap == pytest.approx(theirs.eval["precision"][..., -1].mean(1), abs=1e-12)
    assert ours.recall == pytest.approx(theirs.eval["recall"][..., -1], abs=1e-12)
