import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from reot_mm.workflows.naming import add_namer

from .arguments import add_trained_model, trained_config


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--strength", type=float, help="of the prior: 0 follows the training counts; default: 1"
    )
    parser.add_argument(
        "--backbone", nargs="+", metavar="NAME", help="the timm models that read the crops"
    )


def run(arguments: Namespace) -> None:
    given = {name: getattr(arguments, name) for name in ("strength", "backbone")}
    settings = {name: value for name, value in given.items() if value is not None}
    files = add_namer(trained_config(arguments), arguments.checkpoint, arguments.out, settings)
    print(f"Wrote {files[0]} and {files[1]}. Next, to score it and choose its threshold:")
    print(f"  reot test {shlex.join(map(str, files))}")
