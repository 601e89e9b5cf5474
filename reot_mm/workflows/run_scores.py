"""How one model has done on one set: its metrics, its classes and its mistakes."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from reot_mm.data.counts import distinct_counts
from reot_mm.metrics.detector_scores import RESAMPLES, image_interval
from reot_mm.metrics.names import headline_metrics, is_defined, is_fraction
from reot_mm.runtime.data_hook import caveats
from reot_mm.tasks import FAMILIES

from .compare.summary import CONFIDENCE
from .runners import numbers_in


class ClassScore(NamedTuple):
    """Scores are fractions, or None where they are not defined."""

    name: str
    trained: int | None  # its photos; or, where the metric counts those, its objects
    scored: int  # its images or objects
    precision: float | None
    recall: float | None
    ap: float | None


@dataclass(frozen=True)
class RunScores:
    cfg: Config
    split: str
    metrics: Mapping[str, Any]
    resampled: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    mistakes: Mapping[str, Any] = field(default_factory=dict)  # as `metrics.mistakes` gives them
    counts: Mapping[str, int] = field(default_factory=dict)  # of training, by class
    caveats: Sequence[str] = ()
    example: str | None = None  # one of the scored images

    @property
    def headlines(self) -> list[str]:
        """Those that are defined, the main one first."""
        groups = (group for family in FAMILIES for group in family.headlines)
        names = headline_metrics(list(self.metrics), groups)
        return [name for name in names if is_defined(name, self.metrics[name])]

    def interval(self, metric: str) -> tuple[float, float] | None:
        """Over the choice of the scored images.

        It is centred on the score, since AP comes out higher on a draw that repeats images.
        """
        drawn = np.array(self.resampled.get(metric, ()), float)
        if not (ends := image_interval(drawn, CONFIDENCE)):
            return None
        moved = np.add(ends, self.metrics[metric] - np.nanmedian(drawn))
        low, high = moved.clip(0, 1 if is_fraction(metric) else 100).tolist()
        return low, high

    @property
    def classes(self) -> list[ClassScore]:
        """The weakest first, and those without a scored sample last."""
        rows = []
        for name, own in self.mistakes.get("classes", {}).items():
            scored, right, said = self.mistakes["examples"].get(name, 0), own["right"], own["said"]
            shares = (right / total if total else None for total in (said, scored))
            ap = own.get("ap") if scored else None
            rows.append(ClassScore(name, self.counts.get(name), scored, *shares, ap))  # type: ignore[call-arg]
        return sorted(rows, key=lambda x: (not x.scored, x.ap or 0, x.recall or 0, -x.scored))


class ScoreKeeper(Hook):
    """Keeps the ``last`` evaluation. Only the final one is resampled, which takes longer."""

    def __init__(self) -> None:
        self.last: RunScores | None = None

    def before_val_epoch(self, runner: Runner) -> None:
        ask_for_details(runner.val_evaluator.metrics, runner.iter >= runner.max_iters)

    def before_test_epoch(self, runner: Runner) -> None:
        ask_for_details(runner.test_evaluator.metrics)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self._keep(runner, "val", metrics or {})

    def after_test_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self._keep(runner, "test", metrics or {})

    def _keep(self, runner: Runner, split: str, metrics: dict[str, Any]) -> None:
        loop = getattr(runner, f"{split}_loop")
        details = [details_of(loop.evaluator, kind) for kind in ("resampled", "mistakes")]
        dataset = loop.dataloader.dataset
        first = dataset.get_data_info(0) if hasattr(dataset, "get_data_info") else {}
        self.last = RunScores(
            runner.cfg,
            split,
            numbers_in(metrics),
            details[0],
            details[1],
            class_counts(runner, loop.evaluator, trains=split == "val") if details[1] else {},
            caveats(runner, split),
            first.get("img_path"),
        )


def ask_for_details(metrics: list[Any], resamples: bool = True) -> None:
    for metric in metrics:
        if resamples and hasattr(metric, "resamples"):
            metric.resamples = RESAMPLES
        if hasattr(metric, "describes"):
            metric.describes = True


def details_of(evaluator: Any, kind: str) -> dict[str, Any]:
    return dict(ChainMap(*(getattr(each, kind, None) or {} for each in evaluator.metrics)))


def class_counts(runner: Runner, evaluator: Any, trains: bool = True) -> dict[str, int]:
    """Training counts, by the names that the metric gives the classes."""
    named = next((each for each in evaluator.metrics if hasattr(each, "class_names")), None)
    counts = getattr(named, "train_counts", None)
    if named is None or not (counts or trains):
        return {}
    try:
        counts = counts or distinct_counts(runner.train_dataloader.dataset)
    except (TypeError, ValueError):  # not one label a sample; the scores must not be lost for it
        return {}
    names = named.class_names(len(counts))
    return dict(zip(names, counts, strict=True)) if len(names) == len(counts) else {}
