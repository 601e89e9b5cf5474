"""Accuracy on a long tail, for any classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from reot_mm.checks import check_flag, check_integer, check_range, warn
from reot_mm.data.rarity import FEW_SHOT_BELOW, MANY_SHOT_ABOVE
from reot_mm.errors import BadValue

from .mistakes import Outcome, describe


def scores_and_label(sample: dict) -> tuple[np.ndarray, int]:
    scores, label = sample["pred_score"].float().cpu().numpy(), int(sample["gt_label"])
    if not np.isfinite(scores).all():
        raise BadValue("The model predicts NaN. It has diverged: lower the learning rate.")
    if not 0 <= label < len(scores):
        raise BadValue(
            f"A sample has label {label}, but the model scores {len(scores)} classes. "
            "Fix the labels, or set the head's num_classes."
        )
    return scores, label


def outcome(scores: np.ndarray, label: int, path: str | None = None) -> tuple[Outcome, int, int]:
    """With the label's rank among the scores, and the number of classes."""
    # Of equal scores the first wins, as with argmax.
    rank = (scores > scores[label]).sum() + (scores[:label] == scores[label]).sum()
    return Outcome(label, int(scores.argmax()), float(scores.max()), path), int(rank), len(scores)


@METRICS.register_module()
class LongTailAccuracy(BaseMetric):
    """Top-1, balanced, many-, medium- and few-shot accuracy, and calibration error, in percent.

    ``balanced`` and the three groups are means of the classes' recalls, over the classes that the
    scored set holds. A group without such a class is NaN.

    Args:
        class_counts: The training counts that decide the groups. ``ClassCountsHook`` and
            ``QSchedulerHook`` supply them, also when only testing.
        many_above: A class with more training samples is many-shot.
        few_below: A class with fewer is few-shot.
        classwise: Also give each class's recall, as ``recall/NAME``.
        bins: Of equal width in confidence, for the expected calibration error ``ece``.
    """

    default_prefix = "accuracy"
    # A command sets these for its report, and then reads `resampled` and `mistakes`.
    resamples, describes = 0, False
    resampled: dict[str, list[float]] | None = None
    mistakes: dict[str, Any] | None = None

    def __init__(
        self,
        class_counts: Sequence[float] | None = None,
        many_above: float = MANY_SHOT_ABOVE,
        few_below: float = FEW_SHOT_BELOW,
        classwise: bool = False,
        bins: int = 15,
        collect_device: str = "cpu",
        prefix: str | None = None,
        topk: int | Sequence[int] = (1,),
    ) -> None:
        super().__init__(collect_device=collect_device, prefix=prefix)
        self.train_counts = class_counts
        self.few_below = check_range("few_below", few_below)
        self.many_above = check_range("many_above", many_above, few_below)
        self.classwise = check_flag("classwise", classwise)
        self.bins = check_integer("bins", bins, 1)
        self.topk = [check_integer("topk", k, 1) for k in np.atleast_1d(topk).tolist()]

    def check_ready(self) -> None:
        """Refuse counts that would stop the scoring."""
        classes = len((self.dataset_meta or {}).get("classes") or ())
        if self.train_counts is not None and len(self.train_counts) < classes:
            self._groups(classes)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        self.results += [
            outcome(*scores_and_label(sample), sample.get("img_path")) for sample in data_samples
        ]

    def compute_metrics(self, results: list) -> dict[str, float]:
        outcomes, places, widths = zip(*results, strict=True)
        labels, ranks = np.array([x.label for x in outcomes]), np.array(places)
        confidences = np.array([x.score for x in outcomes])
        groups = self._groups(num_classes := widths[0])
        if self.describes:
            rare = groups.get("few", np.zeros(num_classes, bool))
            self.mistakes = describe(outcomes, self.class_names(num_classes), rare)

        def of(rows: Any) -> tuple[dict[str, float], np.ndarray]:
            return self._figures(labels[rows], ranks[rows], confidences[rows], groups, num_classes)

        if self.resamples:
            # By file, so that runs draw the same images in whatever order their configs list them.
            order = np.argsort([x.path or "" for x in outcomes], kind="stable")
            rng = np.random.RandomState(0)
            drawn = [of(rng.choice(order, len(order)))[0] for _ in range(self.resamples)]
            self.resampled = {
                f"{self.prefix}/{name}": [round(100 * float(each[name]), 3) for each in drawn]
                for name in drawn[0]
            }
        figures, recalls = of(slice(None))
        if self.classwise:
            names = self.class_names(num_classes)
            figures |= {f"recall/{name}": each for name, each in zip(names, recalls, strict=True)}
        return {name: 100 * float(value) for name, value in figures.items()}

    def _figures(
        self,
        labels: np.ndarray,
        ranks: np.ndarray,
        confidences: np.ndarray,
        groups: dict[str, np.ndarray],
        num_classes: int,
    ) -> tuple[dict[str, float], np.ndarray]:
        """As fractions, and each class's recall."""
        right, sizes = ranks == 0, np.bincount(labels, minlength=num_classes)
        recalls = np.bincount(labels, right, num_classes) / np.where(sizes, sizes, np.nan)
        figures = {f"top{k}": (ranks < k).mean() for k in (1, *self.topk)}
        figures["balanced"] = np.nanmean(recalls)
        for group, members in groups.items():
            scored = recalls[members & (sizes > 0)]
            figures[group] = scored.mean() if len(scored) else np.nan
        bins = np.clip(np.ceil(confidences * self.bins).astype(int), 1, self.bins)
        figures["ece"] = np.abs(np.bincount(bins, right - confidences)).sum() / len(labels)
        return figures, recalls

    def _groups(self, num_classes: int) -> dict[str, np.ndarray]:
        if self.train_counts is None:
            warn(
                "LongTailAccuracy has no training counts, so it leaves out many, medium and few. "
                "Add default_hooks = dict(class_counts=dict(type='ClassCountsHook'))."
            )
            return {}
        counts = np.asarray(self.train_counts)
        if counts.shape != (num_classes,):
            raise BadValue(
                f"LongTailAccuracy has {counts.size} training counts, but the model scores "
                f"{num_classes} classes. Give it class_counts with one count per class."
            )
        many, few = counts > self.many_above, counts < self.few_below
        return {"many": many, "medium": ~many & ~few, "few": few}

    def class_names(self, num_classes: int) -> list[str]:
        names = list((self.dataset_meta or {}).get("classes") or [])
        if len(names) != num_classes:
            return [str(label) for label in range(num_classes)]
        if len(set(names)) < num_classes:  # ImageNet has two classes named "crane"
            return [f"{label} {name}" for label, name in enumerate(names)]
        return names
