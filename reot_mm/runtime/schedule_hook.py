"""The hook that moves the prior from uniform to the class frequencies."""

from typing import Any

from mmengine.registry import HOOKS
from mmengine.runner import EpochBasedTrainLoop, Runner

from reot_mm.checks import check_choice, check_positive, check_range
from reot_mm.core.schedule import linear_ramp
from reot_mm.errors import BadValue

from .counts_hook import ClassCountsHook

AUTHORS_EXPONENT = 1.03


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
            raise BadValue("sharpen needs sharpen_at, its start; 0 sharpens from the first step.")
        self.sharpen_at = sharpen_at
        self.sharpen = AUTHORS_EXPONENT if sharpen is None else check_positive("sharpen", sharpen)

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self._set_ramp(runner)  # HeadStartHook uses the loss before the first step

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self._scheduled:
            lam = getattr(self._scheduled[0], "lam", 1.0) * self._set_ramp(runner)
            runner.message_hub.update_scalar("train/lam", lam)

    def _set_ramp(self, runner: Runner) -> float:
        # Read from the runner at every step, so that a resumed run needs no state of ours.
        time = self._time(runner.epoch, runner.iter, runner.max_iters)
        ramp = linear_ramp(time, self.begin, self.end)
        sharpened = self.sharpen_at is not None and time >= self.sharpen_at
        for loss in self._scheduled:
            loss.ramp = ramp
            if hasattr(loss, "exponent"):
                loss.exponent = self.sharpen if sharpened else 1.0
        return ramp

    def _time(self, epoch: int, iteration: int, max_iters: int) -> float:
        return {"epoch": epoch, "iter": iteration, "fraction": iteration / max_iters}[self.unit]

    def _check_run(self, runner: Runner) -> None:
        self._scheduled = [each.loss for each in self._placements if each.loss.follows_schedule]
        if not self._placements or (self._times and not self._scheduled):
            raise BadValue(
                "QSchedulerHook found no REOTLoss in the model. Set the head's loss to "
                "dict(type='REOTLoss'), in every stage of a cascade. A loss that follows no "
                "schedule takes ClassCountsHook instead."
            )
        if sum(isinstance(hook, QSchedulerHook) for hook in runner.hooks) > 1:
            raise BadValue(
                "There are two QSchedulerHooks, and the later would override the other. Keep one "
                "of those in default_hooks and custom_hooks."
            )
        for loss in self._scheduled if self.sharpen_at is not None else ():
            if not hasattr(loss, "exponent"):
                raise BadValue(
                    f"sharpen_at and sharpen act on REOTLoss's prior, and {type(loss).__name__} "
                    "would ignore them. Leave them out."
                )
        if not self._times:
            return
        if self.unit == "epoch" and not isinstance(runner.train_loop, EpochBasedTrainLoop):
            raise BadValue(
                f"QSchedulerHook has unit='epoch', but {type(runner.train_loop).__name__} does "
                "not count epochs. Give the times with unit='iter' or unit='fraction'."
            )
        last = self._time(runner.max_epochs - 1, runner.max_iters - 1, runner.max_iters)
        run = f"the last step of this run is at {self.unit} {last:g}"
        if linear_ramp(last, self.begin, self.end) == 0:
            raise BadValue(
                f"QSchedulerHook has begin={self.begin}, but {run}, so all of it would be plain "
                "cross-entropy. Lower begin, or give the times with unit='fraction'."
            )
        for name in ("end", "sharpen_at"):
            if self._times.get(name, 0) > last:
                runner.logger.warning(
                    f"QSchedulerHook never reaches {name}={self._times[name]}: {run}."
                )
