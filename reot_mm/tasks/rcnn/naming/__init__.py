"""The naming stage: an R-CNN finds the objects, and a namer classifies each again from its crop."""

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from reot_mm.data.image_loading import LOADING_STEPS
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue
from reot_mm.features.names import SIGLIP2, Names
from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.tasks.family import NamerSettings

# They add nothing to MMDetection's TwoStageDetector, so NamingRCNN can take their place.
PLAIN_RCNNS = (
    "TwoStageDetector",
    "FasterRCNN",
    "MaskRCNN",
    "CascadeRCNN",
    "HybridTaskCascade",
    "MaskScoringRCNN",
    "GridRCNN",
    "PointRend",
    "SCNet",
)
PACKED = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "flip", "flip_direction")
BACKBONES = ("convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m")
CROP_SIZE, CROPS_A_CLASS = 128, 300
# With an encoder, the namer knows more than the detector, and each crop costs more.
WITH_ENCODER: dict[str, Any] = {
    "backbone": BACKBONES[1],
    "weight": 0.75,
    "min_objectness": 0.2,
    "crops_a_class": 60,
}


class RCNNNaming:
    def with_settings(self, namer: NamerSettings | None, given: dict[str, Any]) -> NamerSettings:
        """A new namer has an encoder, unless it is told which backbone is to read the crops."""
        model, hook = namer or NamerSettings(
            {} if "backbone" in given else {"encoder": SIGLIP2}, {}
        )
        had_encoder = namer and model.get("encoder")
        model = model | {key: given[key] for key in given if key not in vars(Names())}
        names = (model.pop("names", None) or {}) | {
            x: given[x] for x in vars(Names()) if x in given
        }
        if names.get("about") or names.get("added"):
            model.setdefault("encoder", SIGLIP2)
        if model.get("encoder") and not had_encoder:
            model = WITH_ENCODER | model
        elif had_encoder and not model.get("encoder"):
            model = {x: model[x] for x in model if x in given or x not in _for_encoder(model)}
        return NamerSettings(model | ({"names": names} if names else {}), hook)

    def attach(self, cfg: Config, namer: NamerSettings) -> Config:
        if (kind := type_name(cfg.model)) not in PLAIN_RCNNS:
            raise BadValue(f"A namer is for {', '.join(PLAIN_RCNNS[1:])}; not for {kind}.")
        cfg = _copy(cfg)
        cfg.model.update(type="NamingRCNN", namer=namer.model)
        cfg.merge_from_dict({"default_hooks.namer": {"type": "FitNamerHook"} | namer.hook})
        for steps in _scoring_pipelines(cfg):
            loads = (i for i, step in enumerate(steps) if type_name(step) in LOADING_STEPS)
            steps.insert(next(loads, 0) + 1, {"type": "KeepPhoto"})
            for step in (each for each in parts_of(steps) if type_name(each) == "PackDetInputs"):
                step["meta_keys"] = (*step.get("meta_keys", PACKED), "photo")
        return cfg

    def detach(self, cfg: Config) -> tuple[Config, NamerSettings | None]:
        if type_name(cfg.model) != "NamingRCNN":
            return cfg, None
        cfg = _copy(cfg)
        cfg.model.type = "TwoStageDetector"
        hook = dict(cfg.get("default_hooks", {}).pop("namer", None) or {})
        for steps in _scoring_pipelines(cfg):
            steps[:] = [step for step in steps if type_name(step) != "KeepPhoto"]
            for step in (each for each in parts_of(steps) if "meta_keys" in each):
                step["meta_keys"] = tuple(key for key in step["meta_keys"] if key != "photo")
        return cfg, NamerSettings(dict(cfg.model.pop("namer", None) or {}), hook)

    def as_fitted(self, cfg: Config, fitted_by: Config | None) -> None:
        if not (fitted_by and type_name(fitted_by.model) == "NamingRCNN"):
            return
        own, namer = fitted_by.model.get("namer") or {}, cfg.model.get("namer") or {}
        if namer.get("encoder") and not own.get("encoder"):
            brought = {"encoder", "names", *_for_encoder(namer)}
            kept = {key: each for key, each in namer.items() if key not in brought}
            cfg.model.namer = kept | {key: own[key] for key in brought & own.keys()}

    def fit(self, cfg: Config, model: Any, dataset: Any, untaught: Sequence[int]) -> None:
        from .fitting import fit_to_objects, learn_from_pool

        model.namer.init_weights()
        fit_to_objects(model.namer, dataset, cfg, untaught)
        learn_from_pool(model, dataset, cfg, untaught)


def _for_encoder(namer: dict[str, Any]) -> list[str]:
    """The settings that came with its encoder, and have not been changed."""
    return [key for key, value in WITH_ENCODER.items() if namer.get(key) == value]


def _copy(cfg: Config) -> Config:
    return Config(cfg.to_dict(), filename=cfg.filename)


def _scoring_pipelines(cfg: Config) -> list[list[Any]]:
    loaders = filter(None, map(cfg.get, ("val_dataloader", "test_dataloader")))
    own = [each["pipeline"] for loader in loaders for each in source_datasets(loader.dataset)]
    return own + ([cfg.tta_pipeline] if cfg.get("tta_pipeline") else [])
