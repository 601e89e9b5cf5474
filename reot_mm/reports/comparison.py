"""A comparison as a table: on the terminal, and as Markdown, CSV, JSON and HTML."""

import math
import re
from collections.abc import Sequence
from dataclasses import astuple, fields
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
from reot_mm.workflows.compare.summary import CONFIDENCE, Row, Scores, summarise

from .page import write_page


def choose_metrics(rows: Sequence[Row], wanted: Sequence[str] | None) -> list[str]:
    """Full metric names. ``wanted`` ones may leave out their prefix."""
    names = list(dict.fromkeys(row.metric for row in rows))
    for short in wanted or ():
        if names and not matching(names, [short]):
            raise BadValue(
                f"The runs have no metric {short!r}. They have {', '.join(names[-30:])}. They are "
                "kept, so the command with other --metrics answers at once."
            )
    groups = (group for task in FAMILIES for group in task.headlines)
    chosen = matching(names, wanted) if wanted else headline_metrics(names, groups)
    defined = {row.metric for row in rows if row.runs}
    if _is_uniform(rows):
        defined.discard("accuracy/balanced")
    return [name for name in chosen if wanted or name in defined]


def _is_uniform(rows: Sequence[Row]) -> bool:
    """Whether balanced accuracy would only repeat top-1."""
    means = {(row.arm, row.metric): row.mean or 0 for row in rows}
    return all(
        math.isclose(mean, means.get((arm, "accuracy/top1"), -1))
        for (arm, metric), mean in means.items()
        if metric == "accuracy/balanced"
    )


def table_cells(scores: Scores, wanted: Sequence[str] | None) -> list[list[str]]:
    """The header, then for each arm its means and, below them, its differences."""
    rows = {(row.arm, row.metric): row for row in summarise(scores)}
    metrics = choose_metrics(list(rows.values()), wanted)
    short = [metric.rpartition("/")[2] for metric in metrics]
    cells = [["", "seeds", *(short if len(set(short)) == len(short) else metrics)]]
    digits = {
        metric: 2 if any(abs(rows[arm, metric].mean or 0) > 1 for arm in scores) else 3
        for metric in metrics
    }
    baseline = next(iter(scores.values()))
    for index, (arm, seeds) in enumerate(scores.items()):
        cells.append([arm, str(len(seeds)), *(_mean(rows[arm, m], digits[m]) for m in metrics)])
        if index > 0:
            pairs = str(len(seeds.keys() & baseline.keys()))
            cells.append(["↳ gain", pairs, *(_gain(rows[arm, m], digits[m]) for m in metrics)])
    return cells


def _mean(row: Row, digits: int) -> str:
    if row.mean is None:
        return "n/a"
    return f"{row.mean:.{digits}f}" + ("" if row.sd is None else f" ± {row.sd:.{digits}f}")


def _gain(row: Row, digits: int) -> str:
    if row.difference is None:
        return "n/a"
    interval = "" if row.low is None else f" [{row.low:+.{digits}f}, {row.high:+.{digits}f}]"
    return f"{row.difference:+.{digits}f}{interval}"


def _legend(comparison: Comparison) -> str:
    legend = (
        f"Mean ± standard deviation over seeds, on the {comparison.split} set. Gain: the "
        f"difference from the first row, paired by seed, with its {CONFIDENCE:.0%} t interval. "
        "An interval that holds 0 shows no winner; one seed gives no interval."
    )
    failed = "; ".join(f"{run.arm}, seed {run.seed}" for run in comparison.failed)
    return legend + (f" FAILED and left out: {failed}." if failed else "")


def print_comparison(
    comparison: Comparison, metrics: Sequence[str] | None = None, console: Console | None = None
) -> None:
    console = console or Console()
    if not console.is_terminal:  # a log has no edge to wrap at
        console.width = 200
    header, *body = table_cells(comparison.scores, metrics)
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for cells in body:
        table.add_row(*map(Text, cells))
    console.print(table, Text(_legend(comparison)))


def write_comparison(
    comparison: Comparison, folder: Path, metrics: Sequence[str] | None = None
) -> None:
    """comparison.json and .csv hold every metric; comparison.md and .html hold the chosen ones."""
    write_json(folder / "comparison.json", comparison.to_dict())
    header = [field.name for field in fields(Row)]
    write_csv(folder / "comparison.csv", [header, *map(astuple, comparison.rows)])
    table = markdown_table(comparison.scores, metrics)
    legend = _markdown_text(_legend(comparison))
    write_text(folder / "comparison.md", f"{table}\n{legend}\n")
    cells, chosen = (
        table_cells(comparison.scores, metrics),
        choose_metrics(comparison.rows, metrics),
    )
    write_page(comparison, cells, _legend(comparison), chosen, folder / "comparison.html")


def markdown_table(scores: Scores, metrics: Sequence[str] | None = None) -> str:
    header, *body = table_cells(scores, metrics)
    lines = [map(_markdown_text, header), ["---"] * len(header)]
    lines += [[_markdown_text(cells[0]), *cells[1:]] for cells in body]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _markdown_text(text: str) -> str:
    # An underscore inside a word is no emphasis.
    return re.sub(r"[\\|*`<\[&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
