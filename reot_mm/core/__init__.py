"""The maths, as plain torch functions. Equation numbers are those of the RE-OT paper."""

from .losses import prior_cross_entropy
from .priors import batch_shares, class_shares, reot_prior
from .schedule import linear_ramp

__all__ = ["batch_shares", "class_shares", "linear_ramp", "prior_cross_entropy", "reot_prior"]
