"""The default detector: a light Mask or Faster R-CNN, with a namer."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from mmengine.config import Config

from reot_mm.environment import require
from reot_mm.runtime.config_parts import as_list, type_name
from reot_mm.tasks.cost import operations
from reot_mm.tasks.detector.recipe import DetectorRecipe
from reot_mm.tasks.encoder_choice import EncoderChoice, choose_encoder, refuse_names
from reot_mm.tasks.family import NamerSettings
from reot_mm.tasks.image_recipes import timm_probe

from .naming import BACKBONES, CROP_SIZE, CROPS_A_CLASS, WITH_ENCODER

if TYPE_CHECKING:
    from reot_mm.features.encoder import Encoder

    from . import RCNN


class RCNNRecipe(DetectorRecipe):
    family: "RCNN"
    name = "rcnn"
    takes = (*DetectorRecipe.takes, "no_namer", "encoder", "about", "add_class", "unlabelled")

    def starter(self) -> str:
        return "light_mask-rcnn.py"

    def default_method(self, cfg: Config) -> str:
        """No loss has beaten cross-entropy in the light detector, whose prior is in its namer."""
        loss = "stock" if type_name(cfg.model.get("neck")) == "LightPyramid" else "reot"
        return f"{loss}+no_namer" if self.options.no_namer else loss

    def pyramid_strides(self, cfg: Config) -> list[int]:
        return list(cfg.model.get("rpn_head", {}).get("anchor_generator", {}).get("strides", ()))

    def fit_model(self, cfg: Config) -> list[str]:
        options = self.options
        if not (self.survey.has_masks or options.base):
            cfg.model.type = "FasterRCNN"
            cfg.model.roi_head.update(mask_head=None, mask_roi_extractor=None)
        if (names := (cfg.model.get("namer") or {}).get("names") or {}).get("synonyms"):
            # The base's are of its own data. The smallest file lists the same categories.
            file = list(self.survey.splits.values())[-1].path.resolve()
            names["synonyms"] = str(file) if self.survey.kind == "lvis" else None
        if not self.reads_names:
            refuse_names(
                self, "for the namer of the default detector. `reot namer` adds one later."
            )
            return super().fit_model(cfg)
        notes = super().fit_model(cfg)
        for key, value in self.family.naming.attach(cfg, self._namer).to_dict().items():
            cfg[key] = value
        return notes + self._encoder.notes

    @property
    def reads_names(self) -> bool:
        return not (self.options.base or self.options.no_namer)

    @cached_property
    def _encoder(self) -> EncoderChoice:
        return choose_encoder(
            self, self._crops(WITH_ENCODER["crops_a_class"]), self.earlier_model.get("namer")
        )

    @property
    def _namer(self) -> NamerSettings:
        backbone, earlier = self.options.backbone, self.earlier_model.get("namer")
        given: dict[str, Any] = {"backbone": backbone} if backbone else {}
        if self._encoder.setting or self.options.encoder or not (given or earlier is not None):
            given["encoder"] = self._encoder.setting
        given |= {"max_objects": self.most_objects} if self.most_objects else {}
        namer = None if earlier is None else NamerSettings(dict(earlier) | {"names": {}}, {})
        return self.family.naming.with_settings(namer, given | self.names)

    def _crops(self, a_class: float) -> int:
        """Those that it is fitted to, and those that validation finds: two for each label."""
        train, *others = self.survey.splits.values()
        scored = 2 * sum(others[0].counts.values()) if others else 0
        unlabelled = self.pool_size * train.counts.total() / max(len(train.images), 1)
        return (
            int(sum(min(count, a_class) for count in train.counts.values()) + unlabelled) + scored
        )

    def reader(self) -> "Encoder":
        require("timm", purpose="An audit")
        from reot_mm.features.encoder import CropEncoder

        if name := self.options.backbone:
            timm_probe(name, num_classes=0)
        side = self.options.image_size or CROP_SIZE
        return CropEncoder([name] if name else BACKBONES, side, self._encoder.setting)

    def work(self, cfg: Config) -> float | None:
        if (work := super().work(cfg)) is None or self.options.no_namer:
            return work
        backbones = as_list(self._namer.model.get("backbone", list(BACKBONES)))
        a_crop = self._encoder.work + sum(operations(name, CROP_SIZE**2) for name in backbones)
        return work + a_crop * self._crops(self._namer.model.get("crops_a_class", CROPS_A_CLASS))

    def carried(self, weights: dict[str, Any], cfg: Config) -> dict[str, Any]:
        """A namer is fitted again."""
        return {key: each for key, each in weights.items() if not key.startswith("namer.")}
