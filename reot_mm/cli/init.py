import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_about, add_encoder, flags, positive
from .data_arguments import add_data_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, help="the config to write; default: NAME_reot.py")
    parser.add_argument("--force", action="store_true", help="overwrite that file")
    parser.add_argument(
        "--base", help="start from this config: a file, a shipped name, or mmdet::PATH.py"
    )
    parser.add_argument(
        "--family",
        choices=["rcnn", "dense"],
        help="which of our light detectors: rcnn (the default), or dense, an FCOS without masks",
    )
    parser.add_argument(
        "--backbone", help="a pretrained timm model, such as convnext_tiny.fb_in22k"
    )
    recipe = parser.add_mutually_exclusive_group()
    recipe.add_argument(
        "--freeze",
        action="store_true",
        help="do not train the backbone: the default, except with --base",
    )
    recipe.add_argument(
        "--fine-tune", action="store_true", help="train the backbone too, which wants a GPU"
    )
    recipe.add_argument(
        "--adapt",
        action="store_true",
        help="classifiers: train the head, and then low-rank adapters in the backbone",
    )
    add_encoder(parser)
    add_about(parser)
    parser.add_argument(
        "--add-class",
        action="append",
        default=[],
        metavar="NAME",
        help="a class without photos, known by its name alone; repeat it for several",
    )
    parser.add_argument(
        "--unlabelled", metavar="FOLDER", help="further images, which training uses if they help"
    )
    parser.add_argument(
        "--weights",
        metavar="RUN|FILE|URL|published",
        help="start from a trained model, whose classes are matched by name; `published` takes the "
        "model zoo's weights of --base",
    )
    parser.add_argument(
        "--no-namer",
        action="store_true",
        help="the default R-CNN without the stage that classifies each object again from its crop",
    )
    parser.add_argument("--epochs", type=positive, help="passes over the training data")
    parser.add_argument(
        "--image-size",
        type=positive,
        metavar="PIXELS",
        help="a classifier's square side, or a detector's shorter side; default: from the data",
    )
    parser.add_argument(
        "--tile", type=positive, metavar="PIXELS", help="detectors: cut large photos into tiles"
    )


def run(arguments: Namespace) -> None:
    from reot_mm.api import init
    from reot_mm.reports.survey import print_faults, print_notes
    from reot_mm.workflows.progress import plain_console

    config = init(**flags(arguments, "no_namer"), namer=not arguments.no_namer)
    if config.data.faults:
        print_faults(config.data.faults, plain_console())
        if config.data.unit == "molecules":
            print("Training refuses a faulty row, so fix those first.")
    print_notes(config.data.notes, plain_console())
    print(*config.notes, f"Wrote {', '.join(map(os.path.relpath, config.files))}. Next:", sep="\n")
    print(f"  reot train {shlex.quote(str(config))}")
    if config.finder:
        words = [config, os.path.relpath(config.finder), "--out", f"work_dirs/{config.stem}-named"]
        print("Or, in minutes, keep the detector as it is and fit only its namer:")
        print(f"  reot namer {shlex.join(map(str, words))}")
    if config.data.unit != "molecules":
        print("To check the labels first, give the same data to `reot audit`.")
