"""The default detector: a light Mask or Faster R-CNN, with a namer."""

from mmengine.config import Config

from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.detector.recipe import DetectorRecipe
from reot_mm.tasks.family import NamerSettings


class RCNNRecipe(DetectorRecipe):
    name = "rcnn"
    takes = (*DetectorRecipe.takes, "no_namer")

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
        notes = super().fit_model(cfg)
        if not (options.base or options.no_namer):
            namer = NamerSettings({"backbone": options.backbone} if options.backbone else {}, {})
            for key, value in self.family.naming.attach(cfg, namer).to_dict().items():
                cfg[key] = value
        return notes
