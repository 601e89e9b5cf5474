"""Saves a model with adapters as an ordinary one."""

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from reot_mm.runtime.checkpoints import CHECKPOINT_FORMAT, our_entry

from .lora import merged

KEY = "reot_adapters"


@HOOKS.register_module()
class MergeAdaptersHook(Hook):
    """A checkpoint's weights have the adapters merged in, and load into a model without any.

    One with an optimiser's state also keeps them apart, for ``ResumeAdaptersHook``.
    """

    priority = "LOW"  # after EMAHook has put its weights in

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        weights = checkpoint["state_dict"]
        plain = merged(weights)
        apart = {name: weights.pop(name) for name in list(weights) if name not in plain}
        weights.update(plain)
        if "optimizer" in checkpoint:
            checkpoint[KEY] = {"format": CHECKPOINT_FORMAT, "weights": apart}


@HOOKS.register_module()
class ResumeAdaptersHook(Hook):
    """Takes the adapters apart from the weights again, so that training goes on where it was."""

    priority = "ABOVE_NORMAL"  # before EMAHook reads the weights

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume and (apart := our_entry(checkpoint, KEY).get("weights")):
            for name in merged(apart):
                checkpoint["state_dict"].pop(name, None)
            checkpoint["state_dict"].update(apart)
