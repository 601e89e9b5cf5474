import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.structures import InstanceData
from PIL import Image
from pycocotools import mask as rle

import reot_mm
from benchmarks.detectors import tile_joins
from reot_mm.cli import main
from reot_mm.data.counts import photo_counts
from reot_mm.data.folds import Fold
from reot_mm.data.video import Video
from reot_mm.runtime.launch import build_dataset
from reot_mm.tasks.detector.tiled_objects import PlacedMasks, tiled_objects
from reot_mm.tasks.detector.tiles import Patch, seen_in
from tests.helpers import drafted, edit_json, scene
from tests.workflows.test_predict import MODEL, predict, trained

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]


@pytest.mark.parametrize("is_sharp", [False, True])
@given(width=st.integers(20, 700), height=st.integers(20, 700), seed=st.integers(0, 99))
def test_what_perfect_tiles_find_is_joined_into_the_true_objects(is_sharp, width, height, seed):
    """Objects of every size, up to several tiles, each in a column of its own."""
    rng = np.random.default_rng(seed)
    sides = np.sort(rng.choice(np.arange(0, width, 3), 6, replace=False)).reshape(3, 2)
    truth = np.zeros((3, height, width), bool)
    for mask, (left, right) in zip(truth, sides, strict=True):
        mask[slice(*np.sort(rng.choice(height, 2, replace=False))), left:right] = True

    def found_in(x1, y1, x2, y2):
        labels = np.flatnonzero(truth[:, y1:y2, x1:x2].any((1, 2)))
        masks = truth[labels, y1:y2, x1:x2]
        boxes = np.reshape([cv2.boundingRect(x.astype(np.uint8)) for x in masks], (-1, 4))
        boxes[:, 2:] += boxes[:, :2]
        fields = dict(bboxes=boxes, labels=labels, masks=masks, scores=rng.random(len(labels)))
        kept = is_sharp or max(x2 - x1, y2 - y1) <= 128  # or else shrinking hides every object
        fields = {key: each[: len(each) * kept] for key, each in fields.items()}
        return InstanceData(**{key: torch.from_numpy(each) for key, each in fields.items()})

    def detect(windows):
        return ((window, np.ones(4, "f"), found_in(*window)) for window in windows)

    found, is_sharp = tiled_objects(detect, (width, height), 128, all_classes=False), True
    found, whole = found[found.labels.argsort()], found_in(0, 0, width, height)
    assert found.labels.tolist() == [0, 1, 2] and found.bboxes.tolist() == whole.bboxes.tolist()
    assert np.array_equal(PlacedMasks(found.patches, (height, width)), truth)


def test_large_boxes_that_overlap_stay_apart():
    true, whole, given = tile_joins.measured(seed=0)
    assert whole >= 0.95 * true and given <= 1.05 * true


def test_a_mask_of_a_shrunken_window_gets_its_size_back():
    pixels, window = np.zeros((300, 500, 3), np.uint8), (100, 44, 500, 300)
    pixels[100:200, 200:440] = 255
    seen, factors = seen_in(pixels, window, 100)
    (placed,) = PlacedMasks([[Patch.of(seen[..., 0] > 127, window, factors)]], (300, 500))
    assert seen.shape == (64, 100, 3) and np.array_equal(placed, pixels[..., 0] > 0)


def write_video(path, frames, rate=10):
    video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), rate, (128, 96))
    for index in range(frames):
        video.write(np.array(scene(index))[..., ::-1])
    video.release()


def test_a_detector_predicts_large_photos_and_videos(coco, caplog, capsys):
    trained(coco)
    model, photo = reot_mm.load(*MODEL), np.array(Image.open(coco / "val/1.png"))[:, :96]
    (alone,) = model.predict(photo, threshold=0)
    Image.fromarray(np.pad(photo, ((0, 0), (288, 0), (0, 0)))).save("wide.png")
    predict("wide.png", "whole.json")
    assert "add --tile 110" in "".join(capsys.readouterr()) + caplog.text
    found = predict("wide.png", "tiled.json", "--tile", 96, "--threshold", 0, "--show-dir", "shown")
    own = {round(x["score"], 6): x for x in found["annotations"]}
    same = [x for x, score in enumerate(alone.scores.tolist()) if round(score, 6) in own]
    assert len(same) > len(alone) / 2  # another window may have seen the others better
    for row in same:
        mask = rle.decode(own[round(float(alone.scores[row]), 6)]["mask_rle"])
        assert mask.shape == (96, 384) and (mask[:, 288:] >= alone.masks[row]).all()
    assert len(predict("wide.png", "rare.csv", "--find-rare", 1, "--tile", 96)) == 1
    assert Image.open("shown/wide.png.jpg").size == (384, 96)

    write_video("clip.avi", 7)
    found = predict("clip.avi", "clip.json", "--every", 3, "--threshold", 0, "--show-dir", "drawn")
    assert [(x["frame"], x["time"]) for x in found["images"]] == [(0, 0), (3, 0.3), (6, 0.6)]
    (third,) = model.predict(list(Video(Path("clip.avi")))[3].rgb, threshold=0)
    own = [x["score"] for x in found["annotations"] if x["image_id"] == 2]
    assert own and own == pytest.approx(third.scores)
    drawn = Video(Path("drawn/clip.mp4"))
    assert [frame.time for frame in drawn] == pytest.approx([0, 0.3, 0.6])


def test_a_classifier_labels_frames(squares, capsys):
    trained(squares)
    write_video("clip.avi", 3)
    assert (
        np.abs(
            np.mean(next(iter(Video(Path("clip.avi")))).rgb - np.float32(scene(0)), (0, 1))
        ).max()
        < 3
    )
    rows = predict("clip.avi", "a.csv")
    assert [(x["frame"], x["time"]) for x in rows] == [("0", "0.0"), ("1", "0.1"), ("2", "0.2")]
    Path("bad.mp4").write_text("no video")
    for source, flags, said in (("bad.mp4", [], "no video"), (squares, ["--every=2"], "a video")):
        assert main(["predict", *MODEL, str(source), "--out", "b.csv", *flags]) == 1
        assert said in capsys.readouterr().err and not Path("b.csv").exists()


def test_init_cuts_tiles_that_keep_every_pixel_of_every_object(coco):
    whole = drafted(coco, "--backbone", "resnet10t")
    trained(coco, "--force", "--tile", 56)
    cfg = drafted(coco, "--force", "--tile", 56, "--backbone", "resnet10t")
    tiles, photos = (json.loads(Path(x).read_bytes()) for x in ("mine.val.json", coco / "val.json"))
    assert len(tiles["images"]) == 4 * len(photos["images"])

    def painted(file, folder):
        """For each category, the brightness under its masks."""
        pixels = {x["id"]: np.array(Image.open(folder / x["file_name"])) for x in file["images"]}
        sums = {x["id"]: 0 for x in file["categories"]}
        for each in file["annotations"]:
            inside = rle.decode(each["segmentation"]) > 0
            sums[each["category_id"]] += int(pixels[each["image_id"]][inside].sum())
        return sums

    assert painted(tiles, Path("mine.tiles")) == painted(photos, coco)
    assert len(tiles["annotations"]) > len(photos["annotations"])
    cut, uncut = (build_dataset(x, x.train_dataloader.dataset) for x in (cfg, whole))
    assert photo_counts(cut) == photo_counts(uncut)
    assert (np.ptp(np.reshape(Fold([cut], 0, 3).dealt, (-1, 4)), axis=1) == 0).all()

    model, photo = reot_mm.load(*MODEL), coco / "val/1.png"
    by_default, by_tiles, at_once = (
        model.predict(photo, threshold=0, tile=tile)[0].boxes.tolist() for tile in (None, 56, 200)
    )
    assert by_default == by_tiles != at_once


def test_init_says_when_objects_would_shrink_away(coco):
    def notes(**more):
        return " ".join(reot_mm.init(coco, backbone="resnet10t", force=True, **more).notes)

    def smaller(file):
        for each in file["annotations"]:
            each["bbox"][2:] = [10, 10]

    edit_json(coco / "train.json", smaller)
    assert "100% of the objects would shrink to under 8 pixels" in notes(image_size=48)
    assert "shrink" not in notes() + notes(image_size=48, tile=48)
