"""A comparison as a table: on the terminal, and as Markdown, CSV, JSON and HTML."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reot_mm.data.spreadsheet import write_csv
from reot_mm.errors import BadValue
from reot_mm.files import write_json, write_text
from reot_mm.metrics.names import headline_metrics, matching
from reot_mm.tasks import FAMILIES
from reot_mm.workflows.compare.comparison import Comparison
from reot_mm.workflows.compare.summary import CONFIDENCE, Row

from .numbers import change_text, images_only, number_format
from .page import write_page
from .run import REPORT, write_report
from .verdict import verdict


def choose_metrics(rows: Sequence[Row], wanted: Sequence[str] | None) -> list[str]:
    """Full metric names. ``wanted`` ones may leave out their prefix."""
    names = list(dict.fromkeys(row.metric for row in rows))
    for short in wanted or ():
        if names and not matching(names, [short]):
            raise BadValue(
                f"The runs have no metric {short!r}. They have {', '.join(names[-30:])}. They are "
                "kept, so the command with other --metrics answers at once."
            )
    groups = (group for family in FAMILIES for group in family.headlines)
    chosen = matching(names, wanted) if wanted else headline_metrics(names, groups)
    defined = {row.metric for row in rows if row.runs}
    if _is_uniform(rows):
        defined.discard("accuracy/balanced")
    return [name for name in chosen if wanted or name in defined]


def _is_uniform(rows: Sequence[Row]) -> bool:
    """Whether balanced accuracy would only repeat top-1."""
    means = {(row.method, row.metric): row.mean or 0 for row in rows}
    return all(
        math.isclose(mean, means.get((method, "accuracy/top1"), -1))
        for (method, metric), mean in means.items()
        if metric == "accuracy/balanced"
    )


def table_cells(summary: Sequence[Row], wanted: Sequence[str] | None) -> list[list[str]]:
    """The header, then for each method its means and, below them, its differences."""
    rows = {(row.method, row.metric): row for row in summary}
    metrics, methods = (
        choose_metrics(summary, wanted),
        list(dict.fromkeys(row.method for row in summary)),
    )
    short = [metric.rpartition("/")[2] for metric in metrics]
    cells = [["", "seeds", *(short if len(set(short)) == len(short) else metrics)]]
    formats = [number_format(m, [rows[method, m].mean for method in methods]) for m in metrics]
    for index, method in enumerate(methods):
        shown, every = (
            [rows[method, m] for m in metrics],
            [row for row in summary if row.method == method],
        )
        cells.append([method, str(max(row.runs for row in every)), *map(_mean, shown, formats)])
        if index > 0:
            cells.append(
                [
                    "↳ change",
                    str(max(row.pairs for row in every)),
                    *map(change_text, shown, formats),
                ]
            )
    return cells


def _mean(row: Row, shown: Callable[..., str]) -> str:
    if row.mean is None:
        return "n/a"
    return shown(row.mean) + ("" if row.sd is None else f" ± {shown(row.sd)}")


def _legend(comparison: Comparison) -> str:
    scored = f"the {comparison.split} set"
    if comparison.test_is_val:
        scored = "the validation set, which is also the config's test set"
    covered = "seeds and the choice of images" if comparison.covers_images else "seeds"
    results = [run.result() or {} for run in comparison.runs if comparison.folds]
    if comparison.folds:
        pooled = all(each.get("pooled", True) for each in results)
        scored = f"{comparison.folds} folds, which each seed draws anew; "
        scored += (
            "their predictions are scored as one set" if pooled else "their scores are averaged"
        )
    sentences = [
        f"Mean ± standard deviation over seeds, on {scored}. AP, F1, ROC-AUC and accuracy are in "
        "percent. Change: the difference from the first row, paired by seed, with a "
        f"{CONFIDENCE:.0%} interval that covers {covered}. If an interval includes 0, the runs "
        "show no winner."
    ]
    if any(map(images_only, comparison.rows)):
        sentences.append("†: one seed, so the interval covers only the images and is too narrow.")
    elif any(row.pairs == 1 for row in comparison.rows):
        sentences.append("One seed gives no interval.")
    if unscored := max((each.get("unscored_folds", 0) for each in results), default=0):
        sentences.append(
            f"Up to {unscored} of the {comparison.folds} folds lack a class, so their samples are "
            "in NO SCORE. Lower --folds."
        )
    sentences.extend(dict.fromkeys(y for x in comparison.runs for y in x.caveats(comparison.split)))
    if older := list(dict.fromkeys(run.method for run in comparison.runs if not run.files_checked)):
        sentences.append(
            "From an earlier release, and so unchecked for images and labels that have since "
            f"changed, and with pooled AP under the limit per image: {', '.join(older)}."
        )
    if failed := "; ".join(f"{run.method}, seed {run.seed}" for run in comparison.failed):
        sentences.append(f"FAILED and left out: {failed}.")
    return " ".join(sentences)


def print_comparison(
    comparison: Comparison, metrics: Sequence[str] | None = None, console: Console | None = None
) -> None:
    console = console or Console()
    if not console.is_terminal:  # a log has no edge to wrap at
        console.width = 200
    header, *body = table_cells(comparison.rows, metrics)
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for cells in body:
        table.add_row(*map(Text, cells))
    console.print(table, Text(_legend(comparison)))
    console.print(Text(verdict(comparison.rows, choose_metrics(comparison.rows, metrics))))


def write_comparison(
    comparison: Comparison, folder: Path, metrics: Sequence[str] | None = None
) -> None:
    """comparison.json and .csv hold every metric; comparison.md and .html hold the chosen ones."""
    write_json(folder / "comparison.json", comparison.to_dict())
    header = Row("", "", 0, None, None).stored()
    write_csv(folder / "comparison.csv", [header, *map(astuple, comparison.rows)], "utf-8-sig")
    write_text(folder / "comparison.md", markdown_report(comparison, metrics))
    cells, chosen = (
        table_cells(comparison.rows, metrics),
        choose_metrics(comparison.rows, metrics),
    )
    write_page(comparison, cells, _legend(comparison), chosen, folder / "comparison.html")
    for run in (run for run in comparison.runs if not (run.folder / REPORT).exists()):
        if scores := run.scores(comparison.split):
            write_report(run.folder / REPORT, scores, f"{run.method}, with seed {run.seed}.")


def markdown_report(comparison: Comparison, metrics: Sequence[str] | None = None) -> str:
    return f"{markdown_table(comparison.rows, metrics)}\n{_markdown_text(_legend(comparison))}\n"


def markdown_table(rows: Sequence[Row], metrics: Sequence[str] | None = None) -> str:
    header, *body = table_cells(rows, metrics)
    lines = [map(_markdown_text, header), ["---"] * len(header)]
    lines += [[_markdown_text(cells[0]), *cells[1:]] for cells in body]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _markdown_text(text: str) -> str:
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\|*`<\[&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
