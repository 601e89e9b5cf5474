"""Reads a CSV file as spreadsheets and people save it, and keeps each row's line number."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from reot_mm.errors import BadValue

from .text import read_lines

DELIMITERS = ",;\t"
TITLE_LINES = 50  # how far down the header may be


class Row(NamedTuple):
    line: int
    cells: list[str]  # as many as the header has, unless `fault` says otherwise
    fault: str = ""


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[Row]

    def column(self, name: str) -> int:
        """An exact name wins; otherwise letter case does not matter."""
        places = [i for i, each in enumerate(self.header) if each == name] or [
            i for i, each in enumerate(self.header) if each.casefold() == name.strip().casefold()
        ]
        if not places:
            raise BadValue(
                f"{self.path} has no column {name!r}. Its columns are {', '.join(self.header)}."
            )
        if len(places) > 1:
            raise BadValue(f"{self.path} has {len(places)} columns named {name!r}. Rename one.")
        return places[0]


def read_table(path: Path, columns: Sequence[str]) -> Table:
    """The header is the line that names the first of ``columns`` and most of the others."""
    lines = read_lines(path)
    start, delimiter = _find_header(path, lines, [name.strip().casefold() for name in columns])
    return table_from(path, lines, start, delimiter)


def table_from(
    path: Path, lines: list[str], start: int, delimiter: str, header: list[str] | None = None
) -> Table:
    """The line at ``start`` is the header, unless one is given."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    records, line = [], start + 1
    try:
        for cells in reader:
            records.append((line, [cell.strip() for cell in cells]))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise BadValue(f"{path}, line {line}: {error}. Check its quotation marks.") from None
    header = header or records.pop(0)[1]
    while not header[-1]:  # spreadsheets save columns that were once used
        header.pop()
    rows = [_fit(line, cells, len(header)) for line, cells in records if any(cells)]
    if not rows:
        raise BadValue(f"{path} has a header and no rows. Add one for each sample.")
    return Table(path, header, rows)


def cells_of(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _find_header(path: Path, lines: list[str], wanted: list[str]) -> tuple[int, str]:
    found = {}
    for start, line in enumerate(lines[:TITLE_LINES]):
        for delimiter in DELIMITERS:
            names = [cell.casefold() for cell in cells_of(line, delimiter)]
            if wanted[0] in names:
                found[start, delimiter] = (len(set(wanted) & set(names)), sum(map(bool, names)))
    if not found:
        first = next((line.strip() for line in lines if line.strip()), "")
        raise BadValue(
            f"{path} has no header with a column {wanted[0]!r}; it starts with {first[:100]!r}. "
            "Add a header, or check the column's name."
        )
    return max(found, key=found.__getitem__)


def _fit(line: int, cells: list[str], width: int) -> Row:
    # A stray delimiter moves a cell under the next name, where it may pass for a label.
    if len(cells) < width or any(cells[width:]):
        return Row(line, cells, f"has {len(cells)} cells, and the header {width}")
    return Row(line, cells[:width])
