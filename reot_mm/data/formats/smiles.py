"""A CSV file of molecules."""

from collections import Counter
from pathlib import Path

from reot_mm.data.ledger import Ledger
from reot_mm.data.survey import Source, Split, Survey, split_paths
from reot_mm.environment import MOLECULE_LIBRARIES, require
from reot_mm.errors import BadValue

TITLE = "a CSV of SMILES"
FLAGS = ("label", "smiles_column", "classes", "split_column")


def recognises(path: Path, source: Source) -> bool:
    return bool(source.label) or path.suffix.lower() in (".csv", ".tsv")


def holds_labels(file: Path) -> bool:
    return False  # molecules are in one file, which the user names


def survey(path: Path, source: Source, ledger: Ledger) -> Survey:
    require(*MOLECULE_LIBRARIES, purpose="Reading SMILES")
    from reot_mm.data.labelled_smiles import read_labelled
    from reot_mm.data.scaffold_split import scaffold_split
    from reot_mm.data.table import read_table

    if source.val:
        raise BadValue("Molecules are split within one file. Use --split-column, not --val.")
    if not source.label:
        columns = ", ".join(read_table(path, [source.smiles_column]).header)
        raise BadValue(f"Name the labels' column with --label. {path} has {columns}.")
    file = read_labelled(
        path, source.smiles_column, source.label, source.classes, source.split_column, strict=False
    )
    dataset = {"type": "SmilesCSV", "ann_file": str(path), "label_columns": list(source.label)}
    for key in ("smiles_column", "classes", "split_column"):
        if getattr(source, key) != getattr(Source, key):
            dataset[key] = getattr(source, key)
    names = {
        (task, label): f"{column}={name}" if len(source.label) > 1 else name
        for task, column in enumerate(source.label)
        for label, name in enumerate(source.classes)
    }
    placed = file.given_splits or scaffold_split(file.scaffolds)
    splits: dict[str, Split] = {
        name: Split(path, Counter(), dataset | {"split": name})
        for name in ("train", "val", "test")
        if name == "train" or name in placed
    }
    for split, labels in zip(placed, file.labels.tolist(), strict=True):
        splits[split].counts.update(names[key] for key in enumerate(labels) if key in names)
    ledger.open(path)
    ledger.faults += [f"{path}: {fault}" for fault in file.faults]
    ledger.faults += [
        f"{other} is not read. Put all molecules in one file, and give --split-column"
        for name, other in split_paths(path, None).items()
        if name != "train"
    ]
    return Survey("smiles", "molecules", list(names.values()), splits)
