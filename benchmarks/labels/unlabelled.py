"""What the default classifier gains from unlabelled images.

python -m benchmarks.labels.unlabelled TRAIN [TEST] --name NAME [--other DATA] [--seeds 0 1 2]

A fifth of each class's training photos keep their labels, and the rest are the pool. Without TEST,
a quarter of TRAIN is first set aside for that. With --other, it also tries pools that mislead.
Each cell is balanced accuracy, and in how many seeds the check has let the pool be used.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.classifiers import vectors
from benchmarks.classifiers.vectors import Vectors
from benchmarks.tables import keep
from reot_mm.core.discriminant import ranks_within
from reot_mm.core.unlabelled import Pool
from reot_mm.features.names import SIGLIP2


def pools(rest: Vectors, other: Vectors | None, seed: int) -> Iterator[tuple[str, Pool | None]]:
    whole = Pool(rest.values, rest.groups)
    yield "no pool", None
    yield "softmax", whole._replace(soft_labels=lambda logits, _: logits.softmax(1))
    yield "transport", whole
    if other is None:
        return
    rng, sizes = np.random.default_rng(seed), np.bincount(rest.labels, minlength=len(rest.classes))
    # The rarest classes keep all their images, and so become the commonest.
    ranks = np.argsort(np.argsort(-sizes)) / len(sizes)
    most = np.ceil(np.sort(sizes)[len(sizes) // 5] ** ranks)
    yield "mix reversed", whole.take(np.flatnonzero(ranks_within(rest.labels) < most[rest.labels]))
    half = rng.permutation(len(sizes))[::2]
    yield "half the classes", whole.take(np.flatnonzero(np.isin(rest.labels, half)))
    count = min(len(rest.labels), len(other.labels))
    own, foreign = (x.take(rng.permutation(len(x.labels))[:count]) for x in (rest, other))
    yield "half another set", Pool(torch.cat([own.values, foreign.values]), np.arange(2 * count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path, nargs="?")
    parser.add_argument("--other", type=Path, help="class folders of something else")
    parser.add_argument("--about")
    parser.add_argument("--name", required=True, help="of the file of results")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    whole = vectors.read(arguments.train, about=arguments.about)
    given = arguments.test and vectors.read(arguments.test, about=arguments.about)
    encoder = {"encoder": "none"} if whole.texts is None else {"encoder": SIGLIP2}
    other = arguments.other and vectors.read(arguments.other, **encoder)
    scores, used = defaultdict(list), defaultdict[str, int](int)
    for seed in arguments.seeds:
        data, test = whole, given
        if not given:
            data, test = vectors.parted(whole, 0.25, seed)[::-1]
        labelled, rest = vectors.parted(data, 0.2, seed)
        for title, pool in pools(rest, other, seed):
            head, fit = vectors.fitted_head(labelled, pool)
            vectors.train(head, labelled, seed)
            said = head((test.values,)).argmax(1).numpy()
            scores[title].append(vectors.balanced_accuracy(said, test.labels))
            used[title] += bool(fit.pool and fit.pool.is_used)
            print(f"seed {seed}, {title}: {scores[title][-1]:.1f}, {fit.pool}", flush=True)
    rows = {
        title: {"balanced accuracy": own, "gain": np.subtract(own, scores["no pool"]).tolist()}
        for title, own in scores.items()
    }
    keep(f"unlabelled_{arguments.name}", "pool", rows, seeds_that_used_it=used)


if __name__ == "__main__":
    main()
