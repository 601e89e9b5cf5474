"""What can be added to a detector's loss by name, as in ``--losses reot+repeat_factors``."""

import math

from mmengine.config import Config

from reot_mm.checks import check_integer, check_positive, check_range
from reot_mm.data.counts import MIXING_FAULT, MIXING_WRAPPER
from reot_mm.data.rarity import RARE_UP_TO
from reot_mm.data.wrappers import layers, source_datasets
from reot_mm.errors import BadValue
from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.runtime.configs import resamples

from .recipe import add_flips, load_masks_as_bitmaps


def repeat_factors(cfg: Config, threshold: float | None = None) -> None:
    """Draws the images of rare classes more often, in as many steps as before."""
    loader = cfg.train_dataloader
    if resamples(loader):
        raise BadValue("The config already resamples its training set. Leave out repeat_factors.")
    if MIXING_WRAPPER in map(type_name, layers(loader.dataset)):
        raise BadValue(MIXING_FAULT)
    endless = type_name(loader.get("sampler")) == "InfiniteSampler"
    threshold = threshold if threshold is None else check_range("threshold", threshold, 0, 1)
    loader.sampler = {"type": "RepeatFactorSampler", "threshold": threshold, "endless": endless}


def flip(cfg: Config) -> None:
    """Mirrors half of the training images, left to right."""
    if _flips(cfg):
        raise BadValue("The config already flips its training images. Leave out flip.")
    add_flips(cfg)
    if not _flips(cfg):
        raise BadValue(
            "flip needs a training pipeline that ends in PackDetInputs. Leave it out, and add "
            "RandomFlip to the config."
        )


def _flips(cfg: Config) -> bool:
    return "RandomFlip" in map(type_name, parts_of([cfg.train_dataloader.dataset]))


def paste(cfg: Config, copies: int = 5, rare_up_to: int = RARE_UP_TO) -> None:
    """Pastes each rare object into other training images."""
    settings = {"copies": copies, "rare_up_to": rare_up_to}
    load_masks_as_bitmaps(cfg)
    for dataset in source_datasets(cfg.train_dataloader.dataset):
        source = dict(dataset)
        dataset.clear()
        dataset.update(type="PastedRareObjects", dataset=source)
        dataset.update({name: check_integer(name, value, 1) for name, value in settings.items()})


def retrain(cfg: Config, share: float = 0.25) -> None:
    """A second stage that trains only the last layer, for ``share`` of the first one's length."""
    length = "max_epochs" if "max_epochs" in cfg.train_cfg else "max_iters"
    steps = math.ceil(check_positive("share", share) * cfg.train_cfg[length])
    cfg.train_cfg.update({length: steps, "val_interval": steps})
    by_epoch = length == "max_epochs"
    cosine = {"type": "CosineAnnealingLR", "by_epoch": by_epoch, "convert_to_iter_based": by_epoch}
    cfg.param_scheduler = [cosine]
    cfg.default_hooks.classifier_only = {"type": "ClassifierOnlyHook"}


def norcal(strength: float = 0.6) -> float:
    """A stage without training: ``reot rebalance --strength``."""
    return check_range("strength", strength)
