"""The hooks that feed our losses: class counts first, then the schedule."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.registry import DATASETS, HOOKS
from mmengine.runner import EpochBasedTrainLoop, Runner

from reot_mm.core import linear_ramp

from .checks import check_choice, check_positive, check_range
from .class_order import ClassOrder
from .counts import (
    count_labels,
    count_task_labels,
    counts_as_list,
    declared_class_count,
    distinct_counts,
    drawn_counts,
)
from .heads import Placement, find_losses, fit_to_head
from .losses import REOTLoss

CHECKPOINT_FORMAT = 1  # of checkpoint['meta']['reot']
AUTHORS_EXPONENT = 1.03


@HOOKS.register_module()
class ClassCountsHook(Hook):
    """Counts the training set's classes for every loss and metric that needs them.

    Losses get the counts that training draws. Metrics get those of distinct samples; when only
    testing, from the checkpoint, or else from the config's training set.
    """

    def __init__(self) -> None:
        self._placements: list[Placement] = []
        self._train_counts: list[int] | None = None
        self._loaded: dict[str, Any] = {}  # our entry in the last checkpoint that was loaded
        self._order = ClassOrder("the model", [], [])

    def before_train(self, runner: Runner) -> None:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        self._placements = list(find_losses(model))
        self._loaded.pop("train_counts", None)  # those of the weights that this run starts from
        self._check_run(runner)
        for placement in self._placements:
            fit_to_head(placement)

        loader = runner.train_dataloader
        self._order = ClassOrder.of_dataset(loader.dataset)
        self._order.check(loader.dataset)  # it may be several datasets
        if runner.val_loop is not None:
            self._order.check(runner.val_dataloader.dataset)
            self._serve_metrics(runner, runner.val_evaluator, loader.dataset)
        if uncounted := [placed for placed in self._placements if not placed.loss.counts_given]:
            self._count_for(uncounted, runner)
        if runner.iter > 0 and self._loaded.get("loss_counts") not in (None, {}, self._counts()):
            runner.logger.warning(
                "The class counts differ from those in the checkpoint that training resumes from. "
                "The prior follows the present training set."
            )

    def _count_for(self, placements: list[Placement], runner: Runner) -> None:
        loader = runner.train_dataloader
        declared = declared_class_count(loader.dataset)
        if hasattr(placements[0].head, "task"):
            tallies = count_task_labels(loader.dataset, len(placements))
        else:
            tallies = [count_labels(loader.dataset)] * len(placements)
        for (path, loss, head, _), labels in zip(placements, tallies, strict=True):
            num_classes = getattr(head, "num_classes", None) or declared or max(labels) + 1
            if declared not in (None, num_classes):
                raise ValueError(
                    f"The head of {path} has num_classes={num_classes}, but the training set has "
                    f"{declared} classes. Set num_classes={declared}, mend the dataset's metainfo, "
                    "or give the loss class_counts."
                )
            counts = drawn_counts(loader, counts_as_list(labels, num_classes, loss.ignore_index))
            loss.set_class_counts(counts)
            runner.logger.info(
                f"{path}: counted {num_classes} classes with {min(counts):g} to {max(counts):g} "
                f"samples an epoch; {counts.count(0)} have none."
            )

    def before_val(self, runner: Runner) -> None:
        self._order.check(runner.val_dataloader.dataset)
        self._serve_metrics(runner, runner.val_evaluator)

    def before_test(self, runner: Runner) -> None:
        self._order.check(runner.test_dataloader.dataset)
        self._serve_metrics(runner, runner.test_evaluator)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        # A config may have two of these hooks, and each adds what it knows.
        entry = checkpoint["meta"].setdefault("reot", {"format": CHECKPOINT_FORMAT})
        entry["loss_counts"] = self._counts()
        entry["category_ids"] = self._order.category_ids
        if self._train_counts is not None:
            entry["train_counts"] = self._train_counts

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._loaded = checkpoint.get("meta", {}).get("reot", {})
        self._order = ClassOrder.of_checkpoint(checkpoint.get("meta", {}))

    def _serve_metrics(self, runner: Runner, evaluator: Any, training_set: Any = None) -> None:
        metrics = getattr(evaluator, "metrics", [])
        expect_train = any(str(getattr(each, "model_prior", "")) == "train" for each in metrics)
        if expect_train and "ClassBalanced" in str(runner.cfg.get("train_dataloader")):
            raise ValueError(
                "model_prior='train' means the training set's own counts, but this config "
                "resamples them. Give model_prior the counts that training draws."
            )
        waiting = [metric for metric in metrics if getattr(metric, "train_counts", ()) is None]
        if waiting and self._train_counts is None:
            if training_set is not None:
                self._train_counts = distinct_counts(training_set)
            else:
                self._train_counts = self._loaded.get("train_counts") or self._count_config(runner)
        for metric in waiting:
            metric.train_counts = self._train_counts

    def _count_config(self, runner: Runner) -> list[int] | None:
        if not (loader := runner.cfg.get("train_dataloader")):
            return None
        dataset = loader["dataset"]
        try:
            return distinct_counts(
                DATASETS.build(dataset) if isinstance(dataset, dict) else dataset
            )
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"The checkpoint holds no class counts, and the training set is not here: {error}. "
                "Give the metric class_counts."
            ) from None

    def _check_run(self, runner: Runner) -> None:
        """Refuse what can be refused before the slow count."""

    def _counts(self) -> dict[str, Any]:
        return {placed.path: placed.loss.class_counts for placed in self._placements}


@HOOKS.register_module()
class QSchedulerHook(ClassCountsHook):
    """Counts the classes, and moves Q from uniform to their shares (Eq. 38). Logs ``train/lam``.

    Args:
        begin: t1. The ramp that multiplies the loss's ``lam`` is 0 until then; 0 if only ``end``
            is given. Without both, ``lam`` is constant.
        end: t2. The ramp is 1 from then; ``begin`` if not given, which makes a step.
        sharpen_at: t3. From then the class shares are raised to the power ``sharpen``.
        sharpen: That power; the authors' 1.03 if not given.
        unit: Of the three times: ``'epoch'`` (counted from 0, one step an epoch), ``'iter'``, or
            ``'fraction'`` of all iterations.
    """

    def __init__(
        self,
        begin: float | None = None,
        end: float | None = None,
        sharpen_at: float | None = None,
        sharpen: float | None = None,
        unit: str = "epoch",
    ) -> None:
        super().__init__()
        self.unit = check_choice("unit", unit, ("epoch", "iter", "fraction"))
        times = {"begin": begin, "end": end, "sharpen_at": sharpen_at}
        self._times = {name: time for name, time in times.items() if time is not None}
        for name, time in self._times.items():
            check_range(name, time, 0, 1 if unit == "fraction" else float("inf"))
        self.begin = begin or 0
        self.end = self.begin if end is None else check_range("end", end, self.begin)
        if sharpen is not None and sharpen_at is None:
            raise ValueError("sharpen needs sharpen_at, its start; 0 sharpens from the first step.")
        self.sharpen_at = sharpen_at
        self.sharpen = AUTHORS_EXPONENT if sharpen is None else check_positive("sharpen", sharpen)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if not self._scheduled:
            return
        # Read from the runner at every step, so that a resumed run needs no state of ours.
        time = self._time(runner.epoch, runner.iter, runner.max_iters)
        ramp = linear_ramp(time, self.begin, self.end)
        sharpened = self.sharpen_at is not None and time >= self.sharpen_at
        for loss in self._scheduled:
            loss.ramp = ramp
            if isinstance(loss, REOTLoss):
                loss.exponent = self.sharpen if sharpened else 1.0
        lam = getattr(self._scheduled[0], "lam", 1.0) * ramp
        runner.message_hub.update_scalar("train/lam", lam)

    def _time(self, epoch: int, iteration: int, max_iters: int) -> float:
        return {"epoch": epoch, "iter": iteration, "fraction": iteration / max_iters}[self.unit]

    def _check_run(self, runner: Runner) -> None:
        self._scheduled = [each.loss for each in self._placements if each.loss.follows_schedule]
        if not self._placements or (self._times and not self._scheduled):
            raise ValueError(
                "QSchedulerHook found no REOTLoss in the model. Set the head's loss to "
                "dict(type='REOTLoss'), in every stage of a cascade. A loss that follows no "
                "schedule takes ClassCountsHook instead."
            )
        if sum(isinstance(hook, QSchedulerHook) for hook in runner.hooks) > 1:
            raise ValueError(
                "There are two QSchedulerHooks, and the later would override the other. Keep one "
                "of those in default_hooks and custom_hooks."
            )
        if not self._times:
            return
        if self.unit == "epoch" and not isinstance(runner.train_loop, EpochBasedTrainLoop):
            raise ValueError(
                f"QSchedulerHook has unit='epoch', but {type(runner.train_loop).__name__} does "
                "not count epochs. Give the times with unit='iter' or unit='fraction'."
            )
        last = self._time(runner.max_epochs - 1, runner.max_iters - 1, runner.max_iters)
        run = f"the last step of this run is at {self.unit} {last:g}"
        if linear_ramp(last, self.begin, self.end) == 0:
            raise ValueError(
                f"QSchedulerHook has begin={self.begin}, but {run}, so all of it would be plain "
                "cross-entropy. Lower begin, or give the times with unit='fraction'."
            )
        for name in ("end", "sharpen_at"):
            if self._times.get(name, 0) > last:
                runner.logger.warning(
                    f"QSchedulerHook never reaches {name}={self._times[name]}: {run}."
                )
