"""The parts that need mmengine and no toolkit."""

from .hooks import ClassCountsHook, QSchedulerHook
from .losses import REOTLoss

__all__ = ["ClassCountsHook", "QSchedulerHook", "REOTLoss"]
