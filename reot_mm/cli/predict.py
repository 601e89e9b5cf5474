from argparse import ArgumentParser, Namespace
from pathlib import Path

from reot_mm.errors import ExistingFile
from reot_mm.tasks import task_of

from .arguments import add_trained_model, trained_config


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument("molecules", type=Path, help="a CSV file with a header")
    parser.add_argument("--out", type=Path, help="default: MOLECULES-scored.csv, beside it")
    parser.add_argument("--smiles-column", default="smiles", help="default: %(default)s")


def run(arguments: Namespace) -> None:
    source, cfg = arguments.molecules, trained_config(arguments)
    out = arguments.out or source.with_name(f"{source.stem}-scored.csv")
    if out.exists():
        raise ExistingFile(f"{out} exists, and is never overwritten. Give another --out.")
    flags = {"smiles_column": arguments.smiles_column}
    print(f"Wrote {out}: {task_of(cfg).predict(cfg, arguments.checkpoint, source, out, **flags)}")
