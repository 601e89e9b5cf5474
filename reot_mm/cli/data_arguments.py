"""The arguments that `inspect`, `audit` and `init` share."""

from argparse import ArgumentParser
from pathlib import Path

from reot_mm.choices import CHOICES


def add_data_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path",
        type=Path,
        help="your data, or its folder: COCO, LVIS, YOLO, Pascal VOC, CVAT, LabelMe, a folder for "
        "each class, or a list or CSV file of images or of molecules",
    )
    add_decisions(parser)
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
        "--no-decode",
        dest="decode",
        action="store_false",
        help="do not look for corrupt images, nor for copies that only look alike",
    )
    images.add_argument(
        "--copies",
        choices=CHOICES["copies"],
        default="similar",
        help="the copies of scored images that init takes out of training: similar (the default: "
        "also mirrored, resized and recompressed ones), identical files, or keep them all",
    )
    images.add_argument(
        "--group-by",
        metavar="FIELD",
        help="keep a group, such as a burst, on one side of every split: a field of COCO's images, "
        "a CSV's column, `folder` or `none`; default: seq_id, where there is one",
    )
    unclear = parser.add_argument_group("where the data can be read in two ways")
    unclear.add_argument("--format", choices=CHOICES["format"], help="what a folder holds")
    unclear.add_argument(
        "--subset",
        action="append",
        default=[],
        metavar="NAME=SPLIT",
        help="the split of a subset with another name, such as Eval=val; repeat it for several",
    )
    unclear.add_argument(
        "--class-level",
        choices=CHOICES["class_level"],
        help="of folders inside class folders: which name the classes",
    )
    unclear.add_argument(
        "--yolo-lines",
        choices=CHOICES["yolo_lines"],
        help="what YOLO's longer lines are; of keypoints, only the box is used",
    )
    unclear.add_argument(
        "--single-label", action="store_true", help="a label such as scab|rust is one class"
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
        default="smiles",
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
        default=("0", "1"),
        metavar=("NEGATIVE", "POSITIVE"),
        help="molecules: how the file spells the two labels; default: 0 1",
    )


def add_decisions(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--decisions",
        type=Path,
        metavar="FILE.csv",
        help="correct the labels as this file says: one that the page to review them has saved, or "
        "the list beside that page, filled in",
    )
