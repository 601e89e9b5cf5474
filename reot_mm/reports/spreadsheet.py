"""CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    partial = path.with_name(f"{path.name}.partial")
    # With the byte-order mark, Excel reads accents.
    with partial.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)
    partial.replace(path)


def _as_text(value: object) -> object:
    if not isinstance(value, str) or NUMBER.fullmatch(value):
        return value
    return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
