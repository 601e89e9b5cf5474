"""Registers the parts that need a toolkit, without importing the toolkit before they are used."""

import importlib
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

from .det.lvis_patch import mend_lvis
from .environment import MOLECULE_LIBRARIES, require

# What the modules of each task folder import.
TOOLKITS = {
    "engine": ("timm",),
    "det": ("mmdet",),
    "cls": ("mmpretrain",),
    "contrastive": ("mmpretrain",),
    "mol": MOLECULE_LIBRARIES,
}
LAZY_PARTS: dict[str, tuple[Registry, str]] = {
    "FastLVISMetric": (METRICS, "det.lvis_metric"),
    "FastCocoMetric": (METRICS, "det.coco_metric"),
    "FastStandardRoIHead": (MODELS, "det.fast_heads"),
    "FastCascadeRoIHead": (MODELS, "det.fast_heads"),
    "LightPyramid": (MODELS, "det.light_rcnn"),
    "LightRPNHead": (MODELS, "det.light_rcnn"),
    "LightRoIExtractor": (MODELS, "det.light_rcnn"),
    "LightBBoxHead": (MODELS, "det.light_rcnn"),
    "AnnotatedImages": (DATASETS, "det.dataset"),
    "PretrainedBackbone": (MODELS, "engine.pretrained"),
    "CIFAR10LT": (DATASETS, "cls.cifar"),
    "CIFAR100LT": (DATASETS, "cls.cifar"),
    "ClassFolders": (DATASETS, "cls.datasets"),
    "ImageList": (DATASETS, "cls.datasets"),
    "ImageNetLT": (DATASETS, "cls.datasets"),
    "INaturalist2018": (DATASETS, "cls.datasets"),
    "CIFARAutoAugment": (TRANSFORMS, "cls.transforms"),
    "ShiftAndFlip": (TRANSFORMS, "cls.transforms"),
    "ResNet10": (MODELS, "cls.backbones"),
    "SmallImageResNet": (MODELS, "cls.backbones"),
    "CosineClsHead": (MODELS, "cls.heads"),
    "LogitAdjustedClsHead": (MODELS, "cls.heads"),
    "SimCLRLoss": (MODELS, "contrastive.losses"),
    "SupConLoss": (MODELS, "contrastive.losses"),
    "REOTContrastiveLoss": (MODELS, "contrastive.losses"),
    "KCLLoss": (MODELS, "contrastive.losses"),
    "TSCLoss": (MODELS, "contrastive.losses"),
    "InBatchContrastive": (MODELS, "contrastive.models"),
    "MomentumContrastive": (MODELS, "contrastive.models"),
    "LinearProbe": (MODELS, "contrastive.probe"),
    "TwoViews": (TRANSFORMS, "contrastive.data"),
    "ReferencesAndQueries": (DATASETS, "contrastive.data"),
    "KNNAccuracy": (METRICS, "contrastive.metrics"),
    "FeatureMeasures": (METRICS, "contrastive.metrics"),
    "OGBMolecules": (DATASETS, "mol.ogb_sets"),
    "SmilesCSV": (DATASETS, "mol.csv_set"),
    "MoleculeGCN": (MODELS, "mol.gcn"),
    "MoleculeHead": (MODELS, "mol.classifier"),
    "MoleculeClassifier": (MODELS, "mol.classifier"),
    "MoleculeMetric": (METRICS, "mol.metric"),
}


def __getattr__(name: str) -> Any:
    """The class of any registered part: serves ``from reot_mm import FastLVISMetric``."""
    if name not in LAZY_PARTS:
        for registry in (MODELS, METRICS, DATASETS, DATA_SAMPLERS, HOOKS, OPTIM_WRAPPERS):
            part = registry.module_dict.get(name)
            if part is not None and part.__module__.startswith("reot_mm."):
                return part
        raise AttributeError(f"module 'reot_mm' has no attribute {name!r}")
    _, module = LAZY_PARTS[name]
    require(*TOOLKITS[module.partition(".")[0]], purpose=name)
    return getattr(importlib.import_module(f"reot_mm.{module}"), name)


def _register(name: str, registry: Registry) -> None:
    def build(**arguments: Any) -> Any:
        return __getattr__(name)(**arguments)

    build.__name__ = name
    registry.register_module(name=name, module=build)


for _name, (_registry, _) in LAZY_PARTS.items():
    _register(_name, _registry)
mend_lvis()
