import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from pathlib import Path

from rich.console import Console

from reot_mm.reports.scores import as_flat_object, limit_warnings, print_scores
from reot_mm.workflows.score import score_files


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("truth", type=Path, help="a COCO or LVIS annotation file")
    parser.add_argument("results", type=Path, help="a JSON list of scored detections")
    parser.add_argument(
        "other", type=Path, nargs="?", help="a second one, to compare with the first"
    )
    parser.add_argument(
        "--train",
        type=Path,
        metavar="FILE",
        help="COCO: the training file, which tells the rare classes",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object of fractions")


def run(arguments: Namespace) -> None:
    paths = [path for path in (arguments.results, arguments.other) if path]
    with redirect_stdout(sys.stderr):  # warnings must stay out of the JSON
        files = score_files(arguments.truth, paths, arguments.train)
    if arguments.json:
        print(json.dumps(as_flat_object(files)))
    else:
        print_scores(
            files,
            Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 200),
        )
    for warning in limit_warnings(files):
        print(warning, file=sys.stderr)
