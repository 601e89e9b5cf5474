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
from .sigmoid import EqualizedFocalLoss, FederatedLoss, SigmoidPriorLoss

LOSSES = (
    SoftmaxCrossEntropyLoss,
    SoftmaxFocalLoss,
    LDAMLoss,
    LogitAdjustmentLoss,
    ClassBalancedLoss,
    BalancedSoftmaxLoss,
    REOTLoss,
)
SIGMOID_LOSSES = (SigmoidPriorLoss, FederatedLoss, EqualizedFocalLoss)
