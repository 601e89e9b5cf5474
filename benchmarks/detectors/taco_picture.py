"""Draws rare validation objects under a detector alone and with its namer, for the README.

python -m benchmarks.detectors.taco_picture DETECTOR_RUN NAMED_RUN data/taco docs/images/rare.jpg

It shows successes: the six largest rare objects, of different classes, that either model gets
right at its own threshold. It prints how many of all the rare objects each model gets right.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import mmcv
import torch
from matplotlib.figure import Figure
from torchvision.ops import box_convert, box_iou

import reot_mm
from reot_mm.data.rarity import RARE_UP_TO

SHOWN = 6


def best_guesses(run: Path, data: Path) -> list[dict[str, Any]]:
    """For each rare object, the best detection on it."""
    train, val = (json.loads((data / f"{x}.json").read_bytes()) for x in ("train", "val"))
    pairs = {(each["category_id"], each["image_id"]) for each in train["annotations"]}
    counts, model, guesses = Counter(key for key, _ in pairs), reot_mm.load(run), []
    names = {each["id"]: each["name"] for each in val["categories"]}
    rare = [each for each in val["annotations"] if counts[each["category_id"]] <= RARE_UP_TO]
    for image in val["images"]:
        if not (own := [each for each in rare if each["image_id"] == image["id"]]):
            continue
        (found,) = model.predict(path := data / "images" / image["file_name"])
        for each in own:
            box = box_convert(torch.tensor([each["bbox"]]), "xywh", "xyxy")
            on_it = (box_iou(torch.from_numpy(found.boxes), box)[:, 0] >= 0.5).nonzero()
            guess = {"path": path, "box": box[0].tolist(), "count": counts[each["category_id"]]}
            guess |= {"name": names[each["category_id"]], "said": "nothing found", "mask": None}
            if len(on_it) and found.masks is not None:
                guess |= {"said": found.names[int(on_it[0])], "mask": found.masks[int(on_it[0])]}
            guesses.append(guess)
    return guesses


def side_of(guess: dict[str, Any]) -> float:
    left, top, right, bottom = guess["box"]
    return max(right - left, bottom - top)


def draw(axes: Any, guess: dict[str, Any]) -> None:
    pixels, (left, top, right, bottom) = mmcv.imread(guess["path"])[..., ::-1], guess["box"]
    reach = min(0.75 * side_of(guess), min(pixels.shape[:2]) / 2)
    x = min(max((left + right) / 2, reach), pixels.shape[1] - reach)
    y = min(max((top + bottom) / 2, reach), pixels.shape[0] - reach)
    colour = "lime" if guess["said"] == guess["name"] else "tomato"
    axes.imshow(pixels)
    if guess["mask"] is not None:
        axes.contour(guess["mask"], levels=[0.5], colors=colour, linewidths=1.5)
    axes.set(xticks=[], yticks=[], xlim=(x - reach, x + reach), ylim=(y + reach, y - reach))
    backing = {"facecolor": "black", "linewidth": 0, "pad": 2}
    axes.text(0.03, 0.04, guess["said"], color=colour, bbox=backing, transform=axes.transAxes)


def main(detector: Path, named: Path, data: Path, out: Path) -> None:
    alone = best_guesses(detector, data)
    rows = {"detector alone": alone, "with the namer": best_guesses(named, data)}
    for title, guesses in rows.items():
        print(title, sum(each["said"] == each["name"] for each in guesses), "of", len(guesses))
    by_size = sorted(enumerate(alone), key=lambda pair: side_of(pair[1]))
    largest = {
        each["name"]: index
        for index, each in by_size
        if any(guesses[index]["said"] == each["name"] for guesses in rows.values())
    }
    chosen = sorted(largest.values(), key=lambda index: -side_of(alone[index]))[:SHOWN]
    figure = Figure(figsize=(2.1 * len(chosen), 4.7), layout="constrained")
    grid = figure.subplots(2, len(chosen), squeeze=False)
    for row, (title, guesses) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(title, fontsize=13)
        for axes, index in zip(row, chosen, strict=True):
            draw(axes, guesses[index])
    for axes, guess in zip(grid[0], (alone[index] for index in chosen), strict=True):
        axes.set_title(f"{guess['name']}\nin {guess['count']} training photos", fontsize=10)
    figure.savefig(out, dpi=95)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
