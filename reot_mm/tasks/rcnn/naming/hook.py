"""Fits the namer as training starts."""

from contextlib import ExitStack
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from reot_mm.errors import BadValue
from reot_mm.features.cache_hook import FeatureCacheHook
from reot_mm.runtime.checkpoints import unwrapped
from reot_mm.runtime.recovery import random_state_kept

from .fitting import cache_folder, fit_to_objects, through_cache


class FitNamerHook(Hook):
    """The namer learns from the true boxes alone, so every checkpoint has it.

    Args:
        folder: The feature cache for its crops; by default that of ``FeatureCacheHook``. With that
            hook, the crops of validation are cached too.
    """

    priority = 65  # after the checks that the run can finish, and before the backbone's cache fills

    def __init__(self, folder: str | None = None) -> None:
        self._cached = ExitStack()

    def before_run(self, runner: Runner) -> None:
        if not hasattr(unwrapped(runner.model), "namer"):
            raise BadValue("FitNamerHook needs a NamingRCNN. Use one, or take the hook out.")

    def before_train(self, runner: Runner) -> None:
        namer = unwrapped(runner.model).namer
        namer.untaught = None  # training teaches the detector every class
        if not (runner.iter and namer.is_fitted):
            with random_state_kept():
                fit_to_objects(namer, runner.train_dataloader.dataset, cache_folder(runner.cfg))

    def before_val_epoch(self, runner: Runner) -> None:
        # Only for the small sets that it serves: each validation finds other boxes to store.
        if any(isinstance(hook, FeatureCacheHook) for hook in runner.hooks):
            namer = unwrapped(runner.model).namer
            self._cached.enter_context(through_cache(namer, cache_folder(runner.cfg)))

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._cached.close()

    before_test_epoch, after_test_epoch = before_val_epoch, after_val_epoch
