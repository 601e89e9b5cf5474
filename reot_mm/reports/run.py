"""One model's scores: in a few lines, and as a page."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reot_mm.data.wrappers import source_datasets
from reot_mm.runtime.config_parts import type_name
from reot_mm.runtime.configs import with_test_set
from reot_mm.tasks import family_of
from reot_mm.workflows.run_scores import RunScores

from .figures import as_jpeg_url, whole_photo
from .mistakes import confused_pairs, gallery, threshold_plot
from .numbers import number_format
from .templates import write_html
from .verdict import title_of

REPORT = "report.html"
WEAKEST, PAIRS, PHOTO_SIDE = 3, 20, 480
OF_RARE_CLASSES = ("_APr", "/few")
# What each kind of error is, and what helps against it.
ERRORS = {
    "missed": (
        "no detection is on the object",
        "Label more photos of the classes with a low recall; for small objects, try --tile.",
    ),
    "misnamed": (
        "found, but taken for another class",
        "Check the labels with `reot audit`, and merge classes that look like one.",
    ),
    "misplaced": (
        "the right class, in a box that overlaps it by under half",
        "Check that the boxes are drawn alike, and try a larger --image-size.",
    ),
    "false": (
        "a detection where no further object is labelled",
        "Look for objects that nobody has labelled, and add photos without any object.",
    ),
}


def summary_lines(scores: RunScores) -> list[str]:
    if not (names := scores.headlines):
        return ["No score is defined on these samples."]
    split = "validation" if scores.split == "val" else "test"
    lines = [f"On the {split} set, {title_of(names[0])} is {_figure(scores, names[0])}."]
    if rare := next((name for name in names if name.endswith(OF_RARE_CLASSES)), None):
        lines.append(f"On the rare classes it is {_figure(scores, rare)}.")
    lines += scores.caveats
    if weakest := [each for each in scores.classes if each.scored][:WEAKEST]:
        measure = "recall" if weakest[0].ap is None else "AP"
        listed = (
            f"{x.name!r} {100 * getattr(x, measure.lower()):.1f} (of {x.scored:,})" for x in weakest
        )
        lines.append(f"The weakest classes, by {measure}: {', '.join(listed)}.")
    return lines + advice(scores)


def next_command(scores: RunScores | None, run: Path) -> str:
    """One that works as it is written."""
    words, files = ["test", os.path.relpath(run)], scores and family_of(scores.cfg).files
    if scores and files and os.path.isfile(scores.example or ""):
        example = os.path.relpath(scores.example or "")
        words = ["predict", words[1], example, "--out", f"found{files.suffix}"]
    return shlex.join(["reot", *words])


def advice(scores: RunScores) -> list[str]:
    errors = scores.mistakes.get("errors", {})
    kind = max(errors, key=lambda kind: errors[kind]["gain"], default=None)
    if kind is None or errors[kind]["gain"] <= 0:
        return []
    return [f"Most is lost to {kind} objects. {ERRORS[kind][1]}"]


def _figure(scores: RunScores, name: str) -> str:
    shown = number_format(name, [scores.metrics[name]])
    ends = scores.interval(name)
    interval = f" (95% interval: {shown(ends[0])} to {shown(ends[1])})" if ends else ""
    return shown(scores.metrics[name]) + interval


def write_report(path: Path, scores: RunScores, model: str) -> None:
    """``model`` says which one was scored."""
    mistakes = dict(scores.mistakes)
    loader = with_test_set(scores.cfg).get(f"{scores.split}_dataloader") or {}
    write_html(
        path,
        "run.html",
        lines=summary_lines(scores),
        model=model,
        data=places_of(loader["dataset"]) if loader else [],
        metrics=[(title_of(name), _figure(scores, name)) for name in scores.headlines],
        mistakes=mistakes,
        classes=scores.classes,
        kinds=ERRORS,
        pairs=confused_pairs([(0, mistakes)], PAIRS) if mistakes else [],
        threshold_plot=threshold_plot({"": [(0, mistakes)]}, [""]),
        surest=gallery(mistakes.get("surest_errors", ())),
        rare_errors=gallery(mistakes.get("rare_errors", ())),
        photos=_with_pictures(mistakes.get("worst_photos", ())),
    )


def _with_pictures(photos: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    images = ((x, whole_photo(x["path"], x["size"], PHOTO_SIDE)) for x in photos)
    return [photo | {"url": as_jpeg_url(image)} for photo, image in images if image]


def places_of(outer: dict[str, Any], whole: bool = False) -> list[str]:
    """Where a dataset's samples come from. ``whole``: its wrappers leave none out."""
    return [
        ("" if whole or each is outer else "a part of ") + _place(each)
        for each in source_datasets(outer)
    ]


def _place(dataset: dict[str, Any]) -> str:
    inner = dataset.get("ann_file") or dataset.get("data_prefix")
    place = os.path.join(dataset.get("data_root") or "", inner if isinstance(inner, str) else "")
    part = f" ({dataset['split']})" if "split" in dataset else ""
    return (place.rstrip("/") or type_name(dataset)) + part
