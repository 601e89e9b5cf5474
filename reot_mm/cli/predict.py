import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from reot_mm.environment import MOLECULE_LIBRARIES, require
from reot_mm.reports.spreadsheet import write_csv

from .arguments import add_trained_model, trained_config


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument("molecules", type=Path, help="a CSV file with a header")
    parser.add_argument("--out", type=Path, help="default: MOLECULES-scored.csv, beside it")
    parser.add_argument("--smiles-column", default="smiles", help="default: %(default)s")


def run(arguments: Namespace) -> None:
    require(*MOLECULE_LIBRARIES, purpose="Scoring molecules")
    from reot_mm.mol.predict import predict_file

    source = arguments.molecules
    out = arguments.out or source.with_name(f"{source.stem}-scored.csv")
    if out.exists():
        raise FileExistsError(f"{out} exists, and is never overwritten. Give another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    header, rows, faults = predict_file(
        trained_config(arguments), arguments.checkpoint, source, arguments.smiles_column
    )
    write_csv(out, [header, *rows])
    for fault in faults:
        print(f"{source}: {fault}", file=sys.stderr)
    print(f"Wrote {out}: {len(rows) - len(faults)} of {len(rows)} rows have probabilities.")
