"""What all of MMPreTrain's models share."""

from mmengine.config import Config
from mmengine.device import get_device

from reot_mm.runtime.configs import LOADERS

from .family import Family


class OnMMPreTrain(Family):
    packages = ("mmpretrain",)

    def recognises(self, cfg: Config) -> bool:
        return cfg.get("default_scope") == "mmpretrain"

    def prepare_run(self, cfg: Config) -> None:
        """Its configs count on its train.py for these."""
        for loader in filter(None, map(cfg.get, LOADERS)) if OnMMPreTrain().recognises(cfg) else ():
            loader.setdefault("collate_fn", {"type": "default_collate"})
            loader.setdefault("pin_memory", get_device() != "cpu")
            loader.setdefault("persistent_workers", True)
