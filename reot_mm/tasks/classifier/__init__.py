"""Image classification, on MMPreTrain."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import DATASETS, HOOKS, MODELS, TRANSFORMS
from torch import Tensor

from reot_mm.data.survey import Survey
from reot_mm.environment import require
from reot_mm.errors import BadValue
from reot_mm.losses import LOSSES
from reot_mm.losses.method import methods_of
from reot_mm.runtime.configs import type_name
from reot_mm.tasks.base import Choices, Site, Task, Wanted
from reot_mm.tasks.image_model import ImageModel, model_and_images, scored_dataset
from reot_mm.tasks.image_recipes import (
    fit_last_batch,
    loading_step,
    loads_files,
    swap_dataset,
    swap_metric,
)

from .recipe import fit_backbone

# The classifier heads whose logits are exactly one linear layer's output, with its place.
LAST_LAYERS = {"LinearClsHead": "fc", "VisionTransformerClsHead": "layers.head"}
MULTI_LABEL = re.compile("MultiLabel|CSRA")
UNADJUSTED_HEADS = {
    "LogitAdjustedClsHead": "LinearClsHead",
    "LogitAdjustedCosineClsHead": "CosineClsHead",
}


def class_bias(head: Any) -> Tensor:
    """The ``[K]`` numbers that a head adds to its logits, to be changed in place."""
    kind = UNADJUSTED_HEADS.get(type(head).__name__, type(head).__name__)
    if kind == "CosineClsHead":
        return head.own_offset()
    if kind not in LAST_LAYERS:
        raise BadValue(
            f"Cannot fold a correction into {kind}: that needs softmax logits that end in a "
            f"bias, as in CosineClsHead, {' and '.join(LAST_LAYERS)}."
        )
    if getattr(head.loss_module, "use_sigmoid", False):
        raise BadValue(f"{kind} was trained with sigmoids, and the correction is a softmax's.")
    return head.get_submodule(LAST_LAYERS[kind]).bias.data


def gives_rgb(dataset: dict[str, Any]) -> bool:
    """Of a dataset's config whose pipeline reads no files. Files are loaded as BGR."""
    if "CIFAR" not in type_name(dataset) and not dataset.get("in_memory"):
        raise BadValue(
            f"The test pipeline of {type_name(dataset)} reads no files, so the channel order that "
            "the model expects is unknown. Use a config with LoadImageFromFile."
        )
    return "CIFAR" in type_name(dataset)


class Classifier(Task):
    title = "an image classifier"
    unit = "images"
    packages = ("mmpretrain",)
    parts: ClassVar = {
        "cifar": (DATASETS, "CIFAR10LT CIFAR100LT"),
        "datasets": (DATASETS, "ClassFolders ImageList ImageNetLT INaturalist2018"),
        "transforms": (TRANSFORMS, "CIFARAutoAugment ShiftAndFlip"),
        "backbones": (MODELS, "ResNet10 SmallImageResNet"),
        "heads": (MODELS, "CosineClsHead LogitAdjustedClsHead LogitAdjustedCosineClsHead"),
        "head_start": (HOOKS, "HeadStartHook"),
    }
    methods: ClassVar = methods_of(*LOSSES)
    has_onnx = has_adapters = has_folds = keeps_logits = True
    predict_flags = ("show_dir", "find_rare", "image_column")
    headlines = (
        ("balanced", "top1", "sinkhorn_whole_set_top1", "many", "medium", "few", "ece"),
        ("top1",),
    )

    def recognises(self, cfg: Config) -> bool:
        return bool((cfg.get("model") or {}).get("head"))

    def loss_sites(self, cfg: Config) -> list[Site]:
        head = cfg.model.head
        if MULTI_LABEL.search(type_name(head)) or (head.get("loss") or {}).get("use_sigmoid"):
            return []  # its classes do not compete, so no softmax may take its loss's place
        return [(head, "loss")]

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

    def check_second_stage(self, first: Config, second: Config) -> None:
        if type_name(second.model) != "LinearProbe":
            raise BadValue(f"A second stage's model is a LinearProbe, got {second.model.type}.")
        if second.model.backbone != first.model.get("backbone"):
            raise BadValue(
                f"The second stage has the backbone {second.model.backbone}, but the first has "
                f"{first.model.get('backbone')}. Give both the same."
            )

    def start_from(self, cfg: Config, checkpoint: str) -> None:
        cfg.model.checkpoint = checkpoint

    def class_biases(self, model: Any) -> list[Tensor]:
        return [class_bias(model.head)]

    def predict(self, cfg: Config, checkpoint: str, source: Path, out: Path, wanted: Wanted) -> str:
        from .predict import write_labels

        model, paths = model_and_images(self, cfg, checkpoint, source, wanted.image_column)
        write_labels(model, paths, out, wanted.show_dir)
        return f"{len(paths) - model.unread:,} of {len(paths):,} images have a label."

    def for_new_images(self, cfg: Config) -> Config:
        require(*self.packages, purpose="Classifying images")
        cfg, dataset = Config(cfg.to_dict()), scored_dataset(cfg)
        preprocessor = cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor") or {}
        cfg.model.data_preprocessor, cfg.pipeline = preprocessor, list(dataset.get("pipeline", []))
        if not loads_files(cfg.pipeline):
            cfg.pipeline.insert(0, loading_step(dataset))
            if gives_rgb(dataset):
                cfg.model.data_preprocessor.to_rgb = not preprocessor.get("to_rgb")
        return cfg

    def class_scores(self, model: ImageModel, paths: list[str]) -> Iterator[tuple[str, Any]]:
        from .predict import class_scores

        return class_scores(model, paths)

    def make_stock(self, model: ImageModel, checkpoint: str) -> dict[str, Any]:
        from .export import make_stock

        return make_stock(model)

    def export_fault(self, model: ImageModel, folder: Path, paths: list[str]) -> str | None:
        from .export import export_fault

        return export_fault(model, folder, paths)

    def write_onnx(self, model: ImageModel, folder: Path, paths: list[str]) -> float:
        from .export import write_onnx

        return write_onnx(model, folder, paths)

    def starter(self, survey: Survey, choices: Choices) -> str:
        kind = "adapted" if choices.adapt else "frozen" if choices.freeze else "starter"
        return f"{kind}_classifier.py"

    def fit_model(self, cfg: Config, survey: Survey, choices: Choices) -> list[str]:
        if type_name(cfg.model) != "ImageClassifier":
            raise BadValue(f"This data needs an ImageClassifier as its base, got {cfg.model.type}.")
        cfg.model.head.num_classes = len(survey.classes)
        if "num_classes" in (cfg.get("data_preprocessor") or {}):
            cfg.data_preprocessor.num_classes = len(survey.classes)
        return fit_backbone(cfg, survey, choices) if choices.backbone or not choices.base else []

    def fit_split(self, cfg: Config, survey: Survey, split: str, dataset: dict[str, Any]) -> None:
        swap_dataset(loader := cfg[f"{split}_dataloader"], dataset)
        swap_metric(cfg, split, {"type": "LongTailAccuracy"}, "accuracy/balanced")
        if split == "train":
            fit_last_batch(loader, sum(survey.counts().values()))
