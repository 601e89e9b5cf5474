"""Trains the demo's Mask R-CNN twice, and shows the difference."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from reot_mm.engine.methods import with_method
from reot_mm.experiments.comparison import compare
from reot_mm.experiments.runs import write_json

from .config import digits_config
from .digits import write_digit_scenes
from .figures import draw_class_ap, draw_predictions

ARMS = {"cross-entropy": "cross_entropy", "RE-OT": "reot"}  # title: key in summary.json
SHOWN = {"AP": "all", "APr": "rare", "APc": "common", "APf": "frequent"}


def run_demo(work_dir: Path, seed: int, options: dict[str, Any] | None = None) -> None:
    """``options`` override the config, as ``--cfg-options`` would."""
    console = Console(highlight=False, markup=False, soft_wrap=True)
    data = work_dir / f"scenes-seed{seed}"
    categories = write_digit_scenes(data, seed=seed)
    counts = [category["instance_count"] for category in categories]
    console.print(
        f"Drew synthetic scenes of {len(counts)} classes (a digit in a colour), with "
        f"{min(counts)} to {max(counts)} training objects each.\n"
        "Training one small Mask R-CNN with cross-entropy and one with RE-OT: a few minutes."
    )
    stock = digits_config(data, categories)
    stock.merge_from_dict(options or {})
    arms = dict(zip(ARMS, (stock, with_method(stock, "reot")), strict=True))
    comparison = compare(arms, [seed], work_dir, jobs=len(arms), console=console)
    if comparison.failed:
        raise RuntimeError(f"Training failed. See {comparison.failed[0].folder / 'output.log'}.")

    scores = {title: comparison.scores[title][seed] for title in ARMS}
    summary = {
        key: {item: scores[title][f"lvis/segm_{item}"] for item in (*SHOWN, "AP50", "AP75")}
        for title, key in ARMS.items()
    }
    write_json(work_dir / "summary.json", summary)
    console.print(_table(summary, categories))
    class_ap = {
        title: [figures[f"lvis/{category['name']}_precision"] for category in categories]
        for title, figures in scores.items()
    }
    draw_class_ap(counts, class_ap, work_dir / "class_ap.png")
    draw_predictions(comparison.runs, categories, work_dir / "masks.png")
    console.print(f"Wrote summary.json, class_ap.png and masks.png in {work_dir}")


def _table(summary: dict[str, dict[str, Any]], categories: list[dict[str, Any]]) -> Table:
    table = Table("mask AP, %", box=box.SIMPLE_HEAD)
    for title in ("classes", *ARMS, "gain"):
        table.add_column(title, justify="right")
    for item, group in SHOWN.items():
        size = sum(item in ("AP", f"AP{category['frequency']}") for category in categories)
        stock, reot = (100 * figures[item] for figures in summary.values())
        cells = (f"{stock:.1f}", f"{reot:.1f}", f"{reot - stock:+.1f}")
        table.add_row(f"{item:<3} ({group})", str(size), *cells)
    return table
