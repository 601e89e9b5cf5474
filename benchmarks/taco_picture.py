"""Draws rare validation objects under two detectors, for the README.

python -m benchmarks.taco_picture STOCK_RUN_FOLDER REOT_RUN_FOLDER docs/images/rare.jpg

It shows successes: the six largest rare objects, of different classes, that either model gets
right. It prints how many of all the rare objects each model gets right.
"""

import json
import sys
from pathlib import Path
from typing import Any

import mmcv
import torch
from matplotlib.figure import Figure
from mmdet.structures.bbox import bbox_overlaps
from mmengine.registry import DATASETS, MODELS, init_default_scope

from reot_mm.runtime.checkpoints import load_weights, read_checkpoint
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.recovery import latest_checkpoint

SHOWN, RARE_UP_TO = 6, 10


@torch.no_grad()
def best_guesses(run: Path) -> list[dict[str, Any]]:
    """For each rare object, the best detection on it above the run's own F1 threshold."""
    cfg, checkpoint = load_config(run / "config.py"), read_checkpoint(str(latest_checkpoint(run)))
    scores = json.loads((run / "result.json").read_bytes())["scores"]["val"]
    load_weights(model := MODELS.build(cfg.model).eval(), checkpoint, str(run))
    dataset, guesses = DATASETS.build(cfg.val_dataloader.dataset), []
    counts, names = checkpoint["meta"]["reot"]["train_counts"], dataset.metainfo["classes"]
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        rare = [each for each in info["instances"] if counts[each["bbox_label"]] <= RARE_UP_TO]
        if not rare:
            continue
        batch = {key: [value] for key, value in dataset[index].items()}
        found = model.test_step(batch)[0].pred_instances
        found = found[found.scores >= scores["coco/segm_macro_F1_threshold"]]
        for each in rare:
            on_it = found[bbox_overlaps(found.bboxes, torch.tensor([each["bbox"]]))[:, 0] >= 0.5]
            label = each["bbox_label"]
            guess = {"path": info["img_path"], "box": each["bbox"], "count": counts[label]}
            guess |= {"name": names[label], "said": "nothing found", "mask": None}
            if len(on_it):
                guess |= {"said": names[int(on_it.labels[0])], "mask": on_it.masks[0].numpy()}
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


def main(stock: Path, reot: Path, out: Path) -> None:
    init_default_scope("mmdet")
    rows = {"cross-entropy": best_guesses(stock), "RE-OT": best_guesses(reot)}
    for title, guesses in rows.items():
        print(title, sum(each["said"] == each["name"] for each in guesses), "of", len(guesses))
    by_size = sorted(enumerate(rows["RE-OT"]), key=lambda pair: side_of(pair[1]))
    largest = {
        each["name"]: index
        for index, each in by_size
        if any(guesses[index]["said"] == each["name"] for guesses in rows.values())
    }
    chosen = sorted(largest.values(), key=lambda index: -side_of(rows["RE-OT"][index]))[:SHOWN]
    figure = Figure(figsize=(2.1 * len(chosen), 4.7), layout="constrained")
    grid = figure.subplots(2, len(chosen), squeeze=False)
    for row, (title, guesses) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(title, fontsize=13)
        for axes, index in zip(row, chosen, strict=True):
            draw(axes, guesses[index])
    for axes, guess in zip(grid[0], (rows["RE-OT"][index] for index in chosen), strict=True):
        axes.set_title(f"{guess['name']}\n{guess['count']} training objects", fontsize=10)
    figure.savefig(out, dpi=95)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
