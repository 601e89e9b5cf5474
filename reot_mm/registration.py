"""Registers every part. One that needs a toolkit imports it only when it is asked for."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

from mmengine.registry import (
    DATA_SAMPLERS,
    DATASETS,
    HOOKS,
    METRICS,
    MODELS,
    OPTIM_WRAPPERS,
    TRANSFORMS,
    Registry,
)

from . import losses  # noqa: F401
from .data import folds, image_loading, samplers, subsets  # noqa: F401
from .environment import require
from .features import cache_hook, lora_hooks  # noqa: F401
from .metrics import accuracy, sinkhorn_accuracy  # noqa: F401
from .operators import supply_operators
from .patches import DEVICE_VARIABLE, force_cpu, patch_on_import, resolve_lazy_parts
from .runtime import counts_hook, precision, recovery, schedule_hook  # noqa: F401
from .tasks import FAMILIES

REGISTRIES = (MODELS, METRICS, DATASETS, DATA_SAMPLERS, TRANSFORMS, HOOKS, OPTIM_WRAPPERS)
# Each module's registry, the packages that it imports, and the parts in it.
LAZY_MODULES: dict[str, tuple[Registry, Sequence[str], str]] = {
    "reot_mm.metrics.lvis_metric": (METRICS, ["mmdet"], "FastLVISMetric"),
    "reot_mm.metrics.coco_metric": (METRICS, ["mmdet"], "FastCocoMetric"),
    "reot_mm.features.backbone": (MODELS, ["timm"], "PretrainedBackbone"),
    "reot_mm.features.encoder": (MODELS, ["timm"], "ImageEncoder"),
}


def our_part(name: str) -> Any:
    """The class of a part that we register, or None."""
    for registry in REGISTRIES:
        if getattr(registry.module_dict.get(name), "__module__", "").startswith("reot_mm."):
            return registry.module_dict[name]
    return None


def _register(module: str, registry: Registry, packages: Sequence[str], name: str) -> None:
    def resolve_class() -> Any:
        require(*packages, purpose=name)
        return getattr(importlib.import_module(module), name)

    def build(**arguments: Any) -> Any:
        return resolve_class()(**arguments)

    build.resolve_class = resolve_class  # type: ignore[attr-defined]
    registry.register_module(name=name, module=build)
    resolve_lazy_parts(registry)


for _family in FAMILIES:
    for _file, (_registry, _names) in _family.parts.items():
        LAZY_MODULES[f"{_family.__module__}.{_file}"] = _registry, _family.packages, _names
for _module, (_registry, _packages, _names) in LAZY_MODULES.items():
    for _name in _names.split():
        _register(_module, _registry, _packages, _name)
patch_on_import()
supply_operators()
if os.environ.get(DEVICE_VARIABLE) == "cpu":
    force_cpu()
