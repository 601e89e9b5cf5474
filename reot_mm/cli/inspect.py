import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import flags
from .data_arguments import add_data_arguments

COPIES_LISTED = 10


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print only JSON, with every fault")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="default: NAME-classes.png; none with --json"
    )


def run(arguments: Namespace) -> None:
    from reot_mm.api import inspect
    from reot_mm.reports.survey import print_survey
    from reot_mm.workflows.progress import plain_console

    default = None if arguments.json else Path(f"{arguments.path.resolve().stem}-classes.png")
    plot = arguments.plot or default
    found = vars(inspect(**flags(arguments, "json", "plot"), plot=plot))
    if arguments.json:
        # A large group would otherwise be printed again for each of its scored images.
        groups = list({own[0]: own for own in found["copies"].values()}.values())
        some = {path: own[:COPIES_LISTED] for path, own in found["copies"].items()}
        print(json.dumps(found | {"copies": some, "copy_groups": groups}))
    else:
        print_survey(found, plain_console())
        print(f"Wrote {plot}")
