"""How well the default classifier's `unknown` tells classes that it was not trained on.

python -m benchmarks.classifiers.unknown TRAIN TEST [--left-out 20] [--seeds 0 1 2]

A seed draws the classes that are left out.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.classifiers import vectors
from benchmarks.tables import keep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--left-out", type=int, default=20)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    data, test, rows = vectors.read(arguments.train), vectors.read(arguments.test), []
    for seed in arguments.seeds:
        left = np.random.default_rng(seed).permutation(len(data.classes))[: arguments.left_out]
        head, fit = vectors.fitted_head(data.take(np.flatnonzero(~np.isin(data.labels, left))))
        familiarity, is_known = (
            np.array(head.familiarity((test.values,))),
            ~np.isin(test.labels, left),
        )
        flagged = [
            (familiarity[x] < 0).mean()
            for x in (~is_known, is_known, is_known & data.rare[test.labels])
        ]
        rows.append(
            100 * np.array([roc_auc_score(is_known, familiarity), fit.unknown_auroc, *flagged])
        )
    columns = "AUROC", "its own estimate", "flagged: unseen", "known", "known and rare"
    cells = dict(zip(columns, zip(*rows, strict=True), strict=True))
    keep("unknown", "", {f"{arguments.left_out} classes left out": cells}, images=len(test.labels))


if __name__ == "__main__":
    main()
