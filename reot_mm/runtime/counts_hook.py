"""The hook that counts the training set's classes."""

import re
from dataclasses import replace
from functools import cache, partial
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import DATASETS, HOOKS
from mmengine.runner import EpochBasedTrainLoop, Runner

from reot_mm.data.class_order import ClassOrder
from reot_mm.data.counts import (
    check_task_labels,
    count_classes,
    declared_class_count,
    distinct_counts,
    photo_counts,
)
from reot_mm.errors import BadValue, MissingFile
from reot_mm.losses.placement import Placement, find_losses

from .checkpoints import unwrapped
from .config_parts import as_list
from .configs import resamples
from .loaders import SkippedBatches, saves_by_iteration
from .record import ModelRecord, amend

NOT_A_METRIC = "^(?!.*(recall/|_precision|_auc/|_accuracy/))"  # of a class or a task
COUNTERS = {"train_counts": distinct_counts, "train_photos": photo_counts}  # by checkpoint key


@HOOKS.register_module()
class ClassCountsHook(Hook):
    """Counts the training set's classes for every loss and metric that needs them.

    Losses get the counts that training draws. Metrics get those of distinct samples; when only
    testing, from the checkpoint, or else from the config's training set.
    """

    def __init__(self) -> None:
        self._placements: list[Placement] = []
        self._for_metrics: dict[str, list[int]] = {}  # by their keys in COUNTERS
        self._loaded = ModelRecord()  # of the last checkpoint that was loaded
        self._order = ClassOrder("the model", [], [])

    def before_run(self, runner: Runner) -> None:
        keep_metrics_unsmoothed(runner)
        for head in unwrapped(runner.model).modules():
            if start := getattr(getattr(head, "loss_cls", None), "head_init", None):
                head.init_cfg = [*as_list(head.init_cfg), start]

    def before_train(self, runner: Runner) -> None:
        self._placements = list(find_losses(unwrapped(runner.model)))
        # Those counts are of the weights that this run starts from.
        self._loaded = replace(self._loaded, train_counts=None, train_photos=None)
        self._check_run(runner)
        for placement in self._placements:
            placement.loss.fit_to(placement)

        loader = runner.train_dataloader
        self._order = ClassOrder.of_dataset(loader.dataset)
        self._order.check(loader.dataset)  # it may be several datasets
        _check_resume(runner)
        if runner.val_loop is not None:
            self._order.check(runner.val_dataloader.dataset)
            self._serve_metrics(runner, runner.val_evaluator, loader.dataset)
        if uncounted := [placed for placed in self._placements if not placed.loss.counts_given]:
            self._count_for(uncounted, runner)
        if runner.iter > 0 and self._loaded.loss_counts not in (None, {}, self._counts()):
            runner.logger.warning(
                "The class counts differ from those in the checkpoint that training resumes from. "
                "The prior follows the present training set."
            )

    def _count_for(self, placements: list[Placement], runner: Runner) -> None:
        loader = runner.train_dataloader
        declared = declared_class_count(loader.dataset)
        count = cache(partial(count_classes, loader))  # a cascade's stages share one count
        if hasattr(placements[0].head, "task"):
            check_task_labels(loader.dataset, len(placements))
        for path, loss, head in ((x.path, x.loss, x.head) for x in placements):
            num_classes = getattr(head, "num_classes", None) or declared
            if declared not in (None, num_classes):
                raise BadValue(
                    f"The head of {path} has num_classes={num_classes}, but the training set has "
                    f"{declared} classes. Set num_classes={declared}, fix the dataset's metainfo, "
                    "or give the loss class_counts."
                )
            counts = count(num_classes, loss.ignore_index, getattr(head, "task", None))
            loss.set_class_counts(counts)
            drawn = counts.drawn
            runner.logger.info(
                f"{path}: counted {len(drawn)} classes with {min(drawn):g} to {max(drawn):g} "
                f"samples per epoch; {drawn.count(0)} have none."
            )

    def serve_test_metrics(self, runner: Runner) -> None:
        """For a run that will test after training, and wants to know now that it can."""
        self._order.check(runner.test_dataloader.dataset)
        self._serve_metrics(runner, runner.test_evaluator, runner.train_dataloader.dataset)

    def before_val(self, runner: Runner) -> None:
        self._order.check(runner.val_dataloader.dataset)
        self._serve_metrics(runner, runner.val_evaluator)

    def before_test(self, runner: Runner) -> None:
        self._order.check(runner.test_dataloader.dataset)
        self._serve_metrics(runner, runner.test_evaluator)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        # A config may have two of these hooks, and each adds what it knows.
        known: dict[str, Any] = {
            "loss_counts": self._counts(),
            "category_ids": self._order.category_ids,
        }
        for loss in (each.loss for each in self._placements if each.loss.follows_schedule):
            known["schedule"] = {
                x: getattr(loss, x) for x in ("ramp", "exponent") if hasattr(loss, x)
            }
        amend(checkpoint, **known, **self._for_metrics)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._loaded = ModelRecord.of(checkpoint)
        self._order = self._loaded.class_order

    def _serve_metrics(self, runner: Runner, evaluator: Any, training_set: Any = None) -> None:
        metrics = getattr(evaluator, "metrics", [])
        expect_train = any(str(getattr(each, "model_prior", "")) == "train" for each in metrics)
        if expect_train and resamples(runner.cfg.get("train_dataloader")):
            raise BadValue(
                "model_prior='train' means the training set's own counts, but this config "
                "resamples them. Give model_prior the counts that training draws."
            )
        for metric in (each for each in metrics if getattr(each, "train_counts", ()) is None):
            key = "train_photos" if getattr(metric, "counts_photos", False) else "train_counts"
            if key not in self._for_metrics and (known := getattr(self._loaded, key)):
                self._for_metrics[key] = known
            if key not in self._for_metrics:
                dataset = _training_set(runner) if training_set is None else training_set
                if dataset is not None:
                    self._for_metrics |= {x: COUNTERS[x](dataset) for x in {key, "train_counts"}}
            metric.train_counts = self._for_metrics.get(key)

    def _check_run(self, runner: Runner) -> None:
        """Refuse what can be refused before the slow count."""

    def _counts(self) -> dict[str, Any]:
        return {placed.path: placed.loss.class_counts for placed in self._placements}


def _training_set(runner: Runner) -> Any:
    """Of a run that only scores; None if its config has none."""
    dataset = (runner.cfg.get("train_dataloader") or {}).get("dataset")
    try:
        return DATASETS.build(dataset) if isinstance(dataset, dict) else dataset
    except FileNotFoundError as error:
        raise MissingFile(
            f"The checkpoint holds no class counts, and the training set is not here: {error}. "
            "Give the metric class_counts."
        ) from None


def _check_resume(runner: Runner) -> None:
    """mmengine's own tools start an interrupted epoch again, which shifts every schedule."""
    loader = runner.train_dataloader
    within = runner.iter != runner.epoch * len(loader) and saves_by_iteration(runner.cfg)
    handled = isinstance(loader.batch_sampler, SkippedBatches)
    if (
        isinstance(runner.train_loop, EpochBasedTrainLoop)
        and runner.iter
        and within
        and not handled
    ):
        raise BadValue(
            "This checkpoint is from within an epoch, which would be trained again from its start. "
            "Resume with `reot train --resume`, or from the end of an epoch."
        )


def keep_metrics_unsmoothed(runner: Runner) -> None:
    """mmengine logs a running mean of any name that holds "loss" or "time", as "blossom" does."""
    processor = runner.log_processor
    pattern = getattr(processor.mean_pattern, "pattern", processor.mean_pattern)
    if not pattern.startswith(NOT_A_METRIC):
        processor.mean_pattern = re.compile(f"{NOT_A_METRIC}.*(?:{pattern})")
