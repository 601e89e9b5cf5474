import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

import reot_mm

from .arguments import add_reader, flags
from .data_arguments import add_decisions


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, help="a folder or a list of images; or a COCO file of objects to name"
    )
    parser.add_argument("--names", nargs="+", default=[], metavar="NAME", help="of the classes")
    parser.add_argument(
        "--examples",
        type=Path,
        metavar="DATA",
        help="labelled data, beside names or in their place",
    )
    parser.add_argument(
        "--weights", type=Path, metavar="RUN", help="a trained detector, which finds the objects"
    )
    add_decisions(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: work_dirs/NAME-labels")
    parser.add_argument("--force", action="store_true", help="overwrite an earlier draft there")
    parser.add_argument(
        "--images", type=Path, metavar="FOLDER", help="that of a file's images, if it is not found"
    )
    add_reader(parser)


def run(arguments: Namespace) -> None:
    from reot_mm.reports.drafts import describe_drafts
    from reot_mm.reports.survey import print_faults, print_notes
    from reot_mm.workflows.progress import plain_console

    out = arguments.out or Path("work_dirs", f"{arguments.path.resolve().stem}-labels")
    drafts = reot_mm.label(**flags(arguments, "out"), out=out)
    if drafts.to_review.faults:
        print_faults(drafts.to_review.faults, plain_console())
    print_notes(drafts.notes, plain_console())
    labels, page, table = map(os.path.relpath, drafts.files)
    print(describe_drafts(drafts))
    print(f"Correct them in {page} or in {table}, and run this again with --decisions. Then:")
    print(f"  reot init {shlex.quote(labels)}")
