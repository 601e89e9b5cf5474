from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import (
    LOSS_HELP,
    add_cfg_options,
    add_no_fixed_ap,
    add_speed_flags,
    add_tracker,
    flags,
    positive,
    seed,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "configs", nargs="+", help="config files or shipped names; the first is the baseline"
    )
    parser.add_argument(
        "--losses", nargs="+", default=[], help=f"train each config with each of: {LOSS_HELP}"
    )
    parser.add_argument(
        "--then",
        metavar="CONFIG",
        help="a second stage for every run, such as a linear probe; set its keys as then.KEY=VALUE",
    )
    parser.add_argument("--then-loss", metavar="LOSS", help="swap the second stage's loss")
    parser.add_argument(
        "--seeds",
        nargs="+",
        type=seed,
        default=[0, 1, 2],
        help="each method trains once per seed; default: 0 1 2",
    )
    parser.add_argument(
        "--work-dir",
        type=Path,
        default=Path("work_dirs/compare"),
        help="keeps the runs, so that the same command resumes; default: %(default)s",
    )
    parser.add_argument(
        "--split",
        choices=["test", "val"],
        default="test",
        help="the set to report; use val while you tune",
    )
    parser.add_argument(
        "--folds",
        type=positive,
        metavar="K",
        help="classifiers and molecules: pool the data, and test each sample once in K trainings",
    )
    parser.add_argument(
        "--metrics", nargs="+", help="the table's columns; the main ones by default"
    )
    parser.add_argument(
        "--jobs",
        type=positive,
        help="how many runs train at once; default: one per GPU, or per core",
    )
    parser.add_argument(
        "--gpus-per-run",
        type=positive,
        default=1,
        metavar="N",
        help="train each run on N GPUs (or N CPU processes), through torchrun",
    )
    add_speed_flags(parser)
    add_tracker(parser)
    add_no_fixed_ap(parser)
    add_cfg_options(parser)


def run(arguments: Namespace) -> int:
    from reot_mm.api import compare
    from reot_mm.reports.comparison import print_comparison

    table = compare(**flags(arguments))
    print_comparison(table, arguments.metrics)
    print(f"Wrote comparison.html, .md, .csv and .json in {arguments.work_dir}")
    return 1 if table.failed else 0
