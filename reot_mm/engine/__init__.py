"""The parts that need mmengine and no toolkit. Importing them registers them."""

from . import losses, metrics, precision, recovery, samplers, sinkhorn_metric, subsets  # noqa: F401
from .hooks import ClassCountsHook, QSchedulerHook
from .losses import REOTLoss

__all__ = ["ClassCountsHook", "QSchedulerHook", "REOTLoss"]
