import os
import shlex
from argparse import ArgumentParser, Namespace

from reot_mm.api import train

from .arguments import add_run_arguments, add_speed_flags, add_tracker, flags, join_ranks


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from a checkpoint; without one, from the work folder's latest",
    )
    add_speed_flags(parser)
    add_tracker(parser)
    parser.add_argument("--no-validate", action="store_true", help="skip validation")


def run(arguments: Namespace) -> None:
    join_ranks(arguments)
    given = flags(arguments, "no_validate", "local_rank", "resume")
    resume = arguments.resume == "auto" or arguments.resume
    done = train(**given, resume=resume, validate=not arguments.no_validate)
    if done.checkpoint:
        checkpoint, folder = (os.path.relpath(each) for each in (done.checkpoint, done.work_dir))
        print(f"The checkpoint is {checkpoint}. Next:\n  reot test {shlex.quote(folder)}")
