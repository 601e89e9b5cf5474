import os
import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from rich.console import Console

from reot_mm.errors import BadValue, ExistingFile
from reot_mm.files import write_text
from reot_mm.reports.survey import print_faults, print_notes
from reot_mm.tasks import FAMILIES
from reot_mm.tasks.base import Choices
from reot_mm.workflows.init import Draft

from .arguments import positive
from .data_arguments import add_data_arguments, surveyed


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, help="the config to write; default: NAME_reot.py")
    parser.add_argument("--force", action="store_true", help="overwrite that file")
    parser.add_argument(
        "--base", help="start from this config: a file, a shipped name, or mmdet::PATH.py"
    )
    parser.add_argument(
        "--family",
        choices=[task.family for task in FAMILIES if task.family],
        help="which of our light detectors: rcnn (the default), or dense, an FCOS without masks",
    )
    parser.add_argument(
        "--backbone", help="a pretrained timm model, such as convnext_tiny.fb_in22k"
    )
    recipe = parser.add_mutually_exclusive_group()
    recipe.add_argument(
        "--freeze",
        action="store_true",
        help="do not train the backbone: much faster, and best on a CPU",
    )
    recipe.add_argument(
        "--adapt",
        action="store_true",
        help="classifiers: start as --freeze does, then train low-rank adapters in the backbone",
    )
    parser.add_argument(
        "--weights",
        metavar="FILE|URL|published",
        help="start from a trained detector; `published` takes the model zoo's weights of --base",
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
        help="a classifier's square side, or a detector's shorter side",
    )


def run(arguments: Namespace) -> None:
    out = arguments.out or Path(f"{arguments.path.resolve().stem}_reot.py")
    if out.suffix != ".py":
        raise BadValue(f"--out must end in .py, got {out}.")
    _refuse_overwriting(out, arguments.force)  # before the slow survey
    survey = surveyed(arguments)
    choices = Choices(**{field.name: getattr(arguments, field.name) for field in fields(Choices)})
    draft = Draft(survey, choices, out)
    for path in draft.files:
        _refuse_overwriting(path, arguments.force)
    for path, text in draft.files.items():
        write_text(path, text)
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    if survey.faults:
        print_faults(survey.faults, console)
        if survey.unit == "molecules":
            print("Training refuses a faulty row, so fix those first.")
    print_notes(survey.notes, console)
    print(*draft.notes, f"Wrote {', '.join(map(os.path.relpath, draft.files))}. Next:", sep="\n")
    print(f"  reot compare {shlex.quote(str(out))} --losses stock reot")


def _refuse_overwriting(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise ExistingFile(f"{path} exists. Give another --out, or --force to overwrite it.")
