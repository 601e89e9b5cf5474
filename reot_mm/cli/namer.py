import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_about, add_encoder, add_trained_model, flags


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--strength", type=float, help="of the prior: 0 follows the training counts; default: 1"
    )
    parser.add_argument(
        "--backbone", nargs="+", metavar="NAME", help="the timm models that read the crops"
    )
    add_encoder(parser)
    add_about(parser)


def run(arguments: Namespace) -> None:
    from reot_mm.api import fit_namer

    done = fit_namer(**flags(arguments))
    print(f"Wrote {done.config} and {done.checkpoint}. Next, to score it and choose its threshold:")
    print(f"  reot test {shlex.quote(str(done.work_dir))}")
