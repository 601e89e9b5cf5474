"""Trains and scores the run in a folder: ``python -m reot_mm.workflows.compare.worker FOLDER``."""

import json
import sys
import time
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
from reot_mm.errors import BadValue, Diverged
from reot_mm.files import write_json
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.launch import build_runner, resume_from
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.tasks import task_of

from .runs import FORMAT, plan_run


class _Observer(Hook):
    """Tells the parent process how far training is, and keeps the scores of the final model."""

    def __init__(self, progress: Path, stage: int, stages: int) -> None:
        self.progress, self.stage, self.stages = progress, stage, stages
        self.reported_at = 0.0
        self.final_scores: dict[str, Any] | None = None

    def before_train(self, runner: Runner) -> None:
        # Now, so that a test set which cannot be scored does not cost a whole training.
        loader = runner.cfg.get("test_dataloader")
        if loader and loader != runner.cfg.get("val_dataloader"):
            check_class_order(runner.train_dataloader.dataset, runner.test_dataloader.dataset)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if time.monotonic() - self.reported_at < 0.5 and runner.iter + 1 < runner.max_iters:
            return
        self.reported_at = time.monotonic()
        write_json(self.progress, (self.stage + (runner.iter + 1) / runner.max_iters) / self.stages)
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
    resume_from(cfg)
    resumed = cfg.resume
    same_data = all(
        cfg.get(f"val_{part}") == cfg.get(f"test_{part}") for part in ("dataloader", "evaluator")
    )
    if cfg.get("val_cfg") is None and cfg.get("test_cfg") is None:
        raise BadValue("The config neither validates nor tests, so there is nothing to compare.")
    held_out = cfg.get("test_dataloader") and cfg.get("val_dataloader")
    may_choose = held_out and not _same_samples(
        cfg.val_dataloader.dataset, cfg.test_dataloader.dataset
    )
    runner = build_runner(cfg)
    runner.register_hook(observer, "LOWEST")
    runner.train()

    best = runner.message_hub.get_info("best_ckpt") if may_choose else None
    if best:
        runner.load_checkpoint(str(folder / Path(best).name))
        observer.final_scores = None
    scores = {}
    # The loops themselves: Runner.val and Runner.test would make EMAHook forget its average.
    if runner.val_loop is not None:
        scores["val"] = observer.final_scores or runner.val_loop.run()
    if runner.test_loop is None or (same_data and scores):
        scores["test"] = scores["val"]
    else:
        scores["test"] = runner.test_loop.run()
    return {
        "format": FORMAT,
        "scores": {split: _numbers(figures) for split, figures in scores.items()},
        "weights": Path(best).name if best else "last",
        "classes": _class_counts(runner),
        "resumed": resumed,
        "seconds": time.monotonic() - started,
        "machine": describe_machine(),
    }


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


def _same_samples(first: Any, second: Any) -> bool:
    """Whether two datasets' configs differ at most in their pipelines."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return first == second
    keys = (first.keys() | second.keys()) - {"pipeline", "test_mode"}
    return all(_same_samples(first.get(key), second.get(key)) for key in keys)


def _numbers(figures: dict[str, Any]) -> dict[str, float]:
    return {key: float(value) for key, value in figures.items() if isinstance(value, Real)}


def _both_stages(cfg: Config, folder: Path) -> dict[str, Any]:
    """The first stage is a run of its own, so that other second stages can share it."""
    second, seed = Config(cfg.pop("then")), cfg.randomness.seed
    first = plan_run("first stage", cfg, seed, folder.parents[1])
    write_config(first.folder / "config.py", first.cfg)
    progress = folder / "progress.json"
    earlier = _finish(first.folder, _Observer(progress, 0, 2))
    task_of(second).start_from(second, str(latest_checkpoint(first.folder)))
    second.randomness = {**second.get("randomness", {}), "seed": seed}
    result = train_and_score(second, folder, _Observer(progress, 1, 2))
    for split, figures in earlier["scores"].items():
        result["scores"][split] = figures | result["scores"].get(split, {})
    seconds = earlier["seconds"] + result["seconds"]
    return result | {"seconds": seconds, "first_stage": first.folder.name}


def _finish(folder: Path, observer: _Observer) -> dict[str, Any]:
    path = folder / "result.json"
    with FileLock(folder / "lock"):  # another comparison may be at the same run
        if not path.exists():
            cfg = Config.fromfile(str(folder / "config.py"))
            two = cfg.get("then")
            write_json(
                path, _both_stages(cfg, folder) if two else train_and_score(cfg, folder, observer)
            )
    return json.loads(path.read_bytes())


if __name__ == "__main__":
    run_folder = Path(sys.argv[1])
    _finish(run_folder, _Observer(run_folder / "progress.json", 0, 1))
