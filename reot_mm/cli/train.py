import os
from argparse import ArgumentParser, Namespace

from .arguments import (
    add_run_arguments,
    add_speed_flags,
    add_tracker,
    flags,
    join_ranks,
    print_summary,
)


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
    parser.add_argument(
        "--all-labels",
        action="store_true",
        help="validate as usual, then train again on all labels, and keep the threshold",
    )


def run(arguments: Namespace) -> None:
    from reot_mm.api import train

    join_ranks(arguments)
    given = flags(arguments, "no_validate", "local_rank", "resume")
    resume = arguments.resume == "auto" or arguments.resume
    done = train(**given, resume=resume, validate=not arguments.no_validate)
    print_summary(done)
    if done.checkpoint:
        print(f"The checkpoint is {os.path.relpath(done.checkpoint)}. Next:\n  {done.next_command}")
