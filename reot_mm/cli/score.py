import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import flags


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
    from rich.console import Console

    from reot_mm.api import score
    from reot_mm.reports.scores import describe_thresholds, print_scores

    scores = score(**flags(arguments, "json"))
    if arguments.json:
        print(json.dumps(scores.metrics))
    else:
        width = None if sys.stdout.isatty() else 200
        print_scores(scores.files, Console(highlight=False, markup=False, width=width))
    for warning in scores.warnings:
        print(warning, file=sys.stderr)
    if (first := scores.files[0]).thresholds and first.price:
        described = describe_thresholds(first.thresholds, first.price)
        print(f"Wrote {arguments.thresholds_out}: {described}", file=sys.stderr)
