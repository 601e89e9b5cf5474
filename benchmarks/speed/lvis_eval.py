"""Mask evaluation beside the lvis package. Run: python -m benchmarks.speed.lvis_eval ANNOTATIONS

The real annotations are repeated to reach --images. The detections are synthetic: shifted copies
of the true masks, half of them with a random class. Each evaluator runs in a fresh process, and is
timed from the annotation file and the encoded masks to the figures: the median of three runs after
a warm-up. Linux only, for its memory.
"""

import argparse
import itertools
import json
import pickle
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from lvis import LVIS, LVISEval, LVISResults
from pycocotools import mask as rle

from benchmarks.speed.timing import Usage, in_fresh_process, median_seconds
from reot_mm.environment import describe_machine
from reot_mm.metrics.detections import Detections
from reot_mm.metrics.lvis_metric import FastLVISMetric
from reot_mm.workflows.score import score_files

DETECTIONS = 300


def detect(truth: LVIS, image_id: int, rng: np.random.Generator) -> list[dict]:
    """Three guesses at each object, to draw an image's detections from."""
    guesses = []
    for annotation in truth.img_ann_map[image_id]:
        for shift in rng.normal(0, 0.06 * annotation["area"] ** 0.5, (3, 2)).round().astype(int):
            moved = np.roll(truth.ann_to_mask(annotation), shift, axis=(0, 1))
            guesses.append({"mask": rle.encode(np.asfortranarray(moved)), "of": annotation})
    return guesses


def write_inputs(source: Path, images: int, folder: Path) -> None:
    rng, truth = np.random.default_rng(0), LVIS(str(source))
    label_of = {category_id: label for label, category_id in enumerate(truth.cats)}
    guesses = {key: detect(truth, key, rng) for key in truth.imgs if truth.img_ann_map[key]}
    contents = {"categories": truth.dataset["categories"], "images": [], "annotations": []}
    with (folder / "detections.pkl").open("wb") as file:
        for image_id, key in zip(range(1, images + 1), itertools.cycle(guesses)):
            contents["images"].append(truth.imgs[key] | {"id": image_id})
            for annotation in truth.img_ann_map[key]:
                new_ids = {"id": len(contents["annotations"]) + 1, "image_id": image_id}
                contents["annotations"].append(annotation | new_ids)
            drawn = [guesses[key][i] for i in rng.integers(len(guesses[key]), size=DETECTIONS)]
            labels = np.array([label_of[guess["of"]["category_id"]] for guess in drawn])
            labels[::2] = rng.integers(len(label_of), size=DETECTIONS // 2)
            masks = [guess["mask"] for guess in drawn]
            boxes = rle.toBbox(masks).astype(np.float32)
            boxes[:, 2:] += boxes[:, :2]
            scores = rng.random(DETECTIONS, dtype=np.float32)
            pickle.dump((image_id, boxes, scores, labels, masks), file)
    (folder / "annotations.json").write_text(json.dumps(contents))


def score_command(folder: Path) -> None:
    """`reot score` on a results file: boxes and masks, each with all four metrics."""
    truth, results = folder / "annotations.json", folder / "results.json"
    ids, images = list(LVIS(str(truth)).cats), map(Detections.from_sample, samples_in(folder))
    results.write_text(json.dumps([row for each in images for row in each.records("segm", ids)]))

    def official() -> None:
        expected = LVIS(str(truth))
        found = LVISResults(expected, str(results))
        for kind in ("bbox", "segm"):
            LVISEval(expected, found, kind).run()

    calls = {"ours": lambda: score_files(truth, [results], None), "lvis": official}
    ours, theirs = median_seconds(calls, rounds=1).values()  # type: ignore[arg-type]
    print(f"reot score: {ours:.1f} s, {theirs / ours:.1f} times as fast", flush=True)


def samples_in(folder: Path) -> Iterator[dict]:
    with (folder / "detections.pkl").open("rb") as file:
        while file.peek(1):
            image_id, *arrays, masks = pickle.load(file)
            keys = ("bboxes", "scores", "labels")
            found = dict(zip(keys, map(torch.from_numpy, arrays), strict=True))
            yield {"img_id": image_id, "pred_instances": found | {"masks": masks}}


def warm_then_evaluate(name: str, folder: Path, images: int) -> tuple[float, float, float]:
    """The memory is that of the first run, since a second one reuses what the first has freed."""
    _, megabytes, ap = evaluate(name, folder, images)
    return statistics.median(evaluate(name, folder, images)[0] for _ in range(3)), megabytes, ap


def evaluate(name: str, folder: Path, images: int) -> tuple[float, float, float]:
    """Seconds, peak megabytes beyond the imports, and mask AP."""
    usage = Usage()
    annotations = str(folder / "annotations.json")
    samples = samples_in(folder)
    if name == "lvis":  # the bare package, without the stock metric's trip through JSON
        truth = LVIS(annotations)
        ids = list(truth.cats)
        found = [r for each in samples for r in Detections.from_sample(each).records("segm", ids)]
        evaluation = LVISEval(truth, LVISResults(truth, found), "segm")
        evaluation.run()
        ap = evaluation.get_results()["AP"]
    else:
        metric = FastLVISMetric(annotations, "segm")
        for sample in samples:
            metric.process(None, [sample])
        ap = metric.evaluate(images)["lvis/segm_AP"]
    return *usage.so_far(), ap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="an LVIS file")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--alone", action="store_true", help="leave out the lvis package")
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(arguments.annotations, arguments.images, Path(folder))
        measured = []
        for name in ["FastLVISMetric"] + ([] if arguments.alone else ["lvis"]):
            measured.append(
                in_fresh_process(warm_then_evaluate, name, Path(folder), arguments.images)
            )
            print("{:15} {:7.2f} s {:7.0f} MB  AP {:.12f}".format(name, *measured[-1]))
        if not arguments.alone:
            in_fresh_process(score_command, Path(folder))
    if not arguments.alone:
        ours, theirs = measured
        print(
            f"{theirs[0] / ours[0]:.1f} times as fast, at {ours[1] / theirs[1]:.2f} of the memory"
        )


if __name__ == "__main__":
    main()
