"""``score``."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reot_mm.checks import check_choice
from reot_mm.errors import BadValue
from reot_mm.files import refuse_existing
from reot_mm.reports.scores import as_flat_object, score_warnings
from reot_mm.workflows.score import FileScores, score_files

from .calls import PathLike, as_path, call


@dataclass(frozen=True, repr=False)
class Scores:
    """What ``score`` has measured.

    Attributes:
        metrics: Fractions, such as ``bbox_AP``; None for a group without objects. A second file
            adds ``other_NAME``, ``NAME_difference``, and that with ``_low`` and ``_high``.
        warnings: Of a limit that has lowered AP, silenced classes, and unreviewed labels.
        files: The same for each file, with its resamples, its thresholds and their ``price``.
    """

    metrics: dict[str, float | None]
    warnings: list[str]
    files: list[FileScores]

    def __repr__(self) -> str:
        shown = {x: own for x in ("bbox_AP", "segm_AP") if (own := self.metrics.get(x)) is not None}
        figures = "".join(f"{name} {value:.3f}, " for name, value in shown.items())
        return f"<Scores: {figures}{len(self.metrics)} metrics, {len(self.warnings)} warnings>"


def score(
    truth: PathLike,
    results: PathLike,
    other: PathLike | None = None,
    *,
    train: PathLike | None = None,
    rare_by: Literal["objects", "photos"] = "objects",
    precision: float | None = None,
    thresholds_out: PathLike | None = None,
) -> Scores:
    """Score a detector's results file, or compare two. It needs no model.

    Args:
        truth: A COCO or LVIS annotation file.
        results: A JSON list of scored detections, or what ``reot predict`` wrote.
        other: A second one, to compare with the first.
        train: For COCO: the training file, which tells the rare classes.
        rare_by: What is counted in that file.
        precision: The share of right detections that the thresholds must reach.
        thresholds_out: Write a score threshold for each class into this new file.
    """
    out, paths = as_path(thresholds_out), [Path(each) for each in (results, other) if each]
    if (out is None) != (precision is None) or (out and other):
        raise BadValue("--thresholds-out needs --precision, such as 0.8, and one results file.")
    if precision is not None and not 0 < precision <= 1:
        raise BadValue(f"--precision must be above 0 and at most 1, got {precision:g}.")
    if out:
        refuse_existing(out, "--thresholds-out")
    unit = check_choice("rare_by", rare_by, ("objects", "photos"))
    with redirect_stdout(sys.stderr), call():  # warnings must stay out of the command's JSON
        files = score_files(Path(truth), paths, as_path(train), precision, unit)
    if out and precision and (thresholds := files[0].thresholds):
        thresholds.write(out, precision)
    return Scores(as_flat_object(files), score_warnings(files), files)
