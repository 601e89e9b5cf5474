"""Trains and scores one stage of a run: ``python -m reot_mm.workflows.compare.stage FOLDER``."""

import copy
import json
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import dist
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from reot_mm.data.class_order import check_class_order
from reot_mm.data.counts import count_classes
from reot_mm.environment import describe_machine
from reot_mm.errors import Diverged, Refusal, message_of
from reot_mm.files import write_json
from reot_mm.metrics.logits import LogitRecorder, Logits
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.config_parts import parts_of
from reot_mm.runtime.configs import has_own_test_set
from reot_mm.runtime.data_hook import data_record
from reot_mm.runtime.label_copies import write_run_config
from reot_mm.runtime.launch import resume_from
from reot_mm.runtime.preflight import check_scoring
from reot_mm.runtime.tracking import Tracker, tracked
from reot_mm.tasks import family_of
from reot_mm.workflows.run_scores import ask_for_details, class_counts, details_of
from reot_mm.workflows.runners import build_runner, numbers_in

from .runs import FORMAT, STOPPED, logits_path

TOLERATED_OVERFLOWS = 20  # steps in a row; AMP's scaler skips such a step, and lowers its scale


class Observer(Hook):
    """Tells the parent process how far training is, and keeps the scores of the final model."""

    priority = "BELOW_NORMAL"  # before the feature cache fills

    def __init__(
        self,
        progress: Path,
        stage: int,
        stages: int,
        fixed_ap: bool = True,
        trains: bool = True,
        tracker: Sequence[str] | None = None,
    ) -> None:
        self.progress, self.stage, self.stages, self.trains = progress, stage, stages, trains
        self.fixed_ap, self.reported_at, self.overflows = fixed_ap, 0.0, 0
        self.tracker = Tracker(*tracker) if tracker else None
        self.final_scores: dict[str, Any] | None = None

    def before_train(self, runner: Runner) -> None:
        # Now, so that a test set which cannot be scored does not cost a whole training.
        if runner.test_loop is not None and runner.cfg.test_dataloader != runner.cfg.get(
            "val_dataloader"
        ):
            check_class_order(runner.train_dataloader.dataset, runner.test_dataloader.dataset)
            runner.call_hook("serve_test_metrics")
            check_scoring(runner, runner.test_dataloader, runner.test_evaluator)

    def on_preparing(self, runner: Runner, task: str, share: float) -> None:
        if runner.rank == 0:
            # Appended, since Windows replaces no file that another process is reading.
            with self.progress.open("a") as file:
                print(json.dumps([task, share]), file=file)

    def before_val_epoch(self, runner: Runner) -> None:
        if not self.trains or runner.iter >= runner.max_iters:
            self._ask_for_details(runner, runner.val_loop)

    def before_test_epoch(self, runner: Runner) -> None:
        self._ask_for_details(runner, runner.test_loop)

    def _ask_for_details(self, runner: Runner, loop: Any) -> None:
        metrics = loop.evaluator.metrics
        if family_of(runner.cfg).keeps_logits and not isinstance(metrics[-1], LogitRecorder):
            metrics.append(LogitRecorder(len(loop.dataloader.dataset)))
        ask_for_details(metrics)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        due = time.monotonic() - self.reported_at > 0.5 or runner.iter + 1 == runner.max_iters
        if not (due or self.overflows):  # looking at the loss makes a GPU wait
            return
        self.reported_at = time.monotonic()
        done = (self.stage + (runner.iter + 1) / runner.max_iters) / self.stages
        self.on_preparing(runner, "trained", done)
        # A diverged model still gets scores, and they would pass for a method's result.
        finite = "loss" not in (outputs or {}) or outputs["loss"].isfinite()
        self.overflows = 0 if finite else self.overflows + 1
        if self.overflows > TOLERATED_OVERFLOWS * hasattr(runner.optim_wrapper, "loss_scaler"):
            raise Diverged(
                f"The loss is {outputs['loss']} at step {runner.iter}. Lower the learning rate."
            )

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.final_scores = None

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self.final_scores = dict(metrics or {})


def train_and_score(planned: Config, folder: Path, observer: Observer) -> dict[str, Any]:
    """Scores the last weights, or those that ``save_best`` chose without the test set."""
    started, settings = time.monotonic(), planned.to_dict() | {"work_dir": str(folder)}
    write_run_config(folder / "config.py", settings)  # for `reot test`
    # The Runner's copy gets only what observes a run, since the fingerprint does not cover it.
    cfg = Config(copy.deepcopy(settings), filename=str(folder / "config.py"))
    for step in parts_of([cfg.get("val_dataloader"), cfg.get("test_dataloader")]):
        if "img_path" not in step.get("meta_keys", ["img_path"]):  # the report shows the images
            step["meta_keys"] = (*step["meta_keys"], "img_path")
    resume_from(cfg)
    resumed = cfg.resume
    same_data = all(
        cfg.get(f"val_{part}") == cfg.get(f"test_{part}") for part in ("dataloader", "evaluator")
    )
    full = cfg if observer.fixed_ap else copy.deepcopy(cfg)
    has_fixed_ap = family_of(cfg).add_fixed_ap(full) is None
    runner = build_runner(cfg)
    runner.register_hook(observer)
    with tracked(runner, observer.tracker):
        scores, evaluators, best = _trained_and_scored(runner, observer, same_data)
    record = data_record(runner)
    if runner.rank == 0:
        write_details(folder, evaluators)
        _write_logits(folder, evaluators, runner)
    return {
        "format": FORMAT,
        "scores": {split: numbers_in(figures) for split, figures in scores.items()},
        "weights": Path(best).name if best else "last",
        "classes": class_counts(runner, evaluators["test"]) if runner.rank == 0 else {},
        "resumed": resumed,
        "seen_in_training": {x: record.seen.get(x, record.seen.get("val", 0)) for x in scores},
        "unreviewed": {
            x: record.unreviewed.get(x, record.unreviewed.get("val", 0)) for x in scores
        },
        "skipped_fixed_ap": has_fixed_ap and not observer.fixed_ap,
        "seconds": time.monotonic() - started,
        "machine": describe_machine(),
    }


def _trained_and_scored(
    runner: Runner, observer: Observer, same_data: bool
) -> tuple[dict[str, Any], dict[str, Any], str | None]:
    """Each split's scores and evaluator; and the best checkpoint, if that is what was scored."""
    cfg, folder = runner.cfg, Path(runner.work_dir)
    if observer.trains:
        runner.train()
    else:
        runner.call_hook("before_run")
        runner.load_or_resume()

    best = runner.message_hub.get_info("best_ckpt") if has_own_test_set(cfg) else None
    if best:
        dist.barrier()  # the first rank may still be writing it
        best = str(folder / Path(best).name)
        read_checkpoint(best, advice=f"Delete {folder}, and the run starts anew.")
        runner.load_checkpoint(best)
        observer.final_scores = None
    scores, evaluators = {}, {}
    # The loops themselves: Runner.val and Runner.test would make EMAHook forget its average.
    if runner.val_loop is not None:
        scores["val"] = observer.final_scores or runner.val_loop.run()
        evaluators["val"] = runner.val_evaluator
    if runner.test_loop is None or (same_data and scores):
        scores["test"], evaluators["test"] = scores["val"], evaluators["val"]
    else:
        scores["test"], evaluators["test"] = runner.test_loop.run(), runner.test_evaluator
    return scores, evaluators, best


def write_details(folder: Path, evaluators: dict[str, Any]) -> None:
    """What each split's metrics have resampled, and their mistakes."""
    for name, kept in (("resamples", "resampled"), ("mistakes", "mistakes")):
        splits = {split: details_of(evaluator, kept) for split, evaluator in evaluators.items()}
        if any(splits.values()):
            write_json(folder / f"{name}.json", {"format": FORMAT, "splits": splits}, indent=None)


def _write_logits(folder: Path, evaluators: dict[str, Any], runner: Runner) -> None:
    for split, evaluator in evaluators.items():
        if recorded := getattr(evaluator.metrics[-1], "recorded", None):
            logits, labels, paths = recorded
            try:
                counts = count_classes(runner.train_dataloader, logits.shape[1]).drawn
            except (TypeError, ValueError):  # the scores must not be lost for it
                counts = []
            Logits(logits, labels, paths, np.array(counts)).save(logits_path(folder, split))


@contextmanager
def last_words() -> Iterator[None]:
    """Ends the log with a line that the parent process can show."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, Refusal):
            traceback.print_exc()
        kind = "" if isinstance(error, Refusal) else f"{type(error).__name__}: "
        sys.exit(f"{STOPPED}{kind}{' '.join(message_of(error).split())}")


if __name__ == "__main__":  # as one of several ranks
    with last_words():
        own = Path(sys.argv[1])
        progress, *settings = json.loads(sys.argv[2])
        staged = Config.fromfile(str(own / "stage.py"))
        staged.launcher = "pytorch"
        outcome = train_and_score(staged, own, Observer(Path(progress), *settings))
        if dist.is_main_process():
            write_json(own / "stage.json", outcome)
