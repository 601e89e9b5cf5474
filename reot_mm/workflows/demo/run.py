"""Trains the demo's Mask R-CNN twice, and shows the difference."""

from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

from reot_mm.errors import BadState
from reot_mm.files import write_json
from reot_mm.metrics.detector_scores import MORE_ITEMS
from reot_mm.workflows.compare.comparison import Comparison, run_plans
from reot_mm.workflows.methods import plan_method

from .config import digits_config
from .digits import write_digit_scenes

METHODS = {"cross-entropy": "cross_entropy", "RE-OT": "reot"}  # title: key in summary.json
SHOWN = {"AP": "all", "APr": "rare", "APc": "common", "APf": "frequent"}


class Demo(NamedTuple):
    comparison: Comparison
    categories: list[dict[str, Any]]
    summary: dict[str, dict[str, Any]]


def run_demo(
    work_dir: Path, seed: int, options: dict[str, Any] | None = None, fixed_ap: bool = True
) -> Demo:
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
    methods = dict(zip(METHODS, (plan_method(stock, loss) for loss in (None, "reot")), strict=True))
    comparison = run_plans(
        methods, [seed], work_dir, jobs=len(methods), fixed_ap=fixed_ap, console=console
    )
    if comparison.failed:
        raise BadState(f"Training failed. See {comparison.failed[0].folder / 'output.log'}.")

    scores = {title: comparison.scores[title][seed] for title in METHODS}
    summary = {
        key: {
            item: scores[title][f"lvis/segm_{item}"]
            for item in (*SHOWN, "AP50", "AP75", *MORE_ITEMS)
            if f"lvis/segm_{item}" in scores[title]
        }
        for title, key in METHODS.items()
    }
    write_json(work_dir / "summary.json", summary)
    return Demo(comparison, categories, summary)
