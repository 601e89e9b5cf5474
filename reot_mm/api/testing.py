"""``test``."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import dist

from reot_mm.errors import BadValue
from reot_mm.reports.run import REPORT, summary_lines, write_report
from reot_mm.tasks import family_of
from reot_mm.workflows.evaluate import enable_visualization, testing
from reot_mm.workflows.run_scores import ClassScore, RunScores, ScoreKeeper
from reot_mm.workflows.runners import placed
from reot_mm.workflows.work_folder import trained_model

from .calls import Device, PathLike, as_text, call


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What ``test`` has measured.

    Attributes:
        metrics: As fractions or percent, with the log's names. Empty if nothing was scored.
        classes: A table, the weakest class first: its ``name``, the samples that it was ``trained``
            and ``scored`` on, its ``precision`` and ``recall``, and from a detector its ``ap``.
        summary: A few sentences.
        report: The page that shows the mistakes.
    """

    metrics: dict[str, float]
    classes: list[ClassScore]
    summary: list[str]
    report: Path | None

    def __repr__(self) -> str:
        return f"<Evaluation: {' '.join(self.summary[:2]) or 'no scores'}>"


def evaluation(scores: RunScores | None, report: Path, model: str) -> Evaluation:
    """The first rank writes the report. ``model`` says which one was scored."""
    if not (scores and scores.metrics and dist.is_main_process()):
        return Evaluation(dict(scores.metrics) if scores else {}, [], [], None)
    write_report(report, scores, model)
    return Evaluation(dict(scores.metrics), scores.classes, summary_lines(scores), report)


def test(
    config: PathLike,
    checkpoint: PathLike | None = None,
    *,
    work_dir: PathLike | None = None,
    loss: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    show: bool = False,
    show_dir: PathLike | None = None,
    wait_time: float = 2,
    fixed_ap: bool = False,
    tta: bool = False,
    device: Device = "auto",
    verbose: bool = False,
    launcher: str = "none",
) -> Evaluation:
    """Score a trained model on its config's test set, or else on its validation set.

    Args:
        config, checkpoint, loss, cfg_options: As in ``load``.
        work_dir: For the log and the report; by default the run's folder.
        out: A ``.pkl`` file to save the predictions in.
        show, wait_time: Show each prediction in a window, for so many seconds.
        show_dir: A folder to draw the predictions in.
        fixed_ap: Detectors: also give AP without a score threshold or a limit per image.
        tta: Test-time augmentation.
        device, verbose, launcher: As in ``train``.
    """
    with call(device):
        cfg, weights = trained_model(config, checkpoint, loss, cfg_options)
        placed(cfg, loss, work_dir or (config if os.path.isdir(config) else None), launcher)
        if show or show_dir:
            enable_visualization(cfg, show, as_text(show_dir), wait_time)
        if fixed_ap and (fault := family_of(cfg).add_fixed_ap(cfg)):
            raise BadValue(f"Fixed AP {fault}.")
        with testing(cfg, weights, as_text(out), tta, verbose) as runner:
            runner.register_hook(keeper := ScoreKeeper(), "LOWEST")
            runner.test()
        own = Path(runner.work_dir, REPORT)  # that of training stays
        report = Path(runner.log_dir, REPORT) if own.exists() else own
        return evaluation(keeper.last, report, f"The model in {weights}.")
