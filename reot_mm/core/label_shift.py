"""Adapts a classifier to an unknown class mix, and leaves it alone without a sign of a shift.

EM alone takes every error of a class's logit for a change in its share, and so makes it worse.
"""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.stats import chi2
from torch import Tensor

from reot_mm.errors import BadValue

from .inference import Logits, Weights, as_matrix, as_shares, estimate_class_mix, sinkhorn_offsets
from .transport import ConvergenceWarning

# These four were chosen on the images that `benchmarks.classifiers.class_mix --tune` scores.
BIAS_SPREAD = 0.6  # how far a class's logit is expected to be off, before the labels say more
SMOOTHING = 50.0  # imagined samples a class
LABELS_A_CLASS = 2  # on average; a calibration on fewer was often worse than none
UNCALIBRATED_GAIN = 0.05  # of top-1; a smaller one, as raw logits promise it, was often a loss

SIGNIFICANCE = 0.001
POWERS = torch.linspace(-2, 2, 81)  # of the training shares


@dataclass(frozen=True)
class MixCorrection:
    offsets: Tensor  # [K], to add to the logits; all 0 unless ``shifted``
    class_mix: Tensor  # [K]; the model's prior unless ``shifted``
    shifted: bool
    calibrated: bool = False  # whether the offsets rest on the labelled samples


@torch.no_grad()
def correct_for_class_mix(
    logits: Logits,
    model_prior: Weights | None,
    *,
    train_shares: Weights | None = None,
    labelled: tuple[Tensor, Tensor] | None = None,
) -> MixCorrection:
    """From the ``[N, K]`` logits of unlabelled samples.

    Args:
        model_prior: The mix that the model expects, as for ``estimate_class_mix``.
        train_shares: With them, what rare classes have in common is estimated from all of them.
        labelled: The logits and labels of held-out samples of any mix, to calibrate with. Without
            them, or with too few of them or of their classes, only a large shift is
            corrected.
    """
    logits = as_matrix(logits)
    prior = as_shares("model_prior", model_prior, logits)
    log_shares = as_shares("train_shares", train_shares, logits).log()
    trend = log_shares - log_shares.mean()
    unchanged = MixCorrection(torch.zeros_like(prior), prior, False)
    if labelled:
        scale, bias, noise = _calibration(*labelled, prior, trend)
        calibrated = scale * logits + bias
        shifts, labels = _shifts(calibrated, prior, trend), len(labelled[1])
        # With most classes absent, their biases would be guessed, and the guess pass for a shift.
        if labels >= LABELS_A_CLASS * len(prior) and 2 * len(labelled[1].unique()) > len(prior):
            # As in a test of two samples: the calibration's own noise would pass for a shift.
            weight = labels / (labels + len(logits))
            beyond = _beyond_bias(calibrated, prior, trend, noise)
            for shift, is_beyond in zip(shifts, beyond, strict=True):
                if is_beyond and weight * shift.evidence > 1:
                    return _correction(shift.mix, prior, scale, bias, calibrated=True)
            if shifts[0].evidence <= 1:
                return unchanged
    # There are no labels, or too few to tell.
    mix, evidence = _shifts(logits, prior, trend)[0]
    believed = (logits + (mix / prior).log()).softmax(1)
    gain = (believed.amax(1, True) - believed.gather(1, logits.argmax(1, True))).mean()
    if (
        evidence > 1
        and gain > UNCALIBRATED_GAIN
        and any(_beyond_bias(logits, prior, trend, BIAS_SPREAD**2))
    ):
        return _correction(mix, prior, 1.0, 0 * prior, calibrated=False)
    return unchanged


def _beyond_bias(logits: Tensor, prior: Tensor, trend: Tensor, noise: Tensor | float) -> list[bool]:
    """Whether the predictions lie further from ``prior`` than errors of that variance explain.

    As in ``_shifts``: class by class, and along the tail.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # that happens far from the prior
        errors = sinkhorn_offsets(logits, prior)
    weights = 1 / (noise + 1 / (len(logits) * prior))
    errors, trend = (x - x @ weights / weights.sum() for x in (errors, trend))
    along = (errors * trend @ weights).square() / (trend.square() @ weights).clamp(min=1e-12)
    overall = errors.square() @ weights
    tests = (overall, len(prior) - 1), (along, 1)
    return [float(statistic) > chi2.isf(SIGNIFICANCE, freedom) for statistic, freedom in tests]


class _Shift(NamedTuple):
    mix: Tensor
    evidence: float  # the likelihood-ratio statistic, over its critical value


def _shifts(logits: Tensor, prior: Tensor, trend: Tensor) -> tuple[_Shift, _Shift]:
    """A share for each class; and one number for the whole tail, which needs less data."""
    posterior = logits.log_softmax(1)
    mixes = (prior.log() + POWERS.to(prior)[:, None] * trend).softmax(1)
    rough = mixes[(posterior.exp() @ (mixes / prior).T).log().sum(0).argmax()]
    # Single classes depart from that as far as their data says.
    fine = estimate_class_mix(posterior + (rough / prior).log(), rough, smoothing=SMOOTHING)

    def tested(mix: Tensor, freedom: int) -> _Shift:
        statistic = 2 * float((posterior + (mix / prior).log()).logsumexp(1).sum())
        return _Shift(mix, statistic / chi2.isf(SIGNIFICANCE, freedom))

    return tested(fine, len(prior) - 1), tested(rough, 1)


def _correction(
    mix: Tensor, prior: Tensor, scale: float, bias: Tensor, calibrated: bool
) -> MixCorrection:
    offsets = (bias + (mix / prior).log()) / scale
    return MixCorrection(offsets - offsets @ mix, mix, True, calibrated)


def _calibration(
    logits: Tensor, labels: Tensor, prior: Tensor, trend: Tensor
) -> tuple[float, Tensor, Tensor]:
    """The scale and bias that make the logits a posterior under ``prior``; and the bias's variance.

    This is Alexandari et al.'s (2020) calibration, with each bias held near a common trend: a rare
    class has too few labelled samples to be fitted alone.
    """
    logits, labels = as_matrix(logits).to(prior), labels.to(prior.device).long()
    if logits.shape != (len(labels), len(prior)) or labels.min() < 0 or labels.max() >= len(prior):
        raise BadValue(f"labelled must be [M, {len(prior)}] logits, and their [M] labels from 0.")
    own_mix = (labels.bincount(minlength=len(prior)) + 1e-3).log().to(prior)
    log_scale, slope, own = (prior.new_zeros(n, requires_grad=True) for n in (1, 1, len(prior)))
    optimizer = torch.optim.LBFGS(
        [log_scale, slope, own], max_iter=100, line_search_fn="strong_wolfe"
    )

    def bias() -> Tensor:
        return (1 - log_scale.exp()) * prior.log() + slope * trend + BIAS_SPREAD * own

    def scores() -> Tensor:
        return log_scale.exp() * logits + bias() - prior.log() + own_mix

    def objective() -> Tensor:
        optimizer.zero_grad()
        penalty = torch.cat([log_scale, slope, own]).square().sum() / 2
        loss = F.cross_entropy(scores(), labels) + penalty / len(labels)
        loss.backward()
        return loss

    optimizer.step(objective)  # type: ignore[arg-type]
    # Only samples that could be taken for another class tell a bias, and a rare class has few.
    information = (scores().softmax(1) * (1 - scores().softmax(1))).sum(0)
    return float(log_scale.exp()), bias(), 1 / (information + 1e-3)
