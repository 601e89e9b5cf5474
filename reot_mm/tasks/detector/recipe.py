"""The edits that fit a detector's config to a user's data and backbone."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmengine.config import Config

from reot_mm.data.training_tiles import most_in_a_tile
from reot_mm.environment import require
from reot_mm.errors import BadValue
from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.runtime.configs import LOADERS
from reot_mm.tasks.cost import operations
from reot_mm.tasks.image_recipes import normalisation, resize, swap_dataset, swap_metric, timm_probe
from reot_mm.tasks.recipe import Recipe
from reot_mm.tasks.weights import start_from_weights

if TYPE_CHECKING:
    from . import Detector

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
PROBE_SIDE = 128
SMALLEST_SIDE, SHRUNK_TO_AT_LEAST, LARGEST_SIDE = 64, 224, 512
SMALL_SHARE, LARGE_ENOUGH = 0.1, 32  # of the objects; and their pixels, two of the backbone's cells
HEADS_A_PIXEL = 35_000  # what a training step costs beside the backbone, in operations
TINY, MANY_TINY = 8, 0.2  # pixels; and the share of the objects that is worth a note
CSP_NECKS = ("YOLOXPAFPN", "CSPNeXtPAFPN")  # their widths are tied to their own backbones


class DetectorRecipe(Recipe):
    family: "Detector"
    unit = "objects"
    most_objects: int | None = None  # of a photo, where the usual limit is too low
    takes: Sequence[str] = ("backbone", "freeze", "fine_tune", "image_size", "weights", "tile")

    def starter(self) -> str:
        raise BadValue(f"There is no default for {self.family.title}. Give --base.")

    def pyramid_strides(self, cfg: Config) -> list[int]:
        """Of the levels that the head reads; none if it has no pyramid."""
        return []

    def fit_model(self, cfg: Config) -> list[str]:
        survey, options, masks = self.survey, self.options, self.family.predicts_masks(cfg)
        if masks and not survey.has_masks:
            raise BadValue(
                "The base predicts masks, and the data has only boxes. Use a base without masks, "
                "such as Faster R-CNN."
            )
        self.family.set_class_count(cfg, len(survey.classes))
        for step in training_steps(cfg):
            if step.get("with_mask") and not masks:
                step["with_mask"] = False
        if survey.has_run_lengths or options.tile:
            load_masks_as_bitmaps(cfg)
        if any(survey.drafts.values()):  # or unknown objects would be trained on as background
            for part in parts_of([cfg.model.get("train_cfg")]):
                part.update({"ignore_iof_thr": 0.5} if "ignore_iof_thr" in part else {})
        if options.backbone or not options.base:
            name = options.backbone or self.earlier_backbone.get("model_name", DEFAULT_BACKBONE)
            set_backbone(cfg, name, options.frozen, self.pyramid_strides(cfg))
        notes = []
        if not options.base:
            resize(cfg, (self.side * 5 // 3, self.side))
            fit_to_freezing(cfg, options.frozen)
            notes += [] if options.image_size else [f"Photos get a shorter side of {self.side}."]
        notes += self._allow_for_crowds(cfg) + self._of_tiny_objects(cfg)
        return notes + start_from_weights(self, cfg)

    @cached_property
    def side(self) -> int:
        """No larger than the photos; and smaller, while their small objects stay large enough."""
        if (given := self.options.image_size or self.earlier_side) or not self.survey.object_sizes:
            return given or LARGEST_SIDE
        objects, *of_photos = np.array(self.survey.object_sizes).T
        photos = np.min(of_photos, axis=0).clip(max=self.options.tile or np.inf)
        enough = LARGE_ENOUGH / np.quantile(objects / photos, SMALL_SHARE)
        side = min(np.median(photos), max(enough, SHRUNK_TO_AT_LEAST), LARGEST_SIDE)
        return max(SMALLEST_SIDE, 32 * round(float(side) / 32))

    def work(self, cfg: Config) -> float | None:
        if self.options.base:
            return None
        train, scored = (len(x.images) for x in self.trained_and_scored)
        sizes = np.array(self.survey.object_sizes or [(0, 1, 1)])[:, 1:]
        longer = 1 if self.options.tile else np.median(sizes.max(1) / sizes.min(1)).clip(max=5 / 3)
        pixels, epochs = float(longer) * self.side**2, cfg.train_cfg.max_epochs
        passes = scored + self.pool_size + train * (1 if self.options.frozen else 3 * epochs)
        backbone = operations(cfg.model.backbone.model_name, pixels, self.options.frozen)
        return 1.3 * passes * backbone + (train * epochs + scored) * pixels * HEADS_A_PIXEL

    def _allow_for_crowds(self, cfg: Config) -> list[str]:
        """Limits on a photo's detections, and on its proposals, are made for sparse photos."""
        splits = self.survey.splits.values()
        most = max((len(own) for split in splits for own in split.objects.values()), default=0)
        if self.options.tile:
            most = max(most_in_a_tile(split, self.options.tile) for split in splits)
        limits = [part for part in parts_of([cfg.model.get("test_cfg")]) if "max_per_img" in part]
        if all(part["max_per_img"] >= most for part in limits):
            return []
        if "num_queries" in cfg.model:
            return [f"A photo has {most:,} objects. Raise the model's num_queries and max_per_img."]
        rpn_in_training = (cfg.model.get("train_cfg") or {}).get("rpn_proposal")
        for part in [*limits, *filter(None, [rpn_in_training])]:
            room = most * (2 if "score_thr" in part else 4)
            for key in filter(part.__contains__, ("max_per_img", "nms_pre")):
                part[key] = max(part[key], room * (2 if key == "nms_pre" else 1))
        self.most_objects = 2 * most
        whole = "tile" if self.options.tile else "photo"
        return [f"A {whole} has up to {most:,} objects, so up to {2 * most:,} are reported."]

    def _of_tiny_objects(self, cfg: Config) -> list[str]:
        scales = (step.get("scale") for step in parts_of(cfg.val_dataloader))
        if not ((scale := next(filter(None, scales), None)) and self.survey.object_sizes):
            return []
        sides, *of_photos = np.array(self.survey.object_sizes).T
        photos = np.sort(of_photos, axis=0).clip(max=self.options.tile or np.inf)
        shrunk = sides * (np.sort(np.broadcast_to(scale, 2))[:, None] / photos).min(0)
        if (share := np.mean((shrunk < TINY) & (sides >= TINY))) < MANY_TINY:
            return []
        return [
            f"{share:.0%} of the objects would shrink to under {TINY} pixels, too few to find "
            f"them. --tile {np.min(scale)} keeps their size."
        ]

    def fit_split(self, cfg: Config, split: str, dataset: dict[str, Any]) -> None:
        masks, lvis = self.family.predicts_masks(cfg), self.survey.kind == "lvis"
        settings = {"with_masks": masks} if split == "train" else {"test_mode": True}
        swap_dataset(cfg[f"{split}_dataloader"], dataset, **settings)
        metric = {
            "type": "FastLVISMetric" if lvis else "FastCocoMetric",
            "ann_file": dataset["ann_file"],
            "metric": ["bbox", "segm"] if masks else ["bbox"],
        } | ({} if lvis else {"rare_by": "photos"})
        swap_metric(cfg, split, metric, f"{'lvis' if lvis else 'coco'}/bbox_AP")


def add_flips(cfg: Config) -> None:
    for part in parts_of([cfg.train_dataloader.dataset]):
        if (steps := part.get("pipeline")) and type_name(steps[-1]) == "PackDetInputs":
            part["pipeline"] = [*steps[:-1], {"type": "RandomFlip", "prob": 0.5}, steps[-1]]


def fit_to_freezing(cfg: Config, frozen: bool) -> None:
    """A frozen backbone is cached. One that trains gets flips, which would double the cache."""
    if not frozen:
        add_flips(cfg)
        return
    cfg.default_hooks.feature_cache = {"type": "FeatureCacheHook"}
    for name in LOADERS:  # loading is then a small part of a step, and workers only cost memory
        cfg[name].update(num_workers=0, persistent_workers=False)


def set_backbone(cfg: Config, name: str, frozen: bool, levels: list[int]) -> None:
    """``levels`` are the strides of the pyramid that the head reads."""
    require("timm", "mmdet", purpose="A detector with a pretrained backbone")
    from reot_mm.features.backbone import PATCH_STRIDE, is_plain_vit

    from .pyramid import joined_channels

    model, neck = cfg.model, cfg.model.get("neck")
    if not isinstance(neck, dict) or "out_channels" not in neck or type_name(neck) in CSP_NECKS:
        raise BadValue("--backbone needs a base with one feature pyramid, such as an FPN.")
    light = type_name(neck) == "LightPyramid"
    if is_plain_vit(name):
        probe = timm_probe(name, num_classes=0)
        # The last block knows what an object is, and an earlier one knows better where it ends.
        indices: Sequence[int] = (2 * len(probe.blocks) // 3 - 1, len(probe.blocks) - 1)
        channels, strides = [probe.embed_dim] * 2, [PATCH_STRIDE] * 2
        if not light:
            if not levels:
                raise BadValue(f"{name} is a ViT, which this base cannot take. Use a ConvNet.")
            neck = {"type": "LightPyramid", "out_channels": neck["out_channels"]}
            model.neck = neck | {"out_strides": levels, "pass_backbone": False}
    else:
        depth = 3 if light else len(neck["in_channels"])
        probe, strides = timm_probe(name, features_only=True), [4, 8, 16, 32][-depth:]
        indices, channels = _pyramid_of(probe, name, strides)
    backbone = {"type": "PretrainedBackbone", "model_name": name, "out_indices": indices}
    model.backbone = backbone | ({"frozen": True} if frozen else {"norm_eval": True})
    model.data_preprocessor.update(normalisation(probe), bgr_to_rgb=True)
    model.neck.in_channels = channels
    if type_name(model.neck) == "LightPyramid":
        model.neck.in_strides = strides
    for head in parts_of(model):
        if "backbone_channels" in head:
            head["backbone_channels"] = joined_channels(channels, strides)


def _pyramid_of(probe: Any, name: str, strides: list[int]) -> tuple[tuple[int, ...], list[int]]:
    """Where its maps of these strides are, and their channels."""
    found, widths = probe.feature_info.reduction(), probe.feature_info.channels()
    if not probe.pretrained_cfg.get("fixed_input_size") and set(strides) <= set(found):
        with torch.no_grad():
            maps = probe(torch.zeros(1, 3, PROBE_SIDE, PROBE_SIDE))
        indices = tuple(map(found.index, strides))
        shapes = ((widths[i], PROBE_SIDE // found[i], PROBE_SIDE // found[i]) for i in indices)
        if [maps[i].shape[1:] for i in indices] == list(shapes):
            return indices, [widths[i] for i in indices]
    raise BadValue(
        f"{name} has no channels-first feature pyramid for any image size. Use a ViT, a ResNet or "
        "a ConvNeXt."
    )


def training_steps(cfg: Config) -> Iterator[Any]:
    """With those of a pipeline that a hook switches to."""
    return parts_of([cfg.train_dataloader, cfg.get("custom_hooks")])


def load_masks_as_bitmaps(cfg: Config) -> None:
    """A pipeline that keeps polygons ignores every object whose mask is run-length encoded."""
    for step in training_steps(cfg):
        if step.get("poly2mask") is False:
            step["poly2mask"] = True
