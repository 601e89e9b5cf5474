"""Registers the parts that need a toolkit, without importing the toolkit before they are used."""

import importlib
from typing import Any

from mmengine.registry import DATA_SAMPLERS, DATASETS, METRICS, MODELS, TRANSFORMS, Registry

from .det.lvis_patch import mend_lvis
from .environment import require

# name: (registry, module, the toolkit that the module imports)
LAZY_PARTS: dict[str, tuple[Registry, str, str]] = {
    "FastLVISMetric": (METRICS, "det.lvis_metric", "mmdet"),
    "CIFAR10LT": (DATASETS, "cls.cifar", "mmpretrain"),
    "CIFAR100LT": (DATASETS, "cls.cifar", "mmpretrain"),
    "ClassFolders": (DATASETS, "cls.datasets", "mmpretrain"),
    "ImageList": (DATASETS, "cls.datasets", "mmpretrain"),
    "ImageNetLT": (DATASETS, "cls.datasets", "mmpretrain"),
    "INaturalist2018": (DATASETS, "cls.datasets", "mmpretrain"),
    "CIFARAutoAugment": (TRANSFORMS, "cls.transforms", "mmpretrain"),
    "ShiftAndFlip": (TRANSFORMS, "cls.transforms", "mmpretrain"),
    "ResNet10": (MODELS, "cls.backbones", "mmpretrain"),
    "SmallImageResNet": (MODELS, "cls.backbones", "mmpretrain"),
    "CosineClsHead": (MODELS, "cls.heads", "mmpretrain"),
    "LogitAdjustedClsHead": (MODELS, "cls.heads", "mmpretrain"),
}


def __getattr__(name: str) -> Any:
    """The class of any registered part: serves ``from reot_mm import FastLVISMetric``."""
    if name not in LAZY_PARTS:
        for registry in (MODELS, METRICS, DATASETS, DATA_SAMPLERS):
            part = registry.module_dict.get(name)
            if part is not None and part.__module__.startswith("reot_mm."):
                return part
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
