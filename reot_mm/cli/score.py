import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from pathlib import Path

from rich.console import Console

from reot_mm.errors import BadValue, ExistingFile
from reot_mm.reports.scores import as_flat_object, describe_thresholds, limit_warnings, print_scores
from reot_mm.workflows.score import score_files


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("truth", type=Path, help="a COCO or LVIS annotation file")
    parser.add_argument(
        "results", type=Path, help="a JSON list of scored detections, or what `reot predict` wrote"
    )
    parser.add_argument(
        "other", type=Path, nargs="?", help="a second one, to compare with the first"
    )
    parser.add_argument(
        "--train",
        type=Path,
        metavar="FILE",
        help="COCO: the training file, which tells the rare classes",
    )
    parser.add_argument(
        "--rare-by",
        choices=["objects", "photos"],
        default="objects",
        help="what is counted in that file; configs from `reot init` count photos, as LVIS does",
    )
    parser.add_argument(
        "--thresholds-out",
        type=Path,
        metavar="FILE.json",
        help="write a score threshold for each class, for `reot predict --thresholds`",
    )
    parser.add_argument(
        "--precision", type=float, help="the share of right detections that those must reach"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object of fractions")


def run(arguments: Namespace) -> None:
    paths = [path for path in (arguments.results, arguments.other) if path]
    out, precision = arguments.thresholds_out, arguments.precision
    if (out is None) != (precision is None) or (out and arguments.other):
        raise BadValue("--thresholds-out needs --precision, such as 0.8, and one results file.")
    if out and not 0 < precision <= 1:
        raise BadValue(f"--precision must be above 0 and at most 1, got {precision:g}.")
    if out and out.exists():
        raise ExistingFile(f"{out} exists, and is never overwritten. Give another name.")
    with redirect_stdout(sys.stderr):  # warnings must stay out of the JSON
        files = score_files(arguments.truth, paths, arguments.train, precision, arguments.rare_by)
    if arguments.json:
        print(json.dumps(as_flat_object(files)))
    else:
        print_scores(
            files,
            Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else 200),
        )
    for warning in limit_warnings(files):
        print(warning, file=sys.stderr)
    if thresholds := files[0].thresholds:
        thresholds.write(out, precision)
        print(f"Wrote {out}: {describe_thresholds(thresholds)}", file=sys.stderr)
