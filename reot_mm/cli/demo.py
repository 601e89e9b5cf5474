from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_no_fixed_ap, seed


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=seed, default=0, help="of the scenes and of training")
    parser.add_argument(
        "--work-dir", type=Path, default=Path("work_dirs/demo"), help="default: %(default)s"
    )
    add_no_fixed_ap(parser)


def run(arguments: Namespace) -> None:
    from reot_mm.environment import require

    require("mmdet.models", purpose="The demo")
    from reot_mm.reports.demo import show_demo
    from reot_mm.workflows.demo.run import run_demo

    show_demo(
        run_demo(arguments.work_dir, arguments.seed, fixed_ap=arguments.fixed_ap),
        arguments.work_dir,
    )
