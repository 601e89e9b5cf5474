"""One model's scores before and after a change."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reot_mm.checks import is_number
from reot_mm.workflows.compare.summary import summarise

from .comparison import choose_metrics
from .numbers import direction, number_format


def print_before_after(before: dict[str, float], after: dict[str, float]) -> None:
    rows = summarise({"before": {0: {k: v for k, v in before.items() if is_number(v)}}})
    table = Table("test set", "before", "after", "change", box=box.SIMPLE_HEAD)
    for name in choose_metrics(rows, None):
        old, new = before[name], after[name]
        shown = number_format(name, [old, new])
        table.add_row(
            Text(name), shown(old), shown(new), shown(new - old, "+") + direction(name, new - old)
        )
    Console().print(table)
