"""Fixed AP, pooled AP and macro F1 beside the benchmark's AP, overall and for each group."""

from typing import NamedTuple

import numpy as np

from .matching import Matches
from .ranking import class_ap, class_f1, pooled_ap, resampling_weights
from .truth import Truth

RESAMPLES = 500  # of the images, for an interval
GROUPS = ("", "r", "c", "f")  # all classes, then the rare, the common and the frequent ones
MORE_ITEMS = (
    *(f"{name}{group}" for name in ("fixed_AP", "pooled_AP", "macro_F1") for group in GROUPS),
    "macro_F1_threshold",
)


class Scored(NamedTuple):
    values: dict[str, float]  # -1 for a group without objects, as in the official APIs
    resampled: dict[str, list[float]]  # each metric on each resample of the images


def detector_scores(
    truth: Truth, own: Matches, unlimited: Matches | None, thresholds: int, resamples: int = 0
) -> Scored:
    """``unlimited`` are the detections without a threshold or a limit.

    Fixed AP needs them. Pooled AP ranks them too or, without them, all of ``own``. Each AP is
    averaged over the last ``thresholds`` of IoU.
    """
    weights = resampling_weights(len(truth.images), resamples)
    frequencies = np.array([category.get("frequency", "") for category in truth.categories])
    groups = {group: (frequencies == group) | (group == "") for group in GROUPS}
    limited, every = own.any_size().take(own.within_limit), (unlimited or own).any_size()
    by_class = {"AP": class_ap(limited.last_thresholds(thresholds), weights)} if resamples else {}
    best = every.take(every.among_best).last_thresholds(thresholds)
    if unlimited is not None:
        by_class["fixed_AP"] = class_ap(best, weights)
    by_class["macro_F1"], threshold = class_f1(limited, weights)
    series = {
        f"{name}{group}": _defined_mean(values[:, members])
        for name, values in by_class.items()
        for group, members in groups.items()
    }
    for group, members in groups.items():
        series[f"pooled_AP{group}"] = pooled_ap(best, weights, members)
    values = {
        name: float(np.nan_to_num(series[name][0], nan=-1)) for name in MORE_ITEMS if name in series
    }
    resampled = {name: each[1:].round(5).tolist() for name, each in series.items() if resamples}
    return Scored(values | {"macro_F1_threshold": threshold}, resampled)


def _defined_mean(values: np.ndarray) -> np.ndarray:
    defined = np.isfinite(values).sum(axis=1)
    return np.nansum(values, axis=1) / np.where(defined, defined, np.nan)


def image_interval(differences: np.ndarray, confidence: float) -> tuple[float, float] | None:
    """The percentile interval of a paired difference over the resamples that define it."""
    defined = differences[np.isfinite(differences)]
    if len(defined) < 2:
        return None
    low, high = np.quantile(defined, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist()
    return low, high
