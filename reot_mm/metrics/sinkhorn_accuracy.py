"""Sinkhorn inference as a metric."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.registry import METRICS
from scipy.special import softmax

from reot_mm.checks import check_choice, check_positive
from reot_mm.core import class_shares, correct_for_class_mix, sinkhorn_offsets
from reot_mm.errors import BadValue

from .accuracy import LongTailAccuracy, outcome, scores_and_label
from .logits import as_logits

WHOLE_SET = "sinkhorn_whole_set_"


@METRICS.register_module()
class SinkhornAccuracy(LongTailAccuracy):
    """``LongTailAccuracy``'s metrics, and each again after Sinkhorn inference (Appendix H.6).

    The latter are named ``sinkhorn_whole_set_*``: they use all of the scored samples at once,
    though never their labels, so they are not what single predictions would score.

    Args:
        class_mix: The mix to assume: ``'uniform'``, a weight for each class, or ``'estimate'``,
            from the predictions. It has no labels to calibrate with, so it corrects only a
            large shift.
        model_prior: For ``'estimate'``, the mix that the model expects: ``'train'`` (the training
            counts) after softmax, ``'uniform'`` after full RE-OT, or a weight for each class.
        epsilon: The temperature of the transport.
        **common: Those of ``LongTailAccuracy``.
    """

    def __init__(
        self,
        class_mix: str | Sequence[float] = "uniform",
        model_prior: str | Sequence[float] | None = None,
        epsilon: float = 1.0,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if isinstance(class_mix, str):
            check_choice("class_mix, unless a list,", class_mix, ("uniform", "estimate"))
        if isinstance(model_prior, str):
            check_choice("model_prior, unless a list,", model_prior, ("train", "uniform"))
        if (isinstance(class_mix, str) and class_mix == "estimate") != (model_prior is not None):
            raise BadValue(
                "class_mix='estimate' and model_prior go together. Give model_prior='train' for "
                "a model trained with softmax, and 'uniform' for one trained with RE-OT."
            )
        self.class_mix, self.model_prior = class_mix, model_prior
        self.epsilon = check_positive("epsilon", epsilon)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            scores, label = scores_and_label(sample)
            # numpy, since a pickled tensor is slow and large on its way between ranks
            if (logits := as_logits(scores)) is None:
                raise BadValue("SinkhornAccuracy needs a head whose pred_score is a softmax.")
            self.results.append((outcome(scores, label, sample.get("img_path")), logits, label))

    def compute_metrics(self, results: list) -> dict[str, float]:
        plain, rows, labels = zip(*results, strict=True)
        logits = list(map(torch.from_numpy, rows))
        offsets = self._offsets(logits).numpy()
        moved = [
            outcome(softmax((row + offsets) / self.epsilon), label, before[0].path)
            for row, label, before in zip(rows, labels, plain, strict=True)
        ]
        after, drawn = super().compute_metrics(moved), self.resampled or {}
        figures = super().compute_metrics(list(plain))
        self.resampled = (self.resampled or {}) | {
            name.replace("/", f"/{WHOLE_SET}"): each for name, each in drawn.items()
        }
        return figures | {WHOLE_SET + name: value for name, value in after.items()}

    def _offsets(self, logits: list[torch.Tensor]) -> torch.Tensor:
        if self.model_prior is None:
            mix = None if isinstance(self.class_mix, str) else self.class_mix
            return sinkhorn_offsets(logits, mix, epsilon=self.epsilon)
        prior: Any = self.model_prior
        if isinstance(prior, str):
            if prior == "train" and self.train_counts is None:
                raise BadValue("model_prior='train' needs ClassCountsHook, or class_counts.")
            prior = self.train_counts if prior == "train" else None
        prior, shares = (None if x is None else class_shares(x) for x in (prior, self.train_counts))
        scaled = torch.stack(logits) / self.epsilon
        return self.epsilon * correct_for_class_mix(scaled, prior, train_shares=shares).offsets
