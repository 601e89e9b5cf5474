"""RE-OT for OpenMMLab. Importing the package registers all of its parts."""

from typing import TYPE_CHECKING, Any

from .errors import Refusal
from .version import __version__

if TYPE_CHECKING:
    from .api import audit, compare, fit_namer, init, inspect, load, score, train

_API = ("audit", "compare", "fit_namer", "init", "inspect", "load", "score", "train")
__all__ = [
    "Refusal",
    "__version__",
    "audit",
    "compare",
    "fit_namer",
    "init",
    "inspect",
    "load",
    "score",
    "train",
]


def __getattr__(name: str) -> Any:
    """The API and the registered parts are imported when they are first asked for."""
    if name in _API:
        from . import api

        return getattr(api, name)
    if "registration" in globals() and (part := registration.our_part(name)):
        return part
    raise AttributeError(f"module 'reot_mm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


try:
    import mmengine  # noqa: F401
    import torch  # noqa: F401
except ImportError:
    pass  # `reot doctor` must start, to say what is missing; `core` needs no mmengine
else:
    from . import registration
    from .losses.reot import REOTLoss
    from .runtime.counts_hook import ClassCountsHook
    from .runtime.schedule_hook import QSchedulerHook

    __all__ += ["ClassCountsHook", "QSchedulerHook", "REOTLoss"]
