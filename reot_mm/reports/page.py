"""A comparison as one self-contained HTML page."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reot_mm.metrics.names import is_fraction
from reot_mm.runtime.configs import with_test_set
from reot_mm.workflows.compare.comparison import Comparison
from reot_mm.workflows.compare.folds import pooled_datasets
from reot_mm.workflows.compare.runs import Run

from .figures import as_data_url, plain_figure
from .mistakes import ByMethod, confused_pairs, gallery, threshold_plot
from .run import places_of
from .templates import write_html
from .trade_off import STRENGTHS, trade_off_plot, trade_offs
from .verdict import title_of, verdict

MOVERS = 8  # classes listed as having gained most, and lost most
BINS = 8  # of class count, for the mean line


def write_page(
    comparison: Comparison, cells: list[list[str]], legend: str, metrics: Sequence[str], path: Path
) -> None:
    """``cells`` are the table, and ``metrics`` the full names of its columns."""
    results = [result for run in comparison.runs if (result := run.result())]
    counts: dict[str, int] = next((each["classes"] for each in results if each.get("classes")), {})
    measure, by_class = _class_scores(comparison, counts)
    methods = list(comparison.scores)
    trainings = [each for run in comparison.runs for each in run.trainings()]
    logs = {method: [_log(run) for run in trainings if run.method == method] for method in methods}
    by_strength = trade_offs(comparison)
    curves = {"Training loss": "loss", "Lambda": "lam"} | {
        f"Validation {title_of(m)}": m for m in metrics[:1]
    }
    mistakes: ByMethod = defaultdict(list)
    for run in comparison.runs:
        if run.result() and (found := run.mistakes(comparison.split)):
            mistakes[run.method].append((run.seed, found))
    examples = next((runs[0][1]["examples"] for runs in mistakes.values()), None)
    write_html(
        path,
        "page.html",
        verdict=verdict(comparison.rows, metrics),
        data=_data(comparison),
        checkpoints=[(run, _shown_checkpoint(run)) for run in trainings],
        strengths=STRENGTHS,
        trade_offs=by_strength,
        trade_off_plot=trade_off_plot(by_strength, methods) if by_strength else None,
        examples=examples,
        threshold_plot=threshold_plot(mistakes, methods),
        errors={
            method: (confused_pairs(runs), *runs[0], gallery(runs[0][1]["rare_errors"]))
            for method, runs in mistakes.items()
        },
        cells=cells,
        legend=legend,
        baseline=methods[0],
        measure=measure,
        class_plot=_class_plot(by_class, counts, measure, methods) if by_class else None,
        movers={
            method: _movers(by_class, methods[0], method, counts)
            for method in methods[1:]
            if method in by_class
        },
        curves={title: url for title, key in curves.items() if (url := _curve(logs, key))},
        machines=sorted(
            {", ".join(f"{k} {v}" for k, v in each["machine"].items()) for each in results}
        ),
    )


def _data(comparison: Comparison) -> dict[str, str]:
    """Where the samples that were trained on, and those that were scored, come from."""
    places: dict[str, list[str]] = defaultdict(list)
    for run in comparison.runs:
        cfg = with_test_set(run.cfg)
        if comparison.folds:
            sets = [("Folds of", each) for each in pooled_datasets(run.plan)]
        else:
            splits = {"Trained on": "train", "Scored on": comparison.split}
            loaders = {title: cfg.get(f"{split}_dataloader") for title, split in splits.items()}
            sets = [(title, loader["dataset"]) for title, loader in loaders.items() if loader]
        for title, outer in sets:
            places[title] += places_of(outer, whole=title == "Trained on")
    return {title: ", ".join(dict.fromkeys(names)) for title, names in places.items()}


def _shown_checkpoint(run: Run) -> str:
    if not run.result():
        return "failed"
    path = run.checkpoint()
    return f"runs/{run.folder.name}/{path.name if path else ' (no checkpoint is kept)'}"


def _class_scores(
    comparison: Comparison, counts: dict[str, int]
) -> tuple[str, dict[str, dict[str, float]]]:
    """What is measured; and for each method and class, its mean over the seeds in percent."""
    measure, by_class = "", defaultdict[str, dict[str, float]](dict)
    for row in comparison.rows:
        prefix, _, key = row.metric.partition("/")
        is_recall = key.startswith("recall/")
        name = key.removeprefix("recall/") if is_recall else key.removesuffix("_precision")
        if name != key and name in counts and row.mean is not None:
            measure = "recall" if is_recall else "AP"
            in_percent = is_recall and prefix != "molecule"
            by_class[row.method][name] = row.mean * (1 if in_percent else 100)
    return measure, by_class


def _class_plot(
    by_class: dict[str, dict[str, float]], counts: dict[str, int], measure: str, methods: list[str]
) -> str:
    with plain_figure(9, 4.2) as figure:
        axes, lines = figure.subplots(), {}
        for method, scores in by_class.items():
            sizes, values = (
                np.array([counts[name] for name in scores]),
                np.array([*scores.values()]),
            )
            logs, colour = np.log1p(sizes), f"C{methods.index(method)}"
            bins = np.digitize(logs, np.linspace(logs.min(), logs.max(), BINS + 1)[1:-1])
            axes.scatter(sizes, values, s=14, alpha=0.35, color=colour, linewidths=0)
            means = [(sizes[bins == i].mean(), values[bins == i].mean()) for i in np.unique(bins)]
            (lines[method],) = axes.plot(*zip(*means, strict=True), color=colour)
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        present = [counts[name] for scores in by_class.values() for name in scores]
        axes.set_xlim(0.8 * min(present) - 0.1, 1.25 * max(present) + 0.1)
        axes.set(xlabel="training samples of the class", ylabel=f"{measure}, %")
        axes.legend(lines.values(), [f" {method}" for method in lines])  # a leading _ would hide it
        return as_data_url(figure)


def _movers(
    by_class: dict[str, dict[str, float]], baseline: str, method: str, counts: dict[str, int]
) -> dict[str, list[tuple[str, int, float, float]]]:
    before, after = by_class.get(baseline, {}), by_class[method]
    rows = [(name, counts[name], before[name], after[name]) for name in after if name in before]
    rows.sort(key=lambda row: row[2] - row[3])
    return {
        "Gained most": [row for row in rows if row[3] > row[2]][:MOVERS],
        "Lost most": [row for row in reversed(rows) if row[3] < row[2]][:MOVERS],
        "Every class": sorted(rows, key=lambda row: row[1]),
    }


def _log(run: Run) -> list[dict[str, Any]]:
    """Its lines, such that the last of a step counts: the latest attempt's first.

    Scoring the best epoch logs the last step again. A killed run may have left half a line.
    """
    paths = sorted(run.folder.glob("*/vis_data/scalars.json")) if run.result() else []
    lines = (line for path in paths for line in path.read_text().splitlines()[::-1])
    return [json.loads(line) for line in lines if line.endswith("}")]


def _curve(logs: dict[str, list[list[dict[str, Any]]]], key: str) -> str | None:
    with plain_figure(4.6, 3.2) as figure:
        axes, lines = figure.subplots(), {}
        for index, (method, runs) in enumerate(logs.items()):
            by_step = defaultdict(list)
            for log in runs:
                for step, value in {line["step"]: line[key] for line in log if key in line}.items():
                    by_step[step].append(value)
            if steps := sorted(by_step):
                scale = 100 if is_fraction(key) else 1
                means = [scale * statistics.fmean(by_step[step]) for step in steps]
                (lines[method],) = axes.plot(
                    steps, means, ".-" if len(steps) < 30 else "-", color=f"C{index}"
                )
        if not any(len(line.get_xydata()) > 1 for line in lines.values()):  # type: ignore[arg-type]
            return None
        axes.set_xlabel("iteration" if key in ("loss", "lam") else "epoch, or iteration")
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        if key == "lam":
            axes.set_ylim(-0.05, 1.05)
        axes.legend(lines.values(), [f" {method}" for method in lines], fontsize="small")
        return as_data_url(figure)
