import os
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from reot_mm.data.spreadsheet import write_csv
from reot_mm.errors import BadValue, ExistingFile
from reot_mm.reports.contact_sheet import write_contact_sheet
from reot_mm.tasks import task_of
from reot_mm.tasks.base import Wanted
from reot_mm.workflows.find_rare import Pick, find_rare

from .arguments import add_trained_model, positive, trained_config


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument(
        "path",
        type=Path,
        help="an image, a folder, a list (.txt, .csv or a COCO file), or a CSV file of SMILES",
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
        "--all-classes",
        action="store_true",
        help="detectors: report an object under every class that passes, as scoring needs",
    )
    parser.add_argument("--image-column", metavar="COLUMN", help="of a CSV file of images")
    parser.add_argument("--smiles-column", default="smiles", help="default: %(default)s")


def run(arguments: Namespace) -> None:
    source, cfg = arguments.path, trained_config(arguments)
    task = task_of(cfg)
    wanted = Wanted(**{each.name: getattr(arguments, each.name) for each in fields(Wanted)})
    for each in fields(Wanted):
        if getattr(wanted, each.name) != each.default and each.name not in task.predict_flags:
            task.refuse(f"--{each.name.replace('_', '-')}")
    if wanted.find_rare and wanted.show_dir:
        raise BadValue("--find-rare draws a contact sheet of its own. Leave out --show-dir.")
    ending = "-rare.csv" if wanted.find_rare else f"-scored{task.predictions_suffix}"
    named = source if source.stem.strip(".") else Path(os.path.abspath(source))
    out = arguments.out or named.with_name(named.stem + ending)
    sheet = out.with_suffix(".png")
    if wanted.find_rare and out.suffix.lower() == ".png":
        raise BadValue(
            f"--out names the list, and the contact sheet goes beside it. Give {out.stem}.csv."
        )
    for path in (out, sheet) if wanted.find_rare else (out,):
        if path.exists():
            raise ExistingFile(f"{path} exists, and is never overwritten. Give another --out.")
    if wanted.show_dir and wanted.show_dir.is_dir() and any(wanted.show_dir.iterdir()):
        raise ExistingFile(f"{wanted.show_dir} holds files already. Give a new --show-dir.")
    if not wanted.find_rare:
        print(f"Wrote {out}: {task.predict(cfg, arguments.checkpoint, source, out, wanted)}")
        return
    picks, summary = find_rare(cfg, arguments.checkpoint, source, wanted)
    write_csv(out, [Pick._fields, *picks])
    if picks:
        write_contact_sheet(picks, sheet)
    print(f"Wrote {out}{f' and {sheet}' if picks else ''}: {summary}")
