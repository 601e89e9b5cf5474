"""A comparison: arms by seeds, from planning the runs to their scores."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from rich.console import Console

from reot_mm.errors import BadValue
from reot_mm.runtime.configs import find_config, load_config, scores_val_as_test
from reot_mm.runtime.launch import enable_amp, enable_auto_scale_lr
from reot_mm.runtime.preflight import batch_size_fault
from reot_mm.tasks import task_of
from reot_mm.workflows.methods import check_options_kept, with_method

from .folds import check_same_folds, with_folds
from .pool import finish_runs
from .preflight import check_arm
from .runs import FORMAT, Run, plan_run
from .summary import CONFIDENCE, Resampled, Row, Scores, summarise


@dataclass(frozen=True)
class Comparison:
    runs: list[Run]
    split: str

    @cached_property
    def scores(self) -> Scores:
        scores: Scores = {run.arm: {} for run in self.runs}
        for run in self.runs:
            if result := run.result():
                scores[run.arm][run.seed] = result["scores"].get(self.split, {})
        return scores

    @cached_property
    def rows(self) -> list[Row]:
        resampled: Resampled = {arm: {} for arm in self.scores}
        for run in self.runs:
            resampled[run.arm][run.seed] = run.resampled(self.split)
        return summarise(self.scores, resampled)

    @property
    def test_is_val(self) -> bool:
        """Whether `--split val` and `--split test` would score the same samples."""
        return scores_val_as_test(self.runs[0].cfg)

    @property
    def folds(self) -> int | None:
        return self.runs[0].cfg.get("folds", {}).get("count")

    @property
    def covers_images(self) -> bool:
        return any(row.covers_images for row in self.rows)

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.runs if run.seed not in self.scores[run.arm]]

    def to_dict(self) -> dict[str, Any]:
        runs = []
        for run in self.runs:
            result = run.result() or {}
            runs.append(
                {"arm": run.arm, "seed": run.seed, "folder": f"runs/{run.folder.name}"}
                | {key: result.get(key) for key in ("weights", "seconds", "resumed", "machine")}
                | {"scores": self.scores[run.arm].get(run.seed), "files_checked": run.files_checked}
            )
        return {
            "format": FORMAT,
            "split": self.split,
            "test_is_val": self.test_is_val,
            "folds": self.folds,
            "baseline": self.runs[0].arm,
            "confidence": CONFIDENCE,
            "summary": [asdict(row) for row in self.rows],
            "runs": runs,
        }


def make_arms(
    configs: Sequence[str | Path],
    losses: Sequence[str] = (),
    options: dict[str, Any] | None = None,
    then: str | None = None,
    then_loss: str | None = None,
) -> dict[str, Config]:
    """Every config, or every config with every loss, under a short name.

    The config ``then`` becomes each arm's second stage, under the key ``then``.
    """
    if then_loss and not then:
        raise BadValue("--then-loss swaps the loss of a second stage. Name one with --then.")
    paths = [find_config(name) for name in configs]
    _refuse_repeats("config", [path.resolve() for path in paths])
    _refuse_repeats("loss", losses)
    stems_differ = len({path.stem for path in paths}) == len(paths)
    arms = {}
    for path in paths:
        name, cfg = path.stem if stems_differ else str(path), load_config(path)
        if then:
            second = load_config(then)
            cfg.then = (with_method(second, then_loss) if then_loss else second).to_dict()
        cfg.merge_from_dict(options or {})
        if cfg.get("then"):
            task_of(cfg.then).check_second_stage(cfg, cfg.then)
        if not losses:
            arms[name] = cfg
        for loss in losses:
            arm = arms[loss if len(paths) == 1 else f"{name} + {loss}"] = with_method(cfg, loss)
            if cfg.get("then") not in (None, arm.get("then")):
                raise BadValue(f"{loss} has a second stage of its own. Leave out --then.")
    if losses:
        check_options_kept(options, arms.values())
    return arms


def fit_to_hardware(cfg: Config, ranks: int, amp: bool, auto_scale_lr: bool) -> None:
    """In the config of each stage, since a run is known by its config."""
    for stage in filter(None, [cfg, cfg.get("then")]):
        if ranks > 1:
            stage.ranks = ranks
        if amp:
            enable_amp(stage)
        if auto_scale_lr:
            enable_auto_scale_lr(stage)


def compare(
    arms: dict[str, Config],
    seeds: Sequence[int],
    work_dir: Path,
    *,
    split: str = "test",
    jobs: int | None = None,
    fixed_ap: bool = True,
    folds: int | None = None,
    console: Console | None = None,
) -> Comparison:
    """Train what is not finished yet. The first arm is the baseline."""
    _refuse_repeats("seed", seeds)
    for arm, cfg in arms.items():
        if split == "val" and cfg.get("val_cfg") is None:
            raise BadValue(f"{arm} has no validation set. Use --split test.")
    if folds:
        arms = {arm: with_folds(cfg, folds, split) for arm, cfg in arms.items()}
    # Seed by seed, so that an interrupted comparison has whole pairs.
    runs = [plan_run(arm, cfg, seed, work_dir) for seed in seeds for arm, cfg in arms.items()]
    for arm in (unfinished := dict.fromkeys(run.arm for run in runs if run.result() is None)):
        check_arm(arm, arms[arm])
    if folds and unfinished:
        check_same_folds(arms)
    console = console or Console(stderr=True)
    faults = (batch_size_fault(cfg, cfg.get("ranks", 1)) for cfg in arms.values())
    for fault in dict.fromkeys(filter(None, faults)):
        console.print(f"Warning: {fault}", markup=False, highlight=False, soft_wrap=True)
    finish_runs(runs, jobs, fixed_ap, console)
    return Comparison(runs, split)


def _refuse_repeats(kind: str, values: Sequence[Any]) -> None:
    for value in values:
        if values.count(value) > 1:
            raise BadValue(f"The {kind} {value} is given twice. Give each once.")
