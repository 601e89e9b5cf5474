"""Fits a classifier's config to a user's images, with a pretrained backbone."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from mmengine.config import Config

from reot_mm.checks import some_of
from reot_mm.data.images import typical_side
from reot_mm.data.survey import Survey
from reot_mm.errors import BadValue
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.cost import operations
from reot_mm.tasks.encoder_choice import EncoderChoice, choose_encoder, refuse_names
from reot_mm.tasks.image_recipes import (
    fit_last_batch,
    normalisation,
    pipeline_steps,
    resize,
    swap_dataset,
    swap_metric,
    timm_probe,
)
from reot_mm.tasks.recipe import Recipe, RecipeOptions
from reot_mm.tasks.weights import start_from_weights

if TYPE_CHECKING:
    from reot_mm.features.encoder import Encoder

FINE_TUNED_BACKBONE = "resnet18.a1_in1k"
# These two were chosen with benchmarks/classifiers/backbone_choice.py.
FROZEN_BACKBONE, SMALLEST_FROZEN_SIDE = "convnext_tiny.fb_in22k", 96
SMALLEST_SIDE, LARGEST_SIDE = 64, 224


class ClassifierRecipe(Recipe):
    unit = "images"
    takes = (
        *("backbone", "freeze", "fine_tune", "adapt", "image_size", "weights"),
        *("encoder", "about", "add_class", "unlabelled"),
    )

    @property
    def _is_default(self) -> bool:
        return self.options.frozen and not (self.options.adapt or self.options.base)

    @property
    def reads_names(self) -> bool:
        """A frozen model without prototypes goes on with the head that it has trained."""
        options, earlier = self.options, self.earlier_model
        keeps_head = self.earlier_backbone.get("frozen") and not earlier["head"].get("prototypes")
        return self._is_default and bool(
            options.asks_for_names or options.unlabelled or not keeps_head
        )

    def starter(self) -> str:
        kind = "adapted" if self.options.adapt else "frozen" if self.options.frozen else "starter"
        return f"{kind}_classifier.py"

    def default_method(self, cfg: Config) -> str:
        """On frozen features, the dataset's prior alone did best on tuning data."""
        return "reot:gamma=1.0" if self._is_default else "reot"

    def fit_model(self, cfg: Config) -> list[str]:
        if type_name(cfg.model) != "ImageClassifier":
            raise BadValue(f"This data needs an ImageClassifier as its base, got {cfg.model.type}.")
        self.family.set_class_count(cfg, len(self.survey.classes))
        if self.reads_names:
            self._refuse_to_forget()
            notes = self._fit_recogniser(cfg)
        else:
            refuse_names(
                self, "for the default classifier, without --base, --adapt or --fine-tune."
            )
            keeps_own = self.options.base and not self.options.backbone
            notes = [] if keeps_own else _fit_backbone(cfg, self.survey, self._going_on)
        return notes + start_from_weights(self, cfg)

    def _refuse_to_forget(self) -> None:
        earlier, now = self.options.earlier, self.survey.counts()
        known = zip(earlier.classes, earlier.counts if self.earlier_backbone else (), strict=False)
        if thin := [x for x, count in known if x in self.survey.classes and now[x] < count / 2]:
            raise BadValue(
                f"The default classifier is fitted to this data alone, which has far fewer images "
                f"of {some_of(thin)} than the weights had. Give old and new images together, or "
                "leave out --weights."
            )

    @property
    def _going_on(self) -> RecipeOptions:
        backbone = self.options.backbone or self.earlier_backbone.get("model_name")
        side = self.options.image_size or self.earlier_side
        return replace(self.options, backbone=backbone, image_size=side)

    @cached_property
    def _encoder(self) -> EncoderChoice:
        pictures = sum(len(each.images) for each in self.survey.splits.values())
        return choose_encoder(self, pictures + self.pool_size, self.earlier_model.get("backbone"))

    @cached_property
    def _reading(self) -> dict[str, Any]:
        """The settings of its ``ImageEncoder``."""
        options = self._going_on
        probe = timm_probe(name := options.backbone or FROZEN_BACKBONE, num_classes=0)
        side = options.image_size or _default_side(self.survey, probe, frozen=True)
        backbone = {"model_name": name} | _sized(name, probe, side)
        return {"backbones": [backbone], "side": side, "encoder": self._encoder.setting}

    def reader(self) -> "Encoder":
        settings = self._reading
        _width(settings["backbones"][0], settings["side"])  # refuses a size that it cannot take
        from reot_mm.features.encoder import ImageEncoder

        return ImageEncoder(**settings)

    def _fit_recogniser(self, cfg: Config) -> list[str]:
        (backbone,), side = self._reading["backbones"], self._reading["side"]
        text_width = self._encoder.width
        widths = [_width(backbone, side)] + [text_width] * bool(text_width)
        resize(cfg, (side, side))
        cfg.model.update(neck=None)
        cfg.model.backbone = {"type": "ImageEncoder"} | self._reading
        prototypes = {"widths": widths, "text_width": text_width}
        cfg.model.head.update(in_channels=sum(widths), centred=False, prototypes=prototypes)
        cfg.model.head.update({"names": self.names} if self.names else {})
        cfg.data_preprocessor = {"to_rgb": True}
        return [
            f"The backbone is {backbone['model_name']}, at {side} pixels.",
            *self._encoder.notes,
        ]

    def work(self, cfg: Config) -> float | None:
        if self.options.base:
            return None
        train, scored = (len(each.images) for each in self.trained_and_scored)
        scale = next(step["scale"] for step in pipeline_steps(cfg) if "scale" in step)
        (backbone,) = cfg.model.backbone.get("backbones") or [cfg.model.backbone]
        an_image = operations(backbone["model_name"], scale[0] * scale[1], self._is_default)
        if self._is_default:
            return (train + scored + self.pool_size) * (
                an_image + self.reads_names * self._encoder.work
            )
        return an_image * cfg.train_cfg.max_epochs * (3 * train + scored)

    def carried(self, weights: dict[str, Any], cfg: Config) -> dict[str, Any]:
        """Prototypes are fitted again. The offsets of a rebalanced head were for the old counts."""
        had_prototypes = "head.prototypes.centre" in weights
        if not (had_prototypes or self.reads_names):
            return {key: each for key, each in weights.items() if key != "head.offset"}
        old, new = (
            "backbone.backbones.0." if inside else "backbone."
            for inside in (had_prototypes, self.reads_names)
        )
        return {new + x.removeprefix(old): weights[x] for x in weights if x.startswith(old)}

    def fit_split(self, cfg: Config, split: str, dataset: dict[str, Any]) -> None:
        swap_dataset(loader := cfg[f"{split}_dataloader"], dataset)
        swap_metric(cfg, split, {"type": "LongTailAccuracy"}, "accuracy/balanced")
        if split == "train":
            fit_last_batch(loader, sum(self.survey.counts().values()))


def _fit_backbone(cfg: Config, survey: Survey, options: RecipeOptions) -> list[str]:
    frozen = options.frozen
    name = options.backbone or (FROZEN_BACKBONE if frozen else FINE_TUNED_BACKBONE)
    probe = timm_probe(name, num_classes=0)
    backbone = {"type": "PretrainedBackbone", "model_name": name, "frozen": frozen}
    width, notes = getattr(probe, "head_hidden_size", probe.num_features), []
    if not options.base:
        side = options.image_size or _default_side(survey, probe, frozen)
        backbone |= _sized(name, probe, side)
        width = _width(backbone, side)
        backbone = cfg.model.backbone.to_dict() | backbone
        resize(cfg, (side, side))
        notes.append(f"The backbone is {name}, at {side} pixels.")
    cfg.model.update(neck=None)
    cfg.model.backbone, cfg.model.head.in_channels = backbone, width
    preprocessor = dict(cfg.get("data_preprocessor") or {})
    cfg.data_preprocessor = preprocessor | normalisation(probe) | {"to_rgb": True}
    return notes


def _patch_side(probe: Any) -> int | None:
    sides = getattr(getattr(probe, "patch_embed", None), "patch_size", None)
    return sides[0] if isinstance(sides, tuple) else sides


def _default_side(survey: Survey, probe: Any, frozen: bool) -> int:
    from reot_mm.features.backbone import is_plain_vit

    known = probe.pretrained_cfg
    if known.get("fixed_input_size") and not is_plain_vit(known["architecture"]):
        return known["input_size"][-1]
    # Pretrained features need some enlargement, and more than twice adds little.
    side = (typical_side(survey) or LARGEST_SIDE) // 16 * 32
    side = min(LARGEST_SIDE, max(SMALLEST_FROZEN_SIDE if frozen else SMALLEST_SIDE, side))
    patch = _patch_side(probe) or 1
    return round(side / patch) * patch


def _sized(name: str, probe: Any, side: int) -> dict[str, Any]:
    """The backbone's settings for that size."""
    from reot_mm.features.backbone import is_plain_vit

    if side % (patch := _patch_side(probe) or 1):
        raise BadValue(
            f"{name} cuts images into patches of {patch} pixels, and would drop the rest of "
            f"{side}. Give --image-size {side - side % patch + patch}."
        )
    known = probe.pretrained_cfg
    resized = known.get("fixed_input_size") and side != known["input_size"][-1]
    has_class_token = is_plain_vit(name) and probe.global_pool == "token"
    return ({"image_size": side} if resized else {}) | (
        {"mean_patch": True} if has_class_token else {}
    )


@torch.no_grad()
def _width(backbone: dict[str, Any], side: int) -> int:
    from reot_mm.features.backbone import PretrainedBackbone

    try:
        model = PretrainedBackbone(**{key: backbone[key] for key in backbone if key != "type"})
        return model.eval()(torch.zeros(1, 3, side, side))[0].shape[1]
    except (RuntimeError, AssertionError, TypeError) as error:
        raise BadValue(
            f"{backbone['model_name']} does not take {side} pixels ({error}). Give another "
            "--image-size, such as the one that it was trained at."
        ) from None
