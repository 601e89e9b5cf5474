"""Trains and scores the run in a folder: ``python -m reot_mm.workflows.compare.worker FOLDER``."""

import copy
import json
import sys
import time
from collections import ChainMap
from numbers import Real
from pathlib import Path
from typing import Any

from filelock import FileLock
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from reot_mm.data.class_order import check_class_order
from reot_mm.data.counts import distinct_counts
from reot_mm.environment import describe_machine
from reot_mm.errors import Diverged, MissingFile
from reot_mm.files import write_json, written_whole
from reot_mm.metrics.four_metrics import RESAMPLES
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.configs import has_own_test_set
from reot_mm.runtime.launch import build_runner, resume_from
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.tasks import task_of
from reot_mm.workflows.rebalance.run import Request, rebalance

from .runs import FORMAT, is_finished, plan_run, read_stored


class _Observer(Hook):
    """Tells the parent process how far training is, and keeps the scores of the final model."""

    def __init__(self, progress: Path, stage: int, stages: int, fixed_ap: bool = True) -> None:
        self.progress, self.stage, self.stages = progress, stage, stages
        self.fixed_ap, self.reported_at = fixed_ap, 0.0
        self.final_scores: dict[str, Any] | None = None

    def before_train(self, runner: Runner) -> None:
        # Now, so that a test set which cannot be scored does not cost a whole training.
        loader = runner.cfg.get("test_dataloader")
        if loader and loader != runner.cfg.get("val_dataloader"):
            check_class_order(runner.train_dataloader.dataset, runner.test_dataloader.dataset)

    def on_preparing(self, runner: Runner, task: str, share: float) -> None:
        with written_whole(self.progress, durable=False) as partial:
            partial.write_text(json.dumps([task, share]))

    def before_val_epoch(self, runner: Runner) -> None:
        if runner.cfg.get("rebalance") or runner.iter >= runner.max_iters:
            self._resample(runner.val_evaluator)

    def before_test_epoch(self, runner: Runner) -> None:
        self._resample(runner.test_evaluator)

    def _resample(self, evaluator: Any) -> None:
        for metric in evaluator.metrics:
            if hasattr(metric, "resamples"):
                metric.resamples = RESAMPLES

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if time.monotonic() - self.reported_at < 0.5 and runner.iter + 1 < runner.max_iters:
            return
        self.reported_at = time.monotonic()
        done = (self.stage + (runner.iter + 1) / runner.max_iters) / self.stages
        self.on_preparing(runner, "trained", done)
        # A diverged model still gets scores, and they would pass for a method's result.
        if "loss" in (outputs or {}) and not outputs["loss"].isfinite():
            raise Diverged(
                f"The loss is {outputs['loss']} at step {runner.iter}. Lower the learning rate."
            )

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.final_scores = None

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self.final_scores = dict(metrics or {})


def train_and_score(cfg: Config, folder: Path, observer: _Observer) -> dict[str, Any]:
    """Scores the last weights, or those that ``save_best`` chose without the test set."""
    started = time.monotonic()
    cfg.work_dir = str(folder)
    write_config(folder / "config.py", cfg)  # for `reot test`; of the last stage, if there are two
    cfg = Config(cfg.to_dict(), filename=str(folder / "config.py"))
    resume_from(cfg)
    resumed = cfg.resume
    same_data = all(
        cfg.get(f"val_{part}") == cfg.get(f"test_{part}") for part in ("dataloader", "evaluator")
    )
    full = cfg if observer.fixed_ap else copy.deepcopy(cfg)
    has_fixed_ap = task_of(cfg).add_fixed_ap(full) is None
    runner = build_runner(cfg)
    runner.register_hook(observer, "LOWEST")
    if cfg.get("rebalance"):  # its weights are final
        runner.call_hook("before_run")
        runner.load_or_resume()
    else:
        runner.train()

    best = runner.message_hub.get_info("best_ckpt") if has_own_test_set(cfg) else None
    if best:
        runner.load_checkpoint(str(folder / Path(best).name))
        observer.final_scores = None
    scores, resampled = {}, {}
    # The loops themselves: Runner.val and Runner.test would make EMAHook forget its average.
    if runner.val_loop is not None:
        scores["val"] = observer.final_scores or runner.val_loop.run()
        resampled["val"] = _resampled(runner.val_evaluator)
    if runner.test_loop is None or (same_data and scores):
        scores["test"], resampled["test"] = scores["val"], resampled["val"]
    else:
        scores["test"] = runner.test_loop.run()
        resampled["test"] = _resampled(runner.test_evaluator)
    if any(resampled.values()):
        write_json(folder / "resamples.json", {"format": FORMAT, "splits": resampled}, indent=None)
    return {
        "format": FORMAT,
        "scores": {split: _numbers(figures) for split, figures in scores.items()},
        "weights": Path(best).name if best else "last",
        "classes": _class_counts(runner),
        "resumed": resumed,
        "skipped_fixed_ap": has_fixed_ap and not observer.fixed_ap,
        "seconds": time.monotonic() - started,
        "machine": describe_machine(),
    }


def _resampled(evaluator: Any) -> dict[str, list[float]]:
    return dict(ChainMap(*(getattr(metric, "resampled", {}) for metric in evaluator.metrics)))


def _class_counts(runner: Runner) -> dict[str, int]:
    """Training counts, by the names that the metric gives the classes; for the report."""
    metrics = (runner.test_evaluator if runner.test_loop else runner.val_evaluator).metrics
    named = next((metric for metric in metrics if hasattr(metric, "class_names")), None)
    if named is None:
        return {}
    try:
        counts = getattr(named, "train_counts", None) or distinct_counts(
            runner.train_dataloader.dataset
        )
    except (TypeError, ValueError):  # not one label a sample; the scores must not be lost for it
        return {}
    names = named.class_names(len(counts))
    return dict(zip(names, counts, strict=True)) if len(names) == len(counts) else {}


def _numbers(figures: dict[str, Any]) -> dict[str, float]:
    return {key: float(value) for key, value in figures.items() if isinstance(value, Real)}


def _both_stages(cfg: Config, folder: Path, fixed_ap: bool) -> dict[str, Any]:
    """The first stage is a run of its own, so that other second stages can share it."""
    second, seed = Config(cfg.pop("then")), cfg.randomness.seed
    first = plan_run("first stage", cfg, seed, folder.parents[1])
    progress = folder / "progress.json"
    earlier = _finish(first.folder, first.cfg, _Observer(progress, 0, 2, fixed_ap))
    checkpoint = latest_checkpoint(first.folder)
    if checkpoint is None:
        raise MissingFile(f"{first.folder} has no checkpoint. Delete it, and it is trained again.")
    if second.get("rebalance"):
        (out := folder / "rebalanced.pth").unlink(missing_ok=True)
        rebalance(second, checkpoint, out, Request(score=False, **second.rebalance))
        checkpoint = str(out)
    task_of(second).start_from(second, checkpoint)
    second.randomness = {**second.get("randomness", {}), "seed": seed}
    result = train_and_score(second, folder, _Observer(progress, 1, 2, fixed_ap))
    for split, figures in earlier["scores"].items():
        own = result["scores"].get(split, {})
        # Such as a probe's kNN scores. What both stages measure must not come from the first.
        measured = {key.partition("/")[0] for key in own}
        others = {key: figures[key] for key in figures if key.partition("/")[0] not in measured}
        result["scores"][split] = others | own
    seconds = earlier["seconds"] + result["seconds"]
    return result | {"seconds": seconds, "first_stage": first.folder.name}


def _finish(folder: Path, cfg: Config, observer: _Observer) -> dict[str, Any]:
    path = folder / "result.json"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):  # another comparison may be at the same run
        if not is_finished(read_stored(path, "scores"), observer.fixed_ap):
            if cfg.get("then"):
                write_json(path, _both_stages(cfg, folder, observer.fixed_ap))
            else:
                write_json(path, train_and_score(cfg, folder, observer))
    return json.loads(path.read_bytes())


if __name__ == "__main__":
    run_folder = Path(sys.argv[1])
    watcher = _Observer(run_folder / "progress.json", 0, 1, "--no-fixed-ap" not in sys.argv[2:])
    _finish(run_folder, Config.fromfile(str(run_folder / "planned.py")), watcher)
