import numpy as np
import pytest
from scipy import stats

from reot_mm.reports.comparison import choose_metrics, table_cells
from reot_mm.workflows.compare.summary import summarise


def rows_of(metric="top1", **arms):
    scores = {arm: {seed: {metric: v} for seed, v in seeds.items()} for arm, seeds in arms.items()}
    return summarise(scores)


def test_differences_are_paired_by_seed_as_in_scipy():
    base, ours = rows_of(base={0: 50, 1: 60, 2: 55, 3: 99}, ours={2: 57, 1: 61, 0: 51.5, 4: 0})
    expected = stats.ttest_rel([51.5, 61, 57], [50, 60, 55]).confidence_interval(0.95)
    assert (ours.pairs, ours.difference) == (3, 1.5)
    assert (ours.low, ours.high) == pytest.approx(tuple(expected))
    assert (base.mean, base.sd) == pytest.approx((66, np.std([50, 60, 55, 99], ddof=1)))
    assert base.difference is None


def test_one_seed_gives_no_spread_or_interval():
    _, ours = rows_of(base={0: 1}, ours={0: 3})
    assert (ours.mean, ours.sd, ours.difference, ours.low) == (3, None, 2, None)


def test_undefined_scores_are_not_averaged():
    base, ours = rows_of("lvis/segm_APr", base={0: -1, 1: -1}, ours={0: None, 1: 0.25})
    assert (base.mean, ours.mean, ours.runs, ours.difference) == (None, 0.25, 1, None)


@pytest.mark.parametrize(("balanced", "first"), [(60, ["accuracy/balanced"]), (90, [])])
def test_the_table_leads_with_balanced_accuracy_where_it_differs(balanced, first):
    figures = {"top1": 90, "balanced": balanced, "few": 5, "recall/few": 7}
    rows = summarise({"base": {0: {f"accuracy/{key}": each for key, each in figures.items()}}})
    assert choose_metrics(rows, None) == [*first, "accuracy/top1", "accuracy/few"]


def test_a_detectors_interval_covers_seeds_and_images():
    scores = dict(base={0: dict(AP=0.1), 1: dict(AP=0.2)}, ours={0: dict(AP=0.2), 1: dict(AP=0.32)})
    noise = np.linspace(-1, 1, 201)
    resampled = dict(
        base={seed: dict(AP=[0] * 201) for seed in (0, 1)},
        ours={seed: dict(AP=list(0.11 + noise)) for seed in (0, 1)},
    )
    of_seeds = stats.ttest_rel([0.2, 0.32], [0.1, 0.2]).confidence_interval(0.95).high - 0.11
    _, ours = summarise(scores, resampled)
    reach = np.hypot(of_seeds, 0.95)
    assert ours.covers_images and (ours.low, ours.high) == pytest.approx(
        (0.11 - reach, 0.11 + reach)
    )

    del scores["ours"][1]
    assert table_cells(summarise(scores, resampled), None)[-1][-1] == "+10.0 [-84.0, +106.0]†"
