"""The RE-OT loss.

Shapes: N samples and K classes. Logits are ``[N, K]``, or in a detector ``[N, K + 1]`` with
background last. Counts are always ``[K]``.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from reot_mm.checks import check_choice, check_flag, check_positive, check_range, is_number, warn
from reot_mm.core import batch_shares, prior_cross_entropy, reot_prior
from reot_mm.core.losses import target_distribution
from reot_mm.data.counts import ClassCounts
from reot_mm.errors import BadState, BadValue

from .base import CountedLoss
from .placement import Placement

DEFAULT_BACKGROUND = "separate"  # chosen by benchmarks/detectors/background.py
MOSTLY_DATASET = 0.7  # from this gamma, as in the paper, the batch's part of the prior is ignored
RISKY_SMOOTHING = 0.1  # the score that smoothing alone gives the rarest class, over the right one


@MODELS.register_module()
class REOTLoss(CountedLoss):
    """Cross-entropy on ``logits / epsilon + log Q``. Prediction uses the logits without Q.

    Args:
        class_counts: Training samples of each class, without background. ``QSchedulerHook``
            counts them when they are not given.
        lam: From 0 (Q is uniform: plain cross-entropy) to 1 (Q is the class shares). The hook's
            ramp multiplies it.
        gamma: The weight of the dataset's shares against this rank's batch's.
        epsilon: The temperature.
        sample_wise: Weight each sample's prior by its own softmax (Eq. 42).
        label_smoothing: The share of each target that is spread over all classes.
        smooth_toward: ``'prior'``: toward Q; or ``'uniform'``, as torch does. Uniform smoothing
            gives a rare class more target mass than its share, and the correction magnifies that.
        background: What background's logit gets. ``'joint'``: a share of Q, like any class.
            ``'separate'``: an offset of 0, while class j gets ``log(K * Q_j)``. A number: as
            ``'separate'``, with that offset. None: the default mode in a detector's head or with
            ``background_index``, and no background elsewhere.
        background_share: Background's dataset share, for ``'joint'``. The hook takes it from
            the RoI sampler when it is not given.
        background_index: Where that logit is: -1 (last, as in MMDetection) if not given, or 0
            (first, as in torchvision, where class j has the label j + 1).
        **common: ``class_weight``, ``ignore_index``, ``reduction`` and ``loss_weight``, as in the
            toolkits' ``CrossEntropyLoss``.
    """

    names: ClassVar = {"reot": {}}
    follows_schedule = keeps_own_settings = has_background = True
    shared_keys = ("smooth_toward", "background", "background_share", "class_counts")
    exponent = 1.0  # set by QSchedulerHook
    # These make mmdet's bbox heads call the three get_ methods below.
    custom_cls_channels = custom_activation = custom_accuracy = True

    def __init__(
        self,
        class_counts: Sequence[float] | Tensor | None = None,
        *,
        lam: float = 1.0,
        gamma: float = 0.75,
        epsilon: float = 1.0,
        sample_wise: bool = False,
        smooth_toward: str = "prior",
        background: str | float | None = None,
        background_share: float | None = None,
        background_index: int | None = None,
        **common: Any,
    ) -> None:
        # Before the counts, which are checked against these two.
        self.lam = check_range("lam", lam, 0, 1)
        self.smooth_toward = check_choice("smooth_toward", smooth_toward, ("uniform", "prior"))
        super().__init__(class_counts, **common)
        self.gamma = check_range("gamma", gamma, 0, 1)
        self.epsilon = check_positive("epsilon", epsilon)
        self.sample_wise = check_flag("sample_wise", sample_wise)
        if background not in (None, "joint", "separate") and not is_number(background):
            raise BadValue(
                f"background must be 'joint', 'separate', a number or None, got {background!r}."
            )
        if background_share is not None:
            if background != "joint":
                raise BadValue(f"background_share needs background='joint', got {background!r}.")
            if not (is_number(background_share) and 0 < background_share < 1):
                raise BadValue(
                    f"background_share must be above 0 and below 1, got {background_share!r}."
                )
        if background_index not in (None, 0, -1):
            raise BadValue(f"background_index must be 0 or -1, got {background_index!r}.")
        if background is None and background_index is not None:
            background = DEFAULT_BACKGROUND
        self.background, self.background_index = background, background_index
        self.background_share = background_share
        self.in_bbox_head = False
        self._doubts_order = background is not None and background_index is None

    def set_class_counts(self, counts: ClassCounts | Sequence[float] | Tensor) -> None:
        super().set_class_counts(counts)
        if self.label_smoothing and self.smooth_toward == "uniform":
            self._warn_of_smoothing(reot_prior(self._shares, lam=self.lam))

    def fit_to(self, place: Placement) -> None:
        if place.background_index == 0:
            raise BadValue(f"{place}: {place.kind} has background first. Keep its own loss.")
        if place.needs_background and self.background_index == 0:
            raise BadValue(f"{place}: {place.kind} has background last. Drop background_index.")
        self._doubts_order = False
        if self.background is None and place.background_index == -1:
            self.background = DEFAULT_BACKGROUND
        if place.needs_background and self.background is None:
            raise BadValue(
                f"{place}: {place.kind} does not say whether it has a background class. If it "
                "takes a softmax whose last logit is background, give the loss "
                "background='separate'; otherwise it cannot use this loss."
            )
        divides = self.in_bbox_head and place.applies_activation
        if self.epsilon != 1 and not getattr(place.head, "adjusts_logits", divides):
            fault = f"{place}: {place.kind} predicts without dividing by epsilon={self.epsilon}"
            if place.needs_background:
                raise BadValue(f"{fault}, which would reorder its detections. Use epsilon=1.")
            warn(f"{fault}. Its classes are right, but its scores are not calibrated.")
        if self.in_bbox_head:
            place.keep_in_graph()
        if self.background == "joint" and self.background_share is None:
            self.background_share = place.background_share()
            if self.background_share is None:
                raise BadValue(
                    f"{place} has background='joint', but no RoI sampler whose pos_fraction tells "
                    "background's share. Give background_share, or use background='separate'."
                )

    def _warn_of_smoothing(self, prior: Tensor) -> None:
        """At the optimum, a class's score is its smoothed target over its Q."""
        spread = self.label_smoothing / len(prior)
        ratio = float(spread / prior.min() * prior.max() / (1 - self.label_smoothing + spread))
        if ratio > RISKY_SMOOTHING and prior.max() > 2 * prior.min():
            warn(
                f"With label_smoothing={self.label_smoothing}, even a sure sample of the largest "
                f"class will score the rarest {ratio:.2f} times as high as its own class. Give "
                f"{type(self).__name__} smooth_toward='prior'."
            )

    def _warn_of_order(self, targets: Tensor, width: int) -> None:
        """Once, and outside the toolkits: most of a detector's samples are background."""
        self._doubts_order = False
        if targets.ndim == 1 and 2 * (targets == 0).sum() > len(targets) >= width:
            warn(
                f"{type(self).__name__} takes the last logit for background, but most labels are "
                "0. If background comes first, as in torchvision, give background_index=0."
            )

    def sample_losses(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        if self._doubts_order:
            self._warn_of_order(targets, logits.shape[1])
        if self.background_index == 0:
            moved = targets.roll(-1, 1) if targets.ndim == 2 else (targets - 1) % logits.shape[1]
            log_prior = self._log_prior(logits.roll(-1, 1), moved, counted).roll(1, -1)
        else:
            log_prior = self._log_prior(logits, targets, counted)
        options = self.target_options()
        if self.smooth_toward == "prior" and (smoothing := options.pop("label_smoothing")):
            wanted = target_distribution(targets, logits, self.ignore_index)
            targets = wanted.lerp(wanted.sum(-1, keepdim=True) * log_prior.softmax(-1), smoothing)
        return prior_cross_entropy(logits, targets, log_prior, epsilon=self.epsilon, **options)

    def _log_prior(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        shares = self.dataset_shares(logits, has_background=self.background is not None)
        if self.background == "joint":
            if self.background_share is None:
                raise BadState(
                    "background='joint' needs background's share of the samples. Give "
                    "background_share, or add QSchedulerHook, which reads the RoI sampler."
                )
            shares = F.pad(
                shares * (1 - self.background_share), (0, 1), value=self.background_share
            )
        log_prior = reot_prior(
            shares,
            batch_shares(targets, shares, counted) if self.gamma < 1 else None,
            lam=self.lam * self.ramp,
            gamma=self.gamma,
            exponent=self.exponent,
            logits=logits[:, : len(shares)] if self.sample_wise else None,
        ).log()
        if self.background is None or self.background == "joint":
            return log_prior
        offset = 0.0 if self.background == "separate" else float(self.background)
        return F.pad(log_prior + math.log(len(shares)), (0, 1), value=offset)

    def training_offsets(self, classes: int) -> Tensor | None:
        if self.sample_wise or self.epsilon != 1 or (self.lam and self.gamma < MOSTLY_DATASET):
            return None
        prior = reot_prior(self._shares.cpu(), lam=self.lam * self.ramp, exponent=self.exponent)
        return prior.log() + super().training_offsets(classes)  # type: ignore[operator]

    def get_cls_channels(self, num_classes: int) -> int:
        """Only bbox heads call this, so it tells us that the last logit is background."""
        if self.class_counts is not None and len(self.class_counts) != num_classes:
            raise BadValue(
                f"class_counts has {len(self.class_counts)} entries, but the head has "
                f"num_classes={num_classes}. Give one count per class, without background."
            )
        self.in_bbox_head, self._doubts_order = True, False
        if self.background is None:
            self.background = DEFAULT_BACKGROUND
        return num_classes + 1

    def get_activation(self, cls_score: Tensor) -> Tensor:
        scores = (cls_score / self.epsilon).softmax(-1)
        # A dense head takes every column for a class, and would predict background as one.
        return scores if self.in_bbox_head or self.background is None else scores[..., :-1]

    def get_accuracy(self, cls_score: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"acc": 100 * (cls_score.argmax(-1) == labels).sum() / max(len(labels), 1)}

    def extra_repr(self) -> str:
        settings = ("lam", "gamma", "epsilon", "sample_wise", "label_smoothing", "background")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)
