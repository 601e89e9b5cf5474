"""A chemist's own CSV file of SMILES and labels."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from reot_mm.checks import check_choice, warn
from reot_mm.data.labelled_smiles import LabelledFile, read_labelled
from reot_mm.data.scaffold_split import FRACTIONS, scaffold_split
from reot_mm.data.survey import SPLITS
from reot_mm.errors import BadValue

from .graphs import Molecules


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
        if split_column and (tuple(fractions), seed) != (FRACTIONS, 0):
            warn(f"SmilesCSV ignores fractions and seed, since {split_column} names the splits.")
        tasks = (label_columns,) if isinstance(label_columns, str) else tuple(label_columns)
        names = tuple(map(str, classes))
        path = Path(ann_file)
        file = _read_once(
            path.resolve(), path.stat().st_mtime_ns, smiles_column, tasks, names, split_column
        )
        splits = file.given_splits or scaffold_split(file.scaffolds, fractions, seed)
        if not (chosen := [index for index, each in enumerate(splits) if each == split]):
            raise BadValue(
                f"The {split} split of {path} is empty. "
                + (
                    f"Write {split} in some rows of {split_column}."
                    if split_column
                    else f"It has {len(set(file.scaffolds))} scaffolds; give it a split_column."
                )
            )
        super().__init__([file.features[i] for i in chosen], file.labels[chosen], tasks, names)
        self._file, self._rows = file, chosen

    @cached_property
    def scaffolds(self) -> list[str]:
        return [self._file.scaffolds[row] for row in self._rows]


@lru_cache(maxsize=1)  # the three splits share one reading; the time renews it
def _read_once(path: Path, modified: int, *settings: Any) -> LabelledFile:
    file = read_labelled(path, *settings)
    if file.faults:
        heading = f"{path}: {len(file.faults)} of {len(file.table.rows)} rows are left out."
        warn("\n  ".join([heading, *file.faults]))
    return file
