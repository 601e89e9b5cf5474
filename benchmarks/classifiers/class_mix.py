"""The paper's Table 6: inference under several class mixes.

python -m benchmarks.classifiers.class_mix FOLDER

FOLDER is a finished `reot compare` of classifiers with a uniform test set. One half of that set is
scored, in subsets at imbalance 10. A long-tailed subset of the other half stands for a user's
labelled validation set. A run whose loss used the class counts is taken to expect a uniform mix,
which does not hold for LDAM or a weak prior.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from mmengine.config import Config

from reot_mm.core import class_shares, correct_for_class_mix, estimate_class_mix, sinkhorn_offsets
from reot_mm.data.subsets import long_tailed_indices, shuffled_members
from reot_mm.metrics.logits import Logits
from reot_mm.reports.comparison import markdown_table
from reot_mm.tasks import family_of
from reot_mm.workflows.compare.runs import logits_path
from reot_mm.workflows.compare.summary import Scores, summarise

IMBALANCE, VALIDATION_IMBALANCE = 10, 50
FEW_LABELS = 200


def accuracies(stored: Logits, corrected: bool, tune: bool) -> dict[str, dict]:
    """Top-1 by way of inference, then by test set."""
    logits, labels = torch.from_numpy(stored.logits), torch.from_numpy(stored.labels)
    shares = class_shares(stored.counts.tolist()).float()
    classes, prior = len(shares), None if corrected else shares
    members = shuffled_members(stored.labels, classes, seed=0)
    scored, other = (np.concatenate([x[half::2] for x in members]) for half in (not tune, tune))
    ranks = shares.argsort(descending=True, stable=True).argsort().numpy()

    def subset(rows: np.ndarray, order: np.ndarray, imbalance: int) -> np.ndarray:
        return rows[long_tailed_indices(order[stored.labels[rows]], classes, imbalance)]

    subsets = {
        "long-tailed": subset(scored, ranks, IMBALANCE),
        "uniform": scored,
        "reversed": subset(scored, classes - 1 - ranks, IMBALANCE),
        "shuffled": subset(scored, np.random.RandomState(0).permutation(classes)[ranks], IMBALANCE),
    }
    validation = subset(other, ranks, VALIDATION_IMBALANCE).tolist()
    labelled = logits[validation], labels[validation]
    few = np.random.RandomState(0).permutation(validation)[:FEW_LABELS].tolist()
    table: dict[str, dict] = defaultdict(dict)
    for name, rows in subsets.items():
        own = logits[rows]
        offsets = {
            "plain": torch.zeros(()),
            "true mix": sinkhorn_offsets(own, labels[rows].bincount()),
            "estimated": correct_for_class_mix(
                own, prior, train_shares=shares, labelled=labelled
            ).offsets,
            f"estimated, {FEW_LABELS} labels": correct_for_class_mix(
                own, prior, train_shares=shares, labelled=(logits[few], labels[few])
            ).offsets,
            "estimated, without labels": correct_for_class_mix(
                own, prior, train_shares=shares
            ).offsets,
            "EM alone": sinkhorn_offsets(own, estimate_class_mix(own, prior)),
            "assumed uniform": sinkhorn_offsets(own),
        }
        for way, offset in offsets.items():
            right = (own + offset).argmax(1) == labels[rows]
            table[way][name] = 100 * float(right.double().mean())
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", help="all by default")
    parser.add_argument("--tune", action="store_true", help="swap the two halves")
    arguments = parser.parse_args()
    by_method: dict[str, Scores] = defaultdict(lambda: defaultdict(dict))
    for run in json.loads((arguments.folder / "comparison.json").read_bytes())["runs"]:
        if run["arm"] in (arguments.methods or [run["arm"]]):
            folder = arguments.folder / run["folder"]
            if (found := Logits.read(logits_path(folder, "test"))) is None:
                parser.error(f"{folder} has no logits. Delete its result.json, and compare again.")
            corrects = bool(
                family_of(cfg := Config.fromfile(str(folder / "config.py"))).correction_in(cfg)
            )
            for inference, figures in accuracies(found, corrects, arguments.tune).items():
                by_method[run["arm"]][inference][run["seed"]] = figures
    for method, scores in by_method.items():
        print(f"Trained with {method}:\n\n{markdown_table(summarise(scores))}")
