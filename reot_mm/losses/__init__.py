"""Losses for the toolkits' heads. Each declares its ``--loss`` names and what it needs."""

from .baselines import (
    BalancedSoftmaxLoss,
    ClassBalancedLoss,
    LDAMLoss,
    LogitAdjustmentLoss,
    SoftmaxCrossEntropyLoss,
    SoftmaxFocalLoss,
)
from .reot import REOTLoss

LOSSES = (
    SoftmaxCrossEntropyLoss,
    SoftmaxFocalLoss,
    LDAMLoss,
    LogitAdjustmentLoss,
    ClassBalancedLoss,
    BalancedSoftmaxLoss,
    REOTLoss,
)
