"""Image classification, on MMPreTrain."""

import re
from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import DATASETS, HOOKS, MODELS, TRANSFORMS
from torch import Tensor

from reot_mm.errors import BadValue
from reot_mm.losses import LOSSES
from reot_mm.losses.method import methods_of
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.family import Site
from reot_mm.tasks.on_mmpretrain import OnMMPreTrain

from .biases import UNADJUSTED_HEADS, class_bias
from .exporter import ClassifierExporter
from .files import ClassifierFiles
from .predictor import ClassifierPredictor
from .recipe import ClassifierRecipe

MULTI_LABEL = re.compile("MultiLabel|CSRA")


class Classifier(OnMMPreTrain):
    title = "an image classifier"
    parts: ClassVar = {
        "cifar": (DATASETS, "CIFAR10LT CIFAR100LT"),
        "datasets": (DATASETS, "ClassFolders ImageList ImageNetLT INaturalist2018"),
        "transforms": (TRANSFORMS, "CIFARAutoAugment ShiftAndFlip"),
        "backbones": (MODELS, "ResNet10 SmallImageResNet"),
        "heads": (MODELS, "CosineClsHead LogitAdjustedClsHead LogitAdjustedCosineClsHead"),
        "head_start": (HOOKS, "HeadStartHook"),
    }
    methods: ClassVar = methods_of(*LOSSES)
    recipe, predictor, exporter = ClassifierRecipe, ClassifierPredictor, ClassifierExporter
    files = ClassifierFiles
    fitting_hook = "head_start"
    has_folds = keeps_logits = True
    headlines = (
        ("balanced", "top1", "sinkhorn_whole_set_top1", "many", "medium", "few", "ece"),
        ("top1",),
    )

    def recognises(self, cfg: Config) -> bool:
        return bool((cfg.get("model") or {}).get("head"))

    def set_class_count(self, cfg: Config, count: int) -> None:
        cfg.model.head.num_classes = count
        if "num_classes" in (cfg.get("data_preprocessor") or {}):
            cfg.data_preprocessor.num_classes = count

    def loss_sites(self, cfg: Config) -> list[Site]:
        head = cfg.model.head
        if MULTI_LABEL.search(type_name(head)) or (head.get("loss") or {}).get("use_sigmoid"):
            return []  # its classes do not compete, so no softmax may take its loss's place
        return [(head, "loss")]

    def prepare_run(self, cfg: Config) -> None:
        ours = {method.loss["type"] for method in self.methods.values()}
        if not self.loss_sites(cfg) and type_name(cfg.model.head.get("loss")) in ours:
            raise BadValue(self.why_no_methods(cfg))
        super().prepare_run(cfg)

    def fit_head(self, head: dict[str, Any], wanted: str | None, method: str) -> None:
        if type_name(head) in UNADJUSTED_HEADS:  # it works with its own loss only
            head["type"] = UNADJUSTED_HEADS[type_name(head)]
        if wanted in (None, type_name(head)):
            return
        if (wanted, type_name(head)) == ("LogitAdjustedClsHead", "CosineClsHead"):
            wanted = "LogitAdjustedCosineClsHead"
        elif type_name(head) != "LinearClsHead":
            raise BadValue(
                f"{method} needs {wanted}, which can stand in for LinearClsHead but not for "
                f"{head.get('type')}. Write a config with {wanted}."
            )
        head["type"] = wanted

    def why_no_methods(self, cfg: Config) -> str:
        return (
            f"{type_name(cfg.model.head)} is a multi-label head, which scores each class by a "
            "sigmoid. Our losses are for one class an image. Train it with its own loss."
        )

    def second_stage_fault(self, first: Config, second: Config) -> str | None:
        if type_name(second.model) != "LinearProbe":
            return f"A second stage's model is a LinearProbe, got {second.model.type}."
        if second.model.backbone != first.model.get("backbone"):
            return (
                f"The second stage has the backbone {second.model.backbone}, but the first has "
                f"{first.model.get('backbone')}. Give both the same."
            )
        return None

    def start_from(self, cfg: Config, checkpoint: str) -> None:
        cfg.model.checkpoint = checkpoint

    def class_biases(self, model: Any) -> list[Tensor]:
        return [class_bias(model.head)]
