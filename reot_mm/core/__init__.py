"""The maths, as plain torch functions. Equation numbers are those of the RE-OT paper."""

from .contrastive import contrastive_loss
from .inference import estimate_class_mix, sinkhorn_offsets
from .label_shift import MixCorrection, correct_for_class_mix
from .losses import focal_loss, prior_cross_entropy
from .priors import batch_shares, class_shares, reot_prior
from .schedule import linear_ramp
from .targets import uniform_targets
from .transport import (
    ConvergenceWarning,
    SinkhornResult,
    barycentric_projection,
    relaxed_sinkhorn,
    sinkhorn,
    triplet_loss,
)

__all__ = [
    "ConvergenceWarning",
    "MixCorrection",
    "SinkhornResult",
    "barycentric_projection",
    "batch_shares",
    "class_shares",
    "contrastive_loss",
    "correct_for_class_mix",
    "estimate_class_mix",
    "focal_loss",
    "linear_ramp",
    "prior_cross_entropy",
    "relaxed_sinkhorn",
    "reot_prior",
    "sinkhorn",
    "sinkhorn_offsets",
    "triplet_loss",
    "uniform_targets",
]
