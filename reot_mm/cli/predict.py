import os
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from reot_mm.choices import CHOICES
from reot_mm.errors import BadValue
from reot_mm.files import refuse_existing

from .arguments import add_trained_model, loaded_model, positive


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument(
        "path",
        type=Path,
        help="an image, a folder, a list (.txt, .csv or COCO), a video, or a CSV file of SMILES",
    )
    parser.add_argument(
        "--out", type=Path, help="default: PATH-scored.csv, or .json for a detector, beside it"
    )
    parser.add_argument("--show-dir", type=Path, metavar="DIR", help="draw the results there")
    way = parser.add_mutually_exclusive_group()
    way.add_argument(
        "--threshold",
        type=float,
        help="detectors: the lowest score to keep; default: the best one in validation, or 0.3",
    )
    way.add_argument(
        "--thresholds", type=Path, metavar="FILE", help="one for each class, from `reot score`"
    )
    way.add_argument(
        "--find-rare",
        type=positive,
        metavar="N",
        help="list only the N images that most likely hold rare classes, with a contact sheet",
    )
    parser.add_argument(
        "--look-for",
        action="append",
        default=[],
        metavar="CLASS",
        help="--find-rare looks for this class, not for the rare ones; repeat it for several",
    )
    parser.add_argument(
        "--unknown", action="store_true", help="--find-rare looks for what is like no class"
    )
    parser.add_argument(
        "--copies",
        choices=CHOICES["copies"],
        default="similar",
        help="the copies of training images, and of each other, that --find-rare skips",
    )
    parser.add_argument(
        "--all-classes",
        action="store_true",
        help="detectors: report an object under every class that passes, as scoring needs",
    )
    parser.add_argument(
        "--tile", type=positive, metavar="PIXELS", help="detectors: cut large photos into tiles"
    )
    parser.add_argument(
        "--every", type=positive, metavar="N", help="take a video's every Nth frame"
    )
    parser.add_argument("--batch-size", type=positive, help="inputs that are predicted at once")
    parser.add_argument("--image-column", metavar="COLUMN", help="of a CSV file of images")
    parser.add_argument("--smiles-column", default="smiles", help="default: %(default)s")


def run(arguments: Namespace) -> None:
    from reot_mm.reports.predictions import describe_written
    from reot_mm.tasks.predictor import PredictOptions

    (source := arguments.path).stat()  # both before the model loads
    if arguments.out:
        refuse_existing(arguments.out)
    named = source if source.stem.strip(".") else Path(os.path.abspath(source))
    if arguments.find_rare:
        _list_rare(arguments, arguments.out or named.with_name(f"{named.stem}-rare.csv"))
        return
    if arguments.look_for or arguments.unknown:
        raise BadValue("--look-for and --unknown are for a search. Add --find-rare N.")
    model = loaded_model(arguments)
    out = arguments.out or named.with_name(f"{named.stem}-scored{model.file_suffix}")
    options = {each.name: getattr(arguments, each.name) for each in fields(PredictOptions)}
    written = model.predict_to_file(source, out, **options)
    print(f"Wrote {out}: {describe_written(written, arguments.all_classes)}")


def _list_rare(arguments: Namespace, out: Path) -> None:
    from reot_mm.reports.predictions import describe_rare

    if arguments.show_dir:
        raise BadValue("--find-rare draws a contact sheet of its own. Leave out --show-dir.")
    if arguments.every:
        raise BadValue("--find-rare lists images, not frames. Leave out --every.")
    found = loaded_model(arguments).find_rare(
        arguments.path,
        arguments.find_rare,
        look_for=arguments.look_for,
        unknown=arguments.unknown,
        out=out,
        image_column=arguments.image_column,
        copies=arguments.copies,
        tile=arguments.tile,
    )
    print(f"Wrote {', '.join(map(str, found.files))}: {describe_rare(found)}")
