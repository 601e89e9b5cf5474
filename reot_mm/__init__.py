"""RE-OT for OpenMMLab. Importing the package registers all of its parts."""

from .version import __version__

__all__ = ["__version__"]

try:
    import mmengine  # noqa: F401
    import torch  # noqa: F401
except ImportError:
    pass  # `reot doctor` must start, to say what is missing; `core` needs no mmengine
else:
    from .engine import ClassCountsHook, QSchedulerHook, REOTLoss
    from .registration import __getattr__  # noqa: F401

    __all__ += ["ClassCountsHook", "QSchedulerHook", "REOTLoss"]
