"""Registers the parts that need a toolkit, without importing the toolkit before they are used."""

import importlib
from typing import Any

from mmengine.registry import METRICS, Registry

from .det.lvis_patch import mend_lvis
from .environment import require

# name: (registry, module, the toolkit that the module imports)
LAZY_PARTS: dict[str, tuple[Registry, str, str]] = {
    "FastLVISMetric": (METRICS, "det.lvis_metric", "mmdet"),
}


def __getattr__(name: str) -> Any:
    """The class of a lazy part: serves ``from reot_mm import FastLVISMetric``."""
    if name not in LAZY_PARTS:
        raise AttributeError(f"module 'reot_mm' has no attribute {name!r}")
    _, module, toolkit = LAZY_PARTS[name]
    require(toolkit, purpose=name)
    return getattr(importlib.import_module(f"reot_mm.{module}"), name)


def _register(name: str, registry: Registry) -> None:
    def build(**arguments: Any) -> Any:
        return __getattr__(name)(**arguments)

    build.__name__ = name
    registry.register_module(name=name, module=build)


for _name, (_registry, _, _) in LAZY_PARTS.items():
    _register(_name, _registry)
mend_lvis()
