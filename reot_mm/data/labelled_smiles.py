"""Reads a CSV file of SMILES and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reot_mm.data.table import Table
from reot_mm.errors import BadValue

from .counts import MISSING
from .molecules import featurise, scaffold
from .table import Row, read_table

NO_LABEL = ("", "na", "n/a", "nan", "#n/a")
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | {
    name: "val" for name in ("val", "valid", "validation")
}


@dataclass(frozen=True)
class LabelledFile:
    """The usable rows of a file, and what is wrong with the others."""

    table: Table
    rows: list[Row]
    smiles: list[str]
    features: list[dict[str, Any]]
    labels: np.ndarray
    given_splits: list[str]  # empty without a split column
    faults: list[str]

    @cached_property
    def scaffolds(self) -> list[str]:
        return list(map(scaffold, self.smiles))


def read_labelled(
    path: Path,
    smiles_column: str,
    tasks: Sequence[str],
    classes: Sequence[str] = ("0", "1"),
    split_column: str | None = None,
    strict: bool = True,
) -> LabelledFile:
    """If ``strict``, an unknown label or split is refused: it may be a whole class, misspelt."""
    if not tasks or len({name.casefold() for name in classes}) != 2 or len(classes) != 2:
        raise BadValue(
            f"Give at least one label column and two different classes; got {tasks} and {classes}."
        )
    table = read_table(path, [smiles_column, *tasks])
    smiles_at, *labels_at = map(table.column, [smiles_column, *tasks])
    split_at = [table.column(split_column)] if split_column else []
    rows, features, labels, splits, faults = [], [], [], [], []
    for row in table.rows:
        try:
            if row.fault:
                raise BadValue(row.fault)
            values = [_label(table, row, column, classes) for column in labels_at]
            if set(values) == {MISSING}:
                raise BadValue("has no label")
            graph = featurise(row.cells[smiles_at])
            splits += [_split(table, row, column) for column in split_at]
        except ValueError as error:
            if strict and isinstance(error, _UnknownValue):
                raise BadValue(f"{path}, line {row.line} {error}.") from None
            faults.append(f"line {row.line} {error}")
            continue
        rows.append(row)
        features.append(graph)
        labels.append(values)
    if not rows:
        raise BadValue(f"{path} has no usable row: {faults[0]}.")
    smiles = [row.cells[smiles_at] for row in rows]
    return LabelledFile(table, rows, smiles, features, np.array(labels), splits, faults)


class _UnknownValue(BadValue):
    pass


def _label(table: Table, row: Row, column: int, classes: Sequence[str]) -> int:
    text = row.cells[column].casefold()
    spellings = {name.casefold(): label for label, name in enumerate(classes)}
    if tuple(classes) == ("0", "1"):
        spellings |= {"false": 0, "true": 1}
        whole, _, decimals = text.replace(",", ".").partition(".")
        text = whole if whole and not decimals.strip("0") else text
    if text in spellings:
        return spellings[text]
    if text in NO_LABEL:
        return MISSING
    raise _UnknownValue(
        f"has {table.header[column]} {row.cells[column]!r}, but a label is {classes[0]}, "
        f"{classes[1]} or empty. Fix it, or name your two labels as `classes`"
    )


def _split(table: Table, row: Row, column: int) -> str:
    if (name := row.cells[column].casefold()) not in SPLIT_NAMES:
        raise _UnknownValue(
            f"has {table.header[column]} {row.cells[column]!r}. Write train, val or test"
        )
    return SPLIT_NAMES[name]
