"""How many wrong labels `reot audit` finds, when some of a training set's are changed at random.

python -m benchmarks.labels.audit DATA [--about TEXT] [--changed 0.05 0.15] [--seeds 0 1 2]
    [--cleanlab]

As many suspects are taken as labels were changed. The data's own wrong labels count as false
alarms. cleanlab (pip install cleanlab) ranks by a logistic regression on the same features, plain
and with balanced class weights. Last, the class list is put into wrong orders.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler

from benchmarks.classifiers import vectors
from benchmarks.classifiers.vectors import Vectors
from benchmarks.tables import mean_and_sd
from reot_mm.core.discriminant import FOLDS
from reot_mm.core.name_order import better_order, name_fits
from reot_mm.core.suspects import judge
from reot_mm.environment import describe_machine

Ranking = tuple[
    np.ndarray, float
]  # of the labels, the most suspect highest; and how many are wrong


def changed_at_random(true: np.ndarray, classes: int, share: float, seed: int) -> np.ndarray:
    rng, labels = np.random.default_rng(seed), true.copy()
    changed = rng.choice(len(true), round(share * len(true)), replace=False)
    labels[changed] = (labels[changed] + rng.integers(1, classes, len(changed))) % classes
    return labels


def ours(data: Vectors) -> Ranking:
    found = judge(data.values, data.widths, data.labels, data.groups, len(data.classes), data.texts)
    return np.nan_to_num(found.scores, nan=-np.inf), found.wrong


def cleanlab(data: Vectors, class_weight: str | None = None) -> Ranking:
    from cleanlab.rank import get_label_quality_scores

    features, labels = StandardScaler().fit_transform(data.values.float().numpy()), data.labels
    chances = np.zeros((len(labels), len(data.classes)))
    for fitted, held in GroupKFold(FOLDS).split(features, groups=data.groups):
        model = LogisticRegression(C=0.003, tol=1e-3, class_weight=class_weight)
        model.fit(features[fitted], labels[fitted])
        chances[np.ix_(held, model.classes_)] = model.predict_proba(features[held])
    return -get_label_quality_scores(labels, chances, method="self_confidence"), np.nan


def balanced_cleanlab(data: Vectors) -> Ranking:
    return cleanlab(data, "balanced")


def wrong_orders(data: Vectors, texts: torch.Tensor, seeds: list[int]) -> None:
    count = len(data.classes)
    orders = {"as given": np.arange(count), "shifted": np.roll(np.arange(count), 1)}
    orders |= {f"shuffled, seed {x}": np.random.default_rng(x).permutation(count) for x in seeds}
    for title, order in orders.items():
        found = better_order(name_fits(data.values, order[data.labels], data.groups, texts))
        right = sum(found.get(order[label], order[label]) == label for label in range(count))
        print(f"{title}: {f'named, with {right} of {count} classes right' if found else 'silent'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--about")
    parser.add_argument("--encoder", help="as for `reot audit`")
    parser.add_argument("--changed", nargs="+", type=float, default=[0.05])
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--cleanlab", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    data = vectors.read(arguments.data, about=arguments.about, encoder=arguments.encoder)
    true, is_rare = data.labels, data.rare[data.labels]
    print(describe_machine(), f"\n{len(true)} labels; of rare classes: {is_rare.mean():.1%}")
    print("changed | method | found | rare | estimate | seconds")
    for share in arguments.changed:
        for method in [ours] + [cleanlab, balanced_cleanlab] * arguments.cleanlab:
            rows, count = [], round(share * len(true))
            for seed in arguments.seeds:
                labels = changed_at_random(true, len(data.classes), share, seed)
                started = time.process_time()
                scores, wrong = method(data._replace(labels=labels))  # type: ignore[operator]
                listed = np.argsort(-scores, kind="stable")[:count]
                false = listed[labels[listed] == true[listed]]
                shares = 100 * (1 - len(false) / count), 100 * is_rare[false].mean()
                rows.append([*shares, wrong, time.process_time() - started])
            cells = map(mean_and_sd, zip(*rows, strict=True))
            print(count, method.__name__, *cells, sep=" | ", flush=True)
    if data.texts is not None:
        wrong_orders(data, data.texts, arguments.seeds)


if __name__ == "__main__":
    main()
