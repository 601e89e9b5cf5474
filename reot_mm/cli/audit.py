from argparse import ArgumentParser, Namespace
from pathlib import Path

from reot_mm.api import audit
from reot_mm.reports.audit import PAGE, TABLE, describe_audit

from .arguments import add_encoder, flags, positive
from .data_arguments import add_data_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: work_dirs/NAME-audit")
    parser.add_argument("--force", action="store_true", help="overwrite an earlier audit there")
    parser.add_argument("--backbone", help="the pretrained timm model that looks at the images")
    add_encoder(parser)
    parser.add_argument(
        "--image-size", type=positive, metavar="PIXELS", help="the side of an image or crop for it"
    )


def run(arguments: Namespace) -> None:
    out = arguments.out or Path("work_dirs", f"{arguments.path.resolve().stem}-audit")
    print(describe_audit(audit(**flags(arguments, "out"), out=out)))
    print(f"Wrote {out / TABLE} and {out / PAGE}. Open that page in a browser.")
