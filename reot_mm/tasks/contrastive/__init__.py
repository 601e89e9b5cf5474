"""Contrastive pre-training, on MMPreTrain."""

from typing import ClassVar

from mmengine.config import Config
from mmengine.registry import DATASETS, METRICS, MODELS, TRANSFORMS

from reot_mm.losses.method import methods_of
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.family import Site
from reot_mm.tasks.on_mmpretrain import OnMMPreTrain

from .losses import KCLLoss, REOTContrastiveLoss, SimCLRLoss, SupConLoss, TSCLoss

LOSSES = (SimCLRLoss, SupConLoss, REOTContrastiveLoss, KCLLoss, TSCLoss)
FORMS = ("InBatchContrastive", "MomentumContrastive")


class Contrastive(OnMMPreTrain):
    title = "contrastive pre-training"
    parts: ClassVar = {
        "losses": (MODELS, " ".join(loss.__name__ for loss in LOSSES)),
        "models": (MODELS, " ".join(FORMS)),
        "probe": (MODELS, "LinearProbe"),
        "views": (TRANSFORMS, "TwoViews"),
        "knn_set": (DATASETS, "ReferencesAndQueries"),
        "metrics": (METRICS, "KNNAccuracy FeatureMeasures"),
    }
    methods: ClassVar = methods_of(*LOSSES)
    headlines = (
        (
            "knn/top1",
            "accuracy/top1",
            "alignment",
            "uniformity",
            "neighbourhood_uniformity",
            "reasonability",
        ),
    )

    def recognises(self, cfg: Config) -> bool:
        return type_name(cfg.get("model")) in FORMS

    def loss_sites(self, cfg: Config) -> list[Site]:
        return [(cfg.model, "loss")]
