"""``compare``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from reot_mm.checks import check_choice, check_integer
from reot_mm.errors import BadValue
from reot_mm.reports.comparison import choose_metrics, markdown_report, write_comparison
from reot_mm.reports.verdict import verdict
from reot_mm.runtime.tracking import Tracker, check_tracker
from reot_mm.workflows.compare.comparison import Comparison, make_plans, on_hardware, run_plans

from .calls import Device, PathLike, call, several


@dataclass(frozen=True, repr=False)
class ComparisonTable(Comparison):
    """What ``compare`` has measured. It prints as a table.

    Attributes:
        rows: For each method and metric: ``mean``, ``sd``, and the ``difference`` from the first
            method, with the ``low`` and ``high`` ends of its 95% interval.
        scores: ``scores[method][seed][metric]``.
        runs: Each with its ``method``, ``seed`` and ``folder``, which ``load`` takes.
        failed: The runs that have no score.
        verdict: One sentence, by the table's first column.
        report: The HTML page.
    """

    report: Path
    columns: Sequence[str] | None

    @property
    def verdict(self) -> str:
        return verdict(self.rows, choose_metrics(self.rows, self.columns))

    def __repr__(self) -> str:
        return f"{markdown_report(self, self.columns)}\n{self.verdict}"

    _repr_markdown_ = __repr__


def compare(
    configs: PathLike | Sequence[PathLike],
    *,
    losses: str | Sequence[str] = (),
    seeds: int | Sequence[int] = (0, 1, 2),
    work_dir: PathLike = "work_dirs/compare",
    split: Literal["test", "val"] = "test",
    folds: int | None = None,
    metrics: str | Sequence[str] | None = None,
    then: PathLike | None = None,
    then_loss: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    fixed_ap: bool = True,
    jobs: int | None = None,
    gpus_per_run: int = 1,
    amp: bool = False,
    auto_scale_lr: bool = False,
    track: Literal["tensorboard", "mlflow", "wandb"] | None = None,
    device: Device = "auto",
) -> ComparisonTable:
    """Train several methods over several seeds, and write the report into ``work_dir``.

    Finished runs are kept, so the same call resumes. A run that fails is listed in ``failed``.

    Args:
        configs: One config or several. The first method is the baseline.
        losses: Train each config with each of these, such as ``["stock", "reot"]``.
        seeds: Each method trains once for each.
        split: The set to report. Use ``"val"`` while you tune.
        folds: Classifiers and molecules: pool the data, and test each sample once.
        metrics: The table's columns; the main ones by default.
        then: The config of a second stage for every run, such as a linear probe.
        then_loss: Swap that stage's loss.
        cfg_options: Settings to override in every method.
        fixed_ap: Detectors: also give fixed AP, which takes longer.
        jobs: How many runs train at once; by default one for each GPU, or for each core.
        gpus_per_run: Train each run on this many GPUs, or CPU processes.
        amp, auto_scale_lr, track, device: As in ``train``.
    """
    folder, columns = Path(work_dir), None if metrics is None else several(metrics)
    seeds = [check_integer("A seed", seed, 0, 2**32 - 1) for seed in several(seeds)]
    if not (seeds and several(configs)):
        raise BadValue("There is nothing to compare. Give a config and a seed.")
    for name, count in {"jobs": jobs, "gpus_per_run": gpus_per_run, "folds": folds}.items():
        if count is not None:
            check_integer(name, count, 1)
    with call(device):
        second = None if then is None else str(then)
        named = make_plans(
            several(configs), several(losses), dict(cfg_options or {}), second, then_loss
        )
        done = run_plans(
            {name: on_hardware(x, gpus_per_run, amp, auto_scale_lr) for name, x in named.items()},
            seeds,
            folder,
            split=check_choice("split", split, ("test", "val")),
            jobs=jobs,
            fixed_ap=fixed_ap,
            folds=folds,
            tracker=Tracker(check_tracker(track), str(folder)) if track else None,
        )
        table = ComparisonTable(done.runs, done.split, folder / "comparison.html", columns)
        write_comparison(table, folder, columns)
    return table
