"""Means over seeds, and each method's paired difference from the baseline."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from reot_mm.metrics.detector_scores import image_interval
from reot_mm.metrics.names import is_defined

CONFIDENCE = 0.95
STORED_METHOD = "arm"  # its name in format 1
Scores = dict[str, dict[int, dict[str, float | None]]]  # method, seed, metric
Resampled = dict[str, dict[int, dict[str, list[Any]]]]  # the same, on resamples of the images


@dataclass(frozen=True)
class Row:
    """One method on one metric. None stands for a figure that its runs cannot give."""

    method: str
    metric: str
    runs: int
    mean: float | None
    sd: float | None
    pairs: int = 0  # seeds that both this method and the baseline finished
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    covers_images: bool = False  # whether the interval covers the choice of test images too

    def stored(self) -> dict[str, Any]:
        """As comparison.json and comparison.csv name the fields."""
        return {STORED_METHOD if key == "method" else key: x for key, x in vars(self).items()}


def summarise(scores: Scores, resampled: Resampled | None = None) -> list[Row]:
    """A row for each method and metric. The first method is the baseline."""
    runs = (figures for seeds in scores.values() for figures in seeds.values())
    metrics = list(dict.fromkeys(metric for figures in runs for metric in figures))
    baseline = next(iter(scores))
    rows = []
    for method in scores:
        for metric in metrics:
            own = _by_seed(scores[method], metric)
            base = {} if method == baseline else _by_seed(scores[baseline], metric)
            gains = [own[seed] - base[seed] for seed in own if seed in base]
            mean, sd = _mean_and_sd(list(own.values()))
            row = Row(method, metric, len(own), mean, sd, len(gains), *_interval(gains))
            if resampled and gains:
                seeds = [seed for seed in own if seed in base]
                row = _with_images(
                    row, *([resampled[x][s].get(metric) for s in seeds] for x in (baseline, method))
                )
            rows.append(row)
    return rows


def _with_images(row: Row, base: list[Any], own: list[Any]) -> Row:
    """Widens the seeds' interval by the images': on each side, the root of the sum of squares."""
    if row.difference is None or None in base + own or len(set(map(len, base + own))) > 1:
        return row
    gains = (np.array(own, float) - np.array(base, float)).mean(axis=0)
    if (ends := image_interval(gains, CONFIDENCE)) is None:
        return row
    reach = 0 if row.high is None else row.high - row.difference  # one seed has no spread
    below, above = (math.hypot(reach, end - row.difference) for end in ends)
    return replace(row, low=row.difference - below, high=row.difference + above, covers_images=True)


def _by_seed(seeds: dict[int, dict[str, float | None]], metric: str) -> dict[int, float]:
    values = {seed: figures.get(metric) for seed, figures in seeds.items()}
    return {seed: x for seed, x in values.items() if x is not None and is_defined(metric, x)}


def _mean_and_sd(values: Sequence[float]) -> tuple[float | None, float | None]:
    mean = statistics.fmean(values) if values else None
    return mean, statistics.stdev(values) if len(values) > 1 else None


def _interval(gains: Sequence[float]) -> tuple[float | None, float | None, float | None]:
    """The mean gain and the ends of its Student's t interval."""
    mean, sd = _mean_and_sd(gains)
    if mean is None or sd is None:
        return mean, None, None
    reach = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(gains) - 1)) * sd / math.sqrt(len(gains))
    return mean, mean - reach, mean + reach
