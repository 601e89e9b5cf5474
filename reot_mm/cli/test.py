import os
from argparse import ArgumentParser, Namespace

from reot_mm.errors import BadValue
from reot_mm.tasks import family_of
from reot_mm.workflows.evaluate import enable_visualization, score_checkpoint
from reot_mm.workflows.runners import placed

from .arguments import add_checkpoint, add_run_arguments, join_ranks, trained_config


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
    cfg, checkpoint = trained_config(arguments)
    run_folder = arguments.config if os.path.isdir(arguments.config) else None
    placed(cfg, arguments.loss, arguments.work_dir or run_folder, arguments.launcher)
    if arguments.show or arguments.show_dir:
        enable_visualization(cfg, arguments.show, arguments.show_dir, arguments.wait_time)
    if arguments.fixed_ap and (fault := family_of(cfg).add_fixed_ap(cfg)):
        raise BadValue(f"Fixed AP {fault}.")
    score_checkpoint(cfg, checkpoint, arguments.out, arguments.tta, arguments.verbose)
