import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rich.console import Console

from reot_mm.reports.survey import draw_counts, print_survey

from .data_arguments import add_data_arguments, surveyed


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print only JSON, with every fault")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="default: NAME-classes.png; none with --json"
    )


def run(arguments: Namespace) -> None:
    survey = surveyed(arguments).to_dict()
    plot = arguments.plot
    if arguments.json:
        print(json.dumps(survey))
    else:
        print_survey(survey, Console(highlight=False, markup=False, emoji=False, soft_wrap=True))
        plot = plot or Path(f"{arguments.path.resolve().stem}-classes.png")
    if plot:
        draw_counts(survey, plot)
        if not arguments.json:
            print(f"Wrote {plot}")
