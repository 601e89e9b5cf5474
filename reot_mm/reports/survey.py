"""Class counts on the terminal, and as a plot."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reot_mm.data.rarity import rare_limit
from reot_mm.files import write_figure

from .figures import can_draw, plain_figure

ENDS = 12  # classes shown at each end of a long table
LISTED = 20  # names or faults in a list


def print_survey(survey: dict[str, Any], console: Console) -> None:
    counts, splits = survey["counts"], survey["splits"]
    unit = survey["unit"].replace("molecules", "labels")  # a molecule may have several
    for name, split in splits.items():
        console.print(f"{name}: {sum(split['counts'].values()):,} {unit} in {split['path']}")
    ranked = sorted(counts, key=counts.get, reverse=True)
    table = Table("class", box=box.SIMPLE_HEAD)
    for name in splits:
        table.add_column(name, justify="right")
    for rank, name in enumerate(ranked):
        if rank < ENDS or rank >= len(ranked) - ENDS:
            cells = (f"{split['counts'][name]:,}" for split in splits.values())
            table.add_row(Text(_printable(name)), *cells)
        elif rank == ENDS:
            table.add_row(f"({len(ranked) - 2 * ENDS:,} more)")
    console.print(table)
    if survey["imbalance"]:
        console.print(f"{len(counts):,} classes; largest over smallest: {survey['imbalance']:,.1f}")
    limit = rare_limit(survey["unit"])
    rare = f"in at most {limit} training photos"
    rare = rare if unit == "objects" else f"with under {limit + 1} training {unit}"
    _print_names(console, f"Rare, {rare}", survey["rare"])
    for name, missing in survey["missing"].items():
        _print_names(console, f"Missing from {name}", missing)
    print_notes(survey["notes"], console)
    print_faults(survey["faults"], console)


def print_notes(notes: list[str], console: Console) -> None:
    for note in notes[:LISTED]:
        console.print(f"{_printable(note)}.")
    if len(notes) > LISTED:
        console.print("`reot inspect --json` has more such notes.")


def print_faults(faults: list[str], console: Console) -> None:
    console.print(f"Faults: {len(faults):,}" if faults else "No faults.")
    for fault in faults[:LISTED]:
        console.print(f"  {_printable(fault)}")
    if len(faults) > LISTED:
        console.print("  `reot inspect --json` lists them all.")


def _print_names(console: Console, title: str, names: list[str]) -> None:
    if names:
        more = ", ..." if len(names) > LISTED else ""
        console.print(f"{title} ({len(names):,}): {_printable(', '.join(names[:LISTED]))}{more}")


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def draw_counts(survey: dict[str, Any], path: Path) -> None:
    ranked = sorted(survey["counts"], key=survey["counts"].get, reverse=True)
    with plain_figure(8, 4.5) as figure:
        axes = figure.subplots()
        for name, split in survey["splits"].items():
            counts = [split["counts"][each] for each in ranked]
            axes.plot(
                range(1, len(ranked) + 1), counts, ".-" if name == "train" else ".", label=name
            )
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.set(xlabel="classes, from the largest in training", ylabel="count", ylim=(-0.2, None))
        if len(ranked) <= 30:
            labels = [
                name[:25] if can_draw(name) else f"no. {rank}"
                for rank, name in enumerate(ranked, 1)
            ]
            if not all(map(can_draw, ranked)):
                axes.set_title(
                    "A name that this font cannot draw is shown by its rank", size="small"
                )
            axes.set_xticks(range(1, len(ranked) + 1), labels, rotation=45, ha="right")
        axes.legend()
        write_figure(path, figure, dpi=120)
