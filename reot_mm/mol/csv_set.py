"""A chemist's own CSV file of SMILES and labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log

from reot_mm.engine.checks import check_choice

from .graphs import MISSING, SPLITS, Molecules
from .smiles import featurise, scaffold
from .splits import FRACTIONS, scaffold_split
from .table import Row, Table, read_table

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


class SmilesCSV(Molecules):
    """One split of a CSV file with a SMILES column and a label column for each task.

    Rows that cannot be used are left out, and each is logged with its line number.

    Args:
        ann_file: The file.
        split: ``'train'``, ``'val'`` or ``'test'``.
        label_columns: One name, or several. An empty cell is a missing label.
        classes: How the file spells the negative and the positive label, if not as 0 and 1.
        split_column: Names each row's split. Without it the split is by scaffold, into
            ``fractions`` drawn with ``seed``.
    """

    def __init__(
        self,
        ann_file: str,
        split: str,
        label_columns: str | Sequence[str],
        smiles_column: str = "smiles",
        classes: Sequence[str] = ("0", "1"),
        split_column: str | None = None,
        fractions: Sequence[float] = FRACTIONS,
        seed: int = 0,
    ) -> None:
        check_choice("split", split, SPLITS)
        tasks = (label_columns,) if isinstance(label_columns, str) else tuple(label_columns)
        names = tuple(map(str, classes))
        path = Path(ann_file)
        file = _read_once(
            path.resolve(), path.stat().st_mtime_ns, smiles_column, tasks, names, split_column
        )
        splits = file.given_splits or scaffold_split(file.scaffolds, fractions, seed)
        if not (chosen := [index for index, each in enumerate(splits) if each == split]):
            raise ValueError(
                f"The {split} split of {path} is empty. "
                + (
                    f"Write {split} in some rows of {split_column}."
                    if split_column
                    else f"It has {len(set(file.scaffolds))} scaffolds; give it a split_column."
                )
            )
        super().__init__([file.features[i] for i in chosen], file.labels[chosen], tasks, names)


@lru_cache(maxsize=1)  # the three splits share one reading; the time renews it
def _read_once(path: Path, modified: int, *settings: Any) -> LabelledFile:
    file = read_labelled(path, *settings)
    if file.faults:
        heading = f"{path}: {len(file.faults)} of {len(file.table.rows)} rows are left out."
        print_log("\n  ".join([heading, *file.faults]), "current", logging.WARNING)
    return file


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
        raise ValueError(
            f"Give at least one label column and two different classes; got {tasks} and {classes}."
        )
    table = read_table(path, [smiles_column, *tasks])
    smiles_at, *labels_at = map(table.column, [smiles_column, *tasks])
    split_at = [table.column(split_column)] if split_column else []
    rows, features, labels, splits, faults = [], [], [], [], []
    for row in table.rows:
        try:
            if row.fault:
                raise ValueError(row.fault)
            values = [_label(table, row, column, classes) for column in labels_at]
            if set(values) == {MISSING}:
                raise ValueError("has no label")
            graph = featurise(row.cells[smiles_at])
            splits += [_split(table, row, column) for column in split_at]
        except ValueError as error:
            if strict and isinstance(error, _UnknownValue):
                raise ValueError(f"{path}, line {row.line} {error}.") from None
            faults.append(f"line {row.line} {error}")
            continue
        rows.append(row)
        features.append(graph)
        labels.append(values)
    if not rows:
        raise ValueError(f"{path} has no usable row: {faults[0]}.")
    smiles = [row.cells[smiles_at] for row in rows]
    return LabelledFile(table, rows, smiles, features, np.array(labels), splits, faults)


class _UnknownValue(ValueError):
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
        f"{classes[1]} or empty. Mend it, or name your two labels as `classes`"
    )


def _split(table: Table, row: Row, column: int) -> str:
    if (name := row.cells[column].casefold()) not in SPLIT_NAMES:
        raise _UnknownValue(
            f"has {table.header[column]} {row.cells[column]!r}. Write train, val or test"
        )
    return SPLIT_NAMES[name]
