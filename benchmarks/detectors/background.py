"""Which `background` should be the default?

python -m benchmarks.detectors.background [SET ...]
"""

import argparse
from pathlib import Path

from reot_mm.reports.comparison import print_comparison, write_comparison
from reot_mm.workflows.compare.comparison import run_plans
from reot_mm.workflows.demo.config import digits_config
from reot_mm.workflows.demo.digits import write_digit_scenes
from reot_mm.workflows.methods import plan_method

SCENE_SEED = 50  # not a draw that the demo's figures use
# classes: (the scenes, detections an image)
SETS: dict[str, tuple[dict, int]] = {
    "100": ({}, 15),
    "20": ({"colours": 2, "zipf_exponent": 2.0}, 30),
    "1200": ({"colours": 120, "train_images": 3000, "zipf_exponent": 1.2}, 100),
}
LOSSES = ["softmax", *(f"reot:background={mode}" for mode in ("separate", 3, "joint"))]
METRICS = ["segm_AP", "segm_APr", "segm_APf", "shown/right", "shown/false", "shown/stray"]


def measure(name: str, losses: list[str], seeds: list[int], work_dir: Path) -> None:
    scenes, detections = SETS[name]
    data = work_dir / "data"
    cfg = digits_config(data, write_digit_scenes(data, seed=SCENE_SEED, **scenes))
    cfg.model.test_cfg.rcnn.max_per_img = detections
    cfg.custom_imports.imports.append("benchmarks.detectors.false_positives")
    shown = {"type": "BoxesAtThreshold", "ann_file": cfg.val_evaluator.ann_file}
    cfg.val_evaluator = [{**cfg.val_evaluator, "classwise": False}, shown]
    comparison = run_plans({loss: plan_method(cfg, loss) for loss in losses}, seeds, work_dir)
    write_comparison(comparison, work_dir, METRICS)
    print_comparison(comparison, METRICS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--losses", nargs="+", default=LOSSES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for set_name in arguments.sets:
        folder = Path("work_dirs/background", set_name)
        measure(set_name, arguments.losses, arguments.seeds, folder)
