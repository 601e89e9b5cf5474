"""The parts that need mmengine and no toolkit. Importing them registers them."""

from . import (  # noqa: F401
    cache_hook,
    losses,
    metrics,
    precision,
    recovery,
    samplers,
    sinkhorn_metric,
    subsets,
)
from .hooks import ClassCountsHook, QSchedulerHook
from .losses import REOTLoss

__all__ = ["ClassCountsHook", "QSchedulerHook", "REOTLoss"]
