"""Scores of binary tasks with missing labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from sklearn.metrics import average_precision_score, balanced_accuracy_score, roc_auc_score

from reot_mm.checks import check_flag, warn
from reot_mm.core import sinkhorn_offsets
from reot_mm.data.counts import MISSING
from reot_mm.errors import BadValue

FIGURES = ("roc_auc", "average_precision", "balanced_accuracy")
SINKHORN = "sinkhorn_whole_set_balanced_accuracy"


class MoleculeMetric(BaseMetric):
    """ROC-AUC, average precision and balanced accuracy, as fractions, averaged over the tasks.

    As in OGB's evaluator, a task whose scored labels are all of one class is left out. With no
    task left, the figures are NaN. ``sinkhorn_whole_set_balanced_accuracy`` is after Sinkhorn
    inference, which uses all of the predictions at once, and no label.

    Args:
        class_mix: The weights of label 0 and label 1 that Sinkhorn inference assumes.
        taskwise: Also give each task's figures, as ``roc_auc/TASK`` and so on.
    """

    default_prefix = "molecule"

    def __init__(
        self,
        class_mix: Sequence[float] = (0.5, 0.5),
        taskwise: bool = False,
        collect_device: str = "cpu",
        prefix: str | None = None,
    ) -> None:
        super().__init__(collect_device=collect_device, prefix=prefix)
        sinkhorn_offsets(torch.zeros(1, 2), class_mix)  # refuse a faulty mix before training
        self.class_mix, self.taskwise = class_mix, check_flag("taskwise", taskwise)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            logits, labels = sample["logits"].float().cpu(), sample["labels"].cpu()
            self.results.append((logits.numpy(), labels.numpy()))

    def compute_metrics(self, results: list) -> dict[str, float]:
        logits, labels = map(np.stack, zip(*results, strict=True))
        if not np.isfinite(logits).all():
            raise BadValue("The model predicts NaN. It has diverged: lower the learning rate.")
        names = (self.dataset_meta or {}).get("tasks") or range(labels.shape[1])
        tasks = {name: self._score(logits[:, t], labels[:, t]) for t, name in enumerate(names)}
        scored = [figures for figures in tasks.values() if figures]
        if unscored := [str(name) for name, figures in tasks.items() if not figures]:
            warn(
                f"This split lacks one of the two classes of {', '.join(unscored)}. "
                + ("The means leave that out." if scored else "Its metrics are undefined: NaN.")
            )
        summary = {}
        for key in (*FIGURES, SINKHORN):
            summary[key] = float(np.mean([each[key] for each in scored])) if scored else np.nan
            if self.taskwise:
                summary |= {f"{key}/{name}": each.get(key, np.nan) for name, each in tasks.items()}
        if labels.shape[1] == 1:
            for label, name in enumerate(self.class_names(2)):
                right = logits[labels[:, 0] == label, 0].argmax(-1) == label
                summary[f"recall/{name}"] = float(right.mean()) if scored else np.nan
        return summary

    def class_names(self, num_classes: int) -> list[str]:
        return list((self.dataset_meta or {}).get("classes") or ("0", "1"))

    def _score(self, logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        known = labels != MISSING
        if len(set(labels[known])) < 2:
            return {}
        # Margins, since probabilities round to 1 and would tie.
        margins = (logits[:, 1].astype(float) - logits[:, 0])[known]
        for_zero, for_one = sinkhorn_offsets(torch.from_numpy(logits), self.class_mix).tolist()
        labels = labels[known]
        figures = (
            roc_auc_score(labels, margins),
            average_precision_score(labels, margins),
            balanced_accuracy_score(labels, margins > 0),
            balanced_accuracy_score(labels, margins + for_one - for_zero > 0),
        )
        return dict(zip((*FIGURES, SINKHORN), map(float, figures), strict=True))
