from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from .arguments import add_trained_model, trained_config


def add_arguments(parser: ArgumentParser) -> None:
    add_trained_model(parser)
    parser.add_argument("--out", type=Path, help="default: CHECKPOINT-rebalanced.pth, beside it")
    way = parser.add_mutually_exclusive_group()
    way.add_argument(
        "--fit-on",
        metavar="FOLDER|val|test",
        help="classifiers: fit the correction on these images; labels are not read",
    )
    way.add_argument(
        "--strength",
        type=float,
        help="of the prior; a classifier's default is 1, which corrects in full. It is the total: "
        "what the model's loss has already corrected counts toward it",
    )
    way.add_argument(
        "--tune-on", metavar="val|ANNOTATIONS", help="choose the strength on this labelled set"
    )
    parser.add_argument(
        "--class-mix",
        default="uniform",
        metavar="uniform|estimate|FILE.json",
        help="classifiers: how common each class is in those images, and in the data to come",
    )
    parser.add_argument(
        "--model-prior",
        choices=["train", "uniform"],
        help="the mix that the model expects, for an estimate; train by default",
    )
    parser.add_argument(
        "--class-counts",
        type=Path,
        metavar="FILE.json",
        help="the training count of each class, if the training set is not at hand",
    )
    parser.add_argument("--no-score", dest="score", action="store_false", help="skip the test set")


def run(arguments: Namespace) -> None:
    from reot_mm.reports.before_after import print_before_after
    from reot_mm.workflows.rebalance.run import Request, rebalance

    cfg, checkpoint = trained_config(arguments)
    source = Path(checkpoint)
    out = arguments.out or source.with_name(f"{source.stem}-rebalanced.pth")
    request = Request(**{field.name: getattr(arguments, field.name) for field in fields(Request)})
    outcome = rebalance(cfg, checkpoint, out, request)
    if outcome.before:
        print_before_after(outcome.before, outcome.after)
