"""How many wrong labels `reot audit` finds, when 5% of a training set's are changed at random.

python -m benchmarks.audit DATA [--seeds 0 1 2] [--encoder none] [--cleanlab] [--speed]

As many suspects are taken as labels were changed. The data's own wrong labels count as false
alarms. cleanlab (pip install cleanlab) ranks by a logistic regression on the same features.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler

import reot_mm
from reot_mm.core.discriminant import FOLDS
from reot_mm.core.suspects import judge
from reot_mm.data.formats import survey_data
from reot_mm.data.samples import labels_and_groups
from reot_mm.data.scan import check_images
from reot_mm.data.survey import Source
from reot_mm.environment import describe_machine
from reot_mm.tasks.recipe import RecipeOptions
from reot_mm.workflows.audit import Described, describe

CHANGED = 0.05


def ours(data: Described, labels: np.ndarray, classes: int) -> np.ndarray:
    found = judge(
        data.descriptions, data.widths, labels, labels_and_groups(data.samples)[1], classes
    )
    return np.where(found.suggested != labels, found.scores, -np.inf)


def cleanlab(data: Described, labels: np.ndarray, classes: int) -> np.ndarray:
    from cleanlab.rank import get_label_quality_scores

    features = StandardScaler().fit_transform(data.descriptions.float().numpy())
    chances = np.zeros((len(labels), classes))
    for fitted, held in GroupKFold(FOLDS).split(
        features, groups=labels_and_groups(data.samples)[1]
    ):
        model = LogisticRegression(C=0.003, tol=1e-3).fit(features[fitted], labels[fitted])
        chances[np.ix_(held, model.classes_)] = model.predict_proba(features[held])
    return -get_label_quality_scores(labels, chances, method="self_confidence")


def speed(path: Path, data: Described, labels: np.ndarray, classes: int) -> None:
    started = time.process_time()
    with tempfile.TemporaryDirectory() as out:
        reot_mm.audit(path, out=out)
    print(f"A whole audit, with cached features: {time.process_time() - started:.0f} s")
    for times in (1, 10):  # synthetic: the same features again, as other photos
        vectors, repeated = data.descriptions.repeat(times, 1), np.tile(labels, times)
        started = time.process_time()
        judge(vectors, data.widths, repeated, np.arange(times * len(labels)), classes)
        print(f"Judging {times * len(labels):,} labels: {time.process_time() - started:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--encoder", help="as for `reot audit`")
    parser.add_argument("--cleanlab", action="store_true")
    parser.add_argument("--speed", action="store_true", help="also time it, on one thread")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    survey = survey_data(Source(arguments.data))
    survey.splits = {"train": survey.splits["train"]}
    check_images(survey)
    data, classes = describe(survey, RecipeOptions(encoder=arguments.encoder)), len(survey.classes)
    true = labels_and_groups(data.samples)[0]
    is_rare, count = np.isin(survey.classes, survey.rare())[true], round(CHANGED * len(true))
    print(describe_machine(), f"\n{count} of {len(true)} changed; rare: {is_rare.mean():.1%}")
    for method in [ours] + [cleanlab] * arguments.cleanlab:
        rows = []
        for seed in arguments.seeds:
            rng, labels = np.random.default_rng(seed), true.copy()
            changed = rng.choice(len(true), count, replace=False)
            labels[changed] = (labels[changed] + rng.integers(1, classes, count)) % classes
            listed = np.argsort(-method(data, labels, classes), kind="stable")[:count]
            false = listed[labels[listed] == true[listed]]
            rows.append([100 * (1 - len(false) / count), 100 * is_rare[false].mean()])
        (found, rare), (a, b) = np.mean(rows, 0), np.std(rows, 0, ddof=len(rows) > 1)
        print(
            f"{method.__name__}: {found:.1f} ± {a:.1f}% of the suspects were changed; "
            f"{rare:.1f} ± {b:.1f}% of the false alarms are of rare classes",
            flush=True,
        )
    if arguments.speed:
        speed(arguments.data, data, true, classes)


if __name__ == "__main__":
    main()
