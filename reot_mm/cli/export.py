from argparse import ArgumentParser, Namespace
from pathlib import Path

from reot_mm.reports.predictions import describe_export

from .arguments import add_trained_model, loaded_model


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--onnx", action="store_true", help="also write model.onnx, and a predict.py without torch"
    )


def run(arguments: Namespace) -> None:
    export = loaded_model(arguments).export(arguments.out, onnx=arguments.onnx)
    print(*describe_export(export), sep="\n")
