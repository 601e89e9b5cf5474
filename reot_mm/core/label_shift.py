"""Adapts a classifier to an unknown class mix, and leaves it alone without a sign of a shift.

EM alone takes every error of a class's logit for a change in its share, and so makes it worse.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from scipy.stats import chi2
from torch import Tensor

from reot_mm.errors import BadValue

from .inference import Logits, Weights, as_matrix, as_shares, estimate_class_mix

# These three were chosen with `benchmarks.class_mix --tune`.
BIAS_SPREAD = 0.6  # how far a class's logit is expected to be off, before the labels say more
SMOOTHING = 50.0  # imagined samples a class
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
            them, or with too few, only a large shift is corrected.
    """
    logits = as_matrix(logits)
    prior = as_shares("model_prior", model_prior, logits)
    log_shares = as_shares("train_shares", train_shares, logits).log()
    trend = log_shares - log_shares.mean()
    unchanged = MixCorrection(torch.zeros_like(prior), prior, False)
    needed = chi2.isf(SIGNIFICANCE, len(prior) - 1)
    if labelled:
        found, evidence, _ = _estimate(logits, prior, trend, *_calibration(*labelled, prior, trend))
        # As in a test of two samples: the calibration's own noise would pass for a shift.
        labels = len(labelled[1])
        if evidence * labels / (labels + len(logits)) > needed:
            return replace(found, calibrated=True)
        if evidence <= needed:
            return unchanged
    # There are no labels, or too few to tell.
    found, evidence, gain = _estimate(logits, prior, trend, 1.0, 0 * prior)
    return found if evidence > needed and gain > UNCALIBRATED_GAIN else unchanged


def _estimate(
    logits: Tensor, prior: Tensor, trend: Tensor, scale: float, bias: Tensor
) -> tuple[MixCorrection, float, float]:
    """With the likelihood-ratio statistic of a shift, and the top-1 that it promises to gain."""
    posterior = (scale * logits + bias).log_softmax(1)
    # First one number for the whole tail; single classes then depart from it as their data says.
    mixes = (prior.log() + POWERS.to(prior)[:, None] * trend).softmax(1)
    rough = mixes[(posterior.exp() @ (mixes / prior).T).log().sum(0).argmax()]
    mix = estimate_class_mix(posterior + (rough / prior).log(), rough, smoothing=SMOOTHING)

    moved = posterior + (mix / prior).log()
    believed = moved.softmax(1)
    gain = (believed.amax(1, True) - believed.gather(1, logits.argmax(1, True))).mean()
    offsets = (bias + (mix / prior).log()) / scale
    correction = MixCorrection(offsets - offsets @ mix, mix, True)
    return correction, 2 * float(moved.logsumexp(1).sum()), float(gain)


def _calibration(
    logits: Tensor, labels: Tensor, prior: Tensor, trend: Tensor
) -> tuple[float, Tensor]:
    """The scale and the bias that make the logits a posterior under ``prior``.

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

    def objective() -> Tensor:
        optimizer.zero_grad()
        scores = log_scale.exp() * logits + bias() - prior.log() + own_mix
        penalty = torch.cat([log_scale, slope, own]).square().sum() / 2
        loss = F.cross_entropy(scores, labels) + penalty / len(labels)
        loss.backward()
        return loss

    optimizer.step(objective)  # type: ignore[arg-type]
    return float(log_scale.exp()), bias()
