from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_reader, flags
from .data_arguments import add_data_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: work_dirs/NAME-audit")
    parser.add_argument("--force", action="store_true", help="overwrite an earlier audit there")
    add_reader(parser)


def run(arguments: Namespace) -> None:
    from reot_mm.api import audit
    from reot_mm.reports.audit import AUDIT, describe_audit

    out = arguments.out or Path("work_dirs", f"{arguments.path.resolve().stem}-audit")
    print(*describe_audit(audit(**flags(arguments, "out"), out=out)), sep="\n")
    print(
        f"Wrote {out / AUDIT.table} and {out / AUDIT.page}. Decide in that page or in that list, "
        "and give the file to `reot init --decisions`."
    )
