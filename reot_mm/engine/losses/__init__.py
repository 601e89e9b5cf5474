"""Losses for the toolkits' heads."""

from .base import CountedLoss
from .baselines import (
    BalancedSoftmaxLoss,
    ClassBalancedLoss,
    LDAMLoss,
    LogitAdjustmentLoss,
    SoftmaxCrossEntropyLoss,
    SoftmaxFocalLoss,
)
from .reot import REOTLoss

__all__ = [
    "BalancedSoftmaxLoss",
    "ClassBalancedLoss",
    "CountedLoss",
    "LDAMLoss",
    "LogitAdjustmentLoss",
    "REOTLoss",
    "SoftmaxCrossEntropyLoss",
    "SoftmaxFocalLoss",
]
