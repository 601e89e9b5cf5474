"""Fits the namer as training starts."""

from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from reot_mm.errors import BadValue
from reot_mm.features.cache_hook import FeatureCacheHook
from reot_mm.features.embedding import Embedder
from reot_mm.runtime.checkpoints import unwrapped
from reot_mm.runtime.recovery import random_state_kept
from reot_mm.tasks.pool import pool_files

from .fitting import embedder_of, fit_to_objects, learn_from_pool


class FitNamerHook(Hook):
    """The namer learns from the true boxes alone, so every checkpoint has it.

    Args:
        folder: The feature cache for its crops; by default that of ``FeatureCacheHook``. With that
            hook, the crops of validation are cached too.
        unlabelled: A folder of further photos. After the last step, the namer learns from the
            objects that the detector finds in them, if that helps.
    """

    priority = 65  # after the checks that the run can finish, and before the backbone's cache fills

    def __init__(self, folder: str | None = None, unlabelled: str | None = None) -> None:
        self.unlabelled = unlabelled
        self._embedder: Embedder | None = None

    def before_run(self, runner: Runner) -> None:
        if not hasattr(unwrapped(runner.model), "namer"):
            raise BadValue("FitNamerHook needs a NamingRCNN. Use one, or take the hook out.")

    def before_train(self, runner: Runner) -> None:
        namer = unwrapped(runner.model).namer
        if self.unlabelled:
            pool_files(Path(self.unlabelled))  # a wrong folder must not cost the training
        if not (runner.iter and namer.is_fitted):
            with random_state_kept():
                fit_to_objects(namer, runner.train_dataloader.dataset, runner.cfg)

    def after_train_iter(self, runner: Runner, *arguments: Any, **named: Any) -> None:
        if self.unlabelled and runner.iter + 1 == runner.max_iters:
            with random_state_kept():
                learn_from_pool(
                    unwrapped(runner.model), runner.train_dataloader.dataset, runner.cfg
                )

    def before_val_epoch(self, runner: Runner) -> None:
        # Only for the small sets that it serves: each validation finds other boxes to store.
        if any(isinstance(hook, FeatureCacheHook) for hook in runner.hooks):
            namer = unwrapped(runner.model).namer
            self._embedder = embedder_of(namer, runner.cfg)
            namer.stored = self._embedder.describe

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self._embedder:
            self._embedder.save()
            self._embedder = unwrapped(runner.model).namer.stored = None

    before_test_epoch, after_test_epoch = before_val_epoch, after_val_epoch
