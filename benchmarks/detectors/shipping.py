"""A trained detector as ONNX, on a large photo and on a video. One thread; Linux only.

python -m benchmarks.detectors.shipping onnx|mosaic|video RUN data/taco/val.json data/taco/images
"""

import argparse
import contextlib
import io
import itertools
import json
import runpy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_iou

import reot_mm
from benchmarks.speed.timing import Usage, in_fresh_process
from reot_mm.environment import describe_machine

Photos = dict[int, Path]  # by id
LOW = 0.01  # the threshold at which AP is scored
SIDE = 800  # of a photo in the mosaic


def spread(photos: Photos, count: int) -> Photos:
    return dict(list(photos.items())[:: len(photos) // count][:count])


def onnx(run: Path, truth: COCO, photos: Photos, folder: Path) -> None:
    model = reot_mm.load(run)
    print(f"The export's own check: {model.export(folder / 'out', onnx=True).onnx_error:.1e}")
    shipped = runpy.run_path(str(folder / "out/predict.py"))["Model"](threads=1)

    def in_pytorch(path: Path, **options: Any) -> list[tuple]:
        (found,) = model.predict([path], **options)
        return list(zip(found.names, found.scores, found.masks, strict=True))  # type: ignore[arg-type]

    def in_onnx(path: Path, **options: Any) -> list[tuple]:
        found = shipped.predict(path, masks=True, **options)
        return [(each["name"], each["score"], each["mask"]) for each in found]

    ways: dict[str, Callable] = {"PyTorch": in_pytorch, "ONNX": in_onnx}
    ids = {each["name"]: key for key, each in truth.cats.items()}
    records: dict[str, list] = {name: [] for name in ways}
    seconds, photos = {name: np.zeros(2) for name in ways}, spread(photos, 100)
    for predict in ways.values():
        predict(next(iter(photos.values())))
    for (place, (key, path)), (name, predict) in itertools.product(
        enumerate(photos.items()), ways.items()
    ):
        started = time.process_time()
        found = predict(path, threshold=LOW, all_classes=True)
        seconds[name][0] += (scored := time.process_time()) - started
        if place % 5 == 0:
            predict(path)
            seconds[name][1] += 5 * (time.process_time() - scored)
        records[name] += [
            {"image_id": key, "category_id": ids[label], "score": float(score)}
            | {"segmentation": rle.encode(np.asfortranarray(mask, np.uint8))}
            for label, score, mask in found
        ]
    for name in ways:
        with contextlib.redirect_stdout(io.StringIO()):
            scores = COCOeval(truth, truth.loadRes(records[name]), "segm")
            scores.params.imgIds = list(photos)
            scores.evaluate()
            scores.accumulate()
            scores.summarize()
        low, own = seconds[name] / len(photos)
        print(
            f"{name}: mask AP {100 * scores.stats[0]:.2f}; {low:.2f} s a photo, "
            f"and {own:.2f} s at the model's own threshold"
        )


def mosaic(run: Path, truth: COCO, photos: Photos, folder: Path) -> None:
    model, whole = reot_mm.load(run), Image.new("RGB", (5 * SIDE, 5 * SIDE))
    boxes, names = [], []
    for place, path in enumerate(spread(photos, 25).values()):
        photo = Image.open(path).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        whole.paste(photo, corner := (place % 5 * SIDE, place // 5 * SIDE))
        (found,) = model.predict([photo])
        boxes.append(found.boxes + np.array(corner * 2))
        names += found.names
    whole.save(folder / "whole.png")
    whole.crop((0, 0, 2 * SIDE, 2 * SIDE)).save(folder / "corner.png")
    print(f"The photos give {len(names)} objects; their mosaic {len(model.predict([whole])[0])}")
    for name in ("corner", "whole"):
        out = folder / f"{name}.json"
        megabytes = in_fresh_process(extra_memory, run, folder / f"{name}.png", out, {"tile": SIDE})
        print(f"--tile {SIDE}, the {name}: {megabytes:.0f} MB")
    written = json.loads(out.read_bytes())
    name_of = {each["id"]: each["name"] for each in written["categories"]}
    tiled = torch.tensor([each["bbox"] for each in written["annotations"]])
    tiled[:, 2:] += tiled[:, :2]
    on_it = box_iou(torch.from_numpy(np.concatenate(boxes)), tiled).numpy() >= 0.5
    alike = np.array(names)[:, None] == [name_of[x["category_id"]] for x in written["annotations"]]
    print(
        f"By tiles it gives {len(tiled)}. They cover {on_it.any(1).sum()} of the photos' objects, "
        f"and {(on_it & alike).any(1).sum()} under the same name"
    )


def video(run: Path, truth: COCO, photos: Photos, folder: Path) -> None:
    for frames in (100, 1000):
        path = folder / f"{frames}.mp4"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (640, 480))
        for photo in itertools.islice(itertools.cycle(photos.values()), frames):
            writer.write(np.array(Image.open(photo).convert("RGB").resize((640, 480)))[..., ::-1])
        writer.release()
        options = {"show_dir": folder / str(frames)}
        megabytes = in_fresh_process(extra_memory, run, path, path.with_suffix(".json"), options)
        print(f"{frames} frames: {megabytes:.0f} MB")


def extra_memory(run: Path, source: Path, out: Path, options: dict[str, Any]) -> float:
    """Megabytes beyond the loaded model."""
    torch.set_num_threads(1)
    model, usage = reot_mm.load(run), Usage()
    model.predict_to_file(source, out, **options)
    return usage.so_far()[1]


def main() -> None:
    parts = {each.__name__: each for each in (onnx, mosaic, video)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    for name in ("run", "annotations", "images"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(arguments.annotations))
    truth.dataset.setdefault("info", {})  # pycocotools wants it
    photos = {key: arguments.images / each["file_name"] for key, each in truth.imgs.items()}
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        parts[arguments.part](arguments.run, truth, photos, Path(folder))


if __name__ == "__main__":
    main()
