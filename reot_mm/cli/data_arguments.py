"""The arguments that `inspect` and `init` share."""

import contextlib
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from rich.console import Console

from reot_mm.data.formats import FORMATS, survey_data
from reot_mm.data.images import image_faults
from reot_mm.data.survey import Source, Survey


def add_data_arguments(parser: ArgumentParser) -> None:
    kinds = "; ".join(kind.TITLE for kind in FORMATS)
    parser.add_argument("path", type=Path, help=f"your data, or its folder: {kinds}")
    images = parser.add_argument_group("images")
    images.add_argument(
        "--val", type=Path, help="the validation data, if it is not found by its name"
    )
    images.add_argument(
        "--images",
        type=Path,
        metavar="FOLDER",
        help="the folder of the images, if it is not found automatically",
    )
    images.add_argument(
        "--val-images",
        type=Path,
        metavar="FOLDER",
        help="the folder of the validation images, if it is another one",
    )
    images.add_argument(
        "--no-decode", dest="decode", action="store_false", help="do not look for corrupt images"
    )
    tables = parser.add_argument_group("CSV files")
    tables.add_argument("--image-column", metavar="COLUMN", help="the column of image files")
    tables.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="COLUMN",
        help="the column of labels; for molecules, repeat it for several tasks",
    )
    tables.add_argument(
        "--smiles-column",
        default=Source.smiles_column,
        metavar="COLUMN",
        help="default: %(default)s",
    )
    tables.add_argument(
        "--split-column",
        metavar="COLUMN",
        help="holds train, val or test; molecules are otherwise split by scaffold",
    )
    tables.add_argument(
        "--classes",
        nargs=2,
        default=Source.classes,
        metavar=("NEGATIVE", "POSITIVE"),
        help="molecules: how the file spells the two labels; default: 0 1",
    )


def surveyed(arguments: Namespace) -> Survey:
    given = {field.name: getattr(arguments, field.name) for field in fields(Source)}
    given |= {key: tuple(given[key]) for key in ("label", "classes")}
    with contextlib.redirect_stdout(sys.stderr):  # libraries print as they load
        survey = survey_data(Source(**given))
        survey.faults += image_faults(survey, arguments.decode, Console(stderr=True))
    return survey
