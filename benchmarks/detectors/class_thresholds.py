"""Thresholds for each class beside one for all, on photos that did not choose them.

python -m benchmarks.detectors.class_thresholds work_dirs/losses data/taco/val.json

It reads the `stock` and `reot` runs of a comparison. As for macro F1, each of two seeded halves of
the images is cut at the thresholds that the other half gives.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from reot_mm.metrics.matching import Matches, match
from reot_mm.metrics.ranking import class_f1
from reot_mm.metrics.results_file import ResultsFile
from reot_mm.metrics.thresholds import thresholds_for
from reot_mm.metrics.truth import read_truth
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.workflows.evaluate import score_checkpoint

PRECISIONS = (0.3, 0.5, 0.8)


def results_of(run: Path) -> Path:
    if not (path := run / "val.segm.json").exists():
        exporting = {"outfile_prefix": str(run / "val"), "format_only": True}
        cfg = load_config(run / "config.py", {"test_evaluator": exporting})
        score_checkpoint(cfg, str(latest_checkpoint(run)), verbose=False)
    return path


def held_out(matches: Matches, names: list[str], precision: float) -> list[float]:
    """Precision, recall and macro F1."""
    half = np.random.RandomState(0).permutation(matches.objects.shape[0]) % 2
    kept = np.zeros(len(matches.scores), bool)
    for side in (0, 1):
        seen = half[matches.images] == side
        objects = sparse.csc_matrix(matches.objects.multiply((half == side)[:, None]))
        chosen = thresholds_for(precision, replace(matches.take(seen), objects=objects), names)
        kept |= ~seen & (matches.scores >= chosen.of(names)[matches.labels])
    kept &= ~matches.ignored[:, 0]
    counts = np.asarray(matches.objects.sum(axis=0))[0]
    shown, right = (
        np.bincount(matches.labels[rows], minlength=len(names))
        for rows in (kept, kept & matches.right[:, 0])
    )
    f1 = (2 * right / (shown + counts).clip(1))[counts > 0].mean()
    return [right.sum() / shown.sum(), right.sum() / counts.sum(), f1]


def main(folder: Path, annotations: str) -> None:
    (truth := read_truth(annotations)).check_scorable(masks=True)
    names = [each["name"] for each in truth.categories]
    runs = json.loads((folder / "comparison.json").read_bytes())["runs"]
    for arm in ("stock", "reot"):
        paths = [results_of(folder / run["folder"]) for run in runs if run["arm"] == arm]
        seeds = [match(truth, ResultsFile(x, truth).detections, "segm") for x in paths]
        ones = np.ones((1, len(truth.images)))
        rows = {"one threshold: macro F1": [[np.nanmean(class_f1(x, ones)[0])] for x in seeds]}
        for wanted in PRECISIONS:
            title = f"precision {wanted} wanted: precision, recall, macro F1"
            rows[title] = [held_out(each, names, wanted) for each in seeds]
        for title, values in rows.items():
            cells = (
                f"{100 * x.mean():.1f} ± {100 * x.std(ddof=1):.1f}" for x in np.array(values).T
            )
            print(f"{arm}, {len(seeds)} seeds, {title}:", ", ".join(cells))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
