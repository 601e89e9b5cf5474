"""Every change that we make to another package.

- ``lvis.eval`` gets back ``np.float``, which numpy 1.24 dropped.
- ``ogb`` is imported without its thread that asks the network for a newer version.
- mmengine's root registries import a part's toolkit when they are asked for that part.
"""

import importlib
import sys
from typing import Any

import numpy as np


class _NumpyWithFloat:
    float = float

    def __getattr__(self, name: str) -> Any:
        value = getattr(np, name)
        setattr(self, name, value)  # lvis looks names up in its inner loops
        return value


def patch_lvis() -> None:
    """Give ``lvis.eval`` alone a numpy with ``float``; numpy itself stays as it is."""
    try:
        import lvis.eval
    except ImportError:
        return
    lvis.eval.np = _NumpyWithFloat()


def import_ogb() -> None:
    """Call it before any import from ``ogb``, which skips the check without ``outdated``."""
    if sys.modules.get("ogb"):
        return
    installed = sys.modules.get("outdated")
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("ogb")
    finally:
        del sys.modules["outdated"]
        if installed:
            sys.modules["outdated"] = installed


class _ResolvingDict(dict):
    def __getitem__(self, name: str) -> Any:
        part = super().__getitem__(name)
        return part.resolve_class() if hasattr(part, "resolve_class") else part


def resolve_lazy_parts(registry: Any) -> None:
    """Make ``registry.get`` give a lazy part's real class, and not the function that builds it."""
    if not isinstance(registry.module_dict, _ResolvingDict):
        registry._module_dict = _ResolvingDict(registry.module_dict)
