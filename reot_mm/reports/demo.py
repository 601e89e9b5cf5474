"""The demo's table and its two pictures."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mmdet.registry import DATASETS, MODELS
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from mmengine.runner import find_latest_checkpoint, load_checkpoint
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from reot_mm.files import write_figure
from reot_mm.workflows.compare.runs import Run
from reot_mm.workflows.demo.run import METHODS, SHOWN, Demo

COLOURS = ("tab:gray", "tab:orange")
SCENES = 6
SCORE_THRESHOLD = 0.3


def show_demo(demo: Demo, work_dir: Path) -> None:
    comparison, categories, summary = demo
    console = Console(highlight=False, markup=False, soft_wrap=True)
    scores = {title: next(iter(seeds.values())) for title, seeds in comparison.scores.items()}
    counts = [category["instance_count"] for category in categories]
    console.print(_table(summary, categories))
    class_ap = {
        title: [figures[f"lvis/{category['name']}_precision"] for category in categories]
        for title, figures in scores.items()
    }
    draw_class_ap(counts, class_ap, work_dir / "class_ap.png")
    draw_predictions(comparison.runs, categories, work_dir / "masks.png")
    console.print(f"Wrote summary.json, class_ap.png and masks.png in {work_dir}")


def _table(summary: dict[str, dict[str, Any]], categories: list[dict[str, Any]]) -> Table:
    table = Table("masks, %", box=SIMPLE_HEAD)
    for title in ("classes", *METHODS, "change"):
        table.add_column(title, justify="right")
    for prefix, title in (("", "15 detections per image"), ("fixed_", "fixed AP: no limit")):
        if not all(f"{prefix}AP" in figures for figures in summary.values()):
            continue
        table.add_row(title, style="bold")
        for item, group in SHOWN.items():
            size = sum(item in ("AP", f"AP{category['frequency']}") for category in categories)
            stock, reot = (100 * figures[prefix + item] for figures in summary.values())
            cells = (f"{stock:.1f}", f"{reot:.1f}", f"{reot - stock:+.1f}")
            table.add_row(f"  {item:<3} ({group})", str(size), *cells)
    return table


def draw_class_ap(counts: Sequence[int], class_ap: dict[str, list[Any]], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    octaves = np.log2(counts).astype(int)
    for (title, values), colour in zip(class_ap.items(), COLOURS, strict=True):
        points = 100 * np.array(values)
        axes.scatter(counts, points, s=14, color=colour, alpha=0.45, linewidths=0)
        groups = [octaves == octave for octave in np.unique(octaves)]
        centres = [np.mean(counts, where=group) for group in groups]
        axes.plot(centres, [points[group].mean() for group in groups], color=colour, label=title)
    axes.set(xscale="log", xlabel="training objects of the class", ylabel="mask AP, %")
    axes.set_title("Synthetic digit scenes: a dot is a class, a line their mean")
    axes.legend(loc="lower right")
    write_figure(path, figure, dpi=150)


def draw_predictions(runs: Sequence[Run], categories: list[dict[str, Any]], path: Path) -> None:
    """The first validation scenes, not chosen ones, under each model."""
    figure = Figure(figsize=(2.3 * SCENES, 2.5 * len(runs) + 0.4), layout="constrained")
    for run, row in zip(runs, figure.subplots(len(runs), SCENES), strict=True):
        for axes, (pixels, truth, predicted) in zip(row, _predict(run), strict=True):
            axes.imshow(pixels)
            axes.set(xticks=[], yticks=[])
            _outline(axes, predicted[predicted.scores >= SCORE_THRESHOLD], truth, categories)
        row[0].set_ylabel(run.method, fontsize=13)
    figure.suptitle(
        f"Each object's best mask, if it scores {SCORE_THRESHOLD}. Green: right class. Red: wrong. "
        "(r): a rare class."
    )
    write_figure(path, figure, dpi=130)


def _outline(axes: Axes, predicted: Any, truth: list[dict], categories: list[dict]) -> None:
    boxes = np.array([each["bbox"] for each in truth])
    taken: set[int] = set()
    for box, label, mask in zip(predicted.bboxes, predicted.labels, predicted.masks, strict=True):
        nearest = int(np.abs(boxes - box.numpy()).sum(axis=1).argmin())
        if nearest in taken:  # only an object's best mask, or labels would cover each other
            continue
        taken.add(nearest)
        colour = "lime" if truth[nearest]["bbox_label"] == label else "red"
        category = categories[label]
        title = category["name"] + (" (r)" if category["frequency"] == "r" else "")
        backing = {"facecolor": "black", "alpha": 0.7, "pad": 1, "linewidth": 0}
        axes.contour(mask, levels=[0.5], colors=colour, linewidths=0.9)
        axes.text(
            min(box[0], 60), max(box[1] - 1, 4), title, color=colour, fontsize=7, bbox=backing
        )


@torch.no_grad()
def _predict(run: Run) -> list[tuple[np.ndarray, list[dict], Any]]:
    # The toolkits print as they load.
    with DefaultScope.overwrite_default_scope("mmdet"), contextlib.redirect_stdout(io.StringIO()):
        model = MODELS.build(run.cfg.model).eval()
        load_checkpoint(model, find_latest_checkpoint(str(run.folder)), map_location="cpu")
        dataset = DATASETS.build(run.cfg.val_dataloader.dataset)
    samples = [dataset[index] for index in range(SCENES)]
    results = model.test_step(pseudo_collate(samples))
    return [
        (
            samples[index]["inputs"].flip(0).permute(1, 2, 0).numpy(),  # BGR planes to RGB
            dataset.get_data_info(index)["instances"],
            results[index].pred_instances,
        )
        for index in range(SCENES)
    ]
