from argparse import ArgumentParser, Namespace

import reot_mm

from .arguments import add_checkpoint, add_run_arguments, flags, join_ranks, print_summary


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    parser.add_argument("--out", metavar="FILE.pkl", help="save the predictions")
    parser.add_argument("--show", action="store_true", help="show the predictions in a window")
    parser.add_argument("--show-dir", help="save pictures of the predictions in this folder")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds a picture, with --show")
    parser.add_argument(
        "--fixed-ap",
        action="store_true",
        help="detectors: also give fixed AP, which has no score threshold and no limit per image",
    )
    parser.add_argument("--tta", action="store_true", help="test-time augmentation")


def run(arguments: Namespace) -> None:
    join_ranks(arguments)
    print_summary(reot_mm.test(**flags(arguments, "local_rank")))
