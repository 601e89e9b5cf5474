"""A comparison: methods by seeds, from planning the runs to their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from rich.console import Console

from reot_mm.data.origin import check_unchanged
from reot_mm.errors import BadValue
from reot_mm.runtime.configs import find_config, load_config, scores_val_as_test
from reot_mm.runtime.launch import enable_amp, enable_auto_scale_lr
from reot_mm.runtime.preflight import batch_size_fault
from reot_mm.runtime.tracking import Tracker
from reot_mm.tasks import family_of
from reot_mm.workflows.methods import check_options_kept, plan_method, with_method
from reot_mm.workflows.plan import Folds, Plan, Stage
from reot_mm.workflows.work_folder import config_of_run

from .fingerprints import Fingerprints
from .folds import check_fresh_start, check_same_folds, with_folds
from .pool import finish_runs
from .preflight import check_plan
from .runs import FORMAT, Run, plan_run
from .summary import CONFIDENCE, STORED_METHOD, Resampled, Row, Scores, summarise


@dataclass(frozen=True)
class Comparison:
    runs: list[Run]
    split: str

    @cached_property
    def scores(self) -> Scores:
        scores: Scores = {run.method: {} for run in self.runs}
        for run in self.runs:
            if result := run.result():
                scores[run.method][run.seed] = result["scores"].get(self.split, {})
        return scores

    @cached_property
    def rows(self) -> list[Row]:
        resampled: Resampled = {method: {} for method in self.scores}
        for run in self.runs:
            resampled[run.method][run.seed] = run.resampled(self.split)
        return summarise(self.scores, resampled)

    @property
    def test_is_val(self) -> bool:
        """Whether `--split val` and `--split test` would score the same samples."""
        return scores_val_as_test(self.runs[0].cfg)

    @property
    def folds(self) -> int | None:
        return folds.count if (folds := self.runs[0].plan.folds) else None

    @property
    def covers_images(self) -> bool:
        return any(row.covers_images for row in self.rows)

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.runs if run.seed not in self.scores[run.method]]

    def to_dict(self) -> dict[str, Any]:
        runs = []
        for run in self.runs:
            result = run.result() or {}
            runs.append(
                {STORED_METHOD: run.method, "seed": run.seed, "folder": f"runs/{run.folder.name}"}
                | {key: result.get(key) for key in ("weights", "seconds", "resumed", "machine")}
                | {
                    "scores": self.scores[run.method].get(run.seed),
                    "files_checked": run.files_checked,
                }
            )
        return {
            "format": FORMAT,
            "split": self.split,
            "test_is_val": self.test_is_val,
            "folds": self.folds,
            "baseline": self.runs[0].method,
            "confidence": CONFIDENCE,
            "summary": [row.stored() for row in self.rows],
            "runs": runs,
        }


def make_plans(
    configs: Sequence[str | Path],
    losses: Sequence[str] = (),
    options: dict[str, Any] | None = None,
    then: str | None = None,
    then_loss: str | None = None,
) -> dict[str, Plan]:
    """Every config, or every config with every loss, under a short name.

    The config ``then`` is a second stage for each, and takes the options that start ``then.``.
    """
    if then_loss and not then:
        raise BadValue("--then-loss swaps the loss of a second stage. Name one with --then.")
    options = options or {}
    own = {key: value for key, value in options.items() if not key.startswith("then.")}
    later = {key.removeprefix("then."): options[key] for key in options if key not in own}
    if later and not then:
        raise BadValue(f"then.{next(iter(later))} is for a second stage. Name one with --then.")
    paths = [config_of_run(Path(x)) if Path(x).is_dir() else find_config(x) for x in configs]
    _refuse_repeats("config", [path.resolve() for path in paths])
    _refuse_repeats("loss", losses)
    stems_differ = len({path.stem for path in paths}) == len(paths)
    plans = {}
    for path in paths:
        check_unchanged(path)
        name, cfg = path.stem if stems_differ else str(path), load_config(path, own)
        for loss in list[str | None](losses) or [None]:
            title = name if loss is None else loss if len(paths) == 1 else f"{name} + {loss}"
            plans[title] = plan_method(cfg, loss)
    if losses:
        check_options_kept(own, [plan.stages[0].cfg for plan in plans.values()])
    if then:
        second = with_method(load_config(then), then_loss) if then_loss else load_config(then)
        second.merge_from_dict(later)
        for title, plan in plans.items():
            if plan.earlier():
                raise BadValue(f"{title} has a second stage of its own. Leave out --then.")
            if fault := family_of(second).second_stage_fault(plan.cfg, second):
                raise BadValue(fault)
            plans[title] = Plan((*plan.stages, Stage(Config(second.to_dict()))))
    return plans


def on_hardware(plan: Plan, ranks: int, amp: bool, auto_scale_lr: bool) -> Plan:
    stages = tuple(replace(stage, cfg=Config(stage.cfg.to_dict())) for stage in plan.stages)
    for stage in stages:
        if amp:
            enable_amp(stage.cfg)
        if auto_scale_lr:
            enable_auto_scale_lr(stage.cfg)
    return replace(plan, stages=stages, ranks=ranks)


def run_plans(
    plans: dict[str, Plan],
    seeds: Sequence[int],
    work_dir: Path,
    *,
    split: str = "test",
    jobs: int | None = None,
    fixed_ap: bool = True,
    folds: int | None = None,
    console: Console | None = None,
    tracker: Tracker | None = None,
) -> Comparison:
    """Train what is not finished yet. The first plan is the baseline."""
    _refuse_repeats("seed", seeds)
    for method, plan in plans.items():
        if split == "val" and plan.cfg.get("val_cfg") is None:
            raise BadValue(f"{method} has no validation set. Use --split test.")
    if folds:
        plans = {method: with_folds(plan, Folds(folds, split)) for method, plan in plans.items()}
    prints = Fingerprints()
    # Seed by seed, so that an interrupted comparison has whole pairs.
    runs = [plan_run(*each, seed, work_dir, prints) for seed in seeds for each in plans.items()]
    for method in (unfinished := dict.fromkeys(x.method for x in runs if x.result() is None)):
        if folds:
            check_fresh_start(plans[method])
        check_plan(method, plans[method])
    if folds and unfinished:
        check_same_folds(plans)
    console = console or Console(stderr=True)
    faults = (batch_size_fault(plan.stages[0].cfg, plan.ranks) for plan in plans.values())
    for fault in dict.fromkeys(filter(None, faults)):
        console.print(f"Warning: {fault}", markup=False, highlight=False, soft_wrap=True)
    finish_runs(runs, prints, jobs, fixed_ap, console, tracker)
    return Comparison(runs, split)


def _refuse_repeats(kind: str, values: Sequence[object]) -> None:
    for value in values:
        if values.count(value) > 1:
            raise BadValue(f"The {kind} {value} is given twice. Give each once.")
