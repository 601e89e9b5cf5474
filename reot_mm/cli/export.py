from argparse import ArgumentParser, Namespace
from pathlib import Path

from reot_mm.workflows.export import export

from .arguments import add_trained_model, trained_config


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--onnx", action="store_true", help="classifiers: also write model.onnx")


def run(arguments: Namespace) -> None:
    out = arguments.out
    for check in export(trained_config(arguments), arguments.checkpoint, out, arguments.onnx):
        print(check)
    print(f"Wrote {', '.join(sorted(path.name for path in out.iterdir()))} in {out}")
