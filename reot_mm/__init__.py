"""RE-OT for OpenMMLab. Importing the package registers all of its parts."""

from .errors import Refusal
from .version import __version__

__all__ = ["Refusal", "__version__"]

try:
    import mmengine  # noqa: F401
    import torch  # noqa: F401
except ImportError:
    pass  # `reot doctor` must start, to say what is missing; `core` needs no mmengine
else:
    from .losses.reot import REOTLoss
    from .registration import __getattr__  # noqa: F401
    from .runtime.counts_hook import ClassCountsHook
    from .runtime.schedule_hook import QSchedulerHook

    __all__ += ["ClassCountsHook", "QSchedulerHook", "REOTLoss"]
