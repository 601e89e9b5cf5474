"""Losses for the toolkits' heads."""

from .base import CountedLoss
from .reot import REOTLoss

__all__ = ["CountedLoss", "REOTLoss"]
