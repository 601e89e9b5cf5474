"""RE-OT for OpenMMLab. Importing the package registers all of its parts."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import Refusal
from .version import __version__

if TYPE_CHECKING:
    from .api import audit, compare, fit_namer, init, inspect, label, load, score, test, train  # noqa: F401
    from .losses.reot import REOTLoss  # noqa: F401
    from .runtime.counts_hook import ClassCountsHook  # noqa: F401
    from .runtime.schedule_hook import QSchedulerHook  # noqa: F401

_API = [
    "audit",
    "compare",
    "fit_namer",
    "init",
    "inspect",
    "label",
    "load",
    "score",
    "test",
    "train",
]
_PARTS = ["ClassCountsHook", "QSchedulerHook", "REOTLoss"]
__all__ = ["Refusal", "__version__", *_API, *_PARTS]


def __getattr__(name: str) -> Any:
    """The API and the registered parts are imported when they are first asked for."""
    if name in _API:
        from . import api

        return getattr(api, name)
    if "registration" in globals() and (part := globals()["registration"].our_part(name)):
        return part
    raise AttributeError(f"module 'reot_mm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _register() -> None:
    try:
        import mmengine  # noqa: F401
        import torch  # noqa: F401
    except ImportError:
        return  # `reot doctor` must start, to say what is missing; `core` needs no mmengine
    from . import registration  # noqa: F401


def _is_our_command() -> bool:
    """Which registers once it has read its flags, so that ``--help`` need not wait for torch."""
    program = sys.orig_argv[-len(sys.argv) :][:1] if sys.argv else []
    return any(
        Path(each).name in ("reot", "reot.exe") or (each, sys.argv[0]) == ("reot_mm", "-m")
        for each in program
    )


if not _is_our_command():
    _register()
