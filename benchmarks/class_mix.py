"""The paper's Table 6: inference under three test mixes. Run: python -m benchmarks.class_mix FOLDER

FOLDER is a finished `reot compare` of classifiers with a uniform test set. The skewed test sets
are subsets of it at imbalance 10, ordered by the training counts.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from mmengine.config import Config
from mmengine.runner import find_latest_checkpoint
from torch import Tensor

from reot_mm.core import class_shares, estimate_class_mix, sinkhorn_offsets
from reot_mm.data.counts import class_labels
from reot_mm.data.subsets import long_tailed_indices
from reot_mm.reports.comparison import markdown_table
from reot_mm.workflows.compare.summary import Scores, summarise
from reot_mm.workflows.rebalance.data import training_counts
from reot_mm.workflows.rebalance.model import TrainedModel

# name: (imbalance, reverse)
TEST_SETS = {"long-tailed": (10, False), "uniform": (1, False), "reversed": (10, True)}


def accuracies(logits: Tensor, labels: Tensor, shares: Tensor, model_prior: Tensor) -> dict:
    """Top-1 by way of inference, then by test set. The model expects ``model_prior``."""
    ranks = shares.argsort(descending=True, stable=True).argsort()[labels].numpy()
    subsets = {
        name: long_tailed_indices(ranks, len(shares), imbalance, reverse=reverse)
        for name, (imbalance, reverse) in TEST_SETS.items()
    }
    # The mixes are known from how the subsets were drawn.
    mixes = {name: labels[rows].bincount() for name, rows in subsets.items()}
    table: dict[str, dict[str, float]] = defaultdict(dict)
    for name, rows in subsets.items():
        own = logits[rows]
        offsets = {
            "softmax": torch.zeros(()),
            "logit adjustment": -shares.log(),
            "Sinkhorn, estimated mix": sinkhorn_offsets(own, estimate_class_mix(own, model_prior)),
            "Sinkhorn, true mix": sinkhorn_offsets(own, mixes[name]),
        } | {f"Sinkhorn, assuming {key}": sinkhorn_offsets(own, mixes[key]) for key in mixes}
        for way, offset in offsets.items():
            right = (own + offset).argmax(1) == labels[rows]
            table[way][name] = 100 * float(right.double().mean())
    return table


def score_run(folder: Path) -> dict:
    with tempfile.TemporaryDirectory() as work_dir:
        cfg = Config.fromfile(str(folder / "config.py"))
        trained = TrainedModel(cfg, find_latest_checkpoint(str(folder)), work_dir)
        loader = trained.runner.test_dataloader
        logits, labels = trained.logits(loader), class_labels(loader.dataset)
        shares = class_shares(training_counts(trained))
    prior = torch.ones_like(shares) if trained.training_correction() else shares
    return accuracies(logits, torch.from_numpy(labels.astype(np.int64)), shares, prior)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arms", nargs="+", help="all by default")
    arguments = parser.parse_args()
    by_arm: dict[str, Scores] = defaultdict(lambda: defaultdict(dict))
    for run in json.loads((arguments.folder / "comparison.json").read_bytes())["runs"]:
        if run["arm"] in (arguments.arms or [run["arm"]]):
            for inference, figures in score_run(arguments.folder / run["folder"]).items():
                by_arm[run["arm"]][inference][run["seed"]] = figures
    for arm, scores in by_arm.items():
        print(f"Trained with {arm}:\n\n{markdown_table(summarise(scores))}")
