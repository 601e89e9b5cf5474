from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_trained_model, loaded_model


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--onnx", action="store_true", help="also write model.onnx, and a predict.py without torch"
    )
    parser.add_argument(
        "--onnx-only", action="store_true", help="write only those, at a fraction of the size"
    )
    parser.add_argument(
        "--thresholds", type=Path, metavar="FILE", help="one for each class, from `reot score`"
    )


def run(arguments: Namespace) -> None:
    from reot_mm.reports.predictions import describe_export

    export = loaded_model(arguments).export(
        arguments.out,
        onnx=arguments.onnx,
        onnx_only=arguments.onnx_only,
        thresholds=arguments.thresholds,
    )
    print(*describe_export(export), sep="\n")
