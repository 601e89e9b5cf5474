"""Arguments that several subcommands share."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mmengine.config import Config, DictAction

from reot_mm.runtime.configs import find_config, load_config
from reot_mm.tasks import FAMILIES
from reot_mm.workflows.methods import check_options_kept, with_method

LOSS_HELP = (
    "NAME or NAME:key=value,key=value. `stock` is the model's usual loss. A name with + is added "
    "to a loss, as in reot+paste. "
) + " ".join(
    dict.fromkeys(
        f"For {task.title}: {', '.join(task.methods)}"
        + "".join(f", +{name}" for name in task.addition_names)
        + "."
        for task in FAMILIES
        if task.methods
    )
)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**32:
        raise ArgumentTypeError(f"a seed is from 0 to {2**32 - 1}, got {text}")
    return int(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def add_cfg_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        metavar="KEY=VALUE",
        help='override settings, such as train_cfg.max_epochs=2 or key="[a,b]"',
    )


def add_speed_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--amp", action="store_true", help="mixed precision, on a GPU")
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate if the total batch size is not the config's",
    )


def add_no_fixed_ap(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-fixed-ap",
        dest="fixed_ap",
        action="store_false",
        help="detectors: save time by skipping fixed AP (AP with no score threshold or limit)",
    )


def add_trained_model(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="the config that trained the checkpoint")
    parser.add_argument("checkpoint", help="a .pth file that training wrote")
    parser.add_argument("--loss", help="the --loss that the checkpoint was trained with")
    add_cfg_options(parser)


def trained_config(arguments: Namespace) -> Config:
    cfg = load_config(arguments.config, arguments.cfg_options)
    if arguments.loss:
        cfg = with_method(cfg, arguments.loss)
        check_options_kept(arguments.cfg_options, [cfg])
    return cfg


def add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of a shipped config")
    parser.add_argument("--work-dir", help="for logs and checkpoints; work_dirs/CONFIG by default")
    parser.add_argument("--loss", help=f"swap the config's loss: {LOSS_HELP}")
    add_cfg_options(parser)
    parser.add_argument("--verbose", action="store_true", help="print the whole log")
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started this process, when training on several GPUs",
    )
    parser.add_argument(
        "--local_rank", "--local-rank", type=int, default=0, help="set by torch's old launcher"
    )


def run_config(arguments: Namespace) -> Config:
    """The config that ``add_run_arguments`` describes."""
    cfg = trained_config(arguments)
    folder = Path("work_dirs", find_config(arguments.config).stem)
    if arguments.loss:
        folder /= arguments.loss.replace(":", "-")  # so that losses keep their own checkpoints
    cfg.work_dir = arguments.work_dir or cfg.get("work_dir") or str(folder)
    cfg.launcher = arguments.launcher
    if arguments.launcher == "pytorch":
        os.environ.setdefault("LOCAL_RANK", str(arguments.local_rank))
    return cfg
